"""The first page: is anything wrong, and since when?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from dash import html
from dash.development.base_component import Component

from fusewatch.app.dashboard.addresses import Query, address, alerts_address, run_address
from fusewatch.app.dashboard.charts import day, trend
from fusewatch.app.dashboard.elements import (
    DiffBars,
    Node,
    Tree,
    case_name,
    choices,
    command,
    link,
    muted,
    no_runs_yet,
    node,
    status,
    steps,
)
from fusewatch.app.dashboard.pages.heat_map import CASES_SHOWN, Window, heat_map, read_window
from fusewatch.app.tables import text
from fusewatch.app.tables.alerts import commit_range, sentence
from fusewatch.app.tables.marks import VERDICT
from fusewatch.app.tables.report import Table, build_report, severity
from fusewatch.db import Database
from fusewatch.db.document.metrics import RATE
from fusewatch.db.document.run import HISTORY_KINDS
from fusewatch.db.errors import InputError
from fusewatch.db.queries.alerts import OpenAlerts
from fusewatch.db.queries.history import DatedRun, HistoryReader
from fusewatch.runner.history.frame import History, Point, is_gone, points_of
from fusewatch.runner.history.groups import Group, groups_of, worst_first
from fusewatch.runner.history.tracks import (
    LEVEL_NIGHTS,
    by_case,
    earlier_values,
    percent,
    power,
    recent_level,
    tracks_of,
)

# One late night is forgiven.
OLD = timedelta(days=2)
ROWS_NAMED = 3
GROUPS_SHOWN = 5
# Nights read before those that are shown, so that the first has an earlier one on its kind of machine.
LOOKBACK = 4
# The nights among which each kind of machine's latest is sought. Where a day has many, a month of them.
NIGHTS_SEARCHED, MOST_NIGHTS_SEARCHED = 60, 1000
# Stands for the nights that name no zoo, as imported ones do not.
NO_ZOO = "(no zoo)"

ROWS_SHOWN = 20

# The first of each is the default.
_OPTIONS = {"nights": ("30", "15", "60"), "against": ("night", "start"), "cases": ("worst", "all")}


class Finding(NamedTuple):
    point: Point
    # Against its recent level.
    diff_pct: float | None = None


@dataclass(frozen=True)
class Latest:
    """The latest result of each row on each kind of machine that is still in use."""

    night: DatedRun
    # The latest that `-k` did not filter.
    whole_night: DatedRun
    rows: int
    # The rows of the night that have no earlier rate to be compared with.
    uncompared: list[Finding]
    # The largest change first.
    slower: list[Finding]
    faster: list[Finding]
    newly_failing: list[Finding]
    still_failing: list[Finding]
    # Their outputs are wrong with no excuse, as the yardstick's are, or are not known to be right.
    doubtful: list[Finding]
    # The alerts do not account for all nights yet.
    is_unjudged: bool


@dataclass(frozen=True)
class Overview:
    zoo: str
    zoos: list[str]
    variants: list[str]
    latest: Latest
    window: Window


def read_overview(
    database: Database, zoo: str | None, variant: str | None, until: str | None, nights: int
) -> Overview | None:
    """None without history. By default the latest night's zoo, and `fused`."""
    with database.reading_history() as reader:
        zoos = {name or NO_ZOO: name for name in reader.zoos()}
        if not zoos:
            return None
        end = reader.find(until) if until else None
        zoo = zoo or ((end.document.zoo or NO_ZOO) if end else next(iter(zoos)))
        if zoo not in zoos:
            raise InputError(f"No night has measured the zoo {zoo!r}.")
        read = reader.up_to(HISTORY_KINDS, zoos[zoo], end, nights + LOOKBACK)
        if end and end not in read:
            raise InputError(f"The run {end.document.run!r} is no night of the zoo {zoo!r}.")
        history, recent = History(reader), _recent_nights(reader, zoos[zoo])
        points = points_of(history.frame(_last_on_each_machine(recent)))
        variants = sorted(
            {point.series.variant for point in points}
            | {new for _, new in reader.variants([end] if end else [])}
        )
        variant = variant or ("fused" if "fused" in variants else next(iter(variants), "fused"))
        return Overview(
            zoo=zoo,
            zoos=sorted(zoos),
            variants=sorted({*variants, variant}),
            latest=_latest(history, points, recent),
            window=read_window(history, read, nights, variant),
        )


def _recent_nights(reader: HistoryReader, zoo: str | None) -> list[DatedRun]:
    nights = reader.up_to(HISTORY_KINDS, zoo, None, NIGHTS_SEARCHED)
    since = nights[-1].at - timedelta(days=NIGHTS_SEARCHED / 2)
    if len(nights) < NIGHTS_SEARCHED or nights[0].at <= since:
        return nights
    return [
        night for night in reader.up_to(HISTORY_KINDS, zoo, None, MOST_NIGHTS_SEARCHED) if night.at > since
    ]


