"""Plays rounds until a row is settled, and makes them long enough for what its sides turn out to do."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fusewatch.db.document.metrics import COMPILE_TIME, MEMORY_GROWTH, RATE, TRANSFORM_TIME, MetricChange
from fusewatch.runner.timing.calls import Calls, SideRound, observation, observe
from fusewatch.runner.timing.launch import Launch, SideName
from fusewatch.runner.timing.pace import (
    FEWEST_CALLS_FOR_GROWTH,
    Pace,
    for_cold_caches,
    for_slow_signs,
    for_stalls,
    for_warm_up,
)
from fusewatch.runner.timing.rounds import FAVOUR, Length, Round, play_round
from fusewatch.runner.timing.statistics import Observation
from fusewatch.runner.timing.stopping import MIN_ROUNDS, Rule, Tally, is_suspected

# The first round is long, to show a side that tunes itself, a leak, or a slow call among many.
LONG_ROUND_S, LONG_ROUND_CALLS = 1.5, (64,)
MOST_LONG_ROUNDS = 3
# That may take this share of the budget. A small budget allows these seconds, or all that it has.
LOOK_SHARE, SHORTEST_LOOK_S = 0.4, 3
# Before a row passes, the new side makes so many calls in one process, if they fit in the budget.
ENDURANCE_CALLS = (1024, 512)
# A side that seems to leak runs until it would have gained this much, within the budget or these seconds.
OUTLASTED_MB, SHORTEST_OUTLASTING_S = 20, 6

Tell = Callable[[str], None]
# The old and the new side's seconds.
Pair = tuple[float, float]


class Timing:
    """A row's rounds so far. Given more time, it goes on from them."""

    def __init__(self, rule: Rule, pace: Pace | None = None) -> None:
        """With a `pace`, the sides are known, and no round is spent on looking at them."""
        self.rule, self.pace = rule, pace or Pace()
        self.budget_s, self.spent_s = rule.budget_s, 0.0
        self.rounds: list[Round] = []
        self.tally = Tally(rule)
        self.cold_compiles: list[Observation] = []
        self._played = 0
        self._long_rounds_left, self._has_endured = (0, True) if pace else (MOST_LONG_ROUNDS, False)
        self._has_outlasted = pace is not None
        # The new side's growth once its caches are full, where it turned out to have some to fill.
        self._late_growth: float | None = None
        # Whether the new side's calls are too long for the look at rare stalls.
        self.is_shortsighted = False
        # Whether the sides were last timed side by side.
        self.is_together = True
        self._look_s = max(LOOK_SHARE * rule.budget_s, min(rule.budget_s, SHORTEST_LOOK_S))

    def settle(
        self, old: Launch, new: Launch, together: bool, tell: Tell, outputs_to: Path | None = None
    ) -> "Timing":
        """Raises SideError. `together` says whether both sides fit in memory at once.

        `outputs_to` is a folder for each side's outputs at the end of the first round.
        """
        self.is_together = together
        while True:
            if outputs_to or self.tally.wants_another_round(self.spent_s < self.budget_s):
                tell(f"round {len(self.rounds) + 1}")
                self._play({"old": old, "new": new}, together, outputs_to)
                outputs_to = None
            elif not self._has_outlasted and self._seems_to_leak:
                tell("seeing whether its memory stops growing")
                self._outlast(new)
            elif not self._has_endured and self._may_pass:
                tell("looking for rare stalls")
                self._endure(old if together else None, new)
            else:
                return self

    def settle_transform(self, first: Pair, again: Callable[[int], Pair]) -> None:
        """`first` holds the old and the new side's seconds, and `again` measures them once more."""
        name = TRANSFORM_TIME.name
        self._settle_apart(name, self.tally.observations.setdefault(name, []), first, again)

    def settle_cold_compile(self, first: Pair, again: Callable[[int], Pair]) -> MetricChange:
        """Judges the compile time of sides whose rounds use a cache. It is measured as a transform's is."""
        self._settle_apart(COMPILE_TIME.name, self.cold_compiles, first, again)
        return self.rule.change(COMPILE_TIME.name, self.cold_compiles)

    def _settle_apart(
        self, name: str, seen: list[Observation], first: Pair, again: Callable[[int], Pair]
    ) -> None:
        seen.append(observation(name, *first))
        while self.rule.wants_another_round(name, seen, self.spent_s < self.budget_s):
            seen.append(observation(name, *again(len(seen))))
            self.spent_s += seen[-1].old + seen[-1].new

    def _play(self, launches: dict[SideName, Launch], together: bool, outputs_to: Path | None) -> None:
        is_long = self._long_rounds_left > 0
        length = (
            Length(min(LONG_ROUND_S, self._look_s), LONG_ROUND_CALLS, self._look_s) if is_long else Length()
        )
        play = play_round if together else _play_apart
        played = play(launches, self.pace, self._played, length, outputs_to)
        self._played += 1
        self.spent_s += played.timing_s
        old, new = played.sides
        if is_long:
            self._long_rounds_left -= 1
            warmer = for_warm_up(self.pace, old, new, self.rule.threshold_pct) if together else self.pace
            if warmer != self.pace:
                # The round began too early to count.
                self.pace = warmer
                return
            self._long_rounds_left = 0
            self.pace = for_slow_signs(
                for_cold_caches(self.pace, old, new), old, new, self.rule, with_tail=True
            )
            for side in played.sides:
                self.pace = for_stalls(self.pace, side, self.rule.threshold_pct)
        self.rounds.append(played)
        self.tally.add(observe(old, new))
        self._apply_late_growth()

    def _endure(self, old_launch: Launch | None, new_launch: Launch) -> None:
        """Runs the new side for longer than a round. If that shows more, the rounds start afresh."""
        self._has_endured = True
        made = [Calls(each.sides[1].slices).count for each in self.rounds]
        old, last = self.rounds[0].sides
        counts = [calls for calls in ENDURANCE_CALLS if calls * last.quiet.mean_s <= self.rule.budget_s]
        self.is_shortsighted = max([*made, *counts]) < max(ENDURANCE_CALLS, default=0)
        if not counts or counts[0] <= max(made):
            return
        launches: dict[SideName, Launch] = {"new": new_launch}
        # The old side only shows the machine's speed, which is not worth most of the time.
        if old_launch and old.quiet.mean_s < FAVOUR * last.quiet.mean_s:
            launches = {"old": old_launch, "new": new_launch}
        long_pace = Pace(self.pace.warm_up_calls, counts[0], rewarms=False)
        played = play_round(launches, long_pace, length=Length(favours_new=True))
        self.spent_s += played.timing_s
        new, threshold_pct = played.sides[-1], self.rule.threshold_pct
        pace = (
            for_warm_up(self.pace, played.sides[0], new, threshold_pct, with_stalls=False)
            if len(launches) == 2
            else self.pace
        )
        if self._late_growth is None:
            pace = for_slow_signs(pace, old, new, self.rule, with_tail=False)
        pace = for_stalls(pace, new, threshold_pct)
        if pace.calls > min(made) or pace.warm_up_calls > self.pace.warm_up_calls:
            self.pace, self.rounds = pace, []
            self.tally.forget_rounds()

    @property
    def _may_pass(self) -> bool:
        return not self.tally.is_regressed and self.tally.change(RATE.name).verdict != "worse"

    @property
    def _seems_to_leak(self) -> bool:
        name = MEMORY_GROWTH.name
        return self.rule.judges(name) and is_suspected(name, self.tally.change(name))

    def _outlast(self, launch: Launch) -> None:
        """Runs the new side until a cache that matters to nobody would be full, or a collector has run."""
        self._has_outlasted = True
        seen = self.tally.change(MEMORY_GROWTH.name).new or 0
        seconds = max(min(OUTLASTED_MB / seen, self.rule.budget_s), SHORTEST_OUTLASTING_S)
        calls = max(int(seconds / self.rounds[-1].sides[1].quiet.mean_s), FEWEST_CALLS_FOR_GROWTH)
        played = play_round({"new": launch}, Pace(self.pace.warm_up_calls, calls, rewarms=False))
        self.spent_s += played.timing_s
        slices = played.sides[0].slices
        if (
            len(slices) >= FEWEST_CALLS_FOR_GROWTH
            and (late := Calls(slices[len(slices) // 3 :]).growth_mb_per_s) < seen / 3
        ):
            self._late_growth = late
            self._apply_late_growth()

    def _apply_late_growth(self) -> None:
        if self._late_growth is not None:
            seen = self.tally.observations[MEMORY_GROWTH.name]
            seen[:] = [replace(each, new=min(each.new, self._late_growth)) for each in seen]


def _play_apart(
    launches: dict[SideName, Launch], pace: Pace, index: int, length: Length, outputs_to: Path | None
) -> Round:
    """For sides that do not fit in memory together."""
    halved = Length(length.seconds / 2, length.calls, length.within_s / 2)
    played = {
        name: play_round({name: launches[name]}, pace, index, halved, outputs_to)
        for name in sorted(launches, reverse=index % 2 == 0)
    }
    return Round([played[name].sides[0] for name in launches], sum(each.timing_s for each in played.values()))


def time_alone(name: SideName, launch: Launch, outputs_to: Path) -> list[SideRound]:
    """Times a side that has no partner. Raises SideError."""
    return [
        play_round({name: launch}, Pace(), outputs_to=None if index else outputs_to).sides[0]
        for index in range(MIN_ROUNDS)
    ]
