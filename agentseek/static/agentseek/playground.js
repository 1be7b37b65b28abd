// The server draws each panel. This sends the forms, asks what is new, and puts that in place.
// `drafts` comes from drafts.js, which keeps a half-typed answer through a reload.

const byId = (name) => document.getElementById(`pg-${name}`);
const page = document.getElementById("pg");
const composer = byId("composer");
const query = new URLSearchParams({ assistant: page.dataset.assistant });

let version = "";
let isBusy = false;
let isAsking = false;
let isSending = false;
// Ends the pause between two polls.
let wake = () => {};

// The HTML that each element was drawn from. One whose HTML is the same stays as it is, with
// whatever has been typed, opened or selected in it.
const sources = new WeakMap();

function draw(panel, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const before = new Map([...panel.children].map((element) => [element.id, element]));
  const after = [...template.content.children].map((element) => {
    const old = before.get(element.id);
    if (sources.get(old) === element.outerHTML) return old;
    sources.set(element, element.outerHTML);
    const folds = element.querySelectorAll("details");
    old?.querySelectorAll("details").forEach((fold, n) => {
      if (folds[n]?.className === fold.className) folds[n].open = fold.open;
    });
    return element;
  });
  for (const old of [...panel.children]) if (!after.includes(old)) old.remove();
  after.forEach((element, n) => {
    if (panel.children[n] !== element) panel.insertBefore(element, panel.children[n] ?? null);
  });
}

function markNodes(marks) {
  const graph = byId("graph");
  for (const node of graph.querySelectorAll("[data-node]")) node.dataset.mark = marks.get(node.dataset.node) ?? "";
  const current = graph.querySelector('[data-mark="running"], [data-mark="waiting"], [data-mark="failed"]');
  if (!current) return;
  // Not scrollIntoView, which on a narrow screen would also move the page away from the chat.
  const [box, frame] = [current, graph].map((x) => x.getBoundingClientRect());
  if (box.top < frame.top || box.bottom > frame.bottom) graph.scrollTop += box.top - frame.top - frame.height / 2;
}

function show(news) {
  const scroll = byId("scroll");
  const isAtEnd = scroll.scrollHeight - scroll.scrollTop - scroll.clientHeight < 60;
  // A step's end reaches the log a moment before its state does. Until then its tokens stay.
  if (news.version === version && news.is_busy && !news.panels.arriving.trim()) delete news.panels.arriving;
  const focused = document.activeElement;
  for (const [name, html] of Object.entries(news.panels)) draw(byId(name), html);
  // A thumb is drawn anew once it has been pressed.
  if (focused?.id && !focused.isConnected) document.getElementById(focused.id)?.focus({ preventScroll: true });
  if (news.panels.chat) drafts.restore();
  const saved = [...page.querySelectorAll("[data-message]")].map((x) => x.dataset.message);
  for (const message of byId("arriving").children) message.hidden = saved.includes(message.dataset.arriving);
  if (news.nodes) markNodes(new Map(Object.entries(news.nodes)));
  version = news.version;
  isBusy = news.is_busy;
  isAsking = news.is_asking ?? isAsking;
  page.classList.toggle("pg-busy", isBusy);
  byId("stop").hidden = !isBusy;
  byId("send").hidden = isBusy;
  byId("send").disabled = isAsking;
  byId("hint").hidden = !isAsking;
  if (isAtEnd) scroll.scrollTop = scroll.scrollHeight;
}

function tell(name, text) {
  byId(name).textContent = text;
  byId(name).hidden = !text;
}

// Short polls, not a stream: the server keeps only a few slots for the admin's requests.
async function follow() {
  let isOutdated = false;
  for (;;) {
    let woken;
    if (!isOutdated) {
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, document.hidden ? 5000 : isBusy ? 100 : 1500);
      });
    }
    // An action that ends during this poll needs another at once.
    wake = () => (woken = true);
    query.set("version", version);
    const response = await fetch(`${page.dataset.here}live/?${query}`).catch(() => null);
    const news = response?.ok && !response.redirected && (await response.json().catch(() => null));
    isOutdated = Boolean(woken);
    if (news) {
      tell("outage", "");
      show(news);
      continue;
    }
    tell("outage", whyNot(response));
    // The server may come back with an edited graph. Without a version, it sends the drawing too.
    version = "";
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
}

function whyNot(response) {
  if (response?.redirected || response?.status === 403) return "You are signed out. Reload the page to sign in.";
  if (response?.status === 404) return "This conversation's assistant is gone.";
  return response ? `The server answered ${response.status}. See its log.` : "The server does not answer. Waiting for it…";
}

async function send(form, submitter) {
  const body = new FormData(form, submitter);
  for (const [name, value] of new FormData(byId("context"))) body.append(name, value);
  const request = { method: "POST", body, headers: { "X-CSRFToken": page.dataset.csrf } };
  const response = await fetch(`${form.getAttribute("action")}?${query}`, request).catch(() => null);
  if (!response?.ok || response.redirected) {
    const refusal = await response?.json().catch(() => null);
    return tell("refusal", refusal?.detail ?? whyNot(response));
  }
  tell("refusal", "");
  drafts.forget(form);
  if (form === composer && body.get("mode") === "message") composer.elements.message.value = "";
  history.replaceState(null, "", page.dataset.here);
  // A thumb may be far above the end.
  if ("inPlace" in form.dataset) form.closest("details")?.removeAttribute("open");
  else byId("scroll").scrollTop = byId("scroll").scrollHeight;
  wake();
}

// No form of this page loads another, so what was typed outlasts a refusal.
page.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form === byId("new")) return;
  event.preventDefault();
  if (isSending || form === byId("context") || (form === composer && (isBusy || isAsking))) return;
  isSending = true;
  await send(form, event.submitter).finally(() => (isSending = false));
});

page.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.target.name !== "message") return;
  event.preventDefault();
  event.target.form.requestSubmit();
});

byId("assistant").addEventListener("change", () => byId("new").submit());

show(JSON.parse(byId("first-news").textContent));
byId("scroll").scrollTop = byId("scroll").scrollHeight;
follow();
