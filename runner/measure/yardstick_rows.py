"""What differs in a row whose old side is a yardstick."""

import dataclasses

from fusewatch.db.document import Comparison
from fusewatch.runner.builds.build import StandingBuild, files_named_by
from fusewatch.runner.measure.plan import Plan, PlannedRow, Side


def unpinned_files(plan: Plan, old: Side) -> list[str]:
    """The files that a yardstick would take from tonight's working tree, and so hide any change to them."""
    return files_named_by(old.variant.settings) if _is_yardstick_without_files(plan, old) else []


def with_standing_yardstick(plan: Plan) -> Plan:
    """Has the yardstick's workers refuse the working tree's code, even where no variant names its files."""

    def standing(row: PlannedRow) -> PlannedRow:
        if not _is_yardstick_without_files(plan, row.old):
            return row
        old = dataclasses.replace(row.old, build=StandingBuild(**vars(row.old.build)))
        return dataclasses.replace(row, old=old)

    return dataclasses.replace(plan, rows=[*map(standing, plan.rows)])


def _is_yardstick_without_files(plan: Plan, old: Side) -> bool:
    is_yardstick = plan.kind in ("nightly", "confirm", "yardstick") and old.case is not None
    return is_yardstick and not (old.build.checkout or old.build.built_in)


def let_stand_alone(row: Comparison) -> None:
    """For a night's row that has a rate, and none of the yardstick."""
    row.speed = "skipped"
    if row.accuracy == "fixed" and row.outputs and row.old.failed_step == "starting":
        # Tonight has mended nothing: the yardstick merely lacks what the variant names.
        row.accuracy = "passed"
    row.notes.append(
        "No yardstick ran it, so history keeps its absolute rate, which drifts with the machine."
    )
