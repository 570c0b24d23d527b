"""The sides of stored rows, and a row made of any two: its accuracy and its command. Pure functions."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from fusewatch.db.document import Accuracy, Comparison, Machine, OutputCheck, Result, Run, Speed
from fusewatch.db.document.comparison import NO_BUILD, is_failure
from fusewatch.db.document.run import NIGHTLY_KINDS, Pin
from fusewatch.db.errors import InputError
from fusewatch.runner.accuracy.verdict import judge_outputs
from fusewatch.runner.history.frame import UNFUSED
from fusewatch.runner.reasons import reasons_for

_OPPOSITES: dict[Speed, Speed] = {"slower": "faster", "faster": "slower"}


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
        if not (self.result is row.new and self.run.paired and row.rate_old and row.rate_new):
            return None
        # A yardstick is pinned. Any other build is only known to be the same within its run.
        scope = None if self.run.kind == "nightly" else self.run.run
        return scope, old.build, old.runtime, old.commit, old.variant, old.variant_id, old.model_id


def variants_of(run: Run) -> list[str]:
    sides = (
        [row.old] * (row.between == "variants") + [row.new] * (row.speed != "removed") for row in run.rows
    )
    return list(dict.fromkeys(side.variant for pair in sides for side in pair))


def command_for(row: Comparison, command: str, *words: str) -> str:
    """A command line that measures the row's case with the row's settings."""
    return shlex.join(["fusewatch", command, *(row.arguments or [row.case]), *words])


def build_flag(run: Run, result: Result) -> list[str]:
    return [] if (name := build_name(result, run.rebuild)) == "current" else ["--build", name]


def next_commands(row: Comparison, run: Run, old_run: Run | None = None) -> dict[str, str]:
    """The commands that lead on from a flagged row of `run`, or from a row between it and `old_run`.

    They are `explain` and then `reduce`, by their names.
    """
    is_wrong = is_failure(row.speed, row.accuracy) or (run.kind == "explain" and row.accuracy == "known")
    is_worse, costs = is_wrong or row.speed in ("slower", "unsure"), row.worse_costs or row.unsure_costs
    if not (row.reproduce and (is_worse or costs)) or (sides := _side_flags(row, run, old_run)) is None:
        return {}
    words = [*sides, *(["--metric", costs[0]] if costs and not is_wrong and row.speed != "slower" else [])]
    commands = {} if run.kind == "explain" else {"explain": command_for(row, "explain", *words)}
    has_one_model = row.old.model_digest == row.new.model_digest and row.between != "models"
    if has_one_model and (is_wrong or row.is_worse) and row.new.failed_step not in ("preparing", "starting"):
        # There --budget is the time for the whole search.
        pairs = zip(["", *row.arguments], row.arguments, strict=False)
        arguments = [word for before, word in pairs if "--budget" not in (before, word)] or [row.case]
        commands["reduce"] = shlex.join(["fusewatch", "reduce", *arguments, *words, "-o", "reduced"])
    return commands


def _side_flags(row: Comparison, run: Run, old_run: Run | None) -> list[str] | None:
    if row.between == "models":
        # Its arguments name the two files.
        return ["--variant", row.new.variant, *build_flag(run, row.new)] if row.arguments else None
    if row.between == "variants" or row.old.build == NO_BUILD:
        # With no old build, all there is to hold it against is the model without fusion.
        old = row.old.variant if row.between == "variants" else UNFUSED
        if old == row.new.variant:
            return None
        sides = ["--variants", f"{old},{row.new.variant}", *build_flag(run, row.new)]
    else:
        old_pin = old_run.rebuild if old_run else run.yardstick
        old, new = _build_names((row.old, old_pin), (row.new, run.rebuild))
        if (
            run.kind in NIGHTLY_KINDS
            and not old_run
            and row.old.commit
            and row.old.runtime == row.new.runtime
        ):
            # One release, so it is the commits' models that differ.
            old = f"git:{row.old.commit:.12}"
            new = f"git:{run.rebuild.commit:.12}" if run.rebuild and run.rebuild.commit else new
        sides = ["--old", old, "--new", new, "--variant", row.new.variant]
    return sides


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
        if row.low_pct is not None and row.high_pct is not None and min(row.low_pct, row.high_pct) > -100:
            swapped.low_pct, swapped.high_pct = (
                100 * (100 / (100 + end) - 1) for end in (row.high_pct, row.low_pct)
            )
    return with_reasons(swapped)


def _reproduce(old: Stored, new: Stored) -> str | None:
    """The command that times these two sides in turns, if one can name them."""
    if any(each.run.kind in ("import", "table") or each.row.between == "models" for each in (old, new)):
        return None
    builds = _build_names(*((each.result, each.run.rebuild) for each in (old, new)))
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


def _build_names(*sides: tuple[Result, Pin | None]) -> list[str]:
    builds = [build_name(result, pin) for result, pin in sides]
    commits = [pin.commit if pin else None for _, pin in sides]
    if builds[0] == builds[1] and commits[0] != commits[1] and all(commits):
        # One release, so it is the commits' models that differ.
        return [f"git:{commit:.12}" for commit in commits]
    return builds


def build_name(result: Result, pin: Pin | None) -> str:
    """A name that still means the build after a branch has moved or a package was upgraded."""
    if result.commit and result.build.startswith("git:"):
        return f"git:{result.commit:.12}"
    return pin.build if pin else result.build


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
        return "skipped", "No outputs were checked."
    if new.accuracy == "skipped":
        return "skipped", new.row.message
    before = old.outputs if old else []
    # The tensors are gone, so NaNs count as new when their number differs.
    nans = {(check.name, check.detail) for check in new.outputs if check.fault == "nan"}
    new_nans = {name for name, _ in nans - {(check.name, check.detail) for check in before}}
    accuracy, message = judge_outputs(before, new.outputs, None, new_nans)
    return ("fixed" if accuracy == "passed" and old and old.result.failure else accuracy), message
