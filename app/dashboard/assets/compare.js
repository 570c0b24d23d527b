// A comparison's table, in the dashboard and in `report --html`. Its filters, order and open rows live in the address.
// `readPart` gets what the page left out: a row's details, or the whole table as Markdown or CSV.
function fusewatchTable(root, signal, readPart = fetchPart) {
  const all = (selector) => [...root.querySelectorAll(selector)];
  const query = () => new URLSearchParams(location.search);
  const rows = all(".comparisons > tbody");
  let sortedBy = "";

  function change(values, how = "pushState") {
    const address = new URL(location.href);
    for (const [name, value] of Object.entries(values)) {
      if (value) address.searchParams.set(name, value);
      else address.searchParams.delete(name);
    }
    history[how](null, "", address);
    dispatchEvent(new PopStateEvent("popstate"));
  }

  function isNamed({ dataset }, params) {
    const named = params.get("row");
    if (named) return named === dataset.id || named.split(",").includes(dataset.key);
    const agrees = (name) => !params.has(name) || params.get(name) === dataset[name];
    return params.has("case") && ["case", "batch", "variant"].every(agrees);
  }

  function passes(row, params) {
    const [show, pair] = [params.get("show"), params.get("pair")];
    const words = (params.get("q") ?? "").toLowerCase().split(/\s+/);
    const name = row.rows[0].cells[0].textContent.toLowerCase();
    return (
      (!show || row.dataset.filters.split(" ").includes(show)) &&
      (!pair || pair === row.dataset.pair) &&
      words.every((word) => name.includes(word))
    );
  }

  function sort(by) {
    const [name, sign] = by.startsWith("-") ? [by.slice(1), -1] : [by, 1];
    for (const button of all("[data-sort]")) {
      button.parentNode.ariaSort = button.dataset.sort !== name ? null : sign > 0 ? "ascending" : "descending";
    }
    if (by === sortedBy) return;
    sortedBy = by;
    const order = (a, b) => {
      const [x, y] = [a.dataset[name], b.dataset[name]];
      // What is unknown comes last either way.
      if (!x || !y) return !x - !y;
      return sign * (name === "case" ? x.localeCompare(y, "en", { numeric: true }) : x - y);
    };
    root.querySelector(".comparisons").append(...rows.toSorted(order));
  }

  async function fetchDetail(row) {
    const line = row.insertRow();
    const cell = line.insertCell();
    line.className = "opened";
    cell.colSpan = row.rows[0].cells.length;
    cell.textContent = "Loading…";
    try {
      cell.innerHTML = await readPart(root.firstElementChild.dataset.rows, "row", row.dataset.key);
    } catch (error) {
      const why = error.name === "Error" ? error.message : "The server does not answer.";
      cell.textContent = `${why} Open the row again to retry.`;
      line.classList.add("failed");
    }
  }

  // Returns the promise of the open rows' details.
  function follow() {
    if (!rows.length) return;
    const params = query();
    const loading = [];
    for (const row of rows) {
      const open = isNamed(row, params);
      row.hidden = !passes(row, params);
      if (open === row.classList.contains("open")) continue;
      row.classList.toggle("open", open);
      row.querySelector("button").ariaExpanded = open;
      row.querySelector(":scope > .failed")?.remove();
      if (open && row.rows.length === 1) loading.push(fetchDetail(row));
    }
    sort(params.get("sort") ?? "");
    for (const button of all("[data-show]")) button.ariaPressed = button.dataset.show === (params.get("show") ?? "");
    for (const control of all(".tools [name]")) control.value = params.get(control.name) ?? "";
    const shown = rows.filter((row) => !row.hidden).length;
    const absent = (params.has("row") || params.has("case")) && !root.querySelector(".open");
    root.querySelector(".shown").textContent =
      (shown < rows.length ? `${shown} of ${rows.length} rows match. ` : "") +
      (absent ? "The row that the address names is not in this table." : "");
    return Promise.all(loading);
  }

  function toggle(row) {
    const open = rows.filter((each) => each.classList.contains("open") !== (each === row));
    change({ row: open.map((each) => each.dataset.key).join(), case: "", batch: "", variant: "" });
  }

  async function copy(link) {
    try {
      await navigator.clipboard.writeText(await readPart(link.href, "markdown"));
      link.textContent = "Copied";
    } catch {
      link.textContent = "Could not copy";
    }
    setTimeout(() => (link.textContent = "Copy as Markdown"), 2000);
  }

  async function save({ href, download, dataset }) {
    const file = URL.createObjectURL(new Blob([await readPart(href, dataset.part)]));
    Object.assign(document.createElement("a"), { href: file, download }).click();
    setTimeout(() => URL.revokeObjectURL(file), 60_000);
  }

  function onClick(event) {
    const control = event.target.closest("button, a");
    const line = event.target.closest("tr.line");
    if (line) {
      if (control || getSelection().isCollapsed) toggle(line.parentNode);
    } else if (control?.matches("[data-show]")) {
      change({ show: control.dataset.show });
    } else if (control?.matches("[data-sort]")) {
      const name = control.dataset.sort;
      change({ sort: sortedBy === name ? `-${name}` : sortedBy === `-${name}` ? "" : name });
    } else if (control?.matches("[data-part]")) {
      event.preventDefault();
      // Over plain HTTP to another host there is no clipboard.
      (control.id === "copy-markdown" && navigator.clipboard ? copy : save)(control);
    }
  }

  function onInput({ target }) {
    change({ [target.name]: target.value }, target.name === "q" ? "replaceState" : "pushState");
  }

  root.classList.remove("scriptless");
  root.addEventListener("click", onClick, { signal });
  root.addEventListener("input", onInput, { signal });
  addEventListener("popstate", follow, { signal });
  return follow();
}

async function fetchPart(address, part, key) {
  const response = await fetch(key ? `${address}&key=${key}` : address);
  if (response.ok) return response.text();
  throw new Error((await response.json()).error);
}
