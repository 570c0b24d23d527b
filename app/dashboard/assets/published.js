// Starts a page that `fusewatch publish` wrote, and gets its chart and its rows' details from the files beside it.
(async () => {
  const { one } = fusewatch;
  const files = new Map();

  function readData(address) {
    const read = async () => {
      const reply = await fetch(address);
      if (!reply.ok) throw new Error("This page's data is gone, as after the site was published again. Reload the page.");
      return new Response(reply.body.pipeThrough(new DecompressionStream("gzip"))).json();
    };
    if (!files.has(address)) files.set(address, read().catch((error) => (files.delete(address), Promise.reject(error))));
    return files.get(address);
  }

  async function readPart(address, part, key) {
    const content = (await readData(address))[part];
    return key ? content[key] : content;
  }

  const stale = one("#stale");
  if (stale && Date.parse(stale.dataset.from) <= Date.now()) {
    const { verdict, tone } = stale.dataset;
    stale.hidden = false;
    stale.parentNode.className = `card verdict ${tone}`;
    Object.assign(one(".headline .status"), { className: `status ${tone}`, textContent: verdict });
  }

  const page = JSON.parse(one("#above").dataset.page);
  if (one("#nights")) return fusewatchNights(page, readData);
  try {
    const { figure, below } = page.rest ? await readData(page.rest) : { below: "" };
    one("#below").innerHTML = below;
    fusewatch.show({ ...page, figure }, { readPart });
    if (!figure) return;
    // Plotly's start holds the page up, so that is painted first.
    await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
    await fusewatch.loadPlotly();
    const graph = one("#chart").appendChild(Object.assign(document.createElement("div"), { id: "graph" }));
    const config = { displayModeBar: false, responsive: true };
    fusewatch.redraw = () => Plotly.react(graph, { ...fusewatch.adjusted(figure), config });
    await fusewatch.redraw();
    graph.on("plotly_click", ({ points }) => fusewatch.pointClicked(points[0]));
  } catch (error) {
    const why = location.protocol === "file:" ? "A browser loads it only from a server, such as `python -m http.server`." : "Reload it.";
    one("#below").prepend(Object.assign(document.createElement("p"), { className: "caution", textContent: `The rest of this page did not load. ${why}` }));
    throw error;
  }
})();
