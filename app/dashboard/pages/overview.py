"""The first page: is anything wrong, and since when?"""

from dataclasses import dataclass
from datetime import UTC, datetime

from dash import html
from dash.development.base_component import Component

from fusewatch.app.dashboard.addresses import Query, address, alerts_address, run_address
from fusewatch.app.dashboard.charts import day, trend
from fusewatch.app.dashboard.elements import (
    DiffBars,
    Node,
    Tree,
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
from fusewatch.app.dashboard.pages.latest import Latest, read_latest, verdict_card
from fusewatch.app.tables import text
from fusewatch.app.tables.alerts import commit_range, sentence
from fusewatch.app.tables.report import Table, build_report, severity
from fusewatch.db import Database
from fusewatch.db.document.run import HISTORY_KINDS
from fusewatch.db.errors import InputError
from fusewatch.db.queries.alerts import OpenAlerts
from fusewatch.runner.history.frame import History
from fusewatch.runner.history.groups import Group, groups_of, worst_first
from fusewatch.runner.history.tracks import (
    power,
)

GROUPS_SHOWN = 5
# Nights read before those that are shown, so that the first has an earlier one on its kind of machine.
LOOKBACK = 4
# Stands for the nights that name no zoo, as imported ones do not.
NO_ZOO = "(no zoo)"

ROWS_SHOWN = 20

# The first of each is the default.
_OPTIONS = {"nights": ("30", "15", "60"), "against": ("night", "start"), "cases": ("worst", "all")}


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
        history = History(reader)
        latest = read_latest(history, zoos[zoo])
        variants = sorted(latest.variants | {new for _, new in reader.variants([end] if end else [])})
        variant = variant or ("fused" if "fused" in variants else next(iter(variants), "fused"))
        return Overview(
            zoo=zoo,
            zoos=sorted(zoos),
            variants=sorted({*variants, variant}),
            latest=latest,
            window=read_window(history, read, nights, variant),
        )


def open_groups(alerts: OpenAlerts) -> list[Node]:
    groups = groups_of(alerts.newest)
    if not groups:
        return []
    content = [node("h2", "Open alerts"), node("ul", *map(_group, groups), className="open-groups")]
    if alerts.group_count > len(groups):
        content.append(node("p", link(f"See all {alerts.group_count:,} groups", alerts_address())))
    return content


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
