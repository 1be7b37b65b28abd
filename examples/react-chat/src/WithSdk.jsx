import { useStream } from "@langchain/langgraph-sdk/react";
import { useEffect, useRef } from "react";
import { Chat } from "./Chat.jsx";

// This hook streams one run at a time.
export function WithSdk({ options, page }) {
  const isMessage = useRef(false);
  const stream = useStream({ ...options, onCreated: () => isMessage.current && page.setDraft("") });

  // Join a run that is going on. `reconnectOnMount` would find only one that this tab started.
  useEffect(() => {
    if (!options.threadId) return;
    const leaving = new AbortController();
    stream.client.runs
      .list(options.threadId, { limit: 1, signal: leaving.signal })
      .then(([run]) => ["pending", "running"].includes(run?.status) && stream.joinStream(run.run_id))
      .catch(console.error);
    return () => leaving.abort();
  }, []);

  function submit(input, command) {
    isMessage.current = input !== null;
    // A resumable run goes on when its tab is closed, and can be joined.
    stream.submit(input, { command, streamResumable: true });
  }

  function answer(interruptId, value) {
    submit(null, { resume: { [interruptId]: value } });
  }

  return <Chat stream={stream} options={options} page={page} send={submit} answer={answer} />;
}
