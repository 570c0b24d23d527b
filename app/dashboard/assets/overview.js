// The heat map is one stop for Tab. Within it, keys move between the links.
(() => {
  const PAGE_ROWS = 10;
  const linkIn = (cell) => cell?.querySelector("a");

  function destination(cell, key) {
    const rows = [...cell.closest("table").rows];
    const across = [...cell.parentElement.cells];
    const down = rows.map((row) => row.cells[cell.cellIndex]);
    const [x, y] = [cell.cellIndex, cell.parentElement.rowIndex];
    const candidates = {
      ArrowLeft: across.slice(0, x).reverse(),
      ArrowRight: across.slice(x + 1),
      ArrowUp: down.slice(0, y).reverse(),
      ArrowDown: down.slice(y + 1),
      PageUp: down.slice(Math.max(0, y - PAGE_ROWS), y),
      PageDown: down.slice(y + 1, y + 1 + PAGE_ROWS).reverse(),
      Home: across,
      End: across.toReversed(),
    }[key];
    return candidates && linkIn(candidates.find(linkIn) ?? cell);
  }

  document.addEventListener("keydown", (event) => {
    const cell = event.target.closest(".heat :is(td, th)");
    const next = cell && !event.altKey && !event.metaKey && destination(cell, event.key);
    if (!next) return;
    event.preventDefault();
    next.focus();
  });

  // A tooltip shows for neither keyboard nor touch, so the focused cell is also spelt out.
  function spellOut(link) {
    link.title ||= link.ariaLabel;
    link.closest("figure").querySelector(".heat-reading").textContent = link.title;
  }

  document.addEventListener("focusin", ({ target }) => {
    if (!target.matches(".heat a")) return;
    target.closest("table").querySelector("a[tabindex='0']").tabIndex = -1;
    target.tabIndex = 0;
    spellOut(target);
  });
  document.addEventListener("mouseover", ({ target }) => target.matches(".heat a") && spellOut(target));
})();
