import { useStream } from "@langchain/react";
import { Chat } from "./Chat.jsx";

// A browser opens only six HTTP/1.1 connections to a server, and "sse" holds two for each tab.
// WebSockets do not count.
const transport = new URLSearchParams(location.search).get("transport") ?? "websocket";

// This hook speaks the thread protocol, and joins a running thread by itself.
export function WithReact({ options, page }) {
  const stream = useStream({ ...options, transport, onCreated: () => page.setDraft("") });

  function answer(interruptId, value) {
    // A refusal also arrives in `stream.error`.
    stream.respond(value, { interruptId }).catch(console.error);
  }

  return <Chat stream={stream} options={options} page={page} send={stream.submit} answer={answer} />;
}
