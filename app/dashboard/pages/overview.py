"""The first page: is anything wrong, and since when?"""

from datetime import UTC, datetime, timedelta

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
from fusewatch.app.dashboard.pages.heat_map import CASES_SHOWN, heat_map
from fusewatch.app.tables import text
from fusewatch.app.tables.alerts import commit_range, sentence
from fusewatch.app.tables.marks import VERDICT
from fusewatch.app.tables.report import Table, build_report, severity
from fusewatch.db import Database
from fusewatch.db.errors import InputError
from fusewatch.db.queries.history import DatedRun
from fusewatch.db.queries.nights import OpenAlerts
from fusewatch.runner.history.groups import Group, groups_of, worst_first
from fusewatch.runner.history.lines import Line, percent, power
from fusewatch.runner.history.overview import LastNight, Overview, Window, read_overview

# One late night is forgiven.
OLD = timedelta(days=2)
ROWS_NAMED = 3

ROWS_SHOWN = 20

# The first of each is the default.
_OPTIONS = {"nights": ("30", "15", "60"), "against": ("night", "start"), "cases": ("worst", "all")}


def verdict_card(night: LastNight, alerts: OpenAlerts, now: datetime) -> list[Node]:
    run = night.run.document
    doubts = _doubts(night, now)
    news = night.slower or night.newly_failing
    verdict = VERDICT["regressed" if alerts.count else "check" if news or doubts else "ok"]
    counted = f"{text.count(alerts.count, 'alert')} {'is' if alerts.count == 1 else 'are'} open"
    headline = node(
        "p",
        status(verdict),
        " ",
        link(counted, alerts_address()) if alerts.count else "No alert is open",
        f". {_change(night)}",
        *(f" {doubt}" for doubt in doubts),
        className="headline",
    )
    about = [run.zoo and f"zoo {run.zoo}", run.commit and f"commit {text.short_commit(run.commit)}"]
    latest = muted(
        "The latest night is imported: " if run.kind == "import" else "The latest night: ",
        link(text.moment(night.run.at), run_address(run.run)),
        "".join(f", {text.one_line(part)}" for part in about if part),
        f' "{text.one_line(run.commit_title)}"' if run.commit_title else None,
    )
    kinds = {
        "Newly failing": night.newly_failing,
        "Slower": night.slower,
        "Still failing": night.still_failing,
        "Faster": night.faster,
    }
    named = (_named(title, lines, night.run) for title, lines in kinds.items() if lines)
    return [node("div", headline, *named, latest, className=f"card verdict {verdict.tone}")]


def open_groups(alerts: OpenAlerts) -> list[Node]:
    groups = groups_of(alerts.newest)
    if not groups:
        return []
    content = [node("h2", "Open alerts"), node("ul", *map(_group, groups), className="open-groups")]
    if alerts.group_count > len(groups):
        content.append(node("p", link(f"See all {alerts.group_count:,} groups", alerts_address())))
    return content


def _change(night: LastNight) -> str:
    parts = []
    if night.newly_failing:
        parts.append(f"{text.count(len(night.newly_failing), 'row')} began to fail")
    if night.slower:
        parts.append(f"{text.count(len(night.slower), 'row')} got slower")
    if parts:
        return f"On the latest night {' and '.join(parts)}."
    if night.compared:
        return "On the latest night nothing got slower or began to fail."
    if night.rows:
        return "The latest night has no earlier rates to be compared with."
    return "The latest night has no results to judge."


def _doubts(night: LastNight, now: datetime) -> list[str]:
    run, doubts = night.run.document, []
    if run.state != "finished":
        doubts.append("It is still running." if run.state == "running" else "It was interrupted.")
    if run.shards and len(run.shards) < run.shard_count:
        doubts.append(f"It lacks {run.shard_count - len(run.shards):,} of its {run.shard_count:,} shards.")
    if not doubts and not run.complete:
        doubts.append("It is incomplete.")
    if (age := now - night.run.at) >= OLD:
        question = ": is the nightly job still running?" if run.kind == "nightly" else "."
        doubts.append(f"It is {age.days:,} days old{question}")
    return doubts


def _named(title: str, lines: list[Line], night: DatedRun) -> Node:
    parts: list[Node | str] = []
    for line in lines[:ROWS_NAMED]:
        label = f"{case_name(line.series)}, {text.inert(line.series.variant)}"
        change = line.levels[night].change if night in line.levels else None
        parts += ["; ", link(label, run_address(night.document.run, row=line.points[night].row))]
        if change is not None:
            parts.append(f" {percent(change):+,.1f}%")
    if len(lines) > ROWS_NAMED:
        parts.append(f"; and {len(lines) - ROWS_NAMED:,} more")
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
    kept = {name: query.get(name) for name in ("zoo", "variant", "until", *_OPTIONS)}
    zoos = {text.inert(zoo): address("/", zoo=zoo, nights=kept["nights"]) for zoo in overview.zoos}
    return [
        html.H1("Overview"),
        Tree(
            choices("Zoo", zoos, text.inert(overview.zoo)),
            *verdict_card(overview.last_night, overview.alerts, datetime.now(UTC)),
            *open_groups(overview.alerts),
            *_history(overview, options, kept | {"zoo": overview.zoo}),
        ),
    ]


def _history(overview: Overview, options: Query, kept: dict[str, str | None]) -> list[Node | None]:
    def view(**changed: str | None) -> str:
        return address("/", **kept | changed)

    window = overview.window
    earlier, later = window.earlier, window.later
    # A link to the latest window goes on showing the latest.
    until_later = None if later is None or later is overview.last_night.run else later.document.run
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
    fixed = f"Over the same {cases} on every night: one that is missing or fails keeps its last figure."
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
