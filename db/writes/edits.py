"""Stores repairs of history, and has the alerts judge again what they touch."""

from sqlalchemy import ColumnElement, Connection, func, insert, select

from fusewatch.db.columns import to_json
from fusewatch.db.document.edit import Edit, Repairs
from fusewatch.db.document.run import HISTORY_KINDS
from fusewatch.db.errors import InputError
from fusewatch.db.queries.alerts import read_progress
from fusewatch.db.queries.runs import read_edits
from fusewatch.db.schema import comparisons, edits, runs, series
from fusewatch.db.writes.alerts import set_progress

_c = comparisons.c


def add_edit(connection: Connection, edit: Edit) -> bool:
    """Says whether it was new."""
    earlier = read_edits(connection)
    if edit in earlier:
        return False
    if edit.action == "rename":
        touched = _rows_of_rename(connection, edit, Repairs(earlier), Repairs([*earlier, edit]))
    else:
        touched = _rows_of_run(connection, edit.subject)
    connection.execute(insert(edits), {"document": to_json(edit)})
    first, judged_up_to = (
        connection.scalar(select(func.min(_c.id)).where(touched)),
        read_progress(connection)[1],
    )
    set_progress(connection, judged_up_to if first is None else min(first - 1, judged_up_to))
    return True


def _rows_of_run(connection: Connection, run: str) -> ColumnElement[bool]:
    found = connection.execute(select(runs.c.id, runs.c.kind).where(runs.c.run == run)).first()
    if found is None:
        raise InputError(f"No run has the id {run!r}.")
    if found.kind not in (*HISTORY_KINDS, "confirm", "yardstick", "run"):
        raise InputError(f"Run {run!r} is of the kind {found.kind!r}, which is no part of history.")
    return _c.run_id == int(found.id)


def _rows_of_rename(
    connection: Connection, edit: Edit, before: Repairs, after: Repairs
) -> ColumnElement[bool]:
    names = set(connection.scalars(select(series.c.case).distinct()))
    if edit.subject not in names:
        raise InputError(f"No case is named {edit.subject!r}.")
    joined = [name for name in names if after.name_of(name) == after.name_of(edit.subject)]
    return _of_cases(
        {*joined, *(name for name in names if before.name_of(name) == before.name_of(edit.subject))}
    )


def refuse_two_cases(connection: Connection, edit: Edit) -> None:
    """Refuses a rename where one night measured both names."""
    if edit.new_name in (None, edit.subject):
        return
    repairs, names = (
        Repairs(read_edits(connection)),
        connection.scalars(select(series.c.case).distinct()).all(),
    )
    ends = {repairs.name_of(edit.subject), repairs.name_of(edit.new_name or "")}
    is_measured = (_c.kind.in_(HISTORY_KINDS), _c.rate_new.is_not(None))
    nights = (
        select(_c.run_id).where(
            _of_cases({name for name in names if repairs.name_of(name) == end}), *is_measured
        )
        for end in ends
    )
    query = select(runs.c.run).where(*map(runs.c.id.in_, nights)).order_by(runs.c.dated_at).limit(1)
    if len(ends) == 2 and (run := connection.scalar(query)):
        raise InputError(
            f"Run {run} measured both {edit.subject!r} and {edit.new_name!r}, so they are two cases."
        )


def _of_cases(names: set[str]) -> ColumnElement[bool]:
    return _c.series_new_id.in_(select(series.c.id).where(series.c.case.in_(names)))
