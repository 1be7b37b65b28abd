import { useEffect, useState } from "react";

const KEY = "thumbs";
const THUMB = "M1.5 7h2.3v7H1.5zM6 7l2.6-5.2c1.1 0 1.8.8 1.6 1.9L9.8 6h3.4c.9 0 1.5.8 1.3 1.6l-1.2 5.3c-.1.6-.7 1.1-1.3 1.1H6z";

// The SDKs have no call for feedback. With `auth`, send the headers that you give the hook.
async function call(url, method = "GET", body) {
  const headers = body ? { "Content-Type": "application/json" } : {};
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const answer = await response.json().catch(() => null);
  // What is gone already needs no taking back.
  if (response.ok || (method === "DELETE" && response.status === 404)) return answer;
  throw new Error(answer?.detail ?? `The server answered ${response.status}.`);
}

// This user's thumbs on the thread, by the id of their message.
export function useThumbs({ apiUrl, threadId }) {
  const [given, setGiven] = useState({});
  const thread = `${apiUrl}/threads/${threadId}`;

  useEffect(() => {
    if (!threadId) return;
    let isCurrent = true;
    call(`${thread}/feedback`)
      .then((all) => {
        const own = all.filter((one) => one.is_own && one.key === KEY).map((one) => [one.message_id, one]);
        // A click may have come before this answer.
        if (isCurrent) setGiven((newer) => ({ ...Object.fromEntries(own), ...newer }));
      })
      .catch(console.warn);
    return () => (isCurrent = false);
  }, [thread]);

  // The server finds the run that wrote the message, so this also works after a reload.
  async function give(id, score, comment) {
    const saved = await call(`${thread}/feedback`, "POST", { key: KEY, message_id: id, score, comment });
    setGiven((all) => ({ ...all, [id]: saved }));
  }

  async function withdraw(id) {
    const query = new URLSearchParams({ key: KEY, message_id: id });
    await call(`${thread}/runs/${given[id].run_id}/feedback?${query}`, "DELETE");
    setGiven((all) => ({ ...all, [id]: null }));
  }

  return { given, give, withdraw };
}

// A thumb looks pressed only once the server has saved it.
export function Thumbs({ thumbs, id }) {
  const given = thumbs.given[id];
  const [isSaving, setSaving] = useState(false);
  const [problem, setProblem] = useState("");
  const [isEdited, setEdited] = useState(false);

  async function save(work) {
    if (isSaving) return;
    setSaving(true);
    setProblem("");
    await work().catch((error) => setProblem(`Your feedback was not saved. ${error.message}`));
    setSaving(false);
  }

  function thumb(score, label) {
    const isPressed = given?.score === score;
    const press = () => save(() => (isPressed ? thumbs.withdraw(id) : thumbs.give(id, score)));
    return (
      <button aria-label={label} aria-pressed={isPressed} onClick={press}>
        <svg viewBox="0 0 16 16" style={{ rotate: score ? "0deg" : "180deg" }} aria-hidden>
          <path d={THUMB} />
        </svg>
      </button>
    );
  }

  function onComment(event) {
    event.preventDefault();
    const comment = new FormData(event.target).get("comment");
    save(() => thumbs.give(id, given.score, comment).then(() => setEdited(false)));
  }

  return (
    <div className="thumbs">
      {thumb(1, "Good reply")}
      {thumb(0, "Bad reply")}
      {given && (
        <form key={given.score} onSubmit={onComment} onChange={() => setEdited(true)}>
          <input name="comment" aria-label="Comment" placeholder="Why? (optional)" defaultValue={given.comment} />
          <button>Save</button>
          {given.comment && !isEdited && <small role="status">Saved</small>}
        </form>
      )}
      {problem && <p role="alert">{problem}</p>}
    </div>
  );
}
