// What a page does once it is shown, whether Dash serves it or it is a file: the frame, the keyboard's focus,
// the search for a case, and all that the browser follows in the address by itself.
const fusewatch = (() => {
  const one = (selector) => document.querySelector(selector);
  const all = (selector) => [...document.querySelectorAll(selector)];
  const query = () => new URLSearchParams(location.search);
  let page = { browserKeys: [] };
  let life = new AbortController();
  let shownPath = location.pathname;
  let lastFocused = null;
  let plotly = null;

  // An empty value removes its key.
  function withKeys(address, values) {
    const url = new URL(address, location.href);
    for (const [name, value] of Object.entries(values)) {
      if (value) url.searchParams.set(name, value);
      else url.searchParams.delete(name);
    }
    return url.href;
  }

  // Dash's router hears of it as it hears of Back.
  function go(address, how = "pushState") {
    if (!self.isServed && new URL(address, location.href).pathname !== location.pathname) return location.assign(address);
    history[how](null, "", address);
    dispatchEvent(new PopStateEvent("popstate"));
  }

  function afterChoosing(run, at) {
    const [chosen, chosenAt] = ["chosen", "chosen_at"].map((name) => query().get(name));
    if (!chosen) return ["Choose", withKeys(location.href, { chosen: run, chosen_at: at })];
    if (chosen === run) return ["✓ Chosen", withKeys(location.href, { chosen: "", chosen_at: "" })];
    const [old, newer] = at < chosenAt ? [run, chosen] : [chosen, run];
    return ["Compare", withKeys(one("#chooser").dataset.compare, { old, new: newer, variant: query().get("variant") })];
  }

  function followChoice(chooser) {
    const chosen = query().get("chosen");
    chooser.hidden = !chosen;
    chooser.querySelector("strong").textContent = chosen;
    chooser.querySelector("a").href = withKeys(location.href, { chosen: "", chosen_at: "" });
    for (const link of all("[data-choose]")) {
      const run = link.dataset.choose;
      [link.textContent, link.href] = afterChoosing(run, link.dataset.at);
      link.ariaLabel = `${link.textContent} ${run}`;
      link.closest("tr").classList.toggle("chosen", run === chosen);
    }
  }

  function followSearch(status) {
    const words = (query().get("q") ?? "").toLowerCase().split(/\s+/);
    const rows = all(".cases tbody tr");
    for (const row of rows) row.hidden = !words.every((word) => row.cells[0].textContent.toLowerCase().includes(word));
    const shown = rows.filter((row) => !row.hidden).length;
    status.textContent = shown < rows.length ? `${shown} of ${rows.length} match “${query().get("q")}”.` : "";
  }

  // Draws the figure as the address wants it: one variant in front, runs marked, and a window of them.
  function adjusted(figure) {
    const { data, layout } = structuredClone(figure);
    const params = query();
    const times = new Map(data.flatMap((trace) => trace.customdata?.map((run, index) => [run, trace.x[index]]) ?? []));
    const front = data.filter((trace) => trace.meta?.variant === params.get("variant"));
    for (const trace of data) if (front.length && trace.meta && !front.includes(trace)) trace.opacity = 0.25;
    for (const [name, dash] of [["at", "dot"], ["chosen", "solid"]]) {
      const x = times.get(params.get(name));
      const rule = { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: "#808894", width: 1, dash } };
      if (x) (layout.shapes ??= []).push(rule);
    }
    const [ordered, count] = [[...times.values()].sort(), Number(params.get("nights"))];
    if (page.browserKeys.includes("nights") && count > 0 && count < ordered.length) {
      const marked = ordered.indexOf(times.get(params.get("at")));
      const end = marked < 0 ? ordered.length : Math.min(ordered.length, Math.max(count, marked + (count >> 1)));
      layout.xaxis.range = [ordered[end - count], ordered[end - 1]];
    }
    // A zoom lasts until another window is chosen.
    layout.uirevision = `${page.title} ${count} ${params.get("at")}`;
    return { data, layout };
  }

  function follow() {
    const params = query();
    const own = Object.fromEntries(page.browserKeys.filter((key) => params.has(key)).map((key) => [key, params.get(key)]));
    for (const link of all(":is(.picks, .pager, .standings) a[href]")) {
      const { key, value } = link.dataset;
      link.href = key ? withKeys(location.href, { [key]: value }) : withKeys((link.dataset.href ??= link.href), own);
      if (key) link.ariaCurrent = value === (params.get(key) ?? "");
    }
    for (const row of all("tr[data-run]")) row.classList.toggle("marked", row.dataset.run === params.get("at"));
    if (one("#chooser")) followChoice(one("#chooser"));
    if (one("#cases-shown")) followSearch(one("#cases-shown"));
    if (page.figure) self.redraw();
  }

  function pointClicked({ customdata, curveNumber, pointNumber }) {
    if (page.figure.layout.meta.click === "open") return go(customdata);
    if (customdata) go(afterChoosing(customdata, page.figure.data[curveNumber].x[pointNumber])[1]);
  }

  function loadPlotly() {
    return (plotly ??= new Promise((onload, onerror) => {
      const script = Object.assign(document.createElement("script"), { src: one("#page").dataset.plotly, onload, onerror });
      document.head.append(script);
    }).catch((error) => {
      plotly = null;
      throw error;
    }));
  }

  // A page that is drawn again has new elements. The same control has the same id, or else the same words.
  function successor(main, element) {
    if (element.id) return document.getElementById(element.id);
    return [...main.querySelectorAll(element.localName)].find((each) => each.textContent === element.textContent);
  }

  function placeFocus(main) {
    if (shownPath !== location.pathname) {
      shownPath = location.pathname;
      main.focus({ preventScroll: true });
    } else if (lastFocused && !lastFocused.isConnected && document.activeElement === document.body) {
      const { selectionStart, selectionEnd } = lastFocused;
      const next = successor(main, lastFocused) ?? main;
      next.focus({ preventScroll: true });
      if (selectionStart != null) next.setSelectionRange?.(selectionStart, selectionEnd);
    }
  }

  // Takes over markup that is in place. `readPart` is for a comparison's table.
  function show(shown, { readPart, isRefresh } = {}) {
    page = shown;
    life.abort();
    life = new AbortController();
    document.title = `${page.title} · Fusewatch`;
    for (const link of all("#sections a")) link.ariaCurrent = link.dataset.section === page.section ? "page" : null;
    if (Object.keys(page.pinned ?? {}).length) history.replaceState(null, "", withKeys(location.href, page.pinned));
    one("#chart").hidden = !page.figure;
    // Plotly loads late. Without its room kept, what is below would jump from under the pointer.
    one("#chart").style.height = `${page.figure?.layout.height}px`;
    follow();
    addEventListener("popstate", follow, { signal: life.signal });
    const opened = one(".comparison") && fusewatchTable(one(".comparison"), life.signal, readPart);
    if (!isRefresh) opened?.then(() => one(".open")?.scrollIntoView({ block: "nearest" }));
    placeFocus(one("#page"));
  }

  function watchSearch(form) {
    const box = form.elements.q;
    let addresses = Promise.resolve({});
    box.addEventListener("focus", async () => {
      addresses = fetch(form.dataset.cases).then((reply) => (reply.ok ? reply.json() : {})).catch(() => ({}));
      box.list.replaceChildren(...Object.keys(await addresses).map((name) => new Option(name)));
    });
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      const [known, q] = [await addresses, box.value.trim()];
      const matches = Object.keys(known).filter((name) => q && name.toLowerCase().includes(q.toLowerCase()));
      const name = matches.length === 1 ? matches[0] : matches.find((each) => each === q);
      form.reset();
      go(name ? known[name] : withKeys(form.action, { q }));
    });
    // Choosing one of the names that the browser offers is no typing.
    box.addEventListener("input", ({ inputType }) => (inputType ?? "insertReplacementText") === "insertReplacementText" && form.requestSubmit());
    document.addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, textarea, select")) return;
      event.preventDefault();
      box.focus();
    });
  }

  document.addEventListener("focusin", (event) => (lastFocused = event.target));
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href]:not([rel~='external'], [download], .skip)");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    if (self.isServed && link.pathname !== location.pathname) scrollTo(0, 0);
    go(link.href);
  });
  watchSearch(one("#find-case"));

  // `redraw` is for whoever holds the chart to set.
  const self = { isServed: false, redraw() {}, one, all, withKeys, go, show, adjusted, pointClicked, loadPlotly };
  return self;
})();
