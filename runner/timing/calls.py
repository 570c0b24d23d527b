"""What one round's slices say of each side's rate, stalls, tail and memory. Pure functions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fusewatch.db.document.metrics import CPU_TIME, MEMORY_GROWTH, RATE, TAIL_LATENCY, metric_named
from fusewatch.runner.timing.statistics import Observation, trimmed_mean, variance_of_mean

TAIL_PERCENTILE = 99
# A call has stalled for as long as it lasts beyond this many usual ones.
STALL_FACTOR = 2
# An allocator takes this much more now and then, in a process that does not grow.
LEAST_GROWTH_MB = 0.2

# A slice is quiet if the waits for a core that could not be subtracted are less than this share of it.
QUIET_WAIT_SHARE = 0.1
MIN_QUIET_PAIRS = 4
# How far contention can bias a round of several threads, as a multiple of the share that they waited.
BIAS_PER_WAIT_SHARE = 0.3


@dataclass(frozen=True)
class Slice:
    # With one thread, these leave out the time that others had the core.
    calls_s: list[float]
    # The calls before them, which won the caches back from the other side.
    cold_s: list[float] = field(default_factory=list)
    cpu_s: float = 0
    waited_s: float = 0
    memory_mb: float = 0

    @property
    def count(self) -> int:
        return len(self.calls_s) + len(self.cold_s)

    @cached_property
    def seconds(self) -> float:
        return sum(self.calls_s) + sum(self.cold_s)

    @property
    def call_s(self) -> float:
        return sum(self.calls_s) / len(self.calls_s)


@dataclass(frozen=True)
class Calls:
    """One side's slices of one round."""

    slices: Sequence[Slice]

    @cached_property
    def warm_s(self) -> NDArray[np.float64]:
        return np.concatenate([each.calls_s for each in self.slices])

    @cached_property
    def count(self) -> int:
        return sum(each.count for each in self.slices)

    @cached_property
    def mean_s(self) -> float:
        """Total time over total calls. A cold call counts as a usual one, but for any stall in it."""
        return float(np.minimum(self.warm_s, self._limit_s).mean() + self._stalls_s.sum() / self.count)

    @property
    def stall_share(self) -> float:
        return float(self._stalls_s.sum() / (self.count * self.mean_s))

    @property
    def calls_per_stall(self) -> int:
        """Small hiccups beside a large stall hardly count."""
        stalls = self._stalls_s
        return math.ceil(self.count * (stalls**2).sum() / stalls.sum() ** 2) if stalls.any() else 0

    @property
    def calls_until_stalls_end(self) -> int:
        """How many calls hold nearly all of the stalled time."""
        stalled = np.cumsum(
            [
                sum(max(call - self._limit_s, 0) for call in (*each.cold_s, *each.calls_s))
                for each in self.slices
            ]
        )
        return Calls(self.slices[: int(np.searchsorted(stalled, 0.9 * stalled[-1])) + 1]).count

    @property
    def cold_share(self) -> float:
        """By what share the first call after the other side's turn is longer than the later ones."""
        ratios = [each.cold_s[0] / each.call_s for each in self.slices if each.cold_s]
        return float(np.median(ratios)) - 1 if ratios else 0

    @property
    def tail_ms(self) -> float:
        return 1e3 * float(np.percentile(self.warm_s, TAIL_PERCENTILE))

    @property
    def cpu_ms(self) -> float:
        return 1e3 * sum(each.cpu_s for each in self.slices) / self.count

    @property
    def growth_mb_per_s(self) -> float:
        """From the second quarter's least memory to the last one's, which a collector leaves equal."""
        quarter = max(len(self.slices) // 4, 1)
        first = max(len(self.slices) // 2 - quarter, 0)
        before, after = self.slices[first : first + quarter], self.slices[-quarter:]
        grown_mb = min(each.memory_mb for each in after) - min(each.memory_mb for each in before)
        seconds = sum(each.seconds for each in self.slices[first + 1 : len(self.slices) - quarter + 1])
        return grown_mb / seconds if grown_mb > LEAST_GROWTH_MB else 0

    @cached_property
    def _limit_s(self) -> float:
        return STALL_FACTOR * float(np.median(self.warm_s)) * (1 + max(self.cold_share, 0))

    @cached_property
    def _stalls_s(self) -> NDArray[np.float64]:
        every = np.concatenate([self.warm_s, *(each.cold_s for each in self.slices)])
        return np.asarray(np.maximum(every - self._limit_s, 0))


def is_quiet(*slices: Slice) -> bool:
    return all(each.waited_s < QUIET_WAIT_SHARE * each.seconds for each in slices)


def quiet_calls(*sides: Sequence[Slice]) -> tuple[list[Calls], float]:
    """Keeps the turns in which no side was disturbed, or else all, with a variance for the doubt."""
    turns = list(zip(*sides, strict=True))
    quiet = [turn for turn in turns if is_quiet(*turn)]
    if len(quiet) >= min(MIN_QUIET_PAIRS, len(turns)):
        return [Calls(each) for each in zip(*quiet, strict=True)], 0
    waits = [max(each.waited_s / each.seconds for each in turn) for turn in turns]
    return [Calls(each) for each in sides], float(BIAS_PER_WAIT_SHARE * np.mean(waits)) ** 2


@dataclass
class SideRound:
    """What one process of a side did."""

    batch: int
    slices: list[Slice] = field(default_factory=list)
    # By the name of the metric, those that a process has just once.
    costs: dict[str, float] = field(default_factory=dict)

    @cached_property
    def quiet(self) -> Calls:
        return quiet_calls(self.slices)[0][0]

    def values(self, calls: Calls | None = None) -> dict[str, float]:
        """Returns each metric by its name. `calls` are those that count, and by default the quiet ones."""
        calls = calls or self.quiet
        return self.costs | {
            RATE.name: self.batch / calls.mean_s,
            TAIL_LATENCY.name: calls.tail_ms,
            CPU_TIME.name: calls.cpu_ms,
            MEMORY_GROWTH.name: Calls(self.slices).growth_mb_per_s,
        }


def observe(old: SideRound, new: SideRound) -> dict[str, Observation]:
    """Returns each metric of a round whose slices were timed in pairs."""
    pairs = min(len(old.slices), len(new.slices))
    (before, after), disturbance = quiet_calls(old.slices[:pairs], new.slices[:pairs])
    olds, news = old.values(before), new.values(after)
    found = {name: observation(name, olds[name], news[name]) for name in olds if name in news}
    ratios = log_ratios(before, after)
    skew = math.log(before.mean_s / after.mean_s) - trimmed_mean(ratios)
    found[RATE.name] = Observation(
        olds[RATE.name], news[RATE.name], variance_of_mean(ratios), disturbance, skew=skew
    )
    return found


def observation(name: str, old: float, new: float) -> Observation:
    return Observation(old, new, floor=metric_named(name).floor)


def log_ratios(old: Calls, new: Calls) -> NDArray[np.float64]:
    """Returns for each pair of slices how much quicker the new side's calls were."""
    return np.log([one.call_s / other.call_s for one, other in zip(old.slices, new.slices, strict=True)])
