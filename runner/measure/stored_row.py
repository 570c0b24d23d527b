"""One row from two stored results that were never timed in turns with each other. Pure functions."""

import math

from fusewatch.db.document import Accuracy, Comparison, Result, Speed
from fusewatch.runner.accuracy.verdict import judge_outputs
from fusewatch.runner.measure.stored_drift import (
    DEFAULT_RATE_DRIFT,
    DEFAULT_RATIO_DRIFT,
    RUNS_TO_LEARN_FROM,
    Drift,
    Drifts,
    rate_variance,
    ratio_variance,
)
from fusewatch.runner.measure.stored_results import Stored
from fusewatch.runner.reasons import reasons_for
from fusewatch.runner.timing.statistics import Estimate
from fusewatch.runner.timing.stopping import judge_stored, judge_without_interval

BY_RATIOS = "The old side's rate and times are scaled by how much the machine's speed had changed."
YARDSTICK_PROFILE = (
    "The old run has no profile, so the old times by op are the yardstick's, "
    "profiled in turns with the new side."
)
# No machine's speed changes by more than this factor, and scaled figures must stay floats.
_MOST_SCALE = 1000


def compare_results(
    old: Stored | None,
    new: Stored | None,
    variants: tuple[str, str] | None,
    drifts: tuple[Drifts, Drifts],
    rows: int,
) -> Comparison:
    known = new or old
    assert known is not None
    old_variant, new_variant = variants or (known.result.variant, known.result.variant)
    accuracy, message = _accuracy(old, new)
    row = Comparison(
        id="",
        case=known.row.case,
        batch=known.row.batch,
        precision=known.row.precision,
        shapes=known.row.shapes,
        threshold_pct=known.row.threshold_pct,
        old=old.result if old else Result(build=known.result.build, variant=old_variant),
        new=new.result if new else Result(build=known.result.build, variant=new_variant),
        between="builds" if old_variant == new_variant else "variants",
        rate_old=old.rate if old else None,
        rate_new=new.rate if new else None,
        speed=_speed_without_rates(old, new),
        accuracy=accuracy,
        message=message,
        outputs=new.outputs if new else [],
        outputs_old=old.outputs if old else [],
        ops_old=old.ops if old else None,
        ops_new=new.ops if new else None,
        reproduce=known.row.reproduce,
        machine=known.machine,
        phase=known.row.phase,
        checks=known.row.checks,
        loss=known.row.loss if new and new.result is new.row.new else None,
        doubt=known.row.doubt if new and accuracy == known.row.accuracy else None,
        unmeasured=None if new and new.rate else "untimed",
    )
    if old and new and old.rate and new.rate:
        if _is_other_workload(old, new):
            row.speed, row.notes = (
                "skipped",
                ["The model, its input shapes or their pinning differ between the runs."],
            )
            row.rate_old = None
        else:
            _judge_speed(row, old, new, drifts, rows)
            _borrow_profile(row, new)
    if row.verdict != "ok" or row.speed == "faster":
        row.reasons = reasons_for(row)
    return row


def _is_other_workload(old: Stored, new: Stored) -> bool:
    before, after = ((each.row.shapes, each.row.precision, each.result.model_id) for each in (old, new))
    # One variant is another thing with its dimensions pinned than with them free.
    is_repinned = old.result.variant == new.result.variant and old.result.free_dims != new.result.free_dims
    return before != after or is_repinned


