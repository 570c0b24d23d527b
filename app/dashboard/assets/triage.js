// Sends a triage form to pages/triage.py, one at a time, and says what came of it.
(() => {
  const { one, all } = fusewatch;
  // The list moves up once a range is triaged, and a second click must not land on the next one.
  const LEAST_BUSY_MS = 700;
  const TIMEOUT_MS = 30_000;
  const outcome = one("#outcome");
  let isBusy = false;

  // What is typed outlasts a new page and a login.
  const draftKey = (field) => `draft ${field.form.dataset.key} ${field.name}`;
  const fieldsOf = (form) => [form.elements.note, form.elements.link];

  function markBusy() {
    for (const button of all(".triage button")) button.ariaDisabled = isBusy;
  }

  function say(tone, words, link) {
    const [message, login] = outcome.children;
    outcome.className = `card ${tone}`;
    outcome.hidden = false;
    login.hidden = true;
    message.replaceChildren(link ? Object.assign(document.createElement("a"), { href: link, textContent: words }) : words);
  }

  function askForLogin() {
    const login = outcome.querySelector("form");
    say("bad", "Nothing was saved, because your login has ended. Log in, then try again.");
    login.action = fusewatch.withKeys(login.action, { next: location.pathname + location.search });
    login.hidden = false;
    login.elements.token.focus();
  }

  async function send(form, action) {
    const body = JSON.stringify({ ...form.dataset, action, note: form.elements.note.value, link: form.elements.link.value });
    let reply, answer;
    try {
      const headers = { "Content-Type": "application/json" };
      reply = await fetch(outcome.dataset.triage, { method: "POST", headers, body, signal: AbortSignal.timeout(TIMEOUT_MS) });
      answer = await reply.json();
    } catch {
      return say("bad", "Nothing was saved, as far as this page can tell: the server does not answer. Try again.");
    }
    if (reply.status === 401) return askForLogin();
    if (reply.ok) {
      for (const field of fieldsOf(form)) sessionStorage.removeItem(draftKey(field));
      form.reset();
      say("good", answer.message, answer.address);
    } else {
      say("bad", `Nothing was saved. ${answer.message ?? answer.error}`);
      if (reply.status !== 409) return;
      // The alerts may have left this list.
      history.pushState(null, "", answer.address);
    }
    fusewatch.refresh();
  }

  document.addEventListener("click", (event) => event.detail > 1 && event.target.closest(".triage button") && event.preventDefault());
  document.addEventListener("input", ({ target }) => target.closest(".triage") && sessionStorage.setItem(draftKey(target), target.value));
  document.addEventListener("submit", async (event) => {
    if (!event.target.matches(".triage")) return;
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    markBusy();
    say("plain", "Saving…");
    await Promise.all([send(event.target, event.submitter.value), new Promise((done) => setTimeout(done, LEAST_BUSY_MS))]);
    isBusy = false;
    markBusy();
  });
  addEventListener("fusewatch:shown", ({ detail }) => {
    if (!detail.isRefresh) outcome.hidden = true;
    markBusy();
    for (const field of all(".triage").flatMap(fieldsOf)) {
      field.value = sessionStorage.getItem(draftKey(field)) ?? "";
      if (field.value) field.closest("details")?.setAttribute("open", "");
    }
  });
})();
