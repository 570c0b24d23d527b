"""Reads the repairs of history, and finds what they are about."""

from sqlalchemy import ColumnElement, Connection, func, select

from fusewatch.db.columns import from_json
from fusewatch.db.document.edit import Edit, Repairs
from fusewatch.db.document.run import HISTORY_KINDS
from fusewatch.db.schema import comparisons, edits, runs, series

# The kinds of run that the frame reads.
REPAIRED_KINDS = (*HISTORY_KINDS, "confirm", "yardstick", "run")

_c = comparisons.c


def read_edits(connection: Connection) -> list[Edit]:
    query = select(edits.c.document).order_by(edits.c.id)
    return [from_json(Edit, each) for each in connection.scalars(query)]


def read_repairs(connection: Connection) -> Repairs:
    """Leaves out a rename whose two names have since been measured in one night, and so are two cases."""
    repairs = Repairs([])
    for edit in sorted(read_edits(connection), key=lambda edit: edit.at):
        if night_with_both_names(connection, repairs, edit) is None:
            repairs.apply(edit)
    return repairs


def night_with_both_names(connection: Connection, repairs: Repairs, edit: Edit) -> str | None:
    """The id of a run that measured both of the cases which a rename would join."""
    if edit.new_name is None or repairs.name_of(edit.subject) == repairs.name_of(edit.new_name):
        return None
    old, new = (
        (of_cases(repairs.names_of(name)), _c.kind.in_(HISTORY_KINDS), _c.rate_new.is_not(None))
        for name in (edit.subject, edit.new_name)
    )
    # As a rule no row of the old name is so late, which the index tells at once.
    began = connection.scalar(select(func.min(_c.dated_at)).where(new[0]))
    if began is None or not connection.scalar(select(_c.id).where(*old, _c.dated_at >= began).limit(1)):
        return None
    both = (runs.c.id.in_(select(_c.run_id).where(*each)) for each in (old, new))
    found: str | None = connection.scalar(select(runs.c.run).where(*both).order_by(runs.c.dated_at).limit(1))
    return found


def of_cases(names: set[str]) -> ColumnElement[bool]:
    return _c.series_new_id.in_(select(series.c.id).where(series.c.case.in_(names)))
