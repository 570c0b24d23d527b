"""A report as one HTML table, with the flagged rows first and each interval on a common scale."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fusewatch.app.tables.marks import SPEED
from fusewatch.app.tables.report import Finding, Report, Row, severity
from fusewatch.db.document import Comparison
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.comparison import is_failure

# Diffs are to scale within about this many percent of zero, and logarithmic beyond:
# fusion can gain 700% where the threshold is 3%, and both must be seen.
LINEAR_PCT = 5
# The roundest first, since a tick is left out where it would touch one before it.
TICKS_PCT = (0, 100, -50, 1000, 10, -10, -90, 300, 30, -30, 5, -5)
TICK_WIDTH = 17
_MARGIN = 0.3

FILTERS = ("flagged", *SPEED, "tolerance")


def _stretched(percent: float) -> float:
    return math.asinh(percent / LINEAR_PCT)


class Scale:
    """It holds every diff and threshold. An interval that reaches much further is cut at the edge."""

    def __init__(self, rows: Sequence[Comparison], least_pct: Sequence[float] = ()) -> None:
        reach = 2 * max([LINEAR_PCT / 2, *(row.threshold_pct for row in rows)])
        held = [-reach, reach, *least_pct, *(row.diff_pct for row in rows if row.diff_pct is not None)]
        self.left, self.right = _stretched(min(held)) - _MARGIN, _stretched(max(held)) + _MARGIN
        self._bands: dict[float, str] = {}

    def place(self, percent: float) -> float:
        share = (_stretched(percent) - self.left) / (self.right - self.left)
        return round(100 * min(max(share, 0), 1), 1)

    def ticks(self) -> dict[str, float]:
        ticks: dict[str, float] = {}
        for percent in TICKS_PCT:
            place = self.place(percent)
            if 5 < place < 95 and all(abs(place - other) >= TICK_WIDTH for other in ticks.values()):
                ticks[f"{percent:+}%" if percent else "0"] = place
        return ticks

    def style(self, row: Comparison) -> str:
        """The CSS variables from which the style sheet draws the row."""
        if row.threshold_pct not in self._bands:
            band = {"from": -row.threshold_pct, "zero": 0, "to": row.threshold_pct}
            self._bands[row.threshold_pct] = self._variables(band)
        if row.diff_pct is None:
            return self._bands[row.threshold_pct]
        ends = {"low": row.low_pct, "diff": row.diff_pct, "high": row.high_pct}
        places = {name: row.diff_pct if at is None else at for name, at in ends.items()}
        return f"{self._bands[row.threshold_pct]};{self._variables(places)}"

    def _variables(self, places: dict[str, float]) -> str:
        return ";".join(f"--{name}:{self.place(percent)}%" for name, percent in places.items())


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
        findings = {finding.row_id: finding for finding in report.findings}
        rows = [row for table in report.tables for row in table.rows]
        self.lines = [
            Line(
                key=fingerprint(row.comparison.id),
                row=row,
                pair=row.pair,
                filters=_filters(row.comparison),
                finding=findings.get(row.comparison.id),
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
        row.speed: row.speed != "same" or not (row.worse_costs or row.unsure_costs),
        "tolerance": row.accuracy not in ("passed", "skipped") or bool(row.doubt),
    }
    return [name for name in holds if holds[name]]
