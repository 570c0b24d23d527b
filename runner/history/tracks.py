"""Turns the points of a series into tracks: figures that may be compared with each other. Pure functions."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from fusewatch.db.document.alert import Levels, Night
from fusewatch.db.queries.history import Point, Series

# Absolute figures drift with the machine, so they are not compared across a longer spell of ratios.
LONGEST_GAP = 2

_SIDES = {
    "rate": attrgetter("rate_old", "rate_new"),
    "compile_time": attrgetter("compile_s_old", "compile_s_new"),
    "peak_memory": attrgetter("peak_memory_mb_old", "peak_memory_mb_new"),
}
# Far outside any measurement, and far enough inside a float for ratios of ratios.
_SMALLEST, _LARGEST = 1e-30, 1e30

# What turns a ratio to each yardstick into the track's unit. The key None stands for absolute figures.
Scales = dict[str | None, float]


@dataclass(eq=False)
class Track:
    figure: str
    scales: Scales
    points: list[Point] = field(default_factory=list)
    values: list[float] = field(default_factory=list)

    @property
    def series(self) -> Series:
        return self.points[0].series

    @property
    def threshold_pct(self) -> float:
        latest = self.points[-1]
        if self.figure == "compile_time":
            return latest.run.document.compile_time_threshold_pct
        if self.figure == "peak_memory":
            return latest.run.document.peak_memory_threshold_pct
        return latest.threshold_pct

    @property
    def threshold(self) -> float:
        """As a loss."""
        return math.log1p(self.threshold_pct / 100)

    def loss(self, before: float, after: float) -> float:
        """How much worse `after` is, as a logarithm."""
        fall = math.log(before / after)
        return fall if self.figure in ("rate", "fusion_gain") else -fall

    def measured(self, index: int) -> float:
        """In the figure's own unit, such as seconds."""
        return float(_SIDES[self.figure](self.points[index])[1])

    def place(self, night: Night) -> int:
        """The index of the night, or else of the first point after it."""
        if night.run in self.indexes:
            return self.indexes[night.run]
        return bisect.bisect_left(self.points, night.at, key=lambda point: point.run.at)

    @cached_property
    def indexes(self) -> dict[str, int]:
        return {point.run.document.run: index for index, point in enumerate(self.points)}

    def levels(self, index: int, before: float, after: float) -> Levels:
        """In terms of one night's yardstick, since the track's unit depends on how much of it was read."""
        yardstick = yardstick_of(self.points[index])
        scale = self.scales[yardstick]
        return Levels(metric=self.figure, yardstick=yardstick, before=before / scale, after=after / scale)

    def in_own_unit(self, levels: Levels) -> tuple[float, float] | None:
        scale = self.scales.get(levels.yardstick)
        return None if scale is None else (levels.before * scale, levels.after * scale)


def shows_noise(confirmation: Point) -> bool:
    """Whether the second measurement of a drop did not find it again."""
    return confirmation.speed in ("same", "faster")


def yardstick_of(point: Point) -> str | None:
    return point.old.fingerprint if point.rate_old else None


def tracks_of(figure: str, points: Sequence[Point], ties: Sequence[Point]) -> list[Track]:
    """One for each set of tied yardsticks and each spell of absolute figures, the last to end coming last."""
    sides = _SIDES[figure]
    tracks: list[Track] = []
    by_yardstick: dict[str | None, Track] = {}
    ratios_in_a_row = 0
    for point in points:
        old, new = sides(point)
        yardstick = yardstick_of(point)
        if not _is_usable(new) or (yardstick and not _is_usable(old)):
            continue
        ratios_in_a_row = ratios_in_a_row + 1 if yardstick else 0
        if ratios_in_a_row > LONGEST_GAP:
            by_yardstick.pop(None, None)
        if yardstick not in by_yardstick:
            tracks.append(Track(figure, _tied_to(yardstick, figure, ties)))
            by_yardstick |= dict.fromkeys(tracks[-1].scales, tracks[-1])
        track = by_yardstick[yardstick]
        track.points.append(point)
        track.values.append((new / old if yardstick else new) * track.scales[yardstick])
    return sorted(tracks, key=lambda track: track.points[-1].run.at)


def gain_track(fused: Track, unfused: Track) -> Track | None:
    """On the nights that the two have in common."""
    scales = {
        key: scale / unfused.scales[key] for key, scale in fused.scales.items() if key in unfused.scales
    }
    gain = Track("fusion_gain", scales)
    for point, value in zip(fused.points, fused.values, strict=True):
        index = unfused.indexes.get(point.run.document.run)
        if index is not None and yardstick_of(point) == yardstick_of(unfused.points[index]):
            gain.points.append(point)
            gain.values.append(value / unfused.values[index])
    return gain if gain.points else None


def _is_usable(value: float | None) -> bool:
    return value is not None and _SMALLEST < value < _LARGEST


def _tied_to(yardstick: str | None, figure: str, ties: Sequence[Point]) -> Scales:
    neighbours = defaultdict(list)
    for earlier, later, ratio in _ratios(figure, ties):
        neighbours[earlier].append((later, ratio))
        neighbours[later].append((earlier, 1 / ratio))
    scales: Scales = {yardstick: 1.0}
    pending = [yardstick] if yardstick else []
    while pending:
        known = pending.pop()
        for other, ratio in neighbours[known]:
            if other not in scales:
                scales[other] = scales[known] * ratio
                pending.append(other)
    return scales


def _ratios(figure: str, ties: Sequence[Point]) -> Iterator[tuple[str, str, float]]:
    for tie in ties:
        old, new = _SIDES[figure](tie)
        if _is_usable(old) and _is_usable(new):
            yield tie.old.fingerprint, tie.new.fingerprint, new / old
