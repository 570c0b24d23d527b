"""Measures one row."""

import contextlib
import math
import platform
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fusewatch.db.document import Comparison, Speed
from fusewatch.db.document.metrics import METRICS, MetricChange
from fusewatch.runner.measure.changed_models import judge_row
from fusewatch.runner.measure.checking import Checker
from fusewatch.runner.measure.plan import PlannedRow
from fusewatch.runner.measure.sides import Attempt, Ready, attempt
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.processes.machine import describe_machine
from fusewatch.runner.reasons import reasons_for
from fusewatch.runner.timing.rounds import (
    SideError,
    Timing,
    fit_together,
    profile_in_turns,
    round_alone,
    settle,
)
from fusewatch.runner.timing.stopping import MIN_ROUNDS, Rule

MAX_DIMS_NAMED = 6


def measure_row(row: PlannedRow, workspace: Workspace, rule: Rule, tell: Callable[[str], None]) -> Comparison:
    return measure_sides(row, workspace, rule, tell)[0]


def measure_sides(
    row: PlannedRow, workspace: Workspace, rule: Rule, tell: Callable[[str], None]
) -> tuple[Comparison, Attempt, Attempt, Checker]:
    tell("loading")
    sides = [side for side in (row.old, row.new) if side.case]
    builds = [side.build for side in sides if side.variant.settings.is_plain]
    is_own = row.case.settings.reference == "own"
    with workspace.starting_early(*builds, *(side.build for side in sides[: 1 + is_own])):
        old = attempt("old", row.old, workspace)
        new = attempt("new", row.new, workspace, None if is_own else old.prepared)
        checker = Checker(row, old, new, workspace)
    notes: list[str] = []
    timing = _time(old, new, rule, notes, workspace.new_folder(), tell)
    tell("checking outputs")
    judgement = judge_row(checker)
    prepared = new.prepared or old.prepared
    comparison = Comparison(
        id=row.id,
        case=row.case.name,
        batch=prepared.batch if prepared else row.case.batch,
        precision=prepared.precision if prepared else row.case.settings.precision,
        shapes=prepared.shapes if prepared else {},
        old=old.result(),
        new=new.result(),
        rate_old=_rate_alone(old),
        rate_new=_rate_alone(new),
        threshold_pct=rule.threshold_pct,
        speed=timing.speed if timing else _speed_without_a_pair(old, new),
        accuracy=judgement.accuracy,
        outputs=judgement.new,
        outputs_old=judgement.old,
        message=judgement.message,
        checks=judgement.checks,
        doubt=judgement.doubt,
        loss=judgement.loss,
        phase=row.case.phase,
        ops_old=_ops(old),
        ops_new=_ops(new),
        reproduce=row.reproduce,
        arguments=list(row.arguments),
        excused=judgement.accuracy == "known" and row.case.settings.known_failure is not None,
        between=row.between,
        rounds=len(new.rounds or old.rounds),
        notes=list(dict.fromkeys([*_notes_on(old), *_notes_on(new), *workspace.notes, *notes])),
    )
    if device := workspace.runtimes.device_of(row):
        comparison.machine = describe_machine().model_copy(update={"device": device})
    if timing:
        comparison.rate_old, comparison.rate_new = math.exp(timing.rate.old), math.exp(timing.rate.new)
        comparison.diff_pct = timing.rate.diff_pct
        comparison.low_pct, comparison.high_pct = timing.rate.interval_pct()
    costs = timing.costs if timing else _costs_without_a_pair(old, new)
    for name, change in costs.items():
        if key := METRICS[name].result_key:
            setattr(comparison.old, key, change.old)
            setattr(comparison.new, key, change.new)
    comparison.add_costs(costs)
    if not new.rounds:
        comparison.unmeasured = "untimed"
    elif row.must_differ and comparison.verdict != "regressed" and _are_the_same(old, new, workspace):
        comparison.unmeasured = "unchanged"
    if comparison.verdict == "regressed" or comparison.speed in ("slower", "faster", "unsure"):
        tell("profiling")
        comparison.old.op_times_ms, comparison.new.op_times_ms = _profiles(old, new, workspace)
        comparison.reasons = reasons_for(comparison)
    return comparison, old, new, checker


def _costs_without_a_pair(old: Attempt, new: Attempt) -> dict[str, MetricChange]:
    before, after = old.costs, new.costs
    return {
        name: MetricChange(old=before.get(name), new=after.get(name), unit=METRICS[name].unit)
        for name in before | after
    }


