"""A run's variants as rows against `unfused`, and the harm in them. Pure functions."""

import shlex
from collections.abc import Iterator

from fusewatch.db.document import Accuracy, Comparison, OutputCheck, Run, Speed
from fusewatch.db.document.comparison import is_failure
from fusewatch.db.queries.nights import UNFUSED
from fusewatch.runner.history.lines import percent, ratio_log
from fusewatch.runner.timing.stopping import judge_without_interval

_SIDE_FLAGS = ("--variants", "--variant", "--old")


def rows_against_unfused(run: Run) -> list[Comparison]:
    """Each keeps the id of the stored row that measured its new side."""
    if run.kind == "nightly":
        return list(_across_rows(run))
    return [row for row in run.rows if row.old.variant == UNFUSED != row.new.variant]


def is_wrong(row: Comparison) -> bool:
    """The variant is out of tolerance or does not run, and `unfused` is well. Knowing it is no cure."""
    if row.rate_old is None:
        return False
    excused = row.accuracy == "known" and _passes(row.outputs_old) and not _passes(row.outputs)
    return excused or is_failure(row.speed, row.accuracy)


def explain_command(row: Comparison) -> str:
    """The command that reproduces the row knows how to name its model, build and settings."""
    try:
        _, _, *rest = shlex.split(row.reproduce or "")
    except ValueError:
        rest = []
    model = [rest.pop(0)] if rest and not rest[0].startswith("-") else []
    given = dict(zip(rest[::2], rest[1::2], strict=False))
    if not model and "-k" not in given:
        model = [row.case]
    flags = [
        word
        for flag, value in given.items()
        if flag not in _SIDE_FLAGS and (flag, value) != ("--new", "current")
        for word in ("--build" if flag == "--new" else flag, value)
    ]
    return shlex.join(["fusewatch", "explain", *model, "--variants", f"{UNFUSED},{row.new.variant}", *flags])


def _passes(checks: list[OutputCheck]) -> bool:
    return all(check.passed for check in checks)


def _across_rows(run: Run) -> Iterator[Comparison]:
    unfused = {_case(row): row for row in run.rows if row.new.variant == UNFUSED}
    for row in run.rows:
        base = unfused.get(_case(row))
        if base and row.new.variant != UNFUSED and "removed" not in (row.speed, base.speed):
            diff = percent(ratio_log(row.rate_new, base.rate_new)) if row.rate_new and base.rate_new else None
            update = {
                "old": base.new,
                "rate_old": base.rate_new,
                "ops_old": base.ops_new,
                "outputs_old": base.outputs,
                "between": "variants",
                "diff_pct": diff,
                "speed": _speed(row, base, diff),
                "accuracy": _accuracy(row, base),
                # These were about the yardstick.
                "low_pct": None,
                "high_pct": None,
                "reasons": [],
                "message": None,
            }
            yield row.model_copy(update=update)


def _case(row: Comparison) -> tuple[object, ...]:
    return row.case, row.batch


def _speed(row: Comparison, base: Comparison, diff: float | None) -> Speed:
    if diff is None:
        return "error" if base.rate_new else "skipped"
    return judge_without_interval(diff, row.threshold_pct)


def _accuracy(row: Comparison, base: Comparison) -> Accuracy:
    if row.rate_new is None:
        return "error" if base.rate_new else "known"
    if row.accuracy in ("failed", "known"):
        return "known" if base.accuracy in ("failed", "known") else "failed"
    return "passed" if row.accuracy == "fixed" else row.accuracy
