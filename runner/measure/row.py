"""Measures one row."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fusewatch.db.document import Comparison, Speed
from fusewatch.db.document.comparison import SPEEDS
from fusewatch.db.document.metrics import DEVICE_MEMORY, METRICS, RATE, TAIL_LATENCY, MetricChange
from fusewatch.db.document.regions import Region
from fusewatch.runner.measure.changed_models import judge_row
from fusewatch.runner.measure.checking import Checker
from fusewatch.runner.measure.cold_compiles import cold_compile_costs
from fusewatch.runner.measure.derivation_costs import derivation_costs
from fusewatch.runner.measure.findings import Judgement
from fusewatch.runner.measure.identical import are_identical, have_one_source, run_one_ort_graph
from fusewatch.runner.measure.misfits import misfit
from fusewatch.runner.measure.notes import notes_on, notes_on_timing
from fusewatch.runner.measure.plan import PlannedRow
from fusewatch.runner.measure.sides import Attempt, Ready, attempt
from fusewatch.runner.measure.torch_sides import as_run
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.processes.machine import describe_machine
from fusewatch.runner.reasons import compiler_remarks, reasons_for
from fusewatch.runner.timing.launch import SideError, fit_together
from fusewatch.runner.timing.profiles import adding_up, profile_in_turns
from fusewatch.runner.timing.settling import Timing, time_alone
from fusewatch.runner.timing.statistics import middle_rounds
from fusewatch.runner.zoo.fetching import DownloadError, OutageError

# Under a smaller budget, a profile that no verdict needs would take longer than the timing.
LEAST_BUDGET_FOR_REGIONS_S = 1
_LOADING = ("set_up", "compile", "first_call")


def measure_row(
    row: PlannedRow, workspace: Workspace, timing: Timing, tell: Callable[[str], None]
) -> Comparison:
    if why := misfit(row):
        return _skipped(row, why, timing)
    return measure_sides(as_run(row), workspace, timing, tell)[0]


def _skipped(row: PlannedRow, why: str, timing: Timing) -> Comparison:
    return Comparison(
        id=row.id,
        case=row.case.name,
        batch=row.case.batch,
        old=Attempt("old", row.old).result(),
        new=Attempt("new", row.new).result(),
        threshold_pct=timing.rule.threshold_pct,
        speed="skipped",
        accuracy="skipped",
        message=why,
        unmeasured="untimed",
        between=row.between,
    )


def measure_sides(
    row: PlannedRow, workspace: Workspace, timing: Timing, tell: Callable[[str], None]
) -> tuple[Comparison, Attempt, Attempt, Checker]:
    tell("loading")
    sides = [side for side in (row.old, row.new) if side.case]
    builds = [side.build for side in sides if side.variant.settings.is_plain]
    is_own = row.case.settings.reference == "own"
    references = [side.build for side in sides[: 1 + is_own] if not row.case.is_torch]
    with workspace.starting_early(*builds, *references):
        old = attempt("old", row.old, workspace)
        new = attempt("new", row.new, workspace, None if is_own else old.prepared)
        checker = Checker(row, old, new, workspace)
    notes: list[str] = []
    costs = derivation_costs(old, new, timing, workspace, tell)
    is_identical = are_identical(row, old, new)
    if not is_identical:
        costs |= cold_compile_costs(old, new, timing, workspace, tell)
    is_paired = not is_identical and _time(old, new, timing, notes, workspace.new_folder(), tell)
    tell("checking outputs")
    judgement = judge_row(checker)
    if outage := _outage(row, old, new, judgement):
        judgement = Judgement("skipped", str(outage), doubt="unchecked")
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
        threshold_pct=timing.rule.threshold_pct,
        speed="same" if is_identical else _speed_without_a_pair(old, new),
        identical=is_identical,
        gate=list(timing.rule.gate),
        accuracy=judgement.accuracy,
        outputs=judgement.new,
        outputs_old=judgement.old,
        message=judgement.message,
        checks=judgement.checks,
        doubt=judgement.doubt,
        loss=judgement.loss,
        phase=row.case.phase,
        ops_old=old.census and old.census.ops,
        ops_new=new.census and new.census.ops,
        declined=new.derived.declined if new.derived else [],
        reproduce=row.reproduce,
        arguments=list(row.arguments),
        excused=judgement.accuracy == "known" and row.case.settings.known_failure is not None,
        between=row.between,
        rounds=len(new.rounds or old.rounds),
        notes=list(dict.fromkeys([*notes_on(old), *notes_on(new), *workspace.notes, *notes])),
    )
    if device := workspace.runtimes.device_of(row):
        comparison.machine = describe_machine().model_copy(update={"device": device})
    if is_paired:
        # The derivation's own verdict stands, since it knows of a transform's cache.
        costs = timing.tally.changes | costs
        if one_sided := _costs_without_a_pair(old, new).get(DEVICE_MEMORY.name):
            costs.setdefault(DEVICE_MEMORY.name, one_sided)
        rate = costs.pop(RATE.name)
        comparison.rate_old, comparison.rate_new, comparison.speed = rate.old, rate.new, SPEEDS[rate.verdict]
        comparison.diff_pct, comparison.low_pct, comparison.high_pct = (
            rate.diff_pct,
            rate.low_pct,
            rate.high_pct,
        )
    elif not is_identical:
        costs = _costs_without_a_pair(old, new)
    for name, change in costs.items():
        if key := METRICS[name].result_key:
            setattr(comparison.old, key, change.old)
            setattr(comparison.new, key, change.new)
    comparison.add_costs({name: costs[name] for name in METRICS if name in costs})
    if outage:
        comparison.speed, comparison.unmeasured = "skipped", "undownloaded"
    elif not (new.rounds or is_identical):
        comparison.unmeasured = "untimed"
    elif comparison.verdict != "regressed" and (
        (row.must_differ and have_one_source(old, new)) or run_one_ort_graph(row, old, new)
    ):
        comparison.unmeasured = "unchanged"
    is_notable = comparison.verdict == "regressed" or comparison.speed in ("slower", "faster", "unsure")
    is_rewritten = comparison.old.graph_id != comparison.new.graph_id
    if is_paired and (is_notable or (is_rewritten and timing.rule.budget_s >= LEAST_BUDGET_FOR_REGIONS_S)):
        tell("profiling")
        _add_profiles(comparison, old, new, timing, workspace)
        comparison.regions = regions_of(comparison, old, new, workspace)
    if is_notable:
        comparison.reasons = [*(_stalls(old, new, timing) if is_paired else ()), *reasons_for(comparison)]
    comparison.reasons += compiler_remarks(
        *(side.ready.probe.remarks if side.ready else [] for side in (old, new))
    )
    return comparison, old, new, checker


def _outage(row: PlannedRow, old: Attempt, new: Attempt, judgement: Judgement) -> DownloadError | None:
    """Returns the failed download that left the row unjudged, unless the new side has a fault of its own."""
    error = new.download_error
    if error is None and new.ready and judgement.accuracy not in ("failed", "error"):
        error = old.download_error
    return error if row.keeps_source or isinstance(error, OutageError) else None


def _costs_without_a_pair(old: Attempt, new: Attempt) -> dict[str, MetricChange]:
    before, after = old.costs, new.costs
    return {
        name: MetricChange(old=before.get(name), new=after.get(name), unit=METRICS[name].unit)
        for name in before | after
    }


def _add_profiles(row: Comparison, old: Attempt, new: Attempt, timing: Timing, workspace: Workspace) -> None:
    assert old.ready and new.ready
    launches = [old.ready.launch, new.ready.launch]
    if not all(launch.variant.is_on_cpu for launch in launches):
        row.notes.append(
            "There are no times by op: on a device, the profiler sees only the kernels' launches."
        )
        return
    groups = [launches] if timing.is_together else [[launch] for launch in launches]
    # The verdict stands without a profile.
    with contextlib.suppress(ChildError):
        profiles = [
            profile
            for group in groups
            for profile in profile_in_turns(group, workspace.new_folder(), timing.pace.warm_up_calls)
        ]
        for side, result, profile, rate in zip(
            (old, new), (row.old, row.new), profiles, (row.rate_old, row.rate_new), strict=True
        ):
            assert rate is not None
            # A profile's few calls miss the stalls, which belong to no op that it could name.
            stalls = float(np.mean([each.quiet.stall_share for each in side.rounds]))
            raw = profile.op_times_ms
            result.op_times_ms = adding_up(raw, profile.call_ms / (1 - stalls), 1e3 * side.model.batch / rate)
            scale = sum(result.op_times_ms.get(op, 0) for op in raw) / (sum(raw.values()) or 1)
            side.node_times = [(name, op, scale * ms, shapes) for name, op, ms, shapes in profile.nodes]


def regions_of(
    row: Comparison, old: Attempt, new: Attempt, workspace: Workspace, wrong: str | None = None
) -> list[Region]:
    """Matches the sides' compiled graphs, where both were saved. `wrong` is a tensor of the new one."""
    sides = [(side.census.graph, side.node_times) for side in (old, new) if side.census and side.census.graph]
    direction = -1 if (row.diff_pct or 0) > 0 else 1
    # The verdict stands without them.
    with contextlib.suppress(ChildError):
        return workspace.preparer.regions(sides, row.shapes, direction, wrong) if len(sides) == 2 else []
    return []


