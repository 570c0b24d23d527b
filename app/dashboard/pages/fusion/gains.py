"""Each case's gain, and what became of its graph."""

from collections import Counter
from collections.abc import Sequence

from fusewatch.app.dashboard.addresses import case_address, run_address
from fusewatch.app.dashboard.pages.fusion.harm import fusion_status
from fusewatch.app.dashboard.parts.diff_bar import DiffBars
from fusewatch.app.dashboard.parts.labels import case_name
from fusewatch.app.dashboard.parts.tree import Node, link, node, status
from fusewatch.app.dashboard.parts.trend import sparkline
from fusewatch.app.tables import text
from fusewatch.db.document import Comparison
from fusewatch.runner.history.fusion import Fusion
from fusewatch.runner.history.fusion_rows import is_wrong
from fusewatch.runner.history.lines import percent

OPS_IN_ROW = 3
OPS_IN_TOTAL = 8


def graph_totals(rows: Sequence[Comparison]) -> list[Node]:
    old, new = Counter[str](), Counter[str]()
    for row in rows:
        if row.ops_old is not None and row.ops_new is not None:
            old.update(row.ops_old)
            new.update(row.ops_new)
    if not old:
        return []
    total = node("p", f"In all, the graphs go from {text.count(old.total(), 'op')} to {new.total():,}.")
    return [total, *_op_changes(old, new, OPS_IN_TOTAL)]


def gain_table(fusion: Fusion, rows: Sequence[Comparison]) -> Node:
    bars = DiffBars(row.diff_pct for row in rows)
    has_past = any(len(gains) > 1 for gains in fusion.gains.values())
    head = node(
        "tr",
        node("th", "Case", scope="col"),
        node("th", "Gain", scope="col", className="amount"),
        node("td"),
        node("th", "Compare", scope="col"),
        node("th", "Ops", scope="col", className="amount"),
        node("th", "In the graph", scope="col"),
        node("th", "Over time", scope="col") if has_past else None,
    )
    ordered = sorted(rows, key=lambda row: (is_wrong(row) or row.diff_pct is None, -(row.diff_pct or 0)))
    lines = (
        node("tr", *_cells(row, fusion, bars), _past(row, fusion) if has_past else None) for row in ordered
    )
    return node("table", node("thead", head), node("tbody", *lines), className="diffs gains")


def _cells(row: Comparison, fusion: Fusion, bars: DiffBars) -> list[Node]:
    verdict = fusion_status(row, fusion.run)
    interval = None if row.low_pct is None else node("small", text.interval(row.low_pct, row.high_pct))
    counts, changes = "", []
    if row.ops_old is not None and row.ops_new is not None:
        old, new = Counter(row.ops_old), Counter(row.ops_new)
        counts = f"{old.total():,} → {new.total():,}"
        changes = _op_changes(old, new, OPS_IN_ROW) or [node("p", "The same ops", className="muted")]
    return [
        node("th", link(case_name(row), run_address(fusion.run.run, row=row.id)), scope="row"),
        node("td", text.diff(row.diff_pct), interval, className="amount"),
        bars.cell(row.diff_pct, verdict.tone),
        node("td", status(verdict)),
        node("td", counts, className="amount op-count"),
        node("td", *changes, className="op-changes"),
    ]


def _past(row: Comparison, fusion: Fusion) -> Node:
    gains = fusion.gains.get((row.case, row.batch), {})
    if len(gains) < 2:
        return node("td")
    first, *_, last = gains.values()
    moved: Node | str = f"{percent(last - first):+z,.1f}%"
    if fusion.run.kind == "nightly":
        moved = link(moved, case_address(row.case, row.batch, variant=row.new.variant, at=fusion.run.run))
    return node("td", sparkline([gains.get(run) for run in fusion.past]), moved, className="gain-past")


def _op_changes(old: Counter[str], new: Counter[str], named: int) -> list[Node]:
    lines = []
    for word, ops in (("Removed", old - new), ("Added", new - old)):
        listed = [f"{count:,}\N{NO-BREAK SPACE}{text.inert(op)}" for op, count in ops.most_common()]
        if listed:
            more = f" and {text.count(len(listed) - named, 'more kind')}" if len(listed) > named else ""
            label = node("span", f"{word} ", className="muted")
            lines.append(node("p", label, ", ".join(listed[:named]) + more, title=", ".join(listed)))
    return lines