def _judge_speed(row: Comparison, old: Stored, new: Stored, drifts: tuple[Drifts, Drifts], rows: int) -> None:
    assert row.rate_old and row.rate_new
    if scale := _machine_change(old, new):
        row.old, row.rate_old = _scaled(row.old, scale), row.rate_old * scale
        row.notes = [BY_RATIOS]
        variances = [ratio_variance(each.row) for each in (old, new)]
        learnt, default = drifts[1].get(new.key), DEFAULT_RATIO_DRIFT
    else:
        variances = [rate_variance(each.result.round_rates) for each in (old, new)]
        learnt, default = drifts[0].get(new.key), DEFAULT_RATE_DRIFT
    row.diff_pct = 100 * (row.rate_new - row.rate_old) / row.rate_old
    if None in variances:
        row.speed = judge_without_interval(row.diff_pct, row.threshold_pct)
        return
    drift = learnt or default
    # The variation between runs includes that within them, unless these two were unusually noisy.
    error = max(drift.sd, math.sqrt(sum(filter(None, variances))))
    rate = Estimate(math.log(row.rate_old), math.log(row.rate_new), error, drift.freedom, rounds=1)
    row.low_pct, row.high_pct = rate.interval_pct()
    row.speed = judge_stored(rate, row.threshold_pct, rows)
    row.notes.append(_interval_note(drift))


def _machine_change(old: Stored, new: Stored) -> float | None:
    """How much faster the machine was for the new side, by what both sides were timed in turns with."""
    if not (old.anchor and old.anchor == new.anchor and old.row.rate_old and new.row.rate_old):
        return None
    scale = new.row.rate_old / old.row.rate_old
    return scale if 1 / _MOST_SCALE < scale < _MOST_SCALE else None


def _scaled(result: Result, speed: float) -> Result:
    return result.model_copy(
        update={
            "p50_ms": result.p50_ms and result.p50_ms / speed,
            "p95_ms": result.p95_ms and result.p95_ms / speed,
            "samples_ms": [sample / speed for sample in result.samples_ms],
            "round_rates": [rate * speed for rate in result.round_rates],
            "op_times_ms": {op: time / speed for op, time in result.op_times_ms.items()},
        }
    )


def _interval_note(drift: Drift) -> str:
    if math.isfinite(drift.freedom):
        return "The interval allows for the variation between this case's stored runs."
    return (
        f"The interval allows for runs that differ by {drift.sd:.0%}, "
        f"until {RUNS_TO_LEARN_FROM} runs of a case show how they do. `fusewatch compare` is sharper."
    )


def _borrow_profile(row: Comparison, new: Stored) -> None:
    """A night that ran as its yardstick did has no profile, so the yardstick's can stand for it."""
    profile = new.row.old.op_times_ms
    if BY_RATIOS in row.notes and new.row.between == "builds" and profile and not row.old.op_times_ms:
        row.old.op_times_ms = profile
        row.notes.append(YARDSTICK_PROFILE)


def _speed_without_rates(old: Stored | None, new: Stored | None) -> Speed:
    if old is None or new is None:
        return "added" if new else "removed"
    return "error" if old.rate else "skipped"


def _accuracy(old: Stored | None, new: Stored | None) -> tuple[Accuracy, str | None]:
    if new is None:
        return "skipped", "The new run has no such case."
    if new.result.failure:
        # Up to its colon, a failure names the step, and the wording after it changes between releases.
        step = new.result.failure.partition(":")[0]
        alike = old is not None and (old.result.failure or "").partition(":")[0] == step
        return "known" if alike else "error", f"The new side {new.result.failure}"
    if not new.outputs:
        return "skipped", "No outputs were checked."
    # `known` beside an old side that passed can only come from the case's `known_failure`.
    declared = new.row.accuracy == "known" and all(check.passed for check in new.row.outputs_old)
    if new.result is new.row.new and (declared or new.row.accuracy in ("unstable", "changed")):
        return new.row.accuracy, new.row.message
    before = old.outputs if old else []
    # The tensors are gone, so NaNs count as new when their number differs.
    nans = {(check.name, check.detail) for check in new.outputs if check.fault == "nan"}
    new_nans = {name for name, _ in nans - {(check.name, check.detail) for check in before}}
    accuracy, message = judge_outputs(before, new.outputs, None, new_nans)
    return ("fixed" if accuracy == "passed" and old and old.result.failure else accuracy), message
