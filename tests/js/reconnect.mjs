// Mounts useStream as a reloaded page does, with a run's id in its session storage.
import { useStream } from "@langchain/langgraph-sdk/react";
import { createElement, useEffect } from "react";
import { create } from "react-test-renderer";

const [apiUrl, threadId, runId] = process.argv.slice(2);
const stored = new Map([[`lg:stream:${threadId}`, runId]]);
globalThis.window = {
  sessionStorage: {
    getItem: (key) => stored.get(key) ?? null,
    setItem: (key, value) => stored.set(key, value),
    removeItem: (key) => stored.delete(key),
  },
};

const seen = await new Promise((resolve) => {
  function Page() {
    const options = { apiUrl, assistantId: "steps", threadId, reconnectOnMount: true };
    const { isLoading, error, values } = useStream(options);
    useEffect(() => {
      // The hook forgets the run once it has followed it to its end.
      if (error || (!isLoading && !stored.size)) {
        resolve({ isLoading, error: error ? String(error) : null, values });
      }
    });
    return null;
  }
  create(createElement(Page));
});
console.log(JSON.stringify(seen));
