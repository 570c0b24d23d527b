"""Stores repairs of history, and has the alerts judge again what they touch."""

from sqlalchemy import ColumnElement, Connection, insert, select

from fusewatch.db.columns import to_json
from fusewatch.db.document.edit import Edit, Repairs
from fusewatch.db.errors import InputError
from fusewatch.db.queries.edits import (
    REPAIRED_KINDS,
    night_with_both_names,
    of_cases,
    read_edits,
    read_repairs,
)
from fusewatch.db.schema import comparisons, edits, runs
from fusewatch.db.writes.alerts import judge_again

_c = comparisons.c


def add_edit(connection: Connection, edit: Edit) -> bool:
    """Says whether it was new."""
    earlier = read_edits(connection)
    if edit in earlier:
        return False
    judge_again(connection, rows_of_edit(connection, edit, earlier))
    connection.execute(insert(edits), {"document": to_json(edit)})
    return True


def rows_of_edit(connection: Connection, edit: Edit, earlier: list[Edit]) -> ColumnElement[bool]:
    """Selects the comparisons that it touches. Raises InputError if its run or case is not stored."""
    if edit.action == "rename":
        return _rows_of_rename(connection, edit, Repairs(earlier), Repairs([*earlier, edit]))
    return _rows_of_run(connection, edit.subject)


def _rows_of_run(connection: Connection, run: str) -> ColumnElement[bool]:
    found = connection.execute(select(runs.c.id, runs.c.kind).where(runs.c.run == run)).first()
    if found is None:
        raise InputError(f"No run has the id {run!r}.")
    if found.kind not in REPAIRED_KINDS:
        raise InputError(f"Run {run!r} is of the kind {found.kind!r}, which is no part of history.")
    return _c.run_id == int(found.id)


def _rows_of_rename(
    connection: Connection, edit: Edit, before: Repairs, after: Repairs
) -> ColumnElement[bool]:
    if not connection.scalar(select(_c.id).where(of_cases(before.names_of(edit.subject))).limit(1)):
        raise InputError(f"No case is named {edit.subject!r}.")
    return of_cases(before.names_of(edit.subject) | after.names_of(edit.subject))


def refuse_two_cases(connection: Connection, edit: Edit) -> None:
    """Refuses a rename where one night measured both names."""
    if run := night_with_both_names(connection, read_repairs(connection), edit):
        raise InputError(
            f"Run {run} measured both {edit.subject!r} and {edit.new_name!r}, so they are two cases."
        )
