import { LoadExternalComponent } from "@langchain/langgraph-sdk/react-ui";
import { Fragment, useEffect } from "react";
import { Thumbs, useThumbs } from "./Thumbs.jsx";
import { useCatchUp } from "./useCatchUp.js";

function textOf({ content }) {
  return typeof content === "string" ? content : content.map((block) => block.text ?? "").join("");
}

// The server refuses a request with JSON, whose `detail` says why.
function explain(error) {
  try {
    return JSON.parse(error.text).detail;
  } catch {
    return error.message ?? String(error);
  }
}

// `stream` is what either `useStream` returns.
export function Chat({ stream, options, page, send, answer }) {
  const [interrupt] = stream.interrupts;
  const question = interrupt?.value?.question;
  const isOffline = useCatchUp(stream, options, (key) => {
    if (isOffline) page.setProblem("");
    page.restart(key);
  });

  const thumbs = useThumbs(options);

  useEffect(() => {
    if (stream.error) page.setProblem(explain(stream.error));
  }, [stream.error]);

  // The text stays in the box until the server has made a run of it, so a failure loses nothing.
  function onSubmit(event) {
    event.preventDefault();
    page.setProblem("");
    send({ messages: [{ type: "human", content: page.draft }] });
  }

  // With the interrupt's id, a tab that is behind cannot answer a later question by mistake.
  function onAnswer(value) {
    page.setProblem("");
    answer(interrupt.id, value);
  }

  const isArriving = (index) => stream.isLoading && index === stream.messages.length - 1;
  const problem = isOffline ? "The server cannot be reached. Trying again…" : page.problem;
  return (
    <>
      {stream.messages.map((message, index) => (
        <Fragment key={message.id ?? index}>
          <p className={message.type}>{textOf(message)}</p>
          {stream.values.ui
            ?.filter((ui) => ui.metadata?.message_id === message.id)
            .map((ui) => <LoadExternalComponent key={ui.id} stream={stream} message={ui} />)}
          {message.type === "ai" && message.id && !isArriving(index) && <Thumbs thumbs={thumbs} id={message.id} />}
        </Fragment>
      ))}
      {problem && <p role="alert">{problem}</p>}
      {question && !stream.isLoading && (
        <fieldset disabled={isOffline}>
          <legend>{question}</legend>
          <button onClick={() => onAnswer(true)}>Approve</button>{" "}
          <button onClick={() => onAnswer(false)}>Decline</button>
        </fieldset>
      )}
      <form onSubmit={onSubmit}>
        <input
          aria-label="Message"
          placeholder="a kettle"
          value={page.draft}
          onChange={(event) => page.setDraft(event.target.value)}
          autoFocus
          required
        />
        <button disabled={stream.isLoading || isOffline}>Send</button>
      </form>
    </>
  );
}