def _settle(old: Ready, new: Ready, timing: Timing, folder: Path, tell: Callable[[str], None]) -> None:
    """Raises SideError."""
    footprints = old.probe.footprint, new.probe.footprint
    together = timing.is_together and fit_together(*footprints)
    try:
        timing.settle(old.launch, new.launch, together, tell, folder)
    except SideError as failed:
        # Each has loaded alone. Where a device does not tell its room, only this shows that it is too small.
        is_unknown = all(
            each.probe.footprint.device_free_mb is None
            and (each.probe.footprint.device_mb is not None or not each.launch.variant.is_on_cpu)
            for each in (old, new)
        )
        if not (together and is_unknown and not timing.rounds and failed.error.command in _LOADING):
            raise
        timing.settle(old.launch, new.launch, False, tell, folder)


def _time(
    old: Attempt, new: Attempt, timing: Timing, notes: list[str], folder: Path, tell: Callable[[str], None]
) -> bool:
    """Times the sides that run, and gives them their rounds. Says whether both ran to the end.

    `folder` gets each side's outputs from the end of the first round.
    """
    if old.ready and new.ready:
        try:
            _settle(old.ready, new.ready, timing, folder, tell)
        except SideError as failed:
            (old if failed.side == "old" else new).fail(failed.error)
        else:
            for place, side in enumerate((old, new)):
                side.rounds = [each.sides[place] for each in timing.rounds]
                side.round_rates = [getattr(each, side.name) for each in timing.tally.observations[RATE.name]]
                tails = timing.tally.observations.get(TAIL_LATENCY.name, [])
                side.tail_rounds = [side.rounds[at] for at in middle_rounds(tails)]
                side.outputs_after_timing = folder / f"{side.name}.npz"
            notes += notes_on_timing(timing)
            return True
    for side in (old, new):
        _time_alone(side, folder, tell)
    return False