def _last_on_each_machine(nights: Sequence[DatedRun]) -> list[DatedRun]:
    by_machine = defaultdict(list)
    for night in nights:
        by_machine[night.document.machine.kind, night.document.filter, night.document.threads].append(night)
    return [
        night
        for own in by_machine.values()
        if not is_gone(own[-1].at, [other.at for other in nights if other.at > own[-1].at])
        for night in own[-LEVEL_NIGHTS - 1 :]
    ]


def _latest(history: History, points: Sequence[Point], recent: Sequence[DatedRun]) -> Latest:
    """A standing diff to the yardstick is no news, so each rate is held against its own recent level."""
    night, spells = recent[-1], defaultdict(list)
    for number, own in enumerate(by_case(points)):
        for point in own.values():
            spells[number, point.series.setup].append(point)
    latest = {own[-1].id: own[-1] for own in spells.values()}
    alerts = defaultdict(list)
    for alert in history.reader.alerts(since=points[0].run.at) if points else ():
        if alert.levels and alert.levels.metric == RATE.name and not alert.withdrawn:
            alerts[alert.series].append(alert)
    changes, tracks = [], tracks_of(history, points)
    for track in (track for track in tracks if track.points[-1].id in latest):
        last = track.points[-1]
        earlier = earlier_values(
            history, track, len(track.points) - 1, tracks, lambda of: alerts[of.fingerprint]
        )
        if not last.fails and (level := recent_level(last, earlier)):
            changes.append(Finding(last, percent(-RATE.loss(level, last.value))))
    compared = {each.point.id for each in changes}
    tonight = [point for point in latest.values() if point.run is night]
    moved = [each for each in changes if abs(each.diff_pct or 0) > each.point.threshold_pct]
    moved.sort(key=lambda each: -abs(each.diff_pct or 0))
    failing = [(Finding(own[-1]), len(own) > 1 and own[-2].fails) for own in spells.values() if own[-1].fails]
    known = history.reader.whole_rows([point.id for point in latest.values() if point.accuracy == "known"])
    return Latest(
        night=night,
        whole_night=next((each for each in reversed(recent) if each.document.filter is None), night),
        rows=len(tonight),
        uncompared=[
            Finding(point)
            for point in tonight
            if point.ran and not (point.id in compared or point.fails or point.is_refuted)
            # It was looked at all the same, if it keeps up with the yardstick.
            if not (point.yardstick and point.speed in ("same", "faster"))
        ],
        slower=[each for each in moved if (each.diff_pct or 0) < 0],
        faster=[each for each in moved if (each.diff_pct or 0) > 0],
        newly_failing=[each for each, failed_before in failing if not failed_before],
        still_failing=[each for each, failed_before in failing if failed_before],
        doubtful=[
            Finding(point)
            for point in latest.values()
            if (point.id in known and not known[point.id].excused) or _is_unchecked(point)
        ],
        is_unjudged=history.reader.has_backlog(),
    )


def _is_unchecked(point: Point) -> bool:
    """An imported rate never had outputs, and nobody takes it for checked."""
    return point.ran and point.run.document.kind == "nightly" and point.accuracy in ("unstable", "skipped")


def verdict_card(latest: Latest, alerts: OpenAlerts, now: datetime) -> list[Node]:
    run = latest.night.document
    doubts = _doubts(latest, now)
    news = latest.slower or latest.newly_failing or latest.still_failing or latest.doubtful or not latest.rows
    verdict = VERDICT[
        "regressed" if alerts.count else "check" if news or latest.uncompared or doubts else "ok"
    ]
    counted = f"{text.count(alerts.count, 'alert')} {'is' if alerts.count == 1 else 'are'} open"
    headline = node(
        "p",
        status(verdict),
        " ",
        link(counted, alerts_address()) if alerts.count else "No alert is open",
        f". {_change(latest)}",
        *(f" {doubt}" for doubt in doubts),
        className="headline",
    )
    about = [run.zoo and f"zoo {run.zoo}", run.commit and f"commit {text.short_commit(run.commit)}"]
    source = muted(
        "The latest night is imported: " if run.kind == "import" else "The latest night: ",
        link(text.moment(latest.night.at), run_address(run.run)),
        "".join(f", {text.one_line(part)}" for part in about if part),
        f' "{text.one_line(run.commit_title)}"' if run.commit_title else None,
    )
    kinds = {
        "Newly failing": latest.newly_failing,
        "Slower": latest.slower,
        "Still failing": latest.still_failing,
        "Wrong or unchecked": latest.doubtful,
        "Not compared": latest.uncompared,
        "Faster": latest.faster,
    }
    named = (_named(title, found, latest.night) for title, found in kinds.items() if found)
    return [node("div", headline, *named, source, className=f"card verdict {verdict.tone}")]


