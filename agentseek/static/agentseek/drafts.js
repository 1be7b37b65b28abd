"use strict";

// What an operator has typed stays in the tab's own storage until the server has accepted it. So it
// outlasts a refusal, a redraw, a sign-in, and the question that it was meant for.
const drafts = (() => {
  const STORE = "agentseek-drafts";
  const here = location.pathname + location.search;
  let kept = {};

  function save() {
    try {
      sessionStorage.setItem(STORE, JSON.stringify(kept));
    } catch {
      // The storage is full or switched off. They last as long as this page.
    }
  }

  function load() {
    try {
      kept = JSON.parse(sessionStorage.getItem(STORE)) ?? {};
    } catch {}
    const wasAccepted = document.querySelector(".messagelist :is(.success, .warning)");
    for (const [key, draft] of Object.entries(kept)) {
      if (draft.isSent && wasAccepted) delete kept[key];
      draft.isSent = false;
    }
    save();
    restore();
  }

  function remember(form, isSent = false) {
    const typed = [...form.querySelectorAll("textarea")].filter((x) => x.value !== x.defaultValue);
    const entries = (fields) => Object.fromEntries([...fields].map((x) => [x.name, x.value]));
    const chosen = entries(form.querySelectorAll(":checked"));
    if (typed.length) kept[form.dataset.draft] = { page: here, typed: entries(typed), chosen, isSent };
    else delete kept[form.dataset.draft];
    save();
  }

  function forget(form) {
    delete kept[form.dataset.draft];
    save();
  }

  function restore() {
    document.querySelectorAll(".as-unsent").forEach((x) => x.remove());
    for (const [key, draft] of Object.entries(kept)) {
      const form = document.querySelector(`form[data-draft="${CSS.escape(key)}"]`);
      if (form) fill(form, draft);
      else if (draft.page === here && !draft.isSent) showUnsent(key, draft);
    }
  }

  function fill(form, draft) {
    for (const [name, value] of Object.entries({ ...draft.chosen, ...draft.typed })) {
      const field = form.elements[name];
      if (!field || field.value === value) continue;
      field.value = value;
      field.closest?.("details")?.setAttribute("open", "");
    }
  }

  function showUnsent(key, draft) {
    const make = (tag, fields) => Object.assign(document.createElement(tag), fields);
    const [banner, body] = [make("div", { className: "as-banner as-interrupted as-unsent" }), make("div")];
    const discard = make("button", { className: "as-button", textContent: "Discard" });
    discard.addEventListener("click", () => {
      delete kept[key];
      save();
      banner.remove();
    });
    body.append(
      make("strong", { textContent: "This was not sent, and its form is no longer here" }),
      make("div", { className: "as-text", textContent: Object.values(draft.typed).join("\n\n") }),
    );
    banner.append(body, discard);
    document.getElementById("content").prepend(banner);
  }

  document.addEventListener("input", ({ target }) => {
    if (target.form?.dataset.draft) remember(target.form);
  });
  // On the window, so that it comes after the listeners that may stop the form.
  window.addEventListener("submit", (event) => {
    if (event.target.dataset.draft && !event.defaultPrevented) remember(event.target, true);
  });
  window.addEventListener("pageshow", (event) => event.persisted && load());
  load();
  return { forget, restore };
})();
