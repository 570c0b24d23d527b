"""Two ways to walk the frame: a track, whose values may be compared, and a line, which joins tracks."""

import bisect
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from fusewatch.db.document.alert import Alert, Levels, Night
from fusewatch.db.document.metrics import FUSION_GAIN, RATE, Metric
from fusewatch.db.queries.history import DatedRun, Series
from fusewatch.runner.history.frame import NO_TRACK, History, Point

RECENT_NIGHTS, LEVEL_NIGHTS = 7, 14
# Far beyond any measurement, and far enough inside a float to take the power of.
_LARGEST_LOG = 200


@dataclass(eq=False)
class Track:
    metric: Metric
    points: list[Point]
    values: list[float]
    # What turns a ratio to a yardstick into the unit of the values, if anything does.
    scale: Callable[[str | None], float | None]
    # The values are the yardstick's own, and no ratios to it.
    is_of_yardstick: bool = False

    @property
    def series(self) -> Series:
        return self.points[0].series

    @property
    def threshold_pct(self) -> float:
        return self.points[-1].threshold_of(self.metric)

    @property
    def threshold(self) -> float:
        """As a loss."""
        return math.log1p(self.threshold_pct / 100)

    def loss(self, before: float, after: float) -> float:
        return self.metric.loss(before, after)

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
        yardstick = self.points[index].yardstick
        scale = self.scale(yardstick) or 1
        return Levels(
            metric=self.metric.name, yardstick=yardstick, before=before / scale, after=after / scale
        )

    def in_own_unit(self, levels: Levels) -> tuple[float, float] | None:
        scale = self.scale(levels.yardstick)
        return None if scale is None else (levels.before * scale, levels.after * scale)

    def since_last_alert(self, stop: int, alerts: Iterable[Alert]) -> list[tuple[Point, float]]:
        """The points and values before `stop`, from where the last of its `alerts` began or recovered."""
        turns = [
            self.place(night) for alert in alerts for night in (alert.first_bad, alert.recovered) if night
        ]
        start = max([0, *(turn for turn in turns if turn < stop)])
        return list(zip(self.points[start:stop], self.values[start:stop], strict=True))


def tracks_of(history: History, points: Iterable[Point], metric: Metric = RATE) -> list[Track]:
    """The last to end comes last."""
    grouped = defaultdict(list)
    for point in points:
        grouped[point.track].append(point)
    grouped.pop(NO_TRACK, None)
    return [
        Track(
            metric,
            own,
            [point.value for point in own],
            partial(history.scale, own[0].series, metric, unit=own[-1].yardstick),
        )
        for own in sorted(grouped.values(), key=lambda own: own[-1].run.at)
    ]


def gain_track(fused: Track, unfused: Track) -> Track | None:
    """One variant's values over the other's, on the nights that the two have in common."""

    def scale(yardstick: str | None) -> float | None:
        one, other = fused.scale(yardstick), unfused.scale(yardstick)
        return one / other if one and other else None

    gain = Track(FUSION_GAIN, [], [], scale)
    for point, value in zip(fused.points, fused.values, strict=True):
        index = unfused.indexes.get(point.run.document.run)
        if index is not None and point.yardstick == unfused.points[index].yardstick:
            gain.points.append(point)
            gain.values.append(value / unfused.values[index])
    return gain if gain.points else None


def earlier_values(
    history: History,
    track: Track,
    index: int,
    others: Iterable[Track],
    alerts_on: Callable[[Series], Iterable[Alert]],
) -> list[tuple[Point, float]]:
    """What a night is held against: its track since the last alert, or else the machine seen last."""
    tonight = track.points[index]
    if (own := track.since_last_alert(index, alerts_on(track.series))) or not tonight.yardstick:
        return own
    elsewhere = history.on_other_machines(track.series)
    spells = [
        [
            (point, value / scale * (track.scale(tonight.yardstick) or 1))
            for point, value in other.since_last_alert(other.place(tonight.night), alerts_on(other.series))
        ]
        for other in others
        if other.series in elsewhere and (scale := other.scale(tonight.yardstick))
    ]
    return max(filter(None, spells), key=lambda spell: spell[-1][0].run.at, default=[])


def recent_level(
    tonight: Point, earlier: Sequence[tuple[Point, float]], metric: Metric = RATE
) -> float | None:
    """The value against which a night is worse or not.

    It is the better median of one week and of two, lest a loss become the level before it alerts.
    """
    if tonight.accuracy != "failed":
        # Wrong outputs can come faster than right ones.
        earlier = [each for each in earlier if each[0].accuracy != "failed"] or earlier
    values = [value for _, value in earlier[-LEVEL_NIGHTS:]]
    better = max if metric.higher_is_better else min
    return better(statistics.median(values), statistics.median(values[-RECENT_NIGHTS:])) if values else None


@dataclass(frozen=True, eq=False)
class Line:
    """One case and variant, with no step where the machine or the yardstick changed.

    A night whose outputs were wrong, or that is in no track, has no level.
    """

    points: dict[DatedRun, Point]
    # Logarithms of rates.
    levels: dict[DatedRun, float]
    # Each level's change since the last night of its track. The first night of a track has none.
    changes: dict[DatedRun, float]
    # The levels end at the latest ratio to a yardstick. Without one, they end at the latest rate.
    is_ratio: bool

    @property
    def series(self) -> Series:
        return _latest_series(self.points)


def lines_of(points: Iterable[Point]) -> list[Line]:
    return list(map(_line, by_case(points)))


def by_case(points: Iterable[Point]) -> list[dict[DatedRun, Point]]:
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
        means.append(statistics.fmean(held) if held and 2 * measured >= len(held) else None)
    return means


def power(log: float) -> float:
    return math.exp(max(-_LARGEST_LOG, min(log, _LARGEST_LOG)))


def percent(log: float) -> float:
    return 100 * (power(log) - 1)


def _latest_series(points: dict[DatedRun, Point]) -> Series:
    """The latest that knows its batch."""
    known = (point.series for point in reversed(points.values()) if point.series.batch is not None)
    return next(known, next(reversed(points.values())).series)


def _line(points: dict[DatedRun, Point]) -> Line:
    """A new track starts at the level that the line has reached."""
    offsets: dict[int, float] = {}
    latest_of: dict[int, float] = {}
    levels, changes, latest = {}, {}, 0.0
    right = [point for point in points.values() if point.track != NO_TRACK and not point.fails]
    for point in right:
        log, track = math.log(point.value), point.track
        latest = levels[point.run] = log + offsets.setdefault(track, latest - log)
        if track in latest_of:
            changes[point.run] = latest - latest_of[track]
        latest_of[track] = latest
    if not right:
        return Line(points, {}, {}, is_ratio=False)
    last = next((point for point in reversed(right) if point.yardstick), right[-1])
    shift = math.log(last.value) - levels[last.run]
    return Line(points, {run: level + shift for run, level in levels.items()}, changes, bool(last.yardstick))
