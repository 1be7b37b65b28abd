import { useStream as useSdkStream } from "@langchain/langgraph-sdk/react";
import { useStream } from "@langchain/react";
import { useState } from "react";
import { createRoot } from "react-dom/client";
import { Chat } from "./Chat.jsx";

const main = document.querySelector("main");
const query = new URLSearchParams(location.search);
const agent = { apiUrl: main.dataset.apiUrl, assistantId: "shop" };

// The thread's id lives in the address, so that a reload finds the conversation again.
function useThread() {
  const [threadId, setThreadId] = useState(query.get("thread"));
  function onThreadId(id) {
    query.set("thread", id);
    history.replaceState(null, "", `?${query}`);
    setThreadId(id);
  }
  return { threadId, onThreadId };
}

// Speaks the thread protocol, and rejoins a running thread by itself.
function WithReact() {
  const stream = useStream({ ...agent, ...useThread(), transport: query.get("transport") ?? "sse" });
  return <Chat stream={stream} onAnswer={(answer) => stream.respond(answer)} />;
}

// Streams runs. `reconnectOnMount` makes them resumable, and rejoins one after a reload.
function WithSdk() {
  const stream = useSdkStream({ ...agent, ...useThread(), reconnectOnMount: true });
  const onAnswer = (resume) => stream.submit(null, { command: { resume } });
  return <Chat stream={stream} onAnswer={onAnswer} />;
}

createRoot(main).render(query.get("hook") === "sdk" ? <WithSdk /> : <WithReact />);
