import { LoadExternalComponent } from "@langchain/langgraph-sdk/react-ui";

function textOf({ content }) {
  return typeof content === "string" ? content : content.map((block) => block.text ?? "").join("");
}

// `stream` is what either `useStream` returns.
export function Chat({ stream, onAnswer }) {
  const question = stream.interrupt?.value?.question;

  function send(event) {
    event.preventDefault();
    const content = new FormData(event.target).get("message");
    event.target.reset();
    stream.submit({ messages: [{ type: "human", content }] });
  }

  return (
    <>
      {stream.messages.map((message, index) => (
        <p key={message.id ?? index} className={message.type}>
          {textOf(message)}
        </p>
      ))}
      {stream.values.ui?.map((message) => (
        <LoadExternalComponent key={message.id} stream={stream} message={message} />
      ))}
      {stream.error && <p role="alert">{stream.error.message ?? String(stream.error)}</p>}
      {question && !stream.isLoading && (
        <fieldset>
          <legend>{question}</legend>
          <button onClick={() => onAnswer(true)}>Approve</button>
          <button onClick={() => onAnswer(false)}>Decline</button>
        </fieldset>
      )}
      <form onSubmit={send}>
        <input name="message" aria-label="Message" placeholder="a kettle" required />
        <button disabled={stream.isLoading}>Send</button>
      </form>
    </>
  );
}
