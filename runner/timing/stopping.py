"""When a row is settled, and the one rule by which a metric is worse, better or the same. Pure functions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fusewatch.db.document import Speed
from fusewatch.db.document.comparison import SPEEDS
from fusewatch.db.document.metrics import RATE, Metric, MetricChange, MetricVerdict
from fusewatch.runner.timing.statistics import Estimate, Observation, estimate

MIN_ROUNDS = 3
# A large model spends its budget in a round or two, and would always end unsure and pass.
ROUNDS_FOR_A_SUSPECT = 8
# The most that a whole table risks of calling any unchanged row changed, before the threshold applies.
TABLE_ERROR_RATE = 0.01


@dataclass(frozen=True)
class Rule:
    threshold_pct: float
    budget_s: float
    # Of the whole table, over all shards.
    rows: int
    # By name, of the other metrics that are judged.
    cost_thresholds: Mapping[str, float] = field(default_factory=dict)

    def verdict(self, rate: Estimate) -> Speed:
        return SPEEDS[self._judge(RATE, rate, self.threshold_pct)]

    def wants_another_round(self, rate: Estimate, spent_s: float) -> bool:
        if self.verdict(rate) != "unsure":
            return False
        owed = ROUNDS_FOR_A_SUSPECT if rate.diff_pct < -self.threshold_pct else MIN_ROUNDS
        return rate.rounds < owed or spent_s < self.budget_s

    def change(self, metric: Metric, values: Sequence[tuple[float, float]]) -> MetricChange:
        """`values` are the old and the new side's in each round."""
        found = estimate([Observation(math.log(old), math.log(new)) for old, new in values], metric.bias_sd)
        threshold_pct = self.cost_thresholds[metric.name]
        return _change(metric, found, threshold_pct, self._judge(metric, found, threshold_pct))

    def _judge(self, metric: Metric, found: Estimate, threshold_pct: float) -> MetricVerdict:
        if found.rounds < MIN_ROUNDS:
            return "unsure"
        # We look after every round from the third. These shares of the error rate add up to one.
        share_of_look = (MIN_ROUNDS - 1) / (found.rounds * (found.rounds - 1))
        return _judge(metric, found, threshold_pct, TABLE_ERROR_RATE * share_of_look / self.rows)


def judge_stored(rate: Estimate, threshold_pct: float, rows: int) -> Speed:
    """For rates that are looked at once, and that no further round can settle.

    Two runs differ by chance, so a diff inside the threshold is `same` if chance explains it, provided that
    chance seldom reaches the threshold.
    """
    error_rate = TABLE_ERROR_RATE / rows
    is_sharp = 2 * 100 * rate.standard_error <= threshold_pct
    if is_sharp and abs(rate.diff_pct) <= threshold_pct and not _excludes_zero(rate, error_rate):
        return "same"
    return SPEEDS[_judge(RATE, rate, threshold_pct, error_rate)]


def stored_change(metric: Metric, found: Estimate, threshold_pct: float, rows: int) -> MetricChange:
    """Judges another metric than the rate between two stored runs."""
    return _change(
        metric, found, threshold_pct, _judge(metric, found, threshold_pct, TABLE_ERROR_RATE / rows)
    )


def judge_without_interval(diff_pct: float, threshold_pct: float) -> Speed:
    """For another tool's rates, whose noise is unknown."""
    return "same" if abs(diff_pct) <= threshold_pct else SPEEDS[_direction(RATE, diff_pct)]


def _change(metric: Metric, found: Estimate, threshold_pct: float, verdict: MetricVerdict) -> MetricChange:
    low, high = found.interval_pct()
    return MetricChange(
        old=math.exp(found.old),
        new=math.exp(found.new),
        unit=metric.unit,
        diff_pct=found.diff_pct,
        low_pct=low,
        high_pct=high,
        threshold_pct=threshold_pct,
        verdict=verdict,
    )


def _judge(metric: Metric, found: Estimate, threshold_pct: float, error_rate: float) -> MetricVerdict:
    old = math.exp(found.old)
    if metric.matters(old, math.exp(found.new), threshold_pct) and _excludes_zero(found, error_rate):
        return _direction(metric, found.diff_pct)
    ends = (old * (1 + end / 100) for end in found.interval_pct())
    return "unsure" if any(metric.matters(old, end, threshold_pct) for end in ends) else "same"


def _direction(metric: Metric, diff_pct: float) -> MetricVerdict:
    return "worse" if metric.is_worse(diff_pct) else "better"


def _excludes_zero(found: Estimate, error_rate: float) -> bool:
    low, high = found.interval_pct(error_rate)
    return low > 0 or high < 0