def open_groups(alerts: OpenAlerts) -> list[Node]:
    groups = groups_of(alerts.newest)
    if not groups:
        return []
    content = [node("h2", "Open alerts"), node("ul", *map(_group, groups), className="open-groups")]
    if alerts.group_count > len(groups):
        content.append(node("p", link(f"See all {alerts.group_count:,} groups", alerts_address())))
    return content


def _change(latest: Latest) -> str:
    found = {
        "began to fail": latest.newly_failing,
        "still failed": latest.still_failing,
        "ran slower than lately": latest.slower,
        "had wrong or unchecked outputs": latest.doubtful,
        "had no earlier rate to be compared with": latest.uncompared,
    }
    if parts := [f"{text.count(len(rows), 'row')} {what}" for what, rows in found.items() if rows]:
        return f"When last measured, {' and '.join(parts)}."
    if not latest.rows:
        return "The latest night has no results to judge."
    return "On the latest night nothing got slower or began to fail."


def _doubts(latest: Latest, now: datetime) -> list[str]:
    run, doubts = latest.night.document, []
    if run.state != "finished":
        doubts.append("is still running." if run.state == "running" else "was interrupted.")
    if run.shards and len(run.shards) < run.shard_count:
        doubts.append(f"lacks {run.shard_count - len(run.shards):,} of its {run.shard_count:,} shards.")
    if not doubts and not run.complete:
        doubts.append("is incomplete.")
    if (age := now - latest.night.at) >= OLD:
        question = ": is the nightly job still running?" if run.kind == "nightly" else "."
        doubts.append(f"is {age.days:,} days old{question}")
    if (age := latest.night.at - latest.whole_night.at) >= OLD:
        doubts.append(f"was filtered with `-k`, and the whole zoo was measured {age.days:,} days before it.")
    if latest.is_unjudged and run.state != "running":
        doubts.append("has not been searched for alerts yet, which `fusewatch alerts list` does.")
    return [f"{'It' if number else 'The latest night'} {doubt}" for number, doubt in enumerate(doubts)]


def _named(title: str, found: list[Finding], night: DatedRun) -> Node:
    parts: list[Node | str] = []
    for point, diff_pct in found[:ROWS_NAMED]:
        label = f"{case_name(point.series)}, {text.inert(point.series.variant)}"
        parts += ["; ", link(label, run_address(point.run.document.run, row=point.row))]
        if diff_pct is not None:
            parts.append(f" {diff_pct:+,.1f}%")
        if point.run is not night and point.series.cpu:
            parts.append(f" on {text.inert(point.series.cpu)}")
    if len(found) > ROWS_NAMED:
        parts.append(f"; and {len(found) - ROWS_NAMED:,} more")
    return node("p", f"{title}: ", *parts[1:])


def _group(group: Group) -> Node:
    worst = worst_first(group.alerts)[0]
    more = f", and {text.count(len(group.alerts) - 1, 'more alert')}" if len(group.alerts) > 1 else ""
    return node(
        "li",
        link(sentence(worst) + more, alerts_address(group=group.id)),
        node("code", commit_range(group)),
        node("span", text.moment(group.first_bad.at), className="muted"),
    )


def without_history(database: Database) -> list[Node]:
    if database.run_count() == 0:
        return no_runs_yet()
    run = database.run()
    report = build_report(run)
    headline = node(
        "p",
        status(report.verdict),
        " In ",
        link("the latest run", run_address(run.run)),
        f", {report.verdict_reason}.",
        className="headline",
    )
    lines = [*(node("p", line) for line in report.means), *map(muted, report.setting)]
    return [
        node("div", headline, *lines, className=f"card verdict {report.verdict.tone}"),
        *(node("p", caution, className="caution") for caution in report.cautions),
        *(part for table in report.tables for part in _diffs(table, run.run)),
        node("h2", "Start a history"),
        node("p", "Run this every night, and this page shows alerts, the trend and every case by night:"),
        command("fusewatch nightly"),
        muted(
            node("code", "fusewatch init"),
            " writes a workflow that does so, and ",
            node("code", "fusewatch import"),
            " brings in history that you have. Until then, see ",
            link("what fusion buys", address("/fusion")),
            " or ",
            link("all runs", address("/runs")),
            ".",
        ),
    ]


