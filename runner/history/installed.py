"""A benchmark's two sides may run one installed program, whose changes then cancel out of their ratio.

Such a change shows in the yardstick's own values, as the machine's drift does. The hashes of the installed
code that each night stores tell the two apart.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence

from fusewatch.db.document import Comparison
from fusewatch.db.document.alert import Alert
from fusewatch.runner.history.frame import History, Point
from fusewatch.runner.history.steps import noise_sd
from fusewatch.runner.history.tracks import Track, recent_level

# The yardstick has moved past so many standard deviations: of one night, or of the difference between two.
DEVIATIONS, DEVIATIONS_BETWEEN_RUNS = 3, 2
MOVED = "These are absolute rates, since the yardstick moved too when the installed {} changed."


def changed_code(before: Comparison, after: Comparison) -> list[str]:
    """A short-lived process is not seen every night, so only a file that was replaced has changed."""
    pairs = ((name, {*before.installed.get(name, ())}, {*own}) for name, own in after.installed.items())
    return [name for name, old, new in pairs if old - new and new - old]


def moved_with_code(
    before: Comparison, after: Comparison, values: Sequence[float], least: float
) -> list[str]:
    """Returns the changed files, if the logarithms of the yardstick's two values lie over `least` apart."""
    return changed_code(before, after) if max(values) > min(values) * math.exp(least) else []


def changed_during(history: History, points: Sequence[Point]) -> list[str]:
    rows = history.reader.whole_rows([point.id for point in points])
    pairs = itertools.combinations((rows[point.id] for point in points), 2)
    return list(dict.fromkeys(name for pair in pairs for name in changed_code(*pair)))


def yardstick_track(track: Track) -> Track | None:
    """Returns the yardstick's own values, for a benchmark's track of ratios."""
    if not (track.series.benchmark and track.points[-1].yardstick):
        return None
    return dataclasses.replace(
        track,
        values=[track.metric.floored(point.new) / point.value for point in track.points],
        scale=lambda yardstick: 1 / scale if (scale := track.scale(yardstick)) else None,
        is_of_yardstick=True,
    )


def loss_to_installed_code(history: History, own: Track, alerts: Iterable[Alert]) -> float | None:
    """Returns the change in percent, if the yardstick's last value is worse than lately and its code new."""
    last, value = own.points[-1], own.values[-1]
    earlier = own.since_last_alert(len(own.points) - 1, alerts)
    if not (level := recent_level(last, earlier, own.metric)):
        return None
    least = max(own.threshold, DEVIATIONS * noise_sd([each for _, each in earlier]))
    if own.loss(level, value) < least or abs(value - level) <= own.metric.least_change:
        return None
    good = [point for point, each in earlier if own.loss(level, each) < own.loss(level, value) / 2]
    return 100 * (value / level - 1) if changed_during(history, [good[-1], last]) else None
