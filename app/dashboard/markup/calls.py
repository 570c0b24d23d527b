"""Both sides' stored calls, as histograms on one axis."""

from typing import NamedTuple

import numpy as np

from fusewatch.db.document import Comparison
from fusewatch.runner.explain.op_figures import duration

BINS = 48
HEIGHT = 40
# A few stalled calls would squeeze the rest into one bin, so they are counted in the last.
PERCENTILE_DRAWN = 97


class Histogram(NamedTuple):
    side: str
    calls: int
    # An SVG path, BINS wide and HEIGHT high.
    outline: str
    median_at: float


class Calls(NamedTuple):
    histograms: list[Histogram]
    ticks: list[str]


def calls_of(row: Comparison) -> Calls | None:
    """The axis is logarithmic, so that equal spreads look equal however far apart the sides are."""
    stored = {"old": row.old.samples_ms, "new": row.new.samples_ms}
    usable = {side: [each for each in samples if 1e-9 < each < 1e12] for side, samples in stored.items()}
    sides = {side: np.log(samples) for side, samples in usable.items() if samples}
    if not sides:
        return None
    least = min(levels.min() for levels in sides.values())
    most = max(np.percentile(levels, PERCENTILE_DRAWN) for levels in sides.values())
    margin = max(0.04 * (most - least), 0.01)
    left, right = least - margin, most + margin
    histograms = []
    for side, levels in sides.items():
        counts, _ = np.histogram(np.minimum(levels, right), BINS, (left, right))
        steps = "".join(f"V{HEIGHT * (1 - count / counts.max()):.1f}h1" for count in counts)
        median_at = round(float(BINS * (np.median(levels) - left) / (right - left)), 2)
        histograms.append(Histogram(side, len(levels), f"M0 {HEIGHT}{steps}V{HEIGHT}z", median_at))
    return Calls(histograms, [duration(float(np.exp(at))) for at in np.linspace(left, right, 3)])
