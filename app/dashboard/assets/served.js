// The browser's half of the Dash app in application.py, and the pickers of Compare.
(() => {
  const { one, all, withKeys, go } = fusewatch;
  const set = (id, props) => dash_clientside.set_props(id, props);
  let shown = null;
  // The address of the page that is shown, and of the one last asked for, without the browser's own keys.
  let shownView = null;
  let askedView = null;

  function view() {
    const url = new URL(withKeys(location.href, Object.fromEntries((shown?.browserKeys ?? []).map((key) => [key, ""]))));
    url.searchParams.sort();
    return url.pathname + url.search;
  }

  function request(isRefresh) {
    askedView = view();
    // The time makes a second request differ from the first, which Dash would otherwise ignore.
    return { path: location.pathname, search: location.search, isRefresh, at: Date.now() };
  }

  function ask() {
    return view() === askedView ? dash_clientside.no_update : request(false);
  }

  // Rows keep the details that they have loaded, and a field what is being typed into it.
  function replaceMarkup(page, isRefresh) {
    const details = isRefresh ? all(".opened:not(.failed)").map((each) => [each.parentNode.dataset.key, each]) : [];
    const typed = isRefresh && one(".pickers input:focus");
    [one("#above").innerHTML, one("#below").innerHTML] = [page.above, page.below];
    for (const [key, detail] of details) one(`.comparisons [data-key="${key}"]`)?.append(detail);
    if (typed) document.getElementById(typed.id).value = typed.value;
  }

  async function show(page) {
    if (!page) return dash_clientside.no_update;
    const isRefresh = shown?.asked.at === page.asked.at || page.asked.isRefresh;
    shown = page;
    replaceMarkup(page, isRefresh);
    one("#log-in").hidden = page.mayWrite;
    one("#log-out").hidden = !page.mayWrite;
    fusewatch.redraw = () => {};
    fusewatch.show(page, { isRefresh });
    shownView = askedView = view();
    one("#log-in").search = new URLSearchParams({ next: location.pathname + location.search });
    dispatchEvent(new CustomEvent("fusewatch:shown", { detail: { isRefresh } }));
    if (!page.figure) return null;
    await fusewatch.loadPlotly();
    if (shown !== page) return dash_clientside.no_update;
    fusewatch.redraw = () => view() === shownView && set("graph", { figure: fusewatch.adjusted(page.figure) });
    return { ...page.graph, props: { ...page.graph.props, figure: fusewatch.adjusted(page.figure) } };
  }

  function clicked(click) {
    if (!click) return;
    // Or a second click on the same point would be no change.
    set("graph", { clickData: null });
    fusewatch.pointClicked(click.points[0]);
  }

  // Dash tells only the console of a request that failed. A reload leads to the login form, or says that the server is away.
  function waited(isWaiting) {
    if (isWaiting !== false) return;
    setTimeout(async () => {
      if (view() === shownView) return;
      const reply = await fetch(one("#find-case").dataset.cases, { method: "HEAD" }).catch(() => null);
      if (reply?.status === 401 || (shown && !reply?.ok)) location.reload();
    }, 300);
  }

  function pick(form, swap) {
    const [fields, kept, keys] = [new FormData(form), new URLSearchParams(location.search), {}];
    for (const suffix of ["", "_variant"]) {
      const values = ["old", "new"].map((side) => fields.get(side + suffix).trim());
      [keys[`old${suffix}`], keys[`new${suffix}`]] = swap ? values.reverse() : values;
    }
    go(withKeys(form.action, { ...keys, q: kept.get("q"), sort: kept.get("sort") }));
  }

  const onPickers = (type, listener) =>
    document.addEventListener(type, (event) => event.target.closest?.(".pickers") && listener(event));
  onPickers("submit", (event) => {
    event.preventDefault();
    pick(event.target, event.submitter?.name === "swap");
  });
  onPickers("change", ({ target }) => {
    if (target.localName !== "select") return;
    // "Each variant" holds for both sides or for neither.
    if (!target.value) for (const select of target.form.querySelectorAll("select")) select.value = "";
    pick(target.form);
  });
  // A browser offers only the runs that match the text, so a click clears it until the box is left.
  onPickers("pointerdown", ({ target }) => {
    if (!target.list || target.value !== target.defaultValue || !target.value) return;
    [target.placeholder, target.value] = [target.value, ""];
  });
  onPickers("focusout", ({ target }) => {
    if (target.list) target.value ||= target.defaultValue;
  });

  fusewatch.isServed = true;
  fusewatch.refresh = () => set("asked", { data: request(true) });
  window.dash_clientside = { ...window.dash_clientside, served: { ask, show, clicked, waited } };
  // This page is all about its chart, so Plotly loads while Dash starts.
  if (location.pathname.endsWith("/case")) fusewatch.loadPlotly();
})();