def _time_alone(side: Attempt, folder: Path, tell: Callable[[str], None]) -> None:
    if side.ready is None:
        return
    tell(f"timing the {side.name} side alone")
    try:
        side.rounds = time_alone(side.name, side.ready.launch, folder)
    except SideError as failed:
        side.fail(failed.error)
    else:
        side.round_rates = [each.values()[RATE.name] for each in side.rounds]
        side.outputs_after_timing = folder / f"{side.name}.npz"


def _rate_alone(side: Attempt) -> float | None:
    return float(np.median(side.round_rates)) if side.round_rates else None


def _speed_without_a_pair(old: Attempt, new: Attempt) -> Speed:
    if old.side.case is None:
        return "added"
    if new.side.case is None:
        return "removed"
    return "error" if old.ready else "skipped"


def _stalls(old: Attempt, new: Attempt, timing: Timing) -> list[str]:
    """Tells of one side's stalls, where they make up much of the threshold."""
    shares = [100 * float(np.mean([each.quiet.stall_share for each in side.rounds])) for side in (old, new)]
    if abs(shares[1] - shares[0]) < timing.rule.threshold_pct / 2:
        return []
    side, other = (new, old) if shares[1] > shares[0] else (old, new)
    stalled = [each.quiet for each in side.rounds if each.quiet.stall_share]
    period = sum(each.quiet.count for each in side.rounds) / sum(
        each.count / each.calls_per_stall for each in stalled
    )
    return [
        f"The {side.name} side stalls in about one call of {float(f'{period:.2g}'):,.0f}, which takes "
        f"{max(shares):.0f}% of its time, against {min(shares):.0f}% on the {other.name} side."
    ]