def _are_the_same(old: Attempt, new: Attempt, workspace: Workspace) -> bool:
    """Says whether both sides ran the very same code on the very same model and inputs."""
    if not (old.ready and new.ready and old.prepared and new.prepared):
        return False
    models = {(each.digest, each.checks[0].digest) for each in (old.prepared, new.prepared)}
    before, after = (
        (workspace.derivation.files_used(side.launch), side.probe.files_used)
        for side in (old.ready, new.ready)
    )
    return len(models) == 1 and before == after


def _profiles(old: Attempt, new: Attempt, workspace: Workspace) -> list[dict[str, float]]:
    if old.ready and new.ready:
        launches = [old.ready.launch, new.ready.launch]
        groups = [launches] if _fit_together(old.ready, new.ready) else [[launch] for launch in launches]
        # The verdict stands without a profile.
        with contextlib.suppress(ChildError):
            return [times for group in groups for times in profile_in_turns(group, workspace.new_folder())]
    return [{}, {}]


def _fit_together(old: Ready, new: Ready) -> bool:
    return fit_together(old.probe.peak_memory_mb, new.probe.peak_memory_mb)


def _time(
    old: Attempt, new: Attempt, rule: Rule, notes: list[str], folder: Path, tell: Callable[[str], None]
) -> Timing | None:
    """Times the sides that run, and gives them their rounds. Returns None unless both run to the end.

    `folder` gets each side's outputs from the end of the first round.
    """
    if old.ready and new.ready:
        together = _fit_together(old.ready, new.ready)
        try:
            timing = settle(old.ready.launch, new.ready.launch, rule, together, tell, folder)
        except SideError as failed:
            (old if failed.side == "old" else new).fail(failed.error)
        else:
            old.rounds, new.rounds = (
                [each.old for each in timing.rounds],
                [each.new for each in timing.rounds],
            )
            old.round_rates = [math.exp(each.old) for each in timing.observations]
            new.round_rates = [math.exp(each.new) for each in timing.observations]
            notes += _notes_on_timing(timing, together)
            return timing
    for side in (old, new):
        _time_alone(side, folder, tell)
    return None


def _time_alone(side: Attempt, folder: Path, tell: Callable[[str], None]) -> None:
    if side.ready is None:
        return
    tell(f"timing the {side.name} side alone")
    launch = side.ready.launch
    try:
        side.rounds = [
            round_alone(side.name, launch, None if index else folder) for index in range(MIN_ROUNDS)
        ]
    except SideError as failed:
        side.fail(failed.error)
    side.round_rates = [float(np.median([launch.rate(part) for part in each.slices])) for each in side.rounds]


def _rate_alone(side: Attempt) -> float | None:
    return float(np.median(side.round_rates)) if side.round_rates else None


def _speed_without_a_pair(old: Attempt, new: Attempt) -> Speed:
    if old.side.case is None:
        return "added"
    if new.side.case is None:
        return "removed"
    return "error" if old.ready else "skipped"


def _ops(side: Attempt) -> dict[str, int] | None:
    return side.ready.probe.census.ops if side.ready and side.ready.probe.census else None


def _notes_on(side: Attempt) -> list[str]:
    if side.prepared is None:
        return []
    notes = list(side.prepared.notes)
    settings = side.side.variant.settings
    if side.is_pinned:
        dims = ", ".join(side.prepared.free_dims[:MAX_DIMS_NAMED]) + ", …" * bool(
            side.prepared.free_dims[MAX_DIMS_NAMED:]
        )
        notes.append(f"The {side.name} side's free dimensions are pinned to the timed sizes: {dims}.")
    notes += [f"The {side.name} side's {step}." for step in (side.ready.launch.made_by if side.ready else ())]
    if side.ready and side.ready.probe.census is None and settings.is_onnx_runtime:
        notes.append(
            f"The {side.name} side's compiled graph could not be saved, so its op counts are unknown."
        )
    on_x86 = side.side.variant.device is None and platform.machine() == "x86_64"
    if side.prepared.precision == "fp16" and on_x86 and settings.is_onnx_runtime:
        notes.append("On x86 CPUs, fp16 graphs mostly compute in fp32 behind casts.")
    return notes


def _notes_on_timing(timing: Timing, together: bool) -> list[str]:
    notes = []
    if not together:
        notes.append(
            "The sides do not fit in memory together, so whole processes took turns, which is noisier."
        )
    if timing.speed == "unsure" and any(each.disturbance for each in timing.observations):
        notes.append("Other processes kept taking the cores. Use fewer --threads, or a quieter machine.")
    return notes
