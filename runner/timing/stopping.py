"""When a row is settled, and the one rule by which a metric is worse, better or the same. Pure functions."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

from fusewatch.db.document import Speed
from fusewatch.db.document.comparison import SPEEDS
from fusewatch.db.document.metrics import (
    COSTS,
    RATE,
    TRANSFORM_TIME,
    Metric,
    MetricChange,
    MetricVerdict,
    metric_named,
)
from fusewatch.runner.timing.statistics import INTERVAL_ERROR_RATE, Estimate, Observation, estimate

MIN_ROUNDS = 3
# A large model spends its budget in a round or two, and would always end unsure and pass.
ROUNDS_FOR_A_SUSPECT = 8
# A row whose whole interval lies beyond the threshold lacks only the rounds that rule out chance for a table.
ROUNDS_FOR_A_CLEAR_CASE = 30
# What a whole table risks of calling any unchanged rate changed, before the threshold applies, and what the
# other metrics risk together. Half of each is a change for the better.
TABLE_ERROR_RATE, COSTS_ERROR_RATE = 0.01, 0.005
# Late looks at one row's rate mostly repeat each other, so each can have this share of its error rate.
# In all, that keeps the risk of a false `slower` in 120 rounds under 0.8%.
LEAST_SHARE_OF_LOOK = 1 / 40


@dataclass(frozen=True)
class Rule:
    threshold_pct: float
    budget_s: float
    # Of the whole table, over all shards.
    rows: int
    # By name, of the other metrics that are judged.
    cost_thresholds: Mapping[str, float] = field(default_factory=dict)
    gate: Collection[str] = (RATE.name,)

    def judges(self, name: str) -> bool:
        return name == RATE.name or name in self.cost_thresholds

    def threshold_of(self, metric: Metric) -> float:
        return self.threshold_pct if metric is RATE else self.cost_thresholds[metric.name]

    def change(self, name: str, rounds: Sequence[Observation]) -> MetricChange:
        """Judges a metric that is measured no further."""
        metric = metric_named(name)
        found, threshold_pct = estimate(rounds, metric), self.threshold_of(metric)
        error_rate = self._error_rate(metric, found)
        if self._is_only_listed(metric, found) and _is_clear(metric, found, threshold_pct):
            error_rate = INTERVAL_ERROR_RATE
        change = _change(metric, found, threshold_pct, error_rate)
        for side in ("old", "new"):
            if math.isclose(getattr(change, side), metric.floor, rel_tol=1e-3):
                setattr(change, side, _rounded(median(getattr(each, side) for each in rounds)))
        return change

    def wants_another_round(self, name: str, rounds: Sequence[Observation], has_time: bool) -> bool:
        if len(rounds) < MIN_ROUNDS:
            return True
        metric = metric_named(name)
        found, threshold_pct = estimate(rounds, metric), self.threshold_of(metric)
        if _judge(metric, found, threshold_pct, self._error_rate(metric, found)) != "unsure":
            return False
        is_clear, is_worse = _is_clear(metric, found, threshold_pct), metric.is_worse(found.diff_pct)
        looks_changed = _matters(metric, found, found.diff_pct, threshold_pct)
        if self._is_only_listed(metric, found):
            # It can only be listed, which is worth a few rounds and needs no more than its interval.
            return looks_changed and not is_clear and has_time and found.rounds < ROUNDS_FOR_A_SUSPECT
        owed = (
            ROUNDS_FOR_A_CLEAR_CASE if is_clear else ROUNDS_FOR_A_SUSPECT if looks_changed and is_worse else 0
        )
        return has_time or found.rounds < owed

    def _is_only_listed(self, metric: Metric, found: Estimate) -> bool:
        may_flag = metric.name in self.gate and _may_be_worse(metric, found, self.threshold_of(metric))
        return metric is not RATE and not may_flag

    def _error_rate(self, metric: Metric, found: Estimate) -> float:
        # We look after every round from the third. These shares of the error rate add up to one.
        rounds = max(found.rounds, MIN_ROUNDS)
        share_of_look = (MIN_ROUNDS - 1) / (rounds * (rounds - 1))
        share_of_look = max(share_of_look, LEAST_SHARE_OF_LOOK * (metric is RATE))
        return share_of_look * error_rate_of(metric, self.rows)


class Tally:
    """All metrics of one row, round by round."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        # By the name of the metric.
        self.observations: dict[str, list[Observation]] = {}

    def add(self, observed: Mapping[str, Observation]) -> None:
        for name in filter(self._rule.judges, observed):
            self.observations.setdefault(name, []).append(observed[name])

    def forget_rounds(self) -> None:
        self.observations = {
            name: seen for name, seen in self.observations.items() if name == TRANSFORM_TIME.name
        }

    def change(self, name: str) -> MetricChange:
        return self._rule.change(name, self.observations[name])

    @property
    def changes(self) -> dict[str, MetricChange]:
        return {name: self.change(name) for name in self.observations}

    def wants_another_round(self, has_time: bool) -> bool:
        if not self.observations.keys() - {TRANSFORM_TIME.name}:
            return True
        wanted = [
            name
            for name, seen in self.observations.items()
            # A round runs no transform.
            if name != TRANSFORM_TIME.name and self._rule.wants_another_round(name, seen, has_time)
        ]
        # Once the row is red, another metric gets a few rounds if it looks worse by itself.
        if wanted and RATE.name in self.observations.keys() - wanted and self.is_regressed:
            is_slower = self.change(RATE.name).verdict == "worse"
            own = [name for name in wanted if not (is_slower and metric_named(name).rate_power < 0)]
            is_early = len(self.observations[RATE.name]) < ROUNDS_FOR_A_SUSPECT
            return is_early and any(is_suspected(name, self.change(name)) for name in own)
        return bool(wanted)

    @property
    def is_unsettled(self) -> bool:
        """Whether more time could settle a metric that moves the row's verdict."""
        return any(
            self.change(name).verdict == "unsure"
            and self._rule.wants_another_round(name, seen, has_time=True)
            for name, seen in self.observations.items()
            if name == RATE.name or name in self._rule.gate
        )

    @property
    def is_suspect(self) -> bool:
        return any(is_suspected(name, self.change(name)) for name in self._gating)

    @property
    def is_regressed(self) -> bool:
        return any(self.change(name).verdict == "worse" for name in self._gating)

    @property
    def _gating(self) -> list[str]:
        return [name for name in self.observations if name in self._rule.gate]


