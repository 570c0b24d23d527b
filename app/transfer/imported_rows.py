"""A row of imported history: values that stand alone. Its diff is worked out when it is shown."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from fusewatch.db.document import Comparison, Result, Run
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.comparison import IMPORTED, NO_BUILD
from fusewatch.db.document.metrics import RATE, MetricChange, is_custom, metric_named

NOTE = "Imported history: it has rates, and no old side to compare them with."


def imported_row(
    case: str,
    batch: int,
    result: Result,
    values: Mapping[str, float],
    threshold_pct: float | None,
    **more: Any,
) -> Comparison:
    row = Comparison(
        id=_row_id(case, batch, result.variant),
        case=case,
        batch=batch,
        old=Result(build=NO_BUILD, variant=result.variant),
        new=result,
        rate_new=values.get(RATE.name),
        threshold_pct=threshold_pct or RATE.threshold_pct,
        speed="error" if result.failure else "skipped",
        accuracy="error" if result.failure else "skipped",
        message=result.failure and f"The new side {result.failure}",
        **more,
    )
    row.own_metrics = {
        name: MetricChange(
            new=value,
            unit=metric_named(name).unit,
            threshold_pct=row.threshold_pct if is_custom(name) else None,
        )
        for name, value in values.items()
        if name != RATE.name
    }
    return row


@lru_cache(maxsize=2**14)
def _row_id(case: str, batch: int, variant: str) -> str:
    return fingerprint(case, batch, variant)


def is_imported(run: Run, row: Comparison) -> bool:
    return run.kind == "import" and row.new.build == IMPORTED


def values_of(row: Comparison) -> dict[str, float]:
    return {name: change.new for name, change in row.metrics.items() if change.new is not None}


def rebuilt(row: Comparison, values: Mapping[str, float], threshold_pct: float | None = None) -> Comparison:
    threshold_pct = threshold_pct or row.threshold_pct
    return imported_row(
        row.case, row.batch or 1, row.new, values, threshold_pct, position=row.position, notes=row.notes
    )


def without_old_sides(run: Run) -> Run:
    """Undoes what `report` adds to an imported run. History would take an old side for a yardstick."""
    if not any(is_imported(run, row) and row.old.build == IMPORTED for row in run.rows):
        return run
    own = (row.model_copy(update={"notes": []}) for row in run.rows if row.speed != "removed")
    return run.model_copy(update={"rows": [rebuilt(row, values_of(row)) for row in own], "notes": [NOTE]})
