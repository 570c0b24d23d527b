"""From the rounds' figures to an estimate and its interval. Pure functions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean, median, stdev

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from fusewatch.db.document.metrics import RATE, Metric

INTERVAL_ERROR_RATE = 0.05
# The share of a round's pairs at each end that may be a neighbour's doing. They are left out if, over all
# rounds, they move the diff by less than this, and by less than so many standard errors.
PAIRS_TRIMMED, LARGEST_CHANCE_SKEW, CHANCE_ERRORS = 0.25, 0.006, 2.5
# The share of rounds at each end that a metric other than the rate leaves out.
ROUNDS_TRIMMED = 0.2
# The metric's least scatter holds in full for so many rounds. More show the real scatter by themselves.
ROUNDS_OF_FULL_FLOOR = 3
# Bounds an interval that rests on about one usable round, so that it stays a finite percentage.
MAX_MARGIN = 5.0


@dataclass(frozen=True)
class Observation:
    """One round: a metric on each side, and how well the logarithm of their ratio is known."""

    old: float
    new: float
    variance: float = 0
    # More variance, for a round that other processes never left alone.
    disturbance: float = 0
    floor: float = 0
    # How much of the logarithm of the ratio is owed to the pairs that lie furthest out.
    skew: float = 0

    @property
    def logs(self) -> tuple[float, float]:
        return math.log(max(self.old, self.floor)), math.log(max(self.new, self.floor))


@dataclass(frozen=True)
class Estimate:
    # Natural logarithms.
    old: float
    new: float
    standard_error: float
    degrees_of_freedom: float
    rounds: int

    @property
    def diff_pct(self) -> float:
        return 100 * math.expm1(self.new - self.old)

    def interval_pct(self, error_rate: float = INTERVAL_ERROR_RATE) -> tuple[float, float]:
        quantile = t_quantile(self.degrees_of_freedom, error_rate)
        margin = min(quantile * self.standard_error, MAX_MARGIN)
        change = self.new - self.old
        return 100 * math.expm1(change - margin), 100 * math.expm1(change + margin)


@lru_cache(maxsize=256)
def t_quantile(degrees_of_freedom: float, error_rate: float) -> float:
    """How many standard errors an interval reaches to each side."""
    return float(stdtrit(degrees_of_freedom, 1 - error_rate / 2))


def trimmed_mean(values: NDArray[np.float64]) -> float:
    cut = int(PAIRS_TRIMMED * len(values))
    return float(np.sort(values)[cut : len(values) - cut].mean())


def variance_of_mean(values: NDArray[np.float64], trim: float = PAIRS_TRIMMED) -> float:
    """Yuen's variance of a trimmed mean, which a few values far out do not raise."""
    cut = int(trim * len(values))
    kept = np.sort(values)[cut : len(values) - cut]
    if len(kept) < 2:
        return 0
    return float(len(values) * np.clip(values, kept[0], kept[-1]).var() / (len(kept) * (len(kept) - 1)))


def estimate(rounds: Sequence[Observation], metric: Metric = RATE) -> Estimate:
    # A pair of processes has a bias of its own (memory layout, mostly) that no number of calls reveals.
    # Assuming some keeps a few rounds that agree by luck from giving a narrow interval.
    bias = metric.bias_sd**2 * min(1, ROUNDS_OF_FULL_FLOOR / len(rounds))
    return _weighted(rounds, bias) if metric is RATE else _trimmed(rounds, bias)


def _weighted(rounds: Sequence[Observation], bias: float) -> Estimate:
    """A weighted mean whose error comes from the scatter between rounds: Hartung and Knapp's, floored."""
    # A round's own variance is a rough figure, so it may only lower the round's weight, never raise it.
    calmest = min(each.disturbance for each in rounds)
    usual = median(each.variance for each in rounds if each.disturbance == calmest)
    weights = [1 / (max(bias, each.variance, usual) + each.disturbance) for each in rounds]
    total, logs = sum(weights), [each.logs for each in rounds]
    if _is_chance([each.skew for each in rounds]):
        logs = [
            (old + each.skew / 2, new - each.skew / 2) for (old, new), each in zip(logs, rounds, strict=True)
        ]
    old, new = (fmean(side, weights) for side in zip(*logs, strict=True))
    squares = [(after - before - (new - old)) ** 2 for before, after in logs]
    scatter = total * fmean(squares, weights) / max(len(rounds) - 1, 1)
    effective_rounds = total / fmean(weights, weights)
    error = math.sqrt(max(scatter, 1) / total)
    return Estimate(old, new, error, max(effective_rounds - 1, 0.5), len(rounds))


def _is_chance(skews: Sequence[float]) -> bool:
    """A neighbour's hiccups hit now one side and now the other. A side's own slow calls hit it every time."""
    mean = abs(fmean(skews))
    return len(skews) > 1 and mean < min(
        LARGEST_CHANCE_SKEW, CHANCE_ERRORS * stdev(skews) / math.sqrt(len(skews))
    )


def middle_rounds(rounds: Sequence[Observation]) -> list[int]:
    """Returns the places of the rounds on which the estimate of a metric other than the rate rests."""
    cut = int(ROUNDS_TRIMMED * len(rounds))
    by_change = sorted(range(len(rounds)), key=lambda at: rounds[at].logs[1] - rounds[at].logs[0])
    return by_change[cut : len(rounds) - cut]


def _trimmed(rounds: Sequence[Observation], bias: float) -> Estimate:
    """A trimmed mean, since one hiccup can double a single compile or a tail."""
    old, new = np.array([each.logs for each in rounds]).T
    kept = middle_rounds(rounds)
    error = math.sqrt(max(variance_of_mean(new - old, ROUNDS_TRIMMED), bias / len(rounds)))
    return Estimate(
        float(old[kept].mean()), float(new[kept].mean()), error, max(len(kept) - 1, 0.5), len(rounds)
    )


def ratio_variance(low_pct: float | None, high_pct: float | None, rounds: int) -> float | None:
    """Reads the variance of a paired ratio's logarithm back from its interval."""
    if low_pct is None or high_pct is None or not -100 < low_pct <= high_pct:
        return None
    margin = (math.log(100 + high_pct) - math.log(100 + low_pct)) / 2
    return (margin / t_quantile(max(rounds - 1, 1), INTERVAL_ERROR_RATE)) ** 2
