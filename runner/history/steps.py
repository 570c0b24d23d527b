"""Finds steps and creep in a series. Pure functions.

The nights are replayed in order, and each is judged by itself and earlier ones alone. So a change that is
found once is found on every later night, in the same place, unless later nights show that it was a hop.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fusewatch.runner.history.fits import (
    MEDIAN_NIGHTS,
    SHORTEST_PLATEAU,
    Floats,
    Plateau,
    Ramp,
    fit_plateaus,
    fit_ramp,
    gain_of_slope,
    median,
    noise_of,
    place_step,
    trailing_median,
    without_outliers,
)

Kind = Literal["step", "creep", "hop"]

# In standard errors. It is high because every night of every series is another look.
SIGNIFICANT = 5.0
CONFIRMING_NIGHTS = 4
# The most that a run of stray nights may risk of passing for a step.
STRAY_RUN_CHANCE = 1e-4
# Stray nights are counted over the old level, and over at least so many nights.
STRAY_NIGHTS = 20
# After so many nights, waiting tells little more about a step.
SETTLED_NIGHTS = 12
# So many nights show a level, whatever strays among them.
LEVEL_NIGHTS = 8
# By how much one shape must fit better than the other, in squared standard deviations.
STEP_LEAD, STEP_LEAD_DURING_CREEP, RAMP_LEAD = 3.0, 20.0, 8.0
SLOPE_NIGHTS = (24, 48)
LEAP = math.log(1.25)
LEAP_SDS = 8.0
LEAP_NIGHTS = 2

NOISE_NIGHTS = 120
# A series without noise still needs a scale: this share of the threshold.
LEAST_NOISE = 0.05
# A look at recent nights fits this many, and believes only in steps with a level of some length before them.
RECENT_NIGHTS, RECENT_STEP_NIGHTS = 80, 30
# Creep that sets in again after a longer rest than this, and than twice its own length, is another creep.
SHORTEST_REST = 30
# A stay of up to so many nights is chance if the level has so many visits within so many nights of it.
LONGEST_HOP, FEWEST_HOPS, HOP_NIGHTS = 15, 4, 40
# Noise alone makes such visits to a level that is nearer than this.
SMALLEST_HOP = math.log(1.1)


@dataclass(frozen=True)
class Shift:
    kind: Kind
    last_good: int
    first_bad: int
    before: float
    after: float


@dataclass(frozen=True)
class Judge:
    # A share of the earlier level, such as 0.03.
    threshold: float
    noise: float
    # A creep was reported lately, and may still be going on.
    creeping: bool

    def find(self, logs: Floats, earliest_step: int) -> Shift | None:
        if leap := self._leap(logs):
            return leap
        if len(logs) < MEDIAN_NIGHTS:
            return None
        clean = without_outliers(logs, self.noise)
        plateaus, gain = fit_plateaus(clean, self.noise)
        if len(plateaus) == 1:
            return None
        ramp = fit_ramp(clean, self.noise)
        lead = gain - ramp.gain if ramp else math.inf
        if ramp and lead < -RAMP_LEAD:
            return self._ramp_as_creep(ramp, len(logs))
        large = [pair for pair in itertools.pairwise(plateaus) if self._passes(pair[1].level - pair[0].level)]
        for old, new in large:
            step = self._step(logs, old, new) if new.start >= earliest_step else None
            if step and self._is_sharp(clean, old, new, lead):
                return step
        # Where a step may yet be confirmed, it must not be reported as creep first.
        if large and not self.creeping and large[-1][1].start >= len(logs) - 2 * SETTLED_NIGHTS:
            return None
        return self._plateaus_as_creep(logs, plateaus)

    def _is_sharp(self, clean: Floats, old: Plateau, new: Plateau, lead: float) -> bool:
        """`lead` is that of the plateaus over a ramp that still goes on. A ramp may also have ended."""
        needed = STEP_LEAD if new.nights < SETTLED_NIGHTS else -STEP_LEAD
        if self.creeping:
            needed = STEP_LEAD_DURING_CREEP
        both, middle = clean[old.start : new.stop], old.nights - 0.5
        step, *slopes = (gain_of_slope(both, middle, nights, self.noise) for nights in (1, *SLOPE_NIGHTS))
        return min(lead, step - max(slopes)) > needed

    def _passes(self, change: float, margin: float = 0) -> bool:
        least = math.copysign(max(abs(change) - margin, 0), change)
        return abs(math.expm1(least)) >= self.threshold * (1 - 1e-9)

    def _leap(self, logs: Floats) -> Shift | None:
        """A step so far beyond all that the series has done that two nights confirm it."""
        old, new = logs[:-LEAP_NIGHTS], logs[-LEAP_NIGHTS:]
        if len(old) < LEAP_NIGHTS:
            return None
        before, after = median(old), median(new)
        size = float(np.min((new - before) * np.sign(after - before)))
        if size < max(LEAP, LEAP_SDS * self.noise) or np.abs(old - before).max() > size / 2:
            return None
        return Shift("step", len(old) - 1, len(old), before, after) if self._passes(after - before) else None

    def _step(self, logs: Floats, old: Plateau, new: Plateau) -> Shift | None:
        change = new.level - old.level
        error = self.noise * math.sqrt(1 / old.nights + 1 / new.nights)
        # Else, of the many early looks at a small step, one would find it large.
        margin = error / 2 if new.nights < SETTLED_NIGHTS else 0
        if abs(change) < SIGNIFICANT * error or not self._passes(change, margin):
            return None
        first = old.start + place_step(logs[old.start : new.stop], old.level, new.level, self.noise)
        moved = (logs[: new.stop] - old.level) * math.copysign(1, change)
        past_halfway = moved[:first] > abs(change) / 2
        if _majority(~past_halfway[old.start :]) < SHORTEST_PLATEAU:
            return None
        left_old_level = moved[first:] > min(abs(change) / 2, 2 * self.noise)
        strays = past_halfway[min(old.start, max(first - STRAY_NIGHTS, 0)) :]
        if _majority(left_old_level) < _nights_to_confirm(int(np.count_nonzero(strays)), len(strays)):
            return None
        return Shift("step", first - 1, first, old.level, new.level)

    def _ramp_as_creep(self, ramp: Ramp, nights: int) -> Shift | None:
        error = self.noise * ramp.rise_error
        if abs(ramp.rise) < SIGNIFICANT * error or not self._passes(ramp.rise, error):
            return None
        share = math.log1p(math.copysign(self.threshold, ramp.rise)) / ramp.rise
        first_bad = min(ramp.knot + math.ceil(share * (nights - 1 - ramp.knot)), nights - 1)
        return Shift("creep", ramp.knot, first_bad, ramp.level, ramp.level + ramp.rise)

    def _plateaus_as_creep(self, logs: Floats, plateaus: list[Plateau]) -> Shift | None:
        if len(plateaus) < 3 or len(logs) < 2 * LEVEL_NIGHTS:
            return None
        first, last = plateaus[0], plateaus[-1]
        if first.nights < LEVEL_NIGHTS:
            first = Plateau(0, LEVEL_NIGHTS, median(logs[:LEVEL_NIGHTS]))
        if last.nights < LEVEL_NIGHTS:
            last = Plateau(len(logs) - LEVEL_NIGHTS, len(logs), median(logs[-LEVEL_NIGHTS:]))
        origins = [first, *(each for each in plateaus[1:-2] if each.nights >= LEVEL_NIGHTS)]
        origin = max(origins, key=lambda each: abs(last.level - each.level))
        change = last.level - origin.level
        # The residue also holds what the noise misses, such as nights that hop between two levels.
        spread = max(self.noise, *(_spread(logs, each) for each in (origin, last)))
        error = spread * math.sqrt(1 / origin.nights + 1 / last.nights)
        if abs(change) < SIGNIFICANT * error or not self._passes(change, error / 2):
            return None
        beyond = (
            each.start
            for each in plateaus
            if (each.level - origin.level) * change > 0 and self._passes(each.level - origin.level)
        )
        first_bad = next((night for night in beyond if night >= origin.stop), len(logs) - 1)
        last_good = (plateaus[0] if origin is first else origin).stop - 1
        return Shift("creep", last_good, first_bad, origin.level, last.level)


def _spread(logs: Floats, plateau: Plateau) -> float:
    distances = np.sort(np.abs(logs[plateau.start : plateau.stop] - plateau.level))
    # Four in five normal values lie within 1.28 standard deviations.
    return float(distances[int(0.8 * (len(distances) - 1))]) / 1.28


def _majority(votes: NDArray[np.bool_]) -> int:
    return 2 * int(np.count_nonzero(votes)) - len(votes)


def _nights_to_confirm(strays: int, nights: int) -> float:
    """A series that often visited the new level before must stay there longer."""
    # One visit is forgiven, unless the nights are so few that it may be a habit.
    share = (strays - (nights >= LEVEL_NIGHTS)) / nights
    if share <= 0:
        return CONFIRMING_NIGHTS
    return max(CONFIRMING_NIGHTS, math.log(STRAY_RUN_CHANCE) / math.log(min(share, 0.5)))


@dataclass(frozen=True)
class Change:
    kind: Kind
    # Of a creep: the night before it set in, and the night on which it had added up to the threshold.
    last_good: int
    first_bad: int
    before: float
    after: float
    diff_pct: float


def noise_sd(values: Sequence[float]) -> float:
    """The standard deviation of the logarithm from night to night, without steps and outliers."""
    return noise_of(_logarithms(values))


def find_changes(values: Sequence[float], threshold_pct: float) -> list[Change]:
    """The significant changes of at least the threshold, up or down, in the order of their nights."""
    return [change for change in changes_and_hops(values, threshold_pct) if change.kind != "hop"]


def changes_and_hops(values: Sequence[float], threshold_pct: float) -> list[Change]:
    """A hop passed for a step until later nights showed what it was."""
    logs = _logarithms(values)
    if len(logs) < CONFIRMING_NIGHTS:
        return []
    replay = _Replay(logs, threshold_pct / 100)
    replay.play()
    return [
        Change(
            "hop" if _is_a_hop(each, replay.shifts, logs) else each.kind,
            each.last_good,
            each.first_bad,
            math.exp(each.before),
            math.exp(each.after),
            100 * math.expm1(each.after - each.before),
        )
        for each in replay.shifts
    ]


def _is_a_hop(shift: Shift, shifts: Sequence[Shift], logs: Floats) -> bool:
    """Whether a step leads to or from a short stay at a level that the series keeps visiting anyway.

    So it is where unnamed machines of two speeds take turns by chance.
    """
    size = abs(shift.after - shift.before)
    if shift.kind != "step" or size < SMALLEST_HOP:
        return False
    steps = [0, *(each.first_bad for each in shifts), len(logs)]
    at = shifts.index(shift) + 1
    before, after = (np.abs(logs - level) < size / 4 for level in (shift.before, shift.after))
    for start, stop, here, there in (
        (steps[at - 1], steps[at], before, after),
        (steps[at], steps[at + 1], after, before),
    ):
        around = np.r_[max(start - HOP_NIGHTS, 0) : start, stop : min(stop + HOP_NIGHTS, len(logs))]
        # A visit comes from the other level. Noise on a third level nearby is none.
        visits = np.count_nonzero(here[around[1:]] & there[around[:-1]])
        has_ended = stop < len(logs)
        if has_ended and stop - start <= LONGEST_HOP and visits >= FEWEST_HOPS and here[around].mean() < 0.5:
            return True
    return False


def _logarithms(values: Sequence[float]) -> Floats:
    figures = np.asarray(values, dtype=np.float64)
    if not np.all(np.isfinite(figures) & (figures > 0)):
        raise ValueError("A series holds positive, finite figures only.")
    return np.log(figures)


class _Replay:
    def __init__(self, logs: Floats, threshold: float) -> None:
        self.logs, self.threshold = logs, threshold
        self.shifts: list[Shift] = []
        # The first night that the fits see, and the last on which the latest creep counts as going on.
        self.start, self.creeps_until = 0, -1

    def play(self) -> None:
        """Fitting is costly, so running medians pick the nights on which something may have moved."""
        logs, size = self.logs, math.log1p(self.threshold)
        jumps = np.abs(np.diff(logs, prepend=logs[0]))
        rough_noise = trailing_median(jumps, 61, 0.0)
        sudden = np.maximum(0.5 * size, 1.7 * rough_noise).tolist()
        gradual = np.maximum(0.7 * size, 1.2 * rough_noise).tolist()
        leapt = (jumps > LEAP / 2).tolist()
        smooth = trailing_median(logs, MEDIAN_NIGHTS, median(logs[:3])).tolist()
        usual = highest = lowest = smooth[0]
        next_long_look = 0
        for night in range(CONFIRMING_NIGHTS - 1, len(logs)):
            level = smooth[night]
            since = None
            if night >= next_long_look and max(highest - usual, usual - lowest) > gradual[night]:
                # Ever rarer, so that all looks at the whole stretch together take linear time.
                since, next_long_look = self.start, night + max(4, (night - self.start) // 16)
            elif abs(level - usual) > sudden[night] or leapt[night - 1]:
                since = max(self.start, night + 1 - RECENT_NIGHTS)
            if since is not None and self._look(since, night):
                usual = highest = lowest = self.shifts[-1].after
                next_long_look = 0
                # The running median still holds the old level for a few nights after a leap.
                for lagging in range(night + 1, min(self.start + CONFIRMING_NIGHTS, len(logs))):
                    smooth[lagging] = usual
                continue
            usual += (level - usual) / SETTLED_NIGHTS
            if usual > highest:
                highest = usual
            elif usual < lowest:
                lowest = usual

    def _look(self, since: int, night: int) -> bool:
        known = self.logs[max(0, night + 1 - NOISE_NIGHTS) : night + 1]
        # A few nights can be close together by luck.
        noise = max(noise_of(known) * (1 + 2 / len(known)), LEAST_NOISE * math.log1p(self.threshold), 1e-9)
        judge = Judge(self.threshold, noise, creeping=night <= self.creeps_until)
        earliest_step = 0 if since == self.start else RECENT_NIGHTS - RECENT_STEP_NIGHTS
        found = judge.find(self.logs[since : night + 1], earliest_step)
        if found is None:
            return False
        shift = replace(found, last_good=since + found.last_good, first_bad=since + found.first_bad)
        if shift.kind == "step":
            self.shifts.append(shift)
            self.start, self.creeps_until = shift.first_bad, -1
        else:
            self._add_creep(shift, night)
        return True

    def _add_creep(self, creep: Shift, night: int) -> None:
        goes_on = creep.last_good <= self.creeps_until
        if goes_on and (creep.after - creep.before) * (self.shifts[-1].after - self.shifts[-1].before) > 0:
            self.shifts[-1] = replace(self.shifts[-1], after=creep.after)
        else:
            self.shifts.append(creep)
        self.start = max(self.shifts[-1].first_bad, night + 1 - LEVEL_NIGHTS, self.start)
        self.creeps_until = night + max(SHORTEST_REST, 2 * (night - creep.last_good))
