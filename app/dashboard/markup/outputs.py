"""A row's output errors, against their limits."""

import math
from typing import NamedTuple

from fusewatch.app.tables.text import inert, one_line
from fusewatch.db.document import Comparison, OutputCheck
from fusewatch.db.document.comparison import TIMED, tolerance_used

OUTPUTS_SHOWN = 12
# The meter is logarithmic, with the limit in its middle and this many powers of ten to either side.
DECADES = 4

_FAULTS = {
    "nan": "NaN or infinity",
    "shape": "other shape",
    "type": "other type",
    "missing": "missing",
    "error": "does not run",
}


class OutputLine(NamedTuple):
    name: str
    side: str
    passed: bool
    fault: str
    largest: str
    element: str
    rms: str
    # In percent of the meter, where the limit is at 50.
    meter: float | None


def output_lines(row: Comparison) -> tuple[list[OutputLine], int]:
    """Those that are out come first. Also says how many outputs are left out."""
    sides = {
        "old": {check.name: check for check in row.outputs_old},
        "new": {check.name: check for check in row.outputs},
    }
    out = {check.name for check in row.outputs + row.outputs_old if not check.passed}
    names = sorted(sides["new"] | sides["old"], key=lambda name: name not in out)
    lines = [
        _line(side, checks[name])
        for name in names[:OUTPUTS_SHOWN]
        for side, checks in sides.items()
        if name in checks
    ]
    return lines, len(names[OUTPUTS_SHOWN:])


def _line(side: str, check: OutputCheck) -> OutputLine:
    rms = _figure(check.rms_error)
    if check.rms_error is not None and check.rms_limit:
        rms += f" of {check.rms_limit:g}"
    used = tolerance_used([check])
    where = None if check.passed or check.check in (None, TIMED) else f"with {check.check}"
    return OutputLine(
        name=inert(check.name),
        side=side,
        passed=check.passed,
        fault=one_line(": ".join(filter(None, (where, _FAULTS.get(check.fault or ""), check.detail)))),
        largest=_figure(check.max_abs_error),
        element=_figure(check.element_error) + " of 1" * (check.element_error is not None),
        rms=rms,
        meter=None if used is None else _meter(used),
    )


def _meter(share_of_limit: float) -> float:
    decades = math.log10(min(max(share_of_limit, 10**-DECADES), 10**DECADES))
    return round(50 + 50 * decades / DECADES, 1)


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.2g}"
