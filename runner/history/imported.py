"""Judges imported points, which are stored alone, since the one before may be imported later.

Only its series says how noisy such a point is, so it has an interval once that series is long enough.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import ndimage

from fusewatch.db.document import Comparison, Result, Run
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.comparison import SPEEDS
from fusewatch.db.document.metrics import RATE, Metric, MetricChange, metric_named
from fusewatch.db.queries.history import DatedRun, Series, Span
from fusewatch.runner.history.costs import CALL_DRIFT_SD, COST_DRIFT
from fusewatch.runner.history.drift import (
    DEFAULT_RATE_DRIFT,
    RAISED,
    RUNS_READ,
    RUNS_TO_LEARN_FROM,
    Drift,
    learnt_drift,
)
from fusewatch.runner.history.fits import MEDIAN_NIGHTS, noise_of
from fusewatch.runner.history.frame import LARGEST, SMALLEST, History, Point, points_of
from fusewatch.runner.history.stored import Stored, blank_side, results_of, row_between, with_reasons
from fusewatch.runner.timing.statistics import Estimate
from fusewatch.runner.timing.stopping import stored_change

if TYPE_CHECKING:
    from fusewatch.db import Database

_KINDS = ("import",)
_BEFORE = "Imported: each row stands against the point before it, so a diff may be the machine's drift."
_NOTHING_BEFORE = "Imported: no row has an earlier point to be compared with."
INTERVALS = (
    f"An interval is the variation between a case's points, once it has {RUNS_TO_LEARN_FROM}. Until then, "
    "a diff that a shared machine's noise could explain is unsure."
)
GONE = "What the point before measured is no longer reported, or in a unit that cannot be converted."
HOPS = "Single points of this case stray as far, so it takes further points to tell a change from noise."
# A change must be this many times the largest hop.
HOP_MARGIN = 2
# A row is missed only if so many imports in a row had it, since some suites run less often than others.
REGULAR_RUNS = 2
# The suites of one commit may end on different days.
_ONE_COMMIT = timedelta(days=7)


class Noise(NamedTuple):
    """What a series says of the scatter around one of its points."""

    drift: Drift
    # How many the drift was learnt from. With too few, it is the usual one and this is 0.
    points: int
    # How far another point strayed from a level that the series then came back to, as a logarithm.
    # Hosted runners differ in speed, and the odd one out is too rare to count as drift.
    hop: float


def as_shown(database: "Database", run: Run) -> Run:
    """Sets each row of an imported run against the point before it. Any other run stays as it is."""
    if not stands_alone(run):
        return run
    with database.reading_history() as reader:
        around, results = Surroundings(History(reader), run), results_of(run)
        earlier = {each.row.id: point for each in results if (point := around.point_before(each.row))}
        removed = around.removed()
        whole = reader.whole_rows([point.id for point in (*earlier.values(), *removed)])

    def stored(point: Point) -> Stored:
        return results_of(point.run.document.model_copy(update={"rows": [whole[point.id]]}))[0]

    rows = []
    for new in results:
        old = stored(earlier[new.row.id]) if new.row.id in earlier else None
        blank = Result(build=new.result.build, variant=new.result.variant)
        row = row_between(old, new, [blank, blank], None)
        row.id, row.position = new.row.id, new.row.position
        if old:
            around.judge(row, old, new, len(results))
        else:
            row.unmeasured = "untimed"
            row.set_metrics(new.row.metrics)
        rows.append(with_reasons(row))
    for position, old in enumerate(map(stored, removed), max((row.position for row in rows), default=0) + 1):
        row = row_between(old, None, [blank_side(run, old.result.variant)] * 2, None)
        row.id, row.position = old.row.id, position
        rows.append(row)
    notes = [_BEFORE, INTERVALS] if earlier else [_NOTHING_BEFORE]
    if run.run in reader.repairs.excluded:
        notes.append(f"Run {run.run} is excluded from history.")
    return run.model_copy(update={"rows": rows, "notes": notes})


def stands_alone(run: Run) -> bool:
    return run.kind in _KINDS and not any(row.rate_old or row.between != "builds" for row in run.rows)


class Surroundings:
    """The points before and after one imported run, in the series of its rows."""

    def __init__(self, history: History, run: Run) -> None:
        self._history, self._run = history, history.reader.find(run.run)
        own = history.reader.points([self._run])
        self._series = dict(zip(own["row"], map(history.continuation, own["series"]), strict=True))
        wanted, at = set(self._series.values()), self._run.at
        spans = [
            span
            for series in history.reader.series.values()
            if history.continuation(series) in wanted
            for span in (
                Span(series, until=at, last=RUNS_READ, kinds=_KINDS),
                Span(series, since=at, first=RUNS_READ, kinds=_KINDS),
            )
        ]
        names = {RATE.name, *(name for row in run.rows for name in row.own_metrics)}
        self._frame = history.frame(spans=spans, metrics=[metric_named(name) for name in names])
        self._points: dict[str, defaultdict[Series, list[Point]]] = {}

    def point_before(self, row: Comparison) -> Point | None:
        """The last that did not fail."""
        earlier = (each for each in self._of(row, RATE) if _place(each.run) < _place(self._run))
        return next((each for each in reversed(list(earlier)) if not each.fails), None)

    def removed(self) -> list[Point]:
        earlier = [run for run in self._frame["run"].unique() if _place(run) < _place(self._run)]
        near = self._history.reader.between(_KINDS[0], self._run.at - _ONE_COMMIT, self._run.at + _ONE_COMMIT)
        of_its_commit = (run for run in near if run.document.commit == self._run.document.commit)
        runs = {*sorted(earlier, key=_place)[-REGULAR_RUNS:], *of_its_commit, self._run}
        return removed_from(self._run, points_of(self._history.frame(runs)))

    def judge(
        self, row: Comparison, old: Stored, new: Stored, rows: int, around_old: "Surroundings | None" = None
    ) -> None:
        """Judges the metrics that both sides have, and lists those that are gone.

        An old point that is not the one before may lie outside these surroundings, and so brings its own.
        """
        around, series_row = (around_old, old.row) if around_old else (self, new.row)
        befores, afters, changes = old.row.metrics, new.row.metrics, {}
        gone = [name for name in befores if name not in afters and not new.result.failure]
        for name, after in (afters | {name: befores[name] for name in gone}).items():
            metric = metric_named(name)
            changes[name] = MetricChange(
                old=befores[name].new if name in befores else None,
                new=None if name in gone else after.new,
                unit=after.unit,
                threshold_pct=after.threshold_pct or new.run.threshold_of(metric),
            )
            if name in befores and name not in gone:
                noise, level = self.noise_at(new, metric), around.level_at(series_row, metric, old.run)
                changes[name] = _judged(metric, changes[name], noise, level, row, rows)
        compared = [name for name, change in changes.items() if change.diff_pct is not None]
        gating = [name for name in compared + gone if metric_named(name).gates]
        if RATE.name in compared:
            rate = changes[RATE.name]
            row.diff_pct, row.low_pct, row.high_pct = rate.diff_pct, rate.low_pct, rate.high_pct
            row.speed, row.threshold_pct = SPEEDS[rate.verdict], rate.threshold_pct or row.threshold_pct
        elif RATE.name in gone or (gating and not compared):
            row.speed, row.unmeasured, row.notes = "unsure", None, [GONE]
        elif compared:
            # Without a rate, the row's other metrics have the say.
            row.speed, row.unmeasured = "same", None
        elif not new.result.failure:
            row.speed, row.unmeasured = "skipped", "untimed"
        row.gate = [RATE.name, *(name for name in gating if name != RATE.name)]
        row.add_costs({name: change for name, change in changes.items() if name != RATE.name})

    def noise_at(self, stored: Stored, metric: Metric) -> Noise:
        values = self._values(stored.row, metric)
        # The latest up to this run, and later ones only where those are few.
        so_far = sum(_place(run) <= _place(self._run) for run in values)
        window = dict(list(values.items())[: max(so_far, RUNS_READ)][-RUNS_READ:])
        logs, is_other = np.log(list(window.values())), [run != self._run for run in window]
        strays = np.abs(logs - ndimage.median_filter(logs, MEDIAN_NIGHTS, mode="nearest"))
        hop = float(strays[np.array(is_other, dtype=bool)].max(initial=0))
        if len(window) < RUNS_TO_LEARN_FROM:
            return Noise(_usual_drift(metric), 0, hop)
        return Noise(learnt_drift(noise_of(logs), len(window)), len(window), hop)

    def level_at(self, row: Comparison, metric: Metric, run: Run) -> float | None:
        """The median of that run's value and those just before it, in the series of this run's row."""
        values = {each.document.run: value for each, value in self._values(row, metric).items()}
        if run.run not in values:
            return None
        return median(list(values.values())[: list(values).index(run.run) + 1][-MEDIAN_NIGHTS:])

    def _values(self, row: Comparison, metric: Metric) -> dict[DatedRun, float]:
        return {each.run: value for each in self._of(row, metric) if (value := metric.floored(each.new)) > 0}

    def _of(self, row: Comparison, metric: Metric) -> list[Point]:
        if metric.name not in self._points:
            self._points[metric.name] = defaultdict(list)
            for point in points_of(self._frame, metric):
                self._points[metric.name][point.series].append(point)
        series = self._series.get(fingerprint(row.id))
        return self._points[metric.name][series] if series else []


def removed_from(run: DatedRun, points: Sequence[Point]) -> list[Point]:
    """The last points of the rows that came with the run's own until now, and that its commit lacks."""

    def name(point: Point) -> tuple[object, ...]:
        # Without the model: a benchmark whose code changed is still there.
        return point.series.case, point.series.batch, point.series.variant, point.series.setup

    own = {point.series for point in points if point.run is run}
    earlier = {point.run for point in points if point.series in own and _place(point.run) < _place(run)}
    before = sorted(earlier, key=_place)[-REGULAR_RUNS:]
    times = Counter(name(point) for point in points if point.run in before)
    present = {name(point) for point in points if point.run.document.commit == run.document.commit}
    return [
        point
        for point in points
        if point.run in before[-1:] and times[name(point)] == len(before) and name(point) not in present
    ]


