"""The sides of stored rows, and a row made of any two: its accuracy and its command. Pure functions."""

from collections.abc import Sequence
from typing import NamedTuple

from fusewatch.db.document import Accuracy, Comparison, Machine, OutputCheck, Result, Run, Speed
from fusewatch.db.document.metrics import RATE, MetricChange, MetricVerdict, metric_named
from fusewatch.db.errors import InputError
from fusewatch.runner.accuracy.verdict import judge_outputs
from fusewatch.runner.history.commands import build_flag, build_names, command_for
from fusewatch.runner.reasons import reasons_for

_OPPOSITES: dict[Speed, Speed] = {"slower": "faster", "faster": "slower"}
_OPPOSITE_VERDICTS: dict[MetricVerdict, MetricVerdict] = {"worse": "better", "better": "worse"}


class Stored(NamedTuple):
    """One side of a stored row."""

    run: Run
    row: Comparison
    machine: Machine
    result: Result
    rate: float | None
    ops: dict[str, int] | None
    outputs: list[OutputCheck]

    @property
    def accuracy(self) -> Accuracy | None:
        """The row's verdict, which is about its new side."""
        return self.row.accuracy if self.result is self.row.new else None

    @property
    def anchor(self) -> tuple[str | None, ...] | None:
        """What it was timed in turns with. Results that agree in this can be compared by their ratios."""
        row, old = self.row, self.row.old
        if not (
            self.result is row.new and self.run.paired and (row.benchmark or (row.rate_old and row.rate_new))
        ):
            return None
        # A yardstick is pinned. Any other build is only known to be the same within its run.
        scope = None if self.run.kind == "nightly" else self.run.run
        return scope, old.build, old.runtime, old.commit, old.variant, old.variant_id, old.model_id


def variants_of(run: Run) -> list[str]:
    sides = (
        [row.old] * (row.between == "variants") + [row.new] * (row.speed != "removed") for row in run.rows
    )
    return list(dict.fromkeys(side.variant for pair in sides for side in pair))


def results_of(run: Run, variant: str | None = None) -> list[Stored]:
    """Every variant of a `run`, and else only the new side."""
    results = []
    for row, machine in run.rows_with_machines():
        if row.between == "variants" and variant in (None, row.old.variant):
            results.append(_old_side(run, row, machine))
        if row.speed != "removed" and variant in (None, row.new.variant):
            results.append(_new_side(run, row, machine))
    if variant and not results:
        has = ", ".join(variants_of(run)) or "none"
        raise InputError(f"Run {run.run} has no result of the variant {variant!r}. It has: {has}.")
    return results


def _old_side(run: Run, row: Comparison, machine: Machine) -> Stored:
    return Stored(run, row, machine, row.old, row.rate_old, row.ops_old, row.outputs_old)


def _new_side(run: Run, row: Comparison, machine: Machine) -> Stored:
    return Stored(run, row, machine, row.new, row.rate_new, row.ops_new, row.outputs)


def blank_side(run: Run, variant: str | None) -> Result:
    """What stands for the run in a row that it lacks, so that the row stays in its table."""
    like = next((row.new for row in run.rows), Result(build="unknown", variant=""))
    return Result(build=like.build, runtime=like.runtime, commit=like.commit, variant=variant or like.variant)


def row_between(
    old: Stored | None, new: Stored | None, blanks: Sequence[Result], variants: tuple[str, str] | None
) -> Comparison:
    """All of the row but the verdict on two rates."""
    known = new or old
    assert known is not None
    names = variants or (known.result.variant, known.result.variant)
    accuracy, message = accuracy_between(old, new)
    row = Comparison(
        id="",
        case=known.row.case,
        batch=known.row.batch,
        precision=known.row.precision,
        shapes=known.row.shapes,
        threshold_pct=known.row.threshold_pct,
        old=old.result if old else blanks[0].model_copy(update={"variant": names[0]}),
        new=new.result if new else blanks[1].model_copy(update={"variant": names[1]}),
        between="builds" if names[0] == names[1] else "variants",
        rate_old=old.rate if old else None,
        rate_new=new.rate if new else None,
        speed="removed" if new is None else "added" if old is None else "error" if old.rate else "skipped",
        accuracy=accuracy,
        message=message,
        outputs=new.outputs if new else [],
        outputs_old=old.outputs if old else [],
        ops_old=old.ops if old else None,
        ops_new=new.ops if new else None,
        reproduce=_reproduce(old, new) if old and new else None,
        arguments=known.row.arguments,
        benchmark=known.row.benchmark,
        machine=known.machine,
        phase=known.row.phase,
        threads=known.row.threads,
        checks=known.row.checks,
        loss=known.row.loss if new and new.accuracy else None,
        doubt=known.row.doubt if new and accuracy == known.row.accuracy else None,
        excused=accuracy == "known" and known.row.excused,
        unmeasured=None if new and new.rate else "untimed",
    )
    lacking = new if new and not new.rate else old
    if lacking and lacking.row.unmeasured == "undownloaded" and (lacking is new or accuracy == "fixed"):
        row.speed, row.accuracy, row.message = "skipped", "skipped", lacking.row.message
        row.doubt, row.unmeasured = "unchecked", "undownloaded"
    return row


