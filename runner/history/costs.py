"""Judges the metrics other than the rate between two stored results."""

import math
from typing import NamedTuple

from fusewatch.db.document import Comparison
from fusewatch.db.document.metrics import (
    COSTS,
    MODEL_SIZE,
    RATE,
    Metric,
    MetricChange,
    is_custom,
    metric_named,
)
from fusewatch.runner.history.installed import changed_code
from fusewatch.runner.history.stored import Stored
from fusewatch.runner.timing.statistics import Estimate, ratio_variance
from fusewatch.runner.timing.stopping import exact_change, is_suspected, stored_change

# Between runs, a cost varies by up to so many times its bias between two processes of one run,
# and a call's time by this much with the machine.
COST_DRIFT, CALL_DRIFT_SD = 6, 0.12
# Far beyond a change from or to a metric's floor, and small enough that what is derived from it stays finite.
_MOST_SCALE = 1e40


class _Cost(NamedTuple):
    stored: Stored
    # In the stored row, of which this result is one side.
    change: MetricChange

    @property
    def value(self) -> float | None:
        return self.change.new if self.stored.result is self.stored.row.new else self.change.old


def judge_costs(row: Comparison, old: Stored, new: Stored, rows: int) -> None:
    befores, afters, changes = old.row.metrics, new.row.metrics, {}
    for metric in (*COSTS, *map(metric_named, filter(is_custom, afters))):
        if (before := befores.get(metric.name)) and (after := afters.get(metric.name)):
            threshold_pct = after.threshold_pct or new.run.threshold_of(metric)
            if change := _change(metric, _Cost(old, before), _Cost(new, after), threshold_pct, rows):
                changes[metric.name] = change
    gate = new.row.gate
    if row.between != new.row.between:
        # Between variants, a benchmark's own metrics gate, and all that stand in for its rate.
        gate = [RATE.name, *(name for name in gate if is_custom(name) or not (new.rate or name == RATE.name))]
    if row.between == new.row.between or not row.is_our_timing:
        # Two runs leave most costs a wide interval, which no round can narrow. Only a suspect is flagged.
        harmless = [
            name
            for name, each in changes.items()
            if each.verdict == "unsure" and not is_suspected(name, each)
        ]
        row.gate = [name for name in gate if name not in harmless]
    if not (row.is_our_timing or new.result.failure):
        gone = _gone(old, new)
        row.gate = [*dict.fromkeys(row.gate + [name for name in gone if name in old.row.gate])]
        changes |= gone
    if changes:
        row.add_costs(changes)


def _gone(old: Stored, new: Stored) -> dict[str, MetricChange]:
    """The metrics that a benchmark has stopped reporting."""
    befores, afters = (
        {
            name: value
            for name, each in side.row.metrics.items()
            if (value := _Cost(side, each).value) is not None
        }
        for side in (old, new)
    )
    return {
        name: MetricChange(old=value, unit=metric_named(name).unit)
        for name, value in befores.items()
        if name not in afters and name != RATE.name
    }


def _change(metric: Metric, old: _Cost, new: _Cost, threshold_pct: float, rows: int) -> MetricChange | None:
    if old.value is None or new.value is None or min(old.value, new.value) < 0:
        return None
    before, after = metric.floored(old.value), metric.floored(new.value)
    # The sides' own results say as much of a row that never had an interval for it.
    if (
        new.change.threshold_pct is None
        and metric.result_key
        and not metric.matters(before, after, threshold_pct)
    ):
        return None
    error = COST_DRIFT * metric.bias_sd
    anchors = [metric.floored(each.change.old or 0) for each in (old, new)]
    if (
        (metric.unit in ("s", "ms") or is_custom(metric.name))
        and old.stored.anchor
        and old.stored.anchor == new.stored.anchor
        and old.change.old
        and new.change.old
        and not (
            changed_code(old.stored.row, new.stored.row)
            and metric.loss(*anchors) > math.log1p(threshold_pct / 100)
        )
    ):
        # As for the rate, what both were timed in turns with shows how the machine had changed.
        before *= anchors[1] / anchors[0]
        variances = (
            ratio_variance(each.change.low_pct, each.change.high_pct, each.stored.row.rounds)
            for each in (old, new)
        )
        error = max(error, math.sqrt(sum(filter(None, variances))))
    elif metric.rate_power or metric.is_own_timing:
        error = max(error, CALL_DRIFT_SD)
    if not (0 < before < math.inf and 1 / _MOST_SCALE < after / before < _MOST_SCALE):
        return None
    if metric is MODEL_SIZE:
        return exact_change(metric, before, after, threshold_pct)
    change = stored_change(
        metric, Estimate(math.log(before), math.log(after), error, math.inf, 1), threshold_pct, rows
    )
    shown = {
        side: each.value for side, each in (("old", old), ("new", new)) if (each.value or 0) < metric.floor
    }
    return change.model_copy(update=shown)
