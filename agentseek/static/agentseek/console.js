"use strict";

// A mistyped answer is caught here, where the text is not lost to a page load.
document.addEventListener("submit", (event) => {
  const sent = new FormData(event.target, event.submitter);
  for (const field of event.target.querySelectorAll("[data-json-if]")) {
    const [name, value] = field.dataset.jsonIf.split("=");
    if (name ? sent.get(name) !== value : !field.value.trim()) continue;
    try {
      JSON.parse(field.value);
    } catch (error) {
      event.preventDefault();
      field.setCustomValidity(`This is not JSON. ${error.message}`);
      field.reportValidity();
      // Soon cleared, or it would also block the form's other buttons.
      for (const kind of ["input", "blur"]) {
        field.addEventListener(kind, () => field.setCustomValidity(""), { once: true });
      }
    }
  }
});

// By their question's id and text, since a node's next question has the same id. They are kept while
// out of sight too: a question goes away for as long as another run is in progress.
const answerForms = new Map();

function keepAnswerForms(region) {
  for (const form of region.querySelectorAll("form.as-answer")) {
    const key = form.elements.interrupt.value + form.textContent;
    const kept = answerForms.get(key) ?? form;
    answerForms.set(key, kept);
    if (kept === form) continue;
    kept.elements.revision.value = form.elements.revision.value;
    form.replaceWith(kept);
  }
}

function redraw(region, html) {
  const focused = document.activeElement;
  keepAnswerForms(region);
  const opened = new Map([...region.querySelectorAll("details[id]")].map((x) => [x.id, x.open]));
  const scrolled = document.getElementById("as-chat")?.scrollTop;
  region.innerHTML = html;
  keepAnswerForms(region);
  focused?.focus({ preventScroll: true });
  for (const details of region.querySelectorAll("details[id]")) {
    details.open ||= opened.get(details.id) ?? false;
  }
  document.getElementById("as-chat")?.scrollTo(0, scrolled);
}

function showDraft(draft) {
  const bubble = document.getElementById("as-draft");
  if (!bubble) return;
  const saved = [...document.querySelectorAll("[data-message]")].map((x) => x.dataset.message);
  bubble.hidden = !draft?.text || saved.includes(draft.id);
  bubble.lastElementChild.textContent = bubble.hidden ? "" : draft.text;
}

// Short polls, not a stream: the server keeps only a few slots for the admin's requests.
async function follow(region) {
  const query = new URLSearchParams(location.search);
  for (;;) {
    const isActive = region.querySelector(".as-heading :is(.as-busy, .as-running, .as-pending)");
    await new Promise((resolve) => setTimeout(resolve, isActive ? 400 : 2000));
    if (document.hidden) continue;
    query.set("version", region.dataset.version);
    const response = await fetch(`${region.dataset.live}?${query}`).catch(() => null);
    // Signed out, or the row is gone. Any other failure may be a restart.
    if (response?.redirected || [403, 404].includes(response?.status)) return;
    const news = response?.ok && (await response.json().catch(() => null));
    if (!news) continue;
    if (news.html) redraw(region, news.html);
    region.dataset.version = news.version;
    showDraft(news.draft);
  }
}

document.querySelectorAll("[data-live]").forEach(follow);
