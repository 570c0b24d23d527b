"""Rounds until a row is settled or its budget is spent."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fusewatch.db.document import CostChange, Speed
from fusewatch.runner.timing.costs import COMPILE_TIME, PEAK_MEMORY
from fusewatch.runner.timing.launch import Launch
from fusewatch.runner.timing.machine import free_memory_mb
from fusewatch.runner.timing.rounds import Round, round_apart, round_in_turns
from fusewatch.runner.timing.slices import observe_rates
from fusewatch.runner.timing.statistics import Estimate, Observation, estimate
from fusewatch.runner.timing.stopping import ROUNDS_FOR_A_SUSPECT, Rule

MEMORY_HEADROOM = 1.15


@dataclass(frozen=True)
class Timing:
    rounds: list[Round]
    # In samples per second: one for each round, and all of them together.
    observations: list[Observation]
    rate: Estimate
    speed: Speed
    costs: list[CostChange]


def fit_together(*peaks_mb: float) -> bool:
    return MEMORY_HEADROOM * sum(peaks_mb) < free_memory_mb()


def settle(
    old: Launch,
    new: Launch,
    rule: Rule,
    together: bool,
    tell: Callable[[str], None],
    outputs_to: Path | None = None,
) -> Timing:
    """Raises SideError. `together` says whether both sides fit in memory at once.

    `outputs_to` is a folder for each side's outputs at the end of the first round.
    """
    play = round_in_turns if together else round_apart
    rounds: list[Round] = []
    observations: list[Observation] = []
    while True:
        tell(f"round {len(rounds) + 1}")
        rounds.append(play(old, new, len(rounds), None if rounds else outputs_to))
        observations.append(observe_rates(rounds[-1].pairs, len(old.cores)).scaled(old.batch, new.batch))
        rate, spent_s = estimate(observations), sum(each.timing_s for each in rounds)
        if rule.wants_another_round(rate, spent_s):
            continue
        suspected = _suspected_costs(rounds, rule)
        if all(suspected) or len(rounds) >= ROUNDS_FOR_A_SUSPECT or spent_s >= rule.budget_s:
            return Timing(rounds, observations, rate, rule.verdict(rate), list(filter(None, suspected)))


def _suspected_costs(rounds: list[Round], rule: Rule) -> list[CostChange | None]:
    """An entry for each cost that looks changed, which is None until that is significant."""
    compile_s = COMPILE_TIME.estimate([(each.old.compile_s, each.new.compile_s) for each in rounds])
    memory_mb = PEAK_MEMORY.estimate([(each.old.peak_memory_mb, each.new.peak_memory_mb) for each in rounds])
    return [
        cost.change(figure, threshold, rule)
        for cost, figure, threshold in (
            (COMPILE_TIME, compile_s, rule.compile_time_threshold_pct),
            (PEAK_MEMORY, memory_mb, rule.peak_memory_threshold_pct),
        )
        if cost.looks_changed(figure, threshold)
    ]
