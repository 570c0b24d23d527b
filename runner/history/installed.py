"""A benchmark's two sides may run one installed program, whose changes then cancel out of their ratio.

Such a change shows in the yardstick's own values, as the machine's drift does. The hashes of the installed
code that each night stores tell the two apart.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

from fusewatch.db.document import Comparison
from fusewatch.db.document.alert import INSTALLED, Alert
from fusewatch.db.document.comparison import OTHER_LIBRARIES
from fusewatch.db.document.metrics import Metric
from fusewatch.runner.history.frame import NO_TRACK, History, Point
from fusewatch.runner.history.steps import noise_sd
from fusewatch.runner.history.tracks import Track, recent_level

# The yardstick has moved past so many standard deviations: of one night, or of the difference between two.
DEVIATIONS, DEVIATIONS_BETWEEN_RUNS = 3, 2
MOVED = "These are absolute rates, since the yardstick got slower too when the installed {} changed."


def changed_code(before: Comparison, after: Comparison) -> list[str]:
    """A short-lived process is not seen every night, so only a file that was replaced has changed."""
    names = [
        entry.rpartition(" ")[0]
        for stem, entries in after.installed.items()
        if (earlier := set(before.installed.get(stem, ()))).difference(entries)
        for entry in entries
        if entry not in earlier
    ]
    return [name for name in names if name != OTHER_LIBRARIES] or names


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


def with_installed_steps(history: History, points: list[Point], metric: Metric) -> list[Point]:
    """Adds to the ratios the yardstick's own move where an alert on installed code begins or ends."""
    if not any(each.benchmark for each in {point.series for point in points}):
        return points
    heirs = {each.fingerprint: history.continuation(each) for each in history.reader.series.values()}
    turns = {
        (heirs[alert.series], night.run)
        for alert in history.reader.alerts()
        if alert.kind == INSTALLED and not alert.withdrawn
        for night in filter(None, (alert.first_bad, alert.recovered))
    }
    found, latest = [], dict[int, tuple[float, float]]()
    for point in points:
        factor = 1.0
        if turns and point.yardstick and point.track != NO_TRACK:
            own = metric.floored(point.new) / point.value
            factor, before = latest.get(point.track, (1, own))
            factor *= own / before if (point.series, point.run.document.run) in turns else 1
            latest[point.track] = factor, own
        found.append(point if factor == 1 else point._replace(value=point.value * factor))
    return found
