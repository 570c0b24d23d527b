"""What differs in a row whose old side is a yardstick."""

from fusewatch.db.document import Comparison
from fusewatch.runner.builds.repository_files import files_named_by
from fusewatch.runner.measure.plan import Plan, Side


def unpinned_files(plan: Plan, old: Side) -> list[str]:
    """Those that a yardstick would take from tonight's working tree, and so hide any change to them."""
    is_yardstick = plan.kind in ("nightly", "confirm", "yardstick")
    if not is_yardstick or old.case is None or old.build.checkout or old.build.built_in:
        return []
    return files_named_by(old.variant.settings)


def let_stand_alone(row: Comparison) -> None:
    """For a night's row that has a rate, and none of the yardstick."""
    row.speed = "skipped"
    if row.accuracy == "fixed" and row.outputs and "while starting" in (row.old.failure or ""):
        # Tonight has mended nothing: the yardstick merely lacks what the variant names.
        row.accuracy = "passed"
    row.notes.append(
        "No yardstick ran it, so history keeps its absolute rate, which drifts with the machine."
    )
