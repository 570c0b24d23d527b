"""A report as one table, with the flagged rows of all pairs of sides first."""

from collections import Counter
from typing import NamedTuple

from fusewatch.app.dashboard.markup.scale import Scale
from fusewatch.app.tables.marks import SPEED
from fusewatch.app.tables.report import Finding, Report, Row, severity
from fusewatch.db.document import Comparison
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.verdicts import is_failure

FILTERS = ("flagged", *SPEED, "tolerance")


class Line(NamedTuple):
    # Names the row in an address.
    key: str
    row: Row
    # Empty if the report has only one.
    pair: str
    filters: list[str]
    finding: Finding | None


class ComparisonView:
    def __init__(self, report: Report) -> None:
        self.report = report
        findings = {finding.label: finding for finding in report.findings}
        rows = [row for table in report.tables for row in table.rows]
        self.lines = [
            Line(
                key=fingerprint(row.comparison.id),
                row=row,
                pair=row.pair.removeprefix(" (").removesuffix(")"),
                filters=_filters(row.comparison),
                finding=findings.get(row.label + row.pair),
            )
            for row in sorted(rows, key=lambda row: _order(row.comparison))
        ]
        self.scale = Scale([row.comparison for row in rows])
        self.pairs = sorted({line.pair for line in self.lines if line.pair})
        counts = Counter(name for line in self.lines for name in line.filters)
        self.filters = {name: counts[name] for name in FILTERS if counts[name]}


def _order(row: Comparison) -> tuple[int, float, int]:
    """Among the flagged, a failure comes before the largest loss. The others keep the run's order."""
    if row.verdict == "ok":
        return severity(row), 0, row.position
    return severity(row), -100 if is_failure(row.speed, row.accuracy) else row.diff_pct or 0, row.position


def _filters(row: Comparison) -> list[str]:
    holds = {
        "flagged": row.verdict != "ok",
        row.speed: True,
        "tolerance": row.accuracy not in ("passed", "skipped") or bool(row.doubt),
    }
    return [name for name in holds if holds[name]]
