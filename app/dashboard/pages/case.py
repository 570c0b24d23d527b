"""One case over time: its choices, its alerts and steps, and choosing two runs to compare."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import pandas as pd
from dash import Dash, Input, Output, State, dcc, html
from dash.development.base_component import Component
from dash.exceptions import PreventUpdate

from fusewatch.app.dashboard.addresses import Query, address, alerts_address, compare_address, run_address
from fusewatch.app.dashboard.charts import key, variant_styles
from fusewatch.app.dashboard.elements import Node, Tree, choices, link, muted, node, steps
from fusewatch.app.dashboard.pages.case_chart import GRAPH_ID, case_chart, machine_dashes
from fusewatch.app.tables import text
from fusewatch.app.tables.alerts import sentence
from fusewatch.app.tables.marks import ACCURACY
from fusewatch.db import Database
from fusewatch.db.document import Run
from fusewatch.db.document.alert import Alert
from fusewatch.db.document.metrics import METRICS, RATE
from fusewatch.db.errors import InputError
from fusewatch.db.queries.history import SIDES, DatedRun, Series, Span
from fusewatch.runner.history.frame import History, Point, points_of
from fusewatch.runner.history.steps import Change, find_changes
from fusewatch.runner.history.tracks import Track, tracks_of

MAX_EVENTS = 12
NIGHTS_LISTED = 10

Words = list[Node | str]

WINDOWS = (30, 120, 365, 1000)
DEFAULT_NIGHTS = 120
# Fitting is the costly part of a long window. Older steps still show as alerts.
NIGHTS_FITTED = 365
_CAPTION = (
    "Bars are 95% intervals. A red ring marks an alert, a square a step, and ✖ a wrong result or an error. "
    "Each kind of machine has its own dashes. Choose two points to compare them."
)


class Step(NamedTuple):
    last_good: Point
    first_bad: Point
    change: Change


@dataclass(frozen=True)
class CaseView:
    name: str
    batch: int | None
    batches: list[int | None]
    # In order of time.
    runs: list[DatedRun]
    frame: pd.DataFrame
    tracks: list[Track]
    # For each track that has a yardstick, what turns its values into ratios to the variant's latest one.
    scales: dict[Track, float]
    alerts: list[Alert]
    # Runs within the window that are excluded from history.
    excluded: int
    has_earlier: bool
    has_later: bool

    @cached_property
    def points(self) -> list[Point]:
        return points_of(self.frame)

    def steps(self, variant: str | None = None) -> list[Step]:
        found = []
        for track in (track for track in self.tracks if variant in (None, track.series.variant)):
            points = track.points[-NIGHTS_FITTED:]
            changes = find_changes(track.values[-NIGHTS_FITTED:], track.threshold_pct)
            found += [Step(points[each.last_good], points[each.first_bad], each) for each in changes]
        return found


def read_case(database: Database, name: str, batch: int | None, nights: int, around: str | None) -> CaseView:
    """The latest `nights`, unless that leaves the run `around` in the earlier half: it is then central."""
    with database.reading_history() as reader:
        history, name = History(reader), reader.repairs.name_of(name)
        if not (named := history.cases.get(name)):
            raise InputError(f"No case is named {name!r}.")
        batches = sorted({each.batch for each in named}, key=lambda size: (size is None, size))
        if batch is not None and batch not in batches:
            raise InputError(f"{name} has no results at batch {batch}.")
        batch = batches[0] if batch is None else batch
        # A model that could not be read has a series of its own with no batch size, and so may an import.
        series = [each for each in named if each.batch in (batch, None)]
        middle = reader.find(around).at if around else None
        frame = _read_points(history, series, nights, middle)
        found = list(dict.fromkeys(frame["run"]))
        end = len(found) - max(0, (sum(run.at >= middle for run in found) if middle else 0) - nights // 2)
        runs = found[max(0, end - nights) : end]
        frame = frame[frame["run"].isin(runs)]
        tracks = tracks_of(history, points_of(frame))
        units = {track.series.variant: unit for track in tracks if (unit := track.points[-1].yardstick)}
        # The values are in the unit of the last point that was read, which may lie after the window.
        scales = {
            track: (
                history.scale_anywhere(track.series, RATE, last.yardstick, units[track.series.variant]) or 1
            )
            * (last.new / last.old / last.value)
            for track in tracks
            if (last := track.points[-1]).yardstick
        }
        alerts = reader.alerts(series, runs[0].at) if runs else []
        excluded = [reader.find(run) for run in reader.repairs.excluded]
    return CaseView(
        name=name,
        batch=batch,
        batches=[size for size in batches if size is not None or len(batches) == 1],
        runs=runs,
        frame=frame,
        tracks=tracks,
        scales=scales,
        alerts=[alert for alert in alerts if alert.first_bad.at <= runs[-1].at and not alert.withdrawn],
        excluded=sum(runs[0].at <= run.at <= runs[-1].at for run in excluded) if runs else 0,
        has_earlier=end > nights,
        has_later=end < len(found),
    )


def _read_points(
    history: History, series: list[Series], nights: int, middle: datetime | None
) -> pd.DataFrame:
    """A little more than the window, to show whether there is more. Without nights, those of `run`."""
    more = 1 + nights // 10 + len(history.reader.repairs.excluded)
    spans = [Span(each, until=middle, last=nights + more) for each in series]
    spans += [Span(each, since=middle, first=nights // 2 + more) for each in series if middle]
    frame = history.frame(spans=spans, metrics=METRICS.values())
    if frame.empty:
        spans = [span._replace(kinds=("run",), side=side) for span in spans for side in SIDES]
        frame = history.frame(spans=spans, metrics=METRICS.values(), each_side=True)
        frame = frame[frame["series"].isin(list(map(history.continuation, series)))]
    return frame


def events(view: CaseView, steps: list[Step]) -> list[Node | None]:
    """Alerts, then the steps that raised none: gains, mostly."""
    runs = {run.document.run: run.document for run in view.runs}
    alerted = {(alert.variant, alert.first_bad.run) for alert in view.alerts}
    others = [
        step for step in steps if (step.first_bad.series.variant, step.first_bad.night.run) not in alerted
    ]
    others.sort(key=lambda step: step.first_bad.run.at, reverse=True)
    entries = [_alert(alert, runs) for alert in view.alerts[:MAX_EVENTS]]
    entries += map(_step, others[: MAX_EVENTS - len(entries)])
    if not entries:
        return []
    hidden = len(view.alerts) + len(others) - len(entries)
    return [
        node("h2", "Alerts and steps"),
        node("ul", *entries, className="case-events"),
        muted(f"And {hidden:,} more, which the chart marks.") if hidden else None,
    ]


def _run_table(view: CaseView, around: str | None, choose: Callable[[str], Node]) -> list[Node]:
    """A few nights, newest first: those around the marked one, or else the latest."""
    ids = [run.document.run for run in view.runs]
    end = min(ids.index(around) + NIGHTS_LISTED // 2, len(ids)) if around in ids else len(ids)
    variants = sorted({point.series.variant for point in view.points})
    points = {(point.run, point.series.variant): point for point in view.points}
    rows = [
        node(
            "tr",
            node("th", text.moment(run.at), scope="row"),
            node("td", *_commit(run.document)),
            *(node("td", _result(run, points.get((run, variant)))) for variant in variants),
            node("td", choose(run.document.run)),
            className="marked" if run.document.run == around else "",
        )
        for run in view.runs[max(0, end - NIGHTS_LISTED) : end][::-1]
    ]
    columns = ("Run", "Commit", *map(text.inert, variants), "Compare")
    head = node("tr", *(node("th", name, scope="col") for name in columns))
    table = node("table", node("thead", head), node("tbody", *rows))
    return [node("h2", "Samples per second, run by run"), node("div", table, className="case-nights")]


def _alert(alert: Alert, runs: dict[str, Run]) -> Node:
    bad = alert.first_bad
    links = [link("Why?", run_address(bad.run, row=alert.row), className="why")]
    if alert.last_good:
        row = {"case": alert.case, "batch": alert.batch, "variant": alert.variant}
        links.append(link("Against the last good run", compare_address(alert.last_good.run, bad.run, **row)))
    links.append(link("Triage", alerts_address(group=alert.group)))
    tone = "bad" if alert.state == "open" else "plain"
    state = node("span", f"Alert, {alert.state}", className=f"status {tone}")
    commit: Words = _commit(runs[bad.run]) if bad.run in runs else [text.short_commit(bad.commit or "")]
    return _entry([state, " ", sentence(alert)], text.moment(bad.at), commit, links)


def _step(step: Step) -> Node:
    good, bad, series = step.last_good.night, step.first_bad.night, step.first_bad.series
    row = {"case": series.case, "batch": series.batch, "variant": series.variant}
    before = link("Against the run before", compare_address(good.run, bad.run, **row))
    tone = "gain" if step.change.diff_pct > 0 else "plain"
    kind = node("span", step.change.kind.capitalize(), className=f"status {tone}")
    what = f" {text.inert(series.variant)}: rate {text.diff(step.change.diff_pct)}"
    return _entry([kind, what], text.moment(bad.at), _commit(step.first_bad.run.document), [before])


def _entry(what: Words, when: str, commit: Words, links: list[Node]) -> Node:
    about = node("div", node("p", *what), muted(f"{when} ", *commit))
    return node("li", about, node("p", *links, className="links"))


def _commit(run: Run) -> Words:
    if run.commit is None:
        return []
    code = node("code", text.short_commit(run.commit))
    if run.commit_url and run.commit_url.startswith(("https://", "http://")):
        code = link(code, run.commit_url, rel="external noreferrer")
    else:
        code = link(code, run_address(run.run))
    return [code, node("span", f" {text.one_line(run.commit_title or '')[:80]}", className="title")]


def _result(run: DatedRun, point: Point | None) -> Node | str:
    if point is None:
        return text.UNKNOWN
    wrong = f" {ACCURACY[point.accuracy]}" if point.accuracy in ("failed", "error") else ""
    return link(
        text.rate(point.new if point.ran else None) + wrong, run_address(run.document.run, row=point.row)
    )


def page(database: Database, query: Query) -> list[Component]:
    if "name" not in query:
        raise InputError("The address names no case. The overview links to each.")
    nights = _number(query, "nights") or DEFAULT_NIGHTS
    if nights not in WINDOWS:
        raise InputError(f"`nights` is one of {', '.join(map(str, WINDOWS))}.")
    view = read_case(database, query["name"], _number(query, "batch"), nights, query.get("at"))
    title = html.H1(text.inert(view.name) + ("" if view.batch is None else f", batch {view.batch}"))
    if not view.runs:
        advice = (
            "Only comparisons hold this case. For its history, run ",
            node("code", "fusewatch nightly"),
            ".",
        )
        return [title, Tree(node("p", *advice))]
    has_ratios = bool(view.scales)
    ratios = has_ratios and query.get("figure") != "rate"
    styles = variant_styles(sorted({point.series.variant for point in view.points}))
    front = query.get("variant") if query.get("variant") in styles else None
    changes = view.steps(front)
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
            *events(view, changes),
            node("h2", "Over time"),
            node("div", *controls, className="pick-rows"),
            _chosen(query),
        ),
        html.Figure(
            [key(styles, machine_dashes(view)), chart, html.Figcaption(_CAPTION, className="muted")],
            className="case-figure",
        ),
        Tree(*_run_table(view, query.get("at"), lambda run: _choose_link(query, view, run))),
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
        try:
            with database.reading_history() as reader:
                times = {each: reader.find(each).at for each in (query.get("chosen", run), run)}
        except InputError:
            times = {}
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
    cpus = dict.fromkeys(point.series.cpu for point in view.points if point.series.cpu)
    start, end = f"{first.at:%Y-%m-%d}", f"{last.at:%Y-%m-%d}"
    span = text.count(len(view.runs), "run") + (f" on {end}" if start == end else f" from {start} to {end}")
    lines = [", ".join([span, *([f"on {' and '.join(cpus)}"] if cpus else [])]) + "."]
    lines += last.document.notes[:3]
    if view.excluded:
        lines.append(f"It leaves out {text.count(view.excluded, 'excluded run')}.")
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
