"""Judges imported points, which are stored alone, since the one before may be imported later.

Only its series says how noisy such a point is, so it has an interval once that series is long enough.
"""

import math
from collections import defaultdict
from datetime import datetime
from functools import partial
from statistics import median
from typing import TYPE_CHECKING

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
from fusewatch.runner.history.frame import History, Point, points_of
from fusewatch.runner.history.stored import Stored, results_of, row_between, with_reasons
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
_GONE = "What the point before measured is no longer reported, or in a unit that cannot be converted."
_HOPS = "Single points of this case stray as far, so it takes further points to tell a change from noise."


def as_shown(database: "Database", run: Run) -> Run:
    """Sets each row of an imported run against the point before it. Any other run stays as it is."""
    if not stands_alone(run):
        return run
    with database.reading_history() as reader:
        around, results = Surroundings(History(reader), run), results_of(run)
        earlier = {each.row.id: point for each in results if (point := around.point_before(each.row))}
        whole = reader.whole_rows([point.id for point in earlier.values()])
    rows = []
    for new in results:
        old = None
        if point := earlier.get(new.row.id):
            [old] = results_of(point.run.document.model_copy(update={"rows": [whole[point.id]]}))
        blank = Result(build=new.result.build, variant=new.result.variant)
        row = row_between(old, new, [blank, blank], None)
        row.id, row.position = new.row.id, new.row.position
        if old:
            around.judge(row, old, new, len(results))
        else:
            row.unmeasured = "untimed"
            row.set_metrics(new.row.metrics)
        rows.append(with_reasons(row))
    notes = [_BEFORE, INTERVALS] if earlier else [_NOTHING_BEFORE]
    if run.run in reader.repairs.excluded:
        notes.append(f"Run {run.run} is excluded from history.")
    return run.model_copy(update={"rows": rows, "notes": notes})


def stands_alone(run: Run) -> bool:
    return run.kind in _KINDS and not any(row.rate_old or row.between != "builds" for row in run.rows)


class Surroundings:
    """The points before and after one imported run, in the series of its rows."""

    def __init__(self, history: History, run: Run) -> None:
        self._run = history.reader.find(run.run)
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

    def judge(self, row: Comparison, old: Stored, new: Stored, rows: int) -> None:
        """Judges the metrics that both sides have, and lists those that are gone."""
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
            changes[name] = self._judged(metric, changes[name], row, old, new, rows)
        compared = [name for name, change in changes.items() if change.diff_pct is not None]
        gating = [name for name in compared + gone if metric_named(name).gates]
        if RATE.name in compared:
            rate = changes[RATE.name]
            row.diff_pct, row.low_pct, row.high_pct = rate.diff_pct, rate.low_pct, rate.high_pct
            row.speed, row.threshold_pct = SPEEDS[rate.verdict], rate.threshold_pct or row.threshold_pct
        elif RATE.name in gone or (gating and not compared):
            row.speed, row.unmeasured, row.notes = "unsure", None, [_GONE]
        elif compared:
            # Without a rate, the row's other metrics have the say.
            row.speed, row.unmeasured = "same", None
        elif not new.result.failure:
            row.speed, row.unmeasured = "skipped", "untimed"
        row.gate = [RATE.name, *(name for name in gating if name != RATE.name)]
        row.add_costs({name: change for name, change in changes.items() if name != RATE.name})

    def _judged(
        self, metric: Metric, sides: MetricChange, row: Comparison, old: Stored, new: Stored, rows: int
    ) -> MetricChange:
        if sides.old is None or sides.new is None or min(sides.old, sides.new) < 0:
            return sides
        points = [each for each in self._of(new.row, metric) if metric.floored(each.new) > 0]
        values = {each.run.document.run: metric.floored(each.new) for each in points}
        # The latest up to this run, and later ones only where those are few.
        so_far = sum(_place(each.run) <= _place(self._run) for each in points)
        window = dict(list(values.items())[: max(so_far, RUNS_READ)][-RUNS_READ:])
        threshold_pct = sides.threshold_pct or 0
        change_from = partial(_change, metric, sides.new, list(window.values()), threshold_pct, rows)
        change = change_from(sides.old)
        if change.verdict in ("worse", "better"):
            level = _level_at(values, old.run.run) or sides.old
            move = abs(metric.loss(metric.floored(sides.old), metric.floored(sides.new)))
            if change_from(level).verdict != change.verdict or move < 2 * _largest_hop(window, new.run.run):
                change.verdict, change.low_pct, change.high_pct = "unsure", None, None
                row.notes = [_HOPS]
        if metric is RATE and (change.threshold_pct or 0) > threshold_pct:
            row.notes = [RAISED]
        return change

    def _of(self, row: Comparison, metric: Metric) -> list[Point]:
        if metric.name not in self._points:
            self._points[metric.name] = defaultdict(list)
            for point in points_of(self._frame, metric):
                self._points[metric.name][point.series].append(point)
        series = self._series.get(fingerprint(row.id))
        return self._points[metric.name][series] if series else []


def _place(run: DatedRun) -> tuple[datetime, int]:
    return run.at, run.id


def _level_at(values: dict[str, float], run: str) -> float | None:
    """The median of a run's value and those just before it."""
    if run not in values:
        return None
    return median(list(values.values())[: list(values).index(run) + 1][-MEDIAN_NIGHTS:])


def _largest_hop(values: dict[str, float], own_run: str) -> float:
    """How far another point strayed from a level that the series then came back to, as a logarithm.

    Hosted runners differ in speed, and the odd one out is too rare to count as the series' noise.
    """
    logs = np.log(list(values.values()))
    strays = np.abs(logs - ndimage.median_filter(logs, MEDIAN_NIGHTS, mode="nearest"))
    return float(strays[np.array([run != own_run for run in values], dtype=bool)].max(initial=0))


def _change(
    metric: Metric, after: float, values: list[float], threshold_pct: float, rows: int, before: float
) -> MetricChange:
    """`values` are those of the series that its noise is learnt from."""
    is_known = len(values) >= RUNS_TO_LEARN_FROM
    drift = learnt_drift(noise_of(np.log(values)), len(values)) if is_known else _usual_drift(metric)
    old, new = metric.floored(before), metric.floored(after)
    found = Estimate(math.log(old), math.log(new), drift.sd, drift.freedom, rounds=1)
    change = stored_change(metric, found, threshold_pct, rows)
    change.old, change.new, change.diff_pct = before, after, 100 * (new - old) / old
    if not is_known:
        change.low_pct, change.high_pct, change.threshold_pct = None, None, threshold_pct
        change.verdict = change.verdict if metric.matters(old, new, threshold_pct) else "same"
    return change


def _usual_drift(metric: Metric) -> Drift:
    """It only keeps a verdict back, and is never shown as an interval."""
    if metric is RATE:
        return DEFAULT_RATE_DRIFT
    return Drift(max(COST_DRIFT * metric.bias_sd, CALL_DRIFT_SD if metric.rate_power else 0))