def with_reasons(row: Comparison) -> Comparison:
    if row.verdict != "ok" or row.speed == "faster":
        row.reasons = reasons_for(row)
    return row


def swapped_row(run: Run, row: Comparison, machine: Machine) -> Comparison:
    old, new = _new_side(run, row, machine), _old_side(run, row, machine)
    swapped = row_between(old, new, (), (old.result.variant, new.result.variant))
    swapped.id, swapped.position, swapped.rounds = row.id, row.position, row.rounds
    if row.rate_old and row.rate_new:
        swapped.speed, swapped.diff_pct = (
            _OPPOSITES.get(row.speed, row.speed),
            100 * (row.rate_old / row.rate_new - 1),
        )
        swapped.low_pct, swapped.high_pct = _swapped_interval(row.low_pct, row.high_pct)
    if row.benchmark and not (row.unmeasured or row.old.failure):
        if not (row.rate_old or row.rate_new):
            swapped.speed, swapped.unmeasured = row.speed, None
        swapped.gate = row.gate
        swapped.add_costs(
            {name: _swapped(name, each) for name, each in row.metrics.items() if name != RATE.name}
        )
    return with_reasons(swapped)


def _swapped(name: str, change: MetricChange) -> MetricChange:
    found = change.model_copy(update={"old": change.new, "new": change.old})
    found.verdict = _OPPOSITE_VERDICTS.get(change.verdict, change.verdict)
    found.low_pct, found.high_pct = _swapped_interval(change.low_pct, change.high_pct)
    old, new = (metric_named(name).floored(each or 0) for each in (found.old, found.new))
    found.diff_pct = 100 * (new / old - 1) if old and change.diff_pct is not None else None
    return found


def _swapped_interval(low_pct: float | None, high_pct: float | None) -> tuple[float | None, float | None]:
    if low_pct is None or high_pct is None or min(low_pct, high_pct) <= -100:
        return None, None
    return 100 * (100 / (100 + high_pct) - 1), 100 * (100 / (100 + low_pct) - 1)


def _reproduce(old: Stored, new: Stored) -> str | None:
    """The command that times these two sides in turns, if one can name them."""
    if any(each.run.kind in ("import", "table") or each.row.between == "models" for each in (old, new)):
        return None
    builds = build_names(*((each.result, each.run.rebuild) for each in (old, new)))
    if old.result.variant != new.result.variant:
        variants = f"{old.result.variant},{new.result.variant}"
        is_one_build = old.run.run == new.run.run or builds[0] == builds[1] != "current"
        return (
            command_for(new.row, "run", "--variants", variants, *build_flag(new.run, new.result))
            if is_one_build
            else None
        )
    # What `current` was in an earlier run cannot be had again.
    if builds[0] == "current" or (builds[0] == builds[1] and not builds[0].startswith("git:")):
        return None
    return command_for(
        new.row, "compare", "--old", builds[0], "--new", builds[1], "--variant", new.result.variant
    )


def accuracy_between(old: Stored | None, new: Stored | None) -> tuple[Accuracy, str | None]:
    if new is None:
        return "skipped", "The new run has no such case."
    if new.result.failure:
        alike = old is not None and old.result.failure and old.result.failed_step == new.result.failed_step
        return "known" if alike else "error", f"The new side {new.result.failure}"
    if new.accuracy in ("unstable", "changed") or (new.accuracy and new.row.excused):
        return new.row.accuracy, new.row.message
    if not new.outputs:
        if new.rate and new.accuracy in ("failed", "known"):
            return "known" if old and old.accuracy in ("failed", "known") else "failed", new.row.message
        # Another tool's results never have any, which the table says once.
        return "skipped", None if new.run.kind == "import" else "No outputs were checked."
    if new.accuracy == "skipped":
        return "skipped", new.row.message
    before = old.outputs if old else []
    # The tensors are gone, so NaNs count as new when their number differs.
    nans = {(check.name, check.detail) for check in new.outputs if check.fault == "nan"}
    new_nans = {name for name, _ in nans - {(check.name, check.detail) for check in before}}
    accuracy, message = judge_outputs(before, new.outputs, None, new_nans)
    return ("fixed" if accuracy == "passed" and old and old.result.failure else accuracy), message
