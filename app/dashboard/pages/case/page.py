"""The page of one case: its choices, its chart, and choosing two runs to compare."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from dash import Dash, Input, Output, State, dcc, html
from dash.development.base_component import Component
from dash.exceptions import PreventUpdate

from fusewatch.app.dashboard.addresses import Query, address, compare_address
from fusewatch.app.dashboard.pages.case import lists
from fusewatch.app.dashboard.pages.case.chart import GRAPH_ID, case_chart
from fusewatch.app.dashboard.parts.charts import key, variant_styles
from fusewatch.app.dashboard.parts.tree import Node, Tree, choices, link, muted, node, steps
from fusewatch.app.tables import text
from fusewatch.db import Database
from fusewatch.db.errors import InputError
from fusewatch.runner.history.case_view import CaseView, case_view

WINDOWS = (30, 120, 365, 1000)
DEFAULT_NIGHTS = 120
_CAPTION = (
    "Bars are 95% intervals. A red ring marks an alert, a square a step, and ✖ a wrong result or an error. "
    "Each kind of machine has a line of its own. Choose two points to compare them."
)


def page(database: Database, query: Query) -> list[Component]:
    if "name" not in query:
        raise InputError("The address names no case. The overview links to each.")
    nights = _number(query, "nights") or DEFAULT_NIGHTS
    if nights not in WINDOWS:
        raise InputError(f"`nights` is one of {', '.join(map(str, WINDOWS))}.")
    view = case_view(database, query["name"], _number(query, "batch"), nights, query.get("at"))
    title = html.H1(text.inert(query["name"]) + ("" if view.batch is None else f", batch {view.batch}"))
    if not view.runs:
        advice = (
            "Only comparisons hold this case. For its history, run ",
            node("code", "fusewatch nightly"),
            ".",
        )
        return [title, Tree(node("p", *advice))]
    has_ratios = any(line.ratios for line in view.lines)
    ratios = has_ratios and query.get("figure") != "rate"
    styles = variant_styles(sorted(line.series.variant for line in view.lines))
    front = query.get("variant") if query.get("variant") in styles else None
    changes = [step for line in view.lines if front in (None, line.series.variant) for step in line.steps()]
    marked = {query.get("at", ""): " ", query.get("chosen", ""): "chosen "}
    chart = case_chart(view, styles, ratios, front, changes, marked)
    variants = {None: "every variant"} | {name: text.inert(name) for name in styles}
    figures = {None: "ratio", "rate": "rate"}
    controls = [
        _choices("Batch", query, "batch", {size: str(size) for size in view.batches}, view.batch),
        _choices("Variant", query, "variant", variants, front),
        _choices("Figure", query, "figure", figures, None if ratios else "rate") if has_ratios else None,
        _choices("Runs", query, "nights", {size: f"{size:,}" for size in WINDOWS}, nights),
        steps(
            _with(query, at=view.runs[0].document.run) if view.has_earlier else None,
            _with(query, at=view.runs[-1].document.run) if view.has_later else None,
        ),
    ]
    return [
        title,
        Tree(
            *_about(view, ratios),
            *lists.events(view, changes),
            node("h2", "Over time"),
            node("div", *controls, className="pick-rows"),
            _chosen(query),
        ),
        html.Figure(
            [key(styles), chart, html.Figcaption(_CAPTION, className="muted")], className="case-figure"
        ),
        Tree(*lists.nights(view, query.get("at"), lambda run: _choose_link(query, view, run))),
        dcc.Location(id="case-next", refresh="callback-nav"),
    ]


def register(app: Dash, database: Database) -> None:
    @app.callback(
        Output("case-next", "href"),
        Input(GRAPH_ID, "clickData"),
        State("address", "search"),
        prevent_initial_call=True,
    )
    def choose_point(click: dict[str, Any] | None, search: str | None) -> str:
        if not click:
            raise PreventUpdate
        query, run = dict(parse_qsl((search or "").removeprefix("?"))), str(click["points"][0]["customdata"])
        with database.reading_case() as reader:
            times = {each: time for each in (query.get("chosen", run), run) if (time := reader.time_of(each))}
        return _after_choosing(query, run, sorted(times, key=times.__getitem__))


def _after_choosing(query: Query, run: str, in_order: list[str]) -> str:
    """`in_order` holds this run and the one chosen before, if that is another, the older first."""
    if len(in_order) == 2:
        return compare_address(
            *in_order, case=query.get("name"), batch=query.get("batch"), variant=query.get("variant")
        )
    return _with(query, chosen=None if query.get("chosen") == run else run)


def _choose_link(query: Query, view: CaseView, run: str) -> Node:
    chosen = query.get("chosen")
    in_order = [each.document.run for each in view.runs if each.document.run in (chosen, run)]
    words = "Let go" if chosen == run else "With the chosen" if len(in_order) == 2 else "Choose"
    return link(words, _after_choosing(query, run, in_order))


def _chosen(query: Query) -> Node | None:
    if "chosen" not in query:
        return None
    sentence = f"Run {text.inert(query['chosen'])} is chosen. Choose a second to compare them. "
    return node("p", sentence, link("Let go", _with(query, chosen=None)), className="caution", role="status")


def _about(view: CaseView, ratios: bool) -> list[Node]:
    first, last = view.runs[0], view.runs[-1]
    cpus = dict.fromkeys(line.series.cpu for line in view.lines if line.series.cpu)
    start, end = f"{first.at:%Y-%m-%d}", f"{last.at:%Y-%m-%d}"
    span = text.count(len(view.runs), "run") + (f" on {end}" if start == end else f" from {start} to {end}")
    lines = [", ".join([span, *([f"on {' and '.join(cpus)}"] if cpus else [])]) + "."]
    lines += last.document.notes[:3]
    if last.document.kind == "run":
        lines.append("There is no nightly of this case, so these results are from runs started by hand.")
    if not ratios:
        lines.append("Absolute rates drift with the machine.")
    return [muted(text.one_line(line)) for line in lines]


def _choices(label: str, query: Query, name: str, words: Mapping[Any, str], current: object) -> Node | None:
    """`words` names each value that `name` can have in the address."""
    addresses = {word: _with(query, **{name: value}) for value, word in words.items()}
    return choices(label, addresses, words[current])


def _with(query: Query, **changes: object) -> str:
    kept = {
        name: query[name]
        for name in ("name", "batch", "variant", "figure", "nights", "at", "chosen")
        if name in query
    }
    return address("/case", **{**kept, **changes})


def _number(query: Query, name: str) -> int | None:
    if name not in query:
        return None
    if not query[name].isdecimal() or len(query[name]) > 9:
        raise InputError(f"`{name}` must be a whole number.")
    return int(query[name])