def _diffs(table: Table, run: str) -> list[Node]:
    rows = sorted(table.rows, key=lambda row: (severity(row.comparison), -abs(row.comparison.diff_pct or 0)))
    bars = DiffBars(row.comparison.diff_pct for row in rows[:ROWS_SHOWN])
    lines = [
        node(
            "tr",
            node("th", link(row.label, run_address(run, row=row.comparison.id)), scope="row"),
            node("td", text.diff(row.comparison.diff_pct), className="amount"),
            bars.cell(row.comparison.diff_pct, row.compare.tone),
            node(
                "td", text.interval(row.comparison.low_pct, row.comparison.high_pct), className="amount muted"
            ),
            node("td", status(row.compare)),
        )
        for row in rows[:ROWS_SHOWN]
    ]
    head = node(
        "tr",
        node("th", "Test", scope="col"),
        node("th", "Diff", scope="col", className="amount"),
        node("td"),
        node("th", "95% interval", scope="col", className="amount"),
        node("th", "Compare", scope="col"),
    )
    content = [
        node("h2", table.title),
        node("table", node("thead", head), node("tbody", *lines), className="diffs"),
    ]
    if len(rows) > ROWS_SHOWN:
        content.append(node("p", link(f"See all {len(rows):,} rows", run_address(run))))
    return content


def page(database: Database, query: Query) -> list[Component]:
    options = {name: query.get(name, allowed[0]) for name, allowed in _OPTIONS.items()}
    for name, allowed in _OPTIONS.items():
        if options[name] not in allowed:
            raise InputError(f"`{name}` must be one of {', '.join(sorted(allowed))}.")
    overview = read_overview(
        database, query.get("zoo"), query.get("variant"), query.get("until"), int(options["nights"])
    )
    if overview is None:
        return [html.H1("Overview"), Tree(*without_history(database))]
    with database.reading_alert_groups() as reader:
        alerts = reader.newest_open(GROUPS_SHOWN)
    kept = {name: query.get(name) for name in ("zoo", "variant", "until", *_OPTIONS)}
    zoos = {text.inert(zoo): address("/", zoo=zoo, nights=kept["nights"]) for zoo in overview.zoos}
    return [
        html.H1("Overview"),
        Tree(
            choices("Zoo", zoos, text.inert(overview.zoo)),
            *verdict_card(overview.latest, alerts, datetime.now(UTC)),
            *open_groups(alerts),
            *_history(overview, options, kept | {"zoo": overview.zoo}),
        ),
    ]


def _history(overview: Overview, options: Query, kept: dict[str, str | None]) -> list[Node | None]:
    def view(**changed: str | None) -> str:
        return address("/", **kept | changed)

    window = overview.window
    earlier, later = window.earlier, window.later
    # A link to the latest window goes on showing the latest.
    until_later = None if later is None or later is overview.latest.night else later.document.run
    controls = node(
        "div",
        choices(
            "Variant",
            {text.inert(name): view(variant=name) for name in overview.variants},
            text.inert(window.variant),
        ),
        choices(
            "Nights", {each: view(nights=each) for each in sorted(_OPTIONS["nights"])}, options["nights"]
        ),
        steps(
            view(until=earlier.document.run) if earlier else None, view(until=until_later) if later else None
        ),
        className="pick-rows",
    )
    first, last = window.nights[0], window.nights[-1]
    heading = node("h2", f"History, {day(first)} {first.at.year} to {day(last)} {last.at.year}")
    if not window.lines:
        return [heading, controls, muted(f"These nights have no result for {text.inert(window.variant)}.")]
    against = {"night": "the night before", "start": "the first night"}
    hidden = options["cases"] == "worst" and len(window.lines) > CASES_SHOWN
    return [
        heading,
        controls,
        *_trend(window),
        node("h3", "Cases, the worst first"),
        choices(
            "Against",
            {label: view(against=name) for name, label in against.items()},
            against[options["against"]],
        ),
        heat_map(window, CASES_SHOWN if hidden else len(window.lines), options["against"] == "start"),
        node("p", link(f"Show all {len(window.lines):,} cases", view(cases="all"))) if hidden else None,
    ]


def _trend(window: Window) -> list[Node]:
    values = [None if mean is None else power(mean) for mean in window.means]
    if len(values) - values.count(None) < 2:
        return []
    cases = text.count(len(window.averaged), "case")
    fixed = f"Over the same {cases} on every night: one that is missing or fails keeps its last value."
    if window.averaged[0].is_ratio:
        title, spell = "Geometric mean of the rates, against the yardstick", _as_diff
        if left_out := sum(bool(line.levels) and not line.is_ratio for line in window.lines):
            fixed += f" It leaves out {text.count(left_out, 'case')} that the yardstick did not run."
    else:
        title, spell = "Geometric mean of the rates, in samples per second", _as_rate
        fixed += " There is no yardstick, so the machine's drift is in it."
    return [node("h3", title), trend(window.nights, values, spell, fixed)]


def _as_diff(mean: float) -> str:
    return f"{100 * (mean - 1):+z,.1f}%"


def _as_rate(mean: float) -> str:
    return f"{mean:,.0f}" if mean >= 1000 else f"{mean:.4g}"
