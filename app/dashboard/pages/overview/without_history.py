"""The first page until there are nights: the latest run, and how to start them."""

from fusewatch.app.dashboard.addresses import address, run_address
from fusewatch.app.dashboard.parts.diff_bar import DiffBars
from fusewatch.app.dashboard.parts.first_run import no_runs_yet
from fusewatch.app.dashboard.parts.tree import Node, command, link, muted, node, status
from fusewatch.app.tables import text
from fusewatch.app.tables.report import Table, build_report, severity
from fusewatch.db import Database

ROWS_SHOWN = 20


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
