"""Finds one run and reads all of it."""

from sqlalchemy import Connection, func, select

from fusewatch.db.column_types import Name, escape
from fusewatch.db.document import Comparison, Run
from fusewatch.db.errors import InputError
from fusewatch.db.queries.states import NEWEST_FIRST, runs_without_rows
from fusewatch.db.schema import comparisons, details, runs
from fusewatch.db.stored_json import from_json

CANDIDATES_SHOWN = 3


def latest_run(connection: Connection) -> int | None:
    latest: int | None = connection.scalar(select(runs.c.id).order_by(*NEWEST_FIRST).limit(1))
    return latest


def run_named(connection: Connection, name: str) -> int | None:
    found: int | None = connection.scalar(select(runs.c.id).where(runs.c.run == name))
    return found


def find_run(connection: Connection, id_or_prefix: str) -> int:
    if (exact := run_named(connection, id_or_prefix)) is not None:
        return exact
    # LIKE would ignore case on one engine and not on the other.
    start = func.substr(runs.c.run, 1, len(escape(id_or_prefix)), type_=Name)
    query = select(runs.c.id, runs.c.run).where(start == id_or_prefix).limit(CANDIDATES_SHOWN)
    matches = connection.execute(query).all()
    if not matches:
        raise InputError(f"No run has an id that starts with {id_or_prefix!r}.")
    if len(matches) > 1:
        examples = ", ".join(sorted(repr(match.run) for match in matches))
        raise InputError(
            f"Several runs start with {id_or_prefix!r}, such as {examples}. Give more of the id."
        )
    return int(matches[0].id)


def read_run(connection: Connection, run_id: int) -> Run:
    query = (
        select(details.c.document)
        .join(comparisons)
        .where(comparisons.c.run_id == run_id)
        .order_by(comparisons.c.position, comparisons.c.id)
    )
    run = runs_without_rows(connection, [run_id])[run_id]
    run.rows = [from_json(Comparison, document) for document in connection.scalars(query)]
    return run
