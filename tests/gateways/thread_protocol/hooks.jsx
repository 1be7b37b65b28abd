// A bare page on either hook. Unlike the example, it does nothing to catch up with other tabs.
import { useStream as useSdkStream } from "@langchain/langgraph-sdk/react";
import { useMessageMetadata, useStream } from "@langchain/react";
import { useState } from "react";
import { createRoot } from "react-dom/client";

const query = new URLSearchParams(location.search);
const options = {
  apiUrl: query.get("api"),
  assistantId: query.get("graph"),
  threadId: query.get("thread"),
};
const input = (content) => ({ messages: [{ type: "human", content }] });

function useSdk() {
  const stream = useSdkStream({ ...options, fetchStateHistory: { limit: 50 } });
  const before = (message) => stream.getMessagesMetadata(message)?.firstSeenState?.parent_checkpoint;
  return {
    stream,
    answer: (resume) => stream.submit(null, { command: { resume } }),
    // By itself it names the checkpoint only on an older branch.
    answerHere: (resume) =>
      stream.submit(null, { command: { resume }, checkpoint: stream.history.at(-1).checkpoint }),
    send: (given) => stream.submit(given, { streamSubgraphs: true }),
    useFork: (message) => (given) => stream.submit(given, { checkpoint: before(message) }),
    branchesOf: (message) => stream.getMessagesMetadata(message)?.branchOptions,
  };
}

function useReact() {
  const stream = useStream(options);
  return {
    stream,
    answer: (value) => stream.respond(value, { interruptId: stream.interrupt.id }).catch(() => {}),
    send: stream.submit,
    useFork(message) {
      const forkFrom = useMessageMetadata(stream, message.id)?.parentCheckpointId;
      return (given) => stream.submit(given, { forkFrom });
    },
  };
}

function Message({ message, hook, draft }) {
  const fork = hook.useFork(message);
  const { content } = message;
  return (
    <li>
      <p>{typeof content === "string" ? content : content.map((block) => block.text).join("")}</p>
      <button onClick={() => fork(null)}>Again</button>
      <button onClick={() => fork(input(draft))}>Edit</button>
      {hook.branchesOf?.(message)?.map((branch, number) => (
        <button key={branch} onClick={() => hook.stream.setBranch(branch)}>
          Branch {number + 1}
        </button>
      ))}
    </li>
  );
}

function Page() {
  const hook = (query.get("hook") === "sdk" ? useSdk : useReact)();
  const { stream } = hook;
  const [draft, setDraft] = useState("");
  return (
    <fieldset disabled={stream.isLoading || stream.isThreadLoading}>
      {stream.messages.map((x) => <Message key={x.id} message={x} hook={hook} draft={draft} />)}
      <output>{stream.interrupt?.value?.type ?? stream.interrupt?.value}</output>
      {stream.error && <div role="alert">{stream.error.message}</div>}
      {["yes", "no"].map((word) => (
        <span key={word}>
          <button onClick={() => hook.answer(word)}>{word}</button>
          <button onClick={() => hook.answerHere(word)}>{word}, here</button>
        </span>
      ))}
      <input value={draft} onChange={(event) => setDraft(event.target.value)} />
      <button onClick={() => hook.send(input(draft))}>Send</button>
    </fieldset>
  );
}

createRoot(document.querySelector("main")).render(<Page />);