def _place(run: DatedRun) -> tuple[datetime, int]:
    return run.at, run.id


def _judged(
    metric: Metric, sides: MetricChange, noise: Noise, level: float | None, row: Comparison, rows: int
) -> MetricChange:
    """`level` is that of the series at the old point, which may itself have strayed."""
    if sides.old is None or sides.new is None or min(sides.old, sides.new) < 0:
        return sides
    threshold_pct = sides.threshold_pct or 0
    change_from = partial(_change, metric, sides.new, noise, threshold_pct, rows)
    change = change_from(sides.old)
    if change.verdict in ("worse", "better"):
        move = abs(metric.loss(_usable(metric, sides.old), _usable(metric, sides.new)))
        if change_from(level or sides.old).verdict != change.verdict or move < HOP_MARGIN * noise.hop:
            change.verdict, change.low_pct, change.high_pct = "unsure", None, None
            row.notes = [HOPS]
    if metric is RATE and (change.threshold_pct or 0) > threshold_pct:
        row.notes = [RAISED]
    return change


def _change(
    metric: Metric, after: float, noise: Noise, threshold_pct: float, rows: int, before: float
) -> MetricChange:
    old, new = (_usable(metric, value) for value in (before, after))
    found = Estimate(math.log(old), math.log(new), noise.drift.sd, noise.drift.freedom, rounds=1)
    change = stored_change(metric, found, threshold_pct, rows)
    change.old, change.new, change.diff_pct = before, after, 100 * (new - old) / old
    if not noise.points:
        change.low_pct, change.high_pct, change.threshold_pct = None, None, threshold_pct
        change.verdict = change.verdict if metric.matters(old, new, threshold_pct) else "same"
    return change


def _usable(metric: Metric, value: float) -> float:
    """An export may hold any number, but a ratio must stay finite."""
    return min(max(metric.floored(value), SMALLEST), LARGEST)


def _usual_drift(metric: Metric) -> Drift:
    """It only keeps a verdict back, and is never shown as an interval."""
    if metric is RATE or metric.is_own_timing:
        return DEFAULT_RATE_DRIFT
    return Drift(max(COST_DRIFT * metric.bias_sd, CALL_DRIFT_SD if metric.rate_power else 0))
