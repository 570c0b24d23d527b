"""Compares two stored runs, or two variants, whose sides were never timed in turns with each other."""

from fusewatch.db import Database
from fusewatch.db.document import Comparison, Machine, Run
from fusewatch.db.document.base import fingerprint
from fusewatch.db.errors import InputError
from fusewatch.runner.measure.stored_drift import learn_drifts
from fusewatch.runner.measure.stored_results import Joined, Stored, join, results_of, variants_of
from fusewatch.runner.measure.stored_row import BY_RATIOS, compare_results


def compare_runs(
    database: Database, new: Run, old: Run, any_machine: bool, variants: tuple[str, str] | None = None
) -> Run:
    """Each variant against itself, or else the old and the new of `variants`."""
    if variants and old.run == new.run and (paired := _paired_rows(new, variants)):
        return new.model_copy(update={"rows": paired})
    notes = [sides_note(new, old)]
    old_variant, new_variant = variants or (None, None)
    joined = join(_results(old, old_variant), _results(new, new_variant), across_variants=bool(variants))
    # What a run has yet to measure is neither added nor removed.
    joined = {
        key: (before, after)
        for key, (before, after) in joined.items()
        if (before or old.state != "running") and (after or new.state != "running")
    }
    if differences := _differences(new, old, joined):
        if not any_machine:
            raise InputError(
                f"The runs cannot be compared: {differences}. Pass --any-machine to do so anyway."
            )
        notes.append(f"The runs differ in more than their builds: {differences}.")
    drifts = learn_drifts(database.recent_rates(new.run))
    rows = [compare_results(*sides, variants, drifts, len(joined)) for sides in joined.values()]
    for position, (key, row) in enumerate(zip(joined, rows, strict=True)):
        row.id, row.position = fingerprint(*key), position
    if by_ratios := sum(BY_RATIOS in row.notes for row in rows):
        anchor = "yardstick" if new.kind == "nightly" else "variant"
        share = "every row" if by_ratios == len(rows) else f"{by_ratios:,} of {len(rows):,} rows"
        notes.append(
            f"In {share}, though, both sides were timed in turns with the same {anchor}, "
            "and the diff is of their ratios to it, which cancels that drift."
        )
    update = {"rows": rows, "paired": False, "complete": new.complete and old.complete, "notes": notes}
    return new.model_copy(update=update)


def sides_note(new: Run, old: Run) -> str:
    if old.run == new.run:
        return f"Both sides are from run {new.run}."
    return f"The old side is run {old.run}, and the new side run {new.run}."


def _paired_rows(run: Run, variants: tuple[str, str]) -> list[Comparison]:
    return [
        row
        for row in run.rows
        if row.between == "variants" and (row.old.variant, row.new.variant) == variants
    ]


def _differences(new: Run, old: Run, joined: Joined) -> str:
    """Row by row, since shards and the workers of a cluster need not be alike."""
    found = []
    pairs = [(before, after) for before, after in joined.values() if before and after]
    if unlike := [(before, after) for before, after in pairs if before.machine.kind != after.machine.kind]:
        before, after = unlike[0]
        machines = f"their machines are {_contrast(before.machine, after.machine)}"
        share = f" for {after.row.case}, and differ in {len(unlike):,} of {len(pairs):,} rows"
        found.append(machines + (share if len(unlike) < len(pairs) else ""))
    if new.threads != old.threads:
        found.append(f"their thread counts are {old.threads} and {new.threads}")
    return "; ".join(found)


def _contrast(old: Machine, new: Machine) -> str:
    names = [", ".join(filter(None, (each.cpu, each.device))) or "unknown" for each in (old, new)]
    return f"{names[0]} and {names[1]}" + (" with other instruction sets" if names[0] == names[1] else "")


def _results(run: Run, variant: str | None) -> list[Stored]:
    results = [each for each in results_of(run) if variant in (None, each.result.variant)]
    if variant and not results:
        has = ", ".join(variants_of(run)) or "none"
        raise InputError(f"Run {run.run} has no result of the variant {variant!r}. It has: {has}.")
    return results
