"""From paired slices to an estimate and its interval. Pure functions of natural logarithms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean, median

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

# The share of pairs dropped at each end, by their ratio.
TRIM = 0.25
# A pair of processes has a bias of its own (memory layout, mostly) that no number of calls reveals.
# Assuming at least this much keeps a few rounds that agree by luck from giving a narrow interval.
PROCESS_BIAS_SD = 0.005
# Bounds an interval that rests on about one usable round, so that it stays a finite percentage.
MAX_MARGIN = 5.0

# A slice is quiet if its threads waited for a core for less than this share of it.
QUIET_WAIT_SHARE = 0.1
MIN_QUIET_PAIRS = 4
# How far contention can bias a round of several threads, as a multiple of the share that they waited.
BIAS_PER_WAIT_SHARE = 0.3


@dataclass(frozen=True)
class Observation:
    """One round: the logarithm of a figure on each side, and how well their difference is known."""

    old: float
    new: float
    variance: float = 0
    # More variance, for a round that other processes never left alone.
    disturbance: float = 0

    def scaled(self, old_factor: float, new_factor: float) -> "Observation":
        return replace(self, old=self.old + math.log(old_factor), new=self.new + math.log(new_factor))


@dataclass(frozen=True)
class Estimate:
    old: float
    new: float
    standard_error: float
    degrees_of_freedom: float
    rounds: int

    @property
    def diff_pct(self) -> float:
        return 100 * math.expm1(self.new - self.old)

    def interval_pct(self, error_rate: float = 0.05) -> tuple[float, float]:
        quantile = t_quantile(self.degrees_of_freedom, error_rate)
        margin = min(quantile * self.standard_error, MAX_MARGIN)
        change = self.new - self.old
        return 100 * math.expm1(change - margin), 100 * math.expm1(change + margin)


@lru_cache(maxsize=256)
def t_quantile(degrees_of_freedom: float, error_rate: float) -> float:
    """How many standard errors an interval reaches to each side."""
    return float(stdtrit(degrees_of_freedom, 1 - error_rate / 2))


def observe(old: NDArray[np.float64], new: NDArray[np.float64], disturbance: float = 0) -> Observation:
    """The trimmed mean of a round's pairs, given the figure of each slice, with Yuen's variance."""
    log_old, log_new = np.log(old), np.log(new)
    changes = log_new - log_old
    cut = int(TRIM * len(changes))
    kept = np.argsort(changes)[cut : len(changes) - cut]
    winsorised = np.clip(changes, changes[kept[0]], changes[kept[-1]])
    variance = len(changes) * winsorised.var() / (len(kept) * (len(kept) - 1))
    # The level is trimmed on its own: a pair in which both sides stalled has an ordinary ratio.
    level = np.sort(log_old + log_new)[cut : len(changes) - cut].mean() / 2
    change = changes[kept].mean()
    return Observation(float(level - change / 2), float(level + change / 2), float(variance), disturbance)


def estimate(rounds: Sequence[Observation], bias_sd: float = PROCESS_BIAS_SD) -> Estimate:
    """A weighted mean whose error comes from the scatter between rounds: Hartung and Knapp's, floored."""
    # A round's own variance is a rough figure, so it may only lower the round's weight, never raise it.
    calmest = min(each.disturbance for each in rounds)
    usual = median(each.variance for each in rounds if each.disturbance == calmest)
    weights = [1 / (bias_sd**2 + max(each.variance, usual) + each.disturbance) for each in rounds]
    total = sum(weights)
    old = fmean([each.old for each in rounds], weights)
    new = fmean([each.new for each in rounds], weights)
    squares = [(each.new - each.old - (new - old)) ** 2 for each in rounds]
    scatter = total * fmean(squares, weights) / max(len(rounds) - 1, 1)
    effective_rounds = total / fmean(weights, weights)
    return Estimate(
        old=old,
        new=new,
        standard_error=math.sqrt(max(scatter, 1) / total),
        degrees_of_freedom=max(effective_rounds - 1, 0.5),
        rounds=len(rounds),
    )


@dataclass(frozen=True)
class Slice:
    calls_s: list[float]
    cpu_s: float
    waited_s: float

    @property
    def wait_share(self) -> float:
        return self.waited_s / sum(self.calls_s)

    def calls_per_second(self, threads: int) -> float:
        seconds = sum(self.calls_s)
        if threads == 1:
            # With one thread, waiting for the core is exactly the time that others took. The CPU time
            # keeps us from also forgiving a model whose own threads fight over that core.
            seconds = min(seconds, max(seconds - self.waited_s, self.cpu_s))
        return len(self.calls_s) / seconds


@dataclass(frozen=True)
class Pair:
    old: Slice
    new: Slice

    @property
    def wait_share(self) -> float:
        return max(self.old.wait_share, self.new.wait_share)


def usable_pairs(pairs: Sequence[Pair], threads: int) -> list[Pair]:
    """Several threads stall each other when one loses its core, which no subtraction undoes."""
    return [pair for pair in pairs if threads == 1 or pair.wait_share < QUIET_WAIT_SHARE]


def observe_rates(pairs: Sequence[Pair], threads: int) -> Observation:
    usable, disturbance = usable_pairs(pairs, threads), 0.0
    if len(usable) < min(MIN_QUIET_PAIRS, len(pairs)):
        usable = list(pairs)
        disturbance = float(BIAS_PER_WAIT_SHARE * np.mean([pair.wait_share for pair in pairs])) ** 2
    old = np.array([pair.old.calls_per_second(threads) for pair in usable])
    new = np.array([pair.new.calls_per_second(threads) for pair in usable])
    return observe(old, new, disturbance)
