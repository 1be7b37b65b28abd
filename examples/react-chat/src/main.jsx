import { useState } from "react";
import { createRoot } from "react-dom/client";
import { WithReact } from "./WithReact.jsx";
import { WithSdk } from "./WithSdk.jsx";

const main = document.querySelector("main");
const query = new URLSearchParams(location.search);
const Conversation = query.get("hook") === "sdk" ? WithSdk : WithReact;

function Page() {
  // The thread's id lives in the address, so that a reload finds the conversation again.
  const [threadId, setThreadId] = useState(query.get("thread"));
  function onThreadId(id) {
    query.set("thread", id);
    history.replaceState(null, "", `?${query}`);
    setThreadId(id);
  }

  // A new key mounts the hook afresh, and it reads the thread again. This state outlives that.
  const [key, restart] = useState("");
  const [draft, setDraft] = useState("");
  const [problem, setProblem] = useState("");

  return (
    <Conversation
      key={key}
      options={{ apiUrl: main.dataset.apiUrl, assistantId: "shop", threadId, onThreadId }}
      page={{ restart, draft, setDraft, problem, setProblem }}
    />
  );
}

createRoot(main).render(<Page />);
