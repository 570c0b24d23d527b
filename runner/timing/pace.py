"""How a row's rounds must be run for its sides, as a long round shows it. Pure functions."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fusewatch.db.document.metrics import MEMORY_GROWTH, TAIL_LATENCY, Metric
from fusewatch.runner.timing.calls import Calls, SideRound, log_ratios, quiet_calls
from fusewatch.runner.timing.stopping import Rule

# Calls this long are not worth winning the caches back for, if that gains the first less than this share.
SHORT_CALL_S, COLD_SHARE = 0.002, 0.04
# A side has changed its speed for good if the pairs before and after differ by so many standard errors.
SHIFT_ERRORS = 6
FEWEST_PAIRS_BEFORE, FEWEST_PAIRS_AFTER = 3, 8
WARM_UP_MARGIN = 1.25
# A stall of so many percent of a round, within this share of its calls, would have come again if it ever did.
EARLY_STALL_PCT, EARLY_SHARE = 3, 0.3
# Stalls get rounds to suit them once they cost this share of the threshold.
STALL_SHARE_OF_THRESHOLD = 0.4
# A round holds up to so many stalls, where they come within this many seconds of a side's calls.
STALLS_PER_ROUND, STALLS_WITHIN_S = 4, 1.0
FEWEST_CALLS_FOR_GROWTH = 8
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Pace:
    # Untimed calls after the worker's own warm-up, for a side that tunes itself.
    warm_up_calls: int = 0
    # The fewest timed calls of each side.
    calls: int = 2
    calls_per_stall: int = 0
    # A call of the slowest side that stalls. The two counts above are for it.
    stalling_call_s: float = 0
    # Whether a turn starts with calls that win the caches back.
    rewarms: bool = True

    def calls_of(self, call_s: float) -> int:
        return max(int(self.calls * self._share(call_s)), 2)

    def offset(self, round_index: int, call_s: float) -> int:
        """Returns further untimed calls, lest each round meet the stalls at the same places."""
        return int(round_index * _GOLDEN_RATIO % 1 * self.calls_per_stall * self._share(call_s))

    def _share(self, call_s: float) -> float:
        """A far slower side would take minutes for as many calls as a quick one makes between two stalls."""
        return min(2 * self.stalling_call_s / call_s, 1) if self.stalling_call_s else 1


def for_cold_caches(pace: Pace, *sides: SideRound) -> Pace:
    """The shorter a turn, the more alike the machine is for both sides. So it drops needless calls."""
    is_needed = any(side.quiet.mean_s < SHORT_CALL_S or side.quiet.cold_share > COLD_SHARE for side in sides)
    return replace(pace, rewarms=is_needed)


def for_warm_up(
    pace: Pace, old: SideRound, new: SideRound, threshold_pct: float, with_stalls: bool = True
) -> Pace:
    """Warms up for longer if one side changed its speed within the round, or stalled only early in it."""
    for calls in (
        Calls(side.slices)
        for side in (old, new)
        if with_stalls and 100 * side.quiet.stall_share > max(threshold_pct, EARLY_STALL_PCT)
    ):
        if (early := calls.calls_until_stalls_end) < EARLY_SHARE * calls.count:
            return replace(pace, warm_up_calls=pace.warm_up_calls + math.ceil(WARM_UP_MARGIN * early))
    (before, after), disturbance = quiet_calls(old.slices, new.slices)
    ratios = log_ratios(before, after)
    if disturbance or len(ratios) < FEWEST_PAIRS_BEFORE + FEWEST_PAIRS_AFTER:
        return pace
    # Ranks, so that a stall is not taken for the end of the warm-up.
    ranks = ratios.argsort().argsort() - (len(ratios) - 1) / 2
    places = np.arange(FEWEST_PAIRS_BEFORE, len(ratios) - FEWEST_PAIRS_AFTER + 1)
    turn = int(places[np.argmax(np.cumsum(ranks)[places - 1] ** 2 / (places * (len(ratios) - places)))])
    first, late = ratios[:turn], ratios[turn:]
    shift = abs(np.median(first) - np.median(late))
    # What the standard error of a median is for one value, from the median distance to it.
    spread = 1.86 * np.median(np.abs([*(first - np.median(first)), *(late - np.median(late))]))
    if shift < max(threshold_pct / 100, SHIFT_ERRORS * spread * math.sqrt(1 / len(first) + 1 / len(late))):
        return pace
    place = next(at for at, each in enumerate(old.slices) if each is before.slices[turn])
    made = max(Calls(side.slices[:place]).count for side in (old, new))
    return replace(pace, warm_up_calls=pace.warm_up_calls + math.ceil(WARM_UP_MARGIN * made))


def for_stalls(pace: Pace, side: SideRound, threshold_pct: float) -> Pace:
    """Makes a round long enough to hold a stall, if the side loses much to them."""
    calls = side.quiet
    if 100 * calls.stall_share < STALL_SHARE_OF_THRESHOLD * threshold_pct:
        return pace
    period = max(calls.calls_per_stall, pace.calls_per_stall)
    stalls = min(max(int(STALLS_WITHIN_S / (period * calls.mean_s)), 1), STALLS_PER_ROUND)
    return replace(
        pace,
        calls=max(pace.calls, stalls * period),
        calls_per_stall=period,
        stalling_call_s=max(pace.stalling_call_s, calls.mean_s),
    )


def for_slow_signs(pace: Pace, old: SideRound, new: SideRound, rule: Rule, with_tail: bool) -> Pace:
    """Makes each round as long as the new side's was, if that shows a leak or a tail that the old one lacks.

    A short round would miss a rare slow call, and would take a cache that fills for a leak.
    """
    olds, news = old.values(), new.values()

    def is_worse(metric: Metric, allowance: float = 1) -> bool:
        before, after = allowance * metric.floored(olds[metric.name]), news[metric.name]
        return (
            rule.judges(metric.name)
            and after > before
            and metric.matters(before, after, rule.threshold_of(metric))
        )

    slowdown = max(new.quiet.mean_s / old.quiet.mean_s, 1)
    if is_worse(MEMORY_GROWTH) or (with_tail and is_worse(TAIL_LATENCY, slowdown)):
        calls = min(Calls(side.slices).count for side in (old, new)) if with_tail else Calls(new.slices).count
        return replace(pace, calls=max(pace.calls, calls, FEWEST_CALLS_FOR_GROWTH))
    return pace
