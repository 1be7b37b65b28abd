import { Client } from "@langchain/langgraph-sdk";
import { useEffect, useEffectEvent, useRef, useState } from "react";

const EVERY_MS = 2000;

function isBehind(stream, thread) {
  const waiting = Object.values(thread.interrupts).flat();
  return (
    thread.status === "busy" ||
    (thread.extracted.lastId ?? null) !== (stream.messages.at(-1)?.id ?? null) ||
    waiting[0]?.id !== stream.interrupts[0]?.id
  );
}

// Both hooks give up in a long outage, and miss some of what other tabs do. So this asks for a
// summary of the thread, and calls `restart` if the hook is behind. Returns whether that failed.
export function useCatchUp(stream, { apiUrl, threadId }, restart) {
  const [isOffline, setOffline] = useState(false);
  const isIdle = !stream.isLoading && !stream.isThreadLoading;
  const wasOffline = useRef(false);

  const compare = useEffectEvent((thread, checkpoint) => {
    if (isIdle && wasOffline.current) restart(`back at ${Date.now()}`);
    // The same key restarts nothing, so each change of the thread does so only once.
    else if (isIdle && thread && isBehind(stream, thread)) restart(thread.updated_at + checkpoint);
  });

  // It also starts over when `isIdle` changes, so that no summary is older than the hook's state.
  useEffect(() => {
    if (!threadId) return;
    const client = new Client({ apiUrl, callerOptions: { maxRetries: 0 } });
    let isCurrent = true;
    let timer = setTimeout(check, EVERY_MS);

    async function check() {
      const found = await client.threads
        .search({
          ids: [threadId],
          select: ["status", "interrupts", "updated_at"],
          extract: { lastId: "values.messages[-1].id" },
        })
        .catch(() => null);
      // A hook that was mounted before a queued run's first step does not hear of that run.
      const isUnheard = isIdle && found?.[0]?.status === "busy";
      const state = isUnheard ? await client.threads.getState(threadId).catch(() => null) : null;
      if (!isCurrent) return;
      if (found) compare(found[0], state?.checkpoint?.checkpoint_id ?? "");
      wasOffline.current = !found;
      setOffline(!found);
      timer = setTimeout(check, EVERY_MS);
    }

    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [apiUrl, threadId, isIdle]);

  return isOffline;
}
