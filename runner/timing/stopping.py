"""When a row is settled, with which verdict, and which of its other metrics changed. Pure functions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fusewatch.db.document import CostChange, Speed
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
    compile_time_threshold_pct: float = math.inf
    peak_memory_threshold_pct: float = math.inf

    def verdict(self, rate: Estimate) -> Speed:
        if rate.rounds < MIN_ROUNDS:
            return "unsure"
        return _verdict(rate, self.threshold_pct, self.differs_from_zero(rate))

    def wants_another_round(self, rate: Estimate, spent_s: float) -> bool:
        if self.verdict(rate) != "unsure":
            return False
        owed = ROUNDS_FOR_A_SUSPECT if rate.diff_pct < -self.threshold_pct else MIN_ROUNDS
        return rate.rounds < owed or spent_s < self.budget_s

    def differs_from_zero(self, figure: Estimate) -> bool:
        # We look after every round from the third. These shares of the error rate add up to one.
        share_of_look = (MIN_ROUNDS - 1) / (figure.rounds * (figure.rounds - 1))
        return _excludes_zero(figure, TABLE_ERROR_RATE * share_of_look / self.rows)


def judge_once(rate: Estimate, threshold_pct: float, rows: int) -> Speed:
    """For figures that are looked at once, as stored ones are."""
    return _verdict(rate, threshold_pct, _excludes_zero(rate, TABLE_ERROR_RATE / rows))


def judge_without_interval(diff_pct: float, threshold_pct: float) -> Speed:
    if abs(diff_pct) <= threshold_pct:
        return "same"
    return "faster" if diff_pct > 0 else "slower"


def _verdict(rate: Estimate, threshold_pct: float, differs_from_zero: bool) -> Speed:
    if differs_from_zero and abs(rate.diff_pct) > threshold_pct:
        return judge_without_interval(rate.diff_pct, threshold_pct)
    low, high = rate.interval_pct()
    return "same" if -threshold_pct < low and high < threshold_pct else "unsure"


def _excludes_zero(figure: Estimate, error_rate: float) -> bool:
    low, high = figure.interval_pct(error_rate)
    return low > 0 or high < 0


@dataclass(frozen=True)
class Cost:
    name: Literal["compile_time", "peak_memory"]
    # A smaller change, in seconds or MB, matters to nobody, whatever its percentage.
    least_change: float
    # The least scatter between rounds that is believed.
    bias_sd: float

    def estimate(self, figures: Sequence[tuple[float, float]]) -> Estimate:
        return estimate([Observation(math.log(old), math.log(new)) for old, new in figures], self.bias_sd)

    def looks_changed(self, figure: Estimate, threshold_pct: float) -> bool:
        change = abs(math.exp(figure.new) - math.exp(figure.old))
        return abs(figure.diff_pct) > threshold_pct and change > self.least_change

    def change(self, figure: Estimate, threshold_pct: float, rule: Rule) -> CostChange | None:
        if figure.rounds < MIN_ROUNDS or not self.looks_changed(figure, threshold_pct):
            return None
        if not rule.differs_from_zero(figure):
            return None
        low, high = figure.interval_pct()
        return CostChange(
            cost=self.name,
            old=math.exp(figure.old),
            new=math.exp(figure.new),
            diff_pct=figure.diff_pct,
            low_pct=low,
            high_pct=high,
            threshold_pct=threshold_pct,
        )


COMPILE_TIME = Cost("compile_time", least_change=0.05, bias_sd=0.02)
PEAK_MEMORY = Cost("peak_memory", least_change=10, bias_sd=0.002)
