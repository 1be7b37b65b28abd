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

// The second click of a double click may land on the same button, or on one of the next page.
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (event.detail > 1 && button?.type === "submit") event.preventDefault();
  if (!button?.dataset.undo) return;
  const field = button.form.elements[button.dataset.undo];
  field.value = field.defaultValue;
  field.dispatchEvent(new Event("input", { bubbles: true }));
});

// A form is not sent again while its answer is on the way. After a download none comes.
const sentAt = new WeakMap();
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.id === "logout-form") sessionStorage.removeItem("agentseek-drafts");
  if (event.defaultPrevented || form.method !== "post") return;
  if (Date.now() - sentAt.get(form) < 5000) event.preventDefault();
  else sentAt.set(form, Date.now());
});

function redraw(region, html) {
  const focused = document.activeElement;
  const forms = new Map([...region.querySelectorAll("[data-draft]")].map((x) => [x.dataset.draft, x]));
  const opened = new Map([...region.querySelectorAll("details[id]")].map((x) => [x.id, x.open]));
  const scrolled = document.getElementById("as-chat")?.scrollTop;
  region.innerHTML = html;
  for (const details of region.querySelectorAll("details[id]")) {
    details.open ||= opened.get(details.id) ?? false;
  }
  // The same elements, so that the caret stays where it is.
  for (const form of region.querySelectorAll("[data-draft]")) {
    const kept = forms.get(form.dataset.draft);
    if (!kept) continue;
    for (const field of form.querySelectorAll("[type=hidden]")) {
      kept.elements[field.name].value = field.value;
    }
    form.replaceWith(kept);
  }
  drafts.restore();
  focused?.focus({ preventScroll: true });
  document.getElementById("as-chat")?.scrollTo(0, scrolled);
}

function showDraft(draft) {
  const bubble = document.getElementById("as-draft");
  if (!bubble) return;
  const saved = [...document.querySelectorAll("[data-message]")].map((x) => x.dataset.message);
  bubble.hidden = !draft?.text || saved.includes(draft.id);
  bubble.lastElementChild.textContent = bubble.hidden ? "" : draft.text;
}

function whyStale(response) {
  if (response?.redirected) return "You have been signed out. Reload the page to sign in again.";
  if (response?.status === 403) return "You may no longer see this.";
  if (response?.status === 404) return "This has been deleted.";
  return "The server does not answer. The page keeps trying.";
}

// Short polls, not a stream: the server keeps only a few slots for the admin's requests.
async function follow(region) {
  const query = new URLSearchParams(location.search);
  const banner = document.getElementById("as-stale");
  query.set("tab", region.dataset.tab);
  for (;;) {
    const isActive = region.querySelector(".as-heading :is(.as-busy, .as-running, .as-pending)");
    await new Promise((resolve) => setTimeout(resolve, isActive && banner.hidden ? 400 : 2000));
    if (document.hidden) continue;
    query.set("version", region.dataset.version);
    const response = await fetch(`${region.dataset.live}?${query}`).catch(() => null);
    const news = response?.ok && !response.redirected && (await response.json().catch(() => null));
    banner.hidden = !banner.classList.toggle("as-banner", !news);
    if (!news) {
      banner.querySelector("span").textContent = whyStale(response);
      if ([403, 404].includes(response?.status)) return;
      continue;
    }
    if (news.html) redraw(region, news.html);
    region.dataset.version = news.version;
    showDraft(news.draft);
  }
}

document.querySelectorAll("[data-live]").forEach(follow);
