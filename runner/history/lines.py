"""Joins a case's tracks into one line that has no step where the machine or the yardstick changed.

Pure functions. Levels and changes are logarithms of rates.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from fusewatch.db.document.comparison import is_failure
from fusewatch.db.queries.history import DatedRun, Point, Series
from fusewatch.runner.history.tracks import shows_noise, tracks_of

# Far beyond any measurement, and far enough inside a float to take the power of.
_LARGEST_LOG = 200


class Level(NamedTuple):
    level: float
    # Since the night before. None where nothing earlier can be compared with it.
    change: float | None


@dataclass(frozen=True, eq=False)
class Line:
    """One case and variant. A night whose outputs were wrong, or that has no rate, has no level."""

    points: dict[DatedRun, Point]
    levels: dict[DatedRun, Level]
    # The levels end at the latest ratio to the old side. Without one, they end at the latest rate.
    is_ratio: bool

    @property
    def series(self) -> Series:
        return _latest_series(self.points)


def power(log: float) -> float:
    return math.exp(max(-_LARGEST_LOG, min(log, _LARGEST_LOG)))


def percent(log: float) -> float:
    return 100 * (power(log) - 1)


def ratio_log(new: float, old: float) -> float:
    return math.log(new) - math.log(old)


def fails(point: Point) -> bool:
    return is_failure(point.speed, point.accuracy)


def nightly_lines(
    points: Sequence[Point], ties: Iterable[Point], confirmations: Iterable[Point]
) -> list[Line]:
    """`points` are in order of time. A drop that its confirmation did not find again has no level."""
    ties_of = defaultdict(list)
    for tie in ties:
        ties_of[tie.series.id].append(tie)
    noise = {(each.run.document.confirms, each.row) for each in confirmations if shows_noise(each)}
    return [_nightly_line(own, ties_of, noise) for own in _by_case(points)]


def gain_lines(points: Sequence[Point]) -> list[Line]:
    """Of rows that hold a variant against another, where the ratio itself is the figure."""
    lines = []
    for own in _by_case(points):
        logs = {
            run: (point.series.id, ratio_log(point.rate_new, point.rate_old))
            for run, point in own.items()
            if point.rate_new and point.rate_old and not fails(point)
        }
        levels = _joined(logs.items())
        if logs:
            last = next(reversed(logs))
            levels = _ending_at(levels, last, logs[last][1])
        lines.append(Line(own, levels, is_ratio=True))
    return lines


def mean_levels(
    all_levels: Sequence[dict[DatedRun, float]], nights: Sequence[DatedRun]
) -> list[float | None]:
    """Over every case on every night: one that is missing keeps the level that it last had, or first has.

    A night that measured fewer than half of the cases has no mean.
    """
    held = [next(iter(levels.values())) for levels in all_levels]
    means: list[float | None] = []
    for night in nights:
        held = [levels.get(night, before) for levels, before in zip(all_levels, held, strict=True)]
        measured = sum(night in levels for levels in all_levels)
        means.append(fmean(held) if held and 2 * measured >= len(held) else None)
    return means


def _latest_series(points: dict[DatedRun, Point]) -> Series:
    """The latest that knows its batch."""
    known = (point.series for point in reversed(points.values()) if point.series.batch is not None)
    return next(known, next(reversed(points.values())).series)


def _by_case(points: Sequence[Point]) -> list[dict[DatedRun, Point]]:
    """A row keeps its id when its model cannot be read, and a case its name when its row's id changes."""
    rows: defaultdict[tuple[str, str], dict[DatedRun, Point]] = defaultdict(dict)
    for point in points:
        rows[point.row, point.series.variant][point.run] = point
    cases: defaultdict[tuple[object, ...], list[dict[DatedRun, Point]]] = defaultdict(list)
    for row in rows.values():
        series = _latest_series(row)
        namesakes = cases[series.case, series.batch, series.variant]
        began = next(iter(row)).at
        if ended := next((other for other in namesakes if next(reversed(other)).at < began), None):
            ended.update(row)
        else:
            namesakes.append(row)
    return [own for namesakes in cases.values() for own in namesakes]


def _nightly_line(
    points: dict[DatedRun, Point],
    ties: dict[int, list[Point]],
    noise: Collection[tuple[str | None, str]],
) -> Line:
    by_series = defaultdict(list)
    for run, point in points.items():
        if not fails(point) and (run.document.run, point.row) not in noise:
            by_series[point.series.id].append(point)
    tracks = [track for key, own in by_series.items() for track in tracks_of("rate", own, ties.get(key, ()))]
    logs = {
        point.run: (number, math.log(value))
        for number, track in enumerate(tracks)
        for point, value in zip(track.points, track.values, strict=True)
    }
    levels = _joined((run, logs[run]) for run in points if run in logs)
    if not levels:
        return Line(points, {}, is_ratio=False)
    last = next((run for run in reversed(levels) if points[run].rate_old), next(reversed(levels)))
    rate_new, rate_old = points[last].rate_new, points[last].rate_old
    assert rate_new is not None
    return Line(points, _ending_at(levels, last, ratio_log(rate_new, rate_old or 1)), bool(rate_old))


def _joined(logs: Iterable[tuple[DatedRun, tuple[int, float]]]) -> dict[DatedRun, Level]:
    """Each figure comes with its track. A new track starts at the level that the line has reached."""
    offsets: dict[int, float] = {}
    latest_of: dict[int, float] = {}
    levels, latest = {}, 0.0
    for run, (track, log) in logs:
        level = log + offsets.setdefault(track, latest - log)
        # Where machines take turns, a step is news once, and a difference between them never.
        change = _agreed(level - latest, level - latest_of[track]) if track in latest_of else None
        levels[run] = Level(level, change)
        latest = latest_of[track] = level
    return levels


def _agreed(one: float, other: float) -> float:
    return min(one, other, key=abs) if one * other > 0 else 0.0


def _ending_at(levels: dict[DatedRun, Level], last: DatedRun, level: float) -> dict[DatedRun, Level]:
    shift = level - levels[last].level
    return {run: Level(each.level + shift, each.change) for run, each in levels.items()}