def is_suspected(name: str, change: MetricChange) -> bool:
    """Says whether the estimate is worse by more than the threshold, whatever the interval."""
    metric = metric_named(name)
    old, new = metric.floored(change.old or 0), metric.floored(change.new or 0)
    return metric.is_worse(new - old) and metric.matters(old, new, change.threshold_pct or 0)


def exact_change(metric: Metric, old: float, new: float, threshold_pct: float) -> MetricChange:
    """Judges a metric that no second measurement would find otherwise."""
    found = Estimate(math.log(metric.floored(old)), math.log(metric.floored(new)), 0, math.inf, rounds=1)
    change = _change(metric, found, threshold_pct, INTERVAL_ERROR_RATE)
    return change.model_copy(update={"old": old, "new": new})


def stored_change(metric: Metric, found: Estimate, threshold_pct: float, rows: int) -> MetricChange:
    """Judges a metric between two stored runs, which is looked at once and which no round can settle.

    Two runs differ by chance. A diff that chance explains is `same`, provided that chance seldom reaches the
    threshold. The change then has the threshold that its interval bears out.
    """
    error_rate = error_rate_of(metric, rows)
    is_sharp = 2 * 100 * found.standard_error <= threshold_pct
    is_inside = not _matters(metric, found, found.diff_pct, threshold_pct)
    is_unsure = _judge(metric, found, threshold_pct, error_rate) == "unsure"
    if is_unsure and is_sharp and is_inside and not _excludes_zero(found, error_rate):
        threshold_pct = math.floor(10 * max(map(abs, found.interval_pct())) + 1) / 10
    return _change(metric, found, threshold_pct, error_rate)


def judge_without_interval(diff_pct: float, threshold_pct: float) -> Speed:
    """For another tool's rates, whose noise is unknown."""
    return "same" if abs(diff_pct) <= threshold_pct else SPEEDS[_direction(RATE, diff_pct)]


def _change(metric: Metric, found: Estimate, threshold_pct: float, error_rate: float) -> MetricChange:
    verdict = _judge(metric, found, threshold_pct, error_rate)
    # Where chance is not ruled out for the table, the narrow interval would claim more than the verdict.
    is_widened = verdict == "unsure" and _is_clear(metric, found, threshold_pct)
    interval = found.interval_pct(error_rate if is_widened else INTERVAL_ERROR_RATE)
    figures = [math.exp(found.old), math.exp(found.new), found.diff_pct, *interval]
    old, new, diff_pct, low_pct, high_pct = figures if metric is RATE else map(_rounded, figures)
    return MetricChange(
        old=old,
        new=new,
        unit=metric.unit,
        diff_pct=diff_pct,
        low_pct=low_pct,
        high_pct=high_pct,
        threshold_pct=threshold_pct,
        verdict=verdict,
    )


def error_rate_of(metric: Metric, rows: int) -> float:
    return (TABLE_ERROR_RATE if metric is RATE else COSTS_ERROR_RATE / len(COSTS)) / rows


def _rounded(value: float) -> float:
    """Further digits would double the size of a stored row."""
    return float(f"{value:.6g}")


def _judge(metric: Metric, found: Estimate, threshold_pct: float, error_rate: float) -> MetricVerdict:
    if _matters(metric, found, found.diff_pct, threshold_pct) and _excludes_zero(found, error_rate):
        return _direction(metric, found.diff_pct)
    is_open = any(_matters(metric, found, end, threshold_pct) for end in found.interval_pct())
    return "unsure" if is_open else "same"


def _matters(metric: Metric, found: Estimate, diff_pct: float, threshold_pct: float) -> bool:
    old = math.exp(found.old)
    return metric.matters(old, old * (1 + diff_pct / 100), threshold_pct)


def _is_clear(metric: Metric, found: Estimate, threshold_pct: float) -> bool:
    """Says whether the whole interval lies beyond the threshold."""
    low, high = found.interval_pct()
    return low * high > 0 and _matters(metric, found, min(low, high, key=abs), threshold_pct)


def _may_be_worse(metric: Metric, found: Estimate, threshold_pct: float) -> bool:
    return any(
        metric.is_worse(end) and _matters(metric, found, end, threshold_pct) for end in found.interval_pct()
    )


def _direction(metric: Metric, diff_pct: float) -> MetricVerdict:
    return "worse" if metric.is_worse(diff_pct) else "better"


def _excludes_zero(found: Estimate, error_rate: float) -> bool:
    low, high = found.interval_pct(error_rate)
    return low > 0 or high < 0
