"""Finds runs by their kind or commit, such as those that can be the sides of a comparison."""

from sqlalchemy import ColumnElement, Connection, func, select

from fusewatch.db.column_types import Label, Name, escape
from fusewatch.db.document import Run, RunKind
from fusewatch.db.errors import InputError
from fusewatch.db.queries.one_run import find_run, run_named
from fusewatch.db.queries.states import NEWEST_FIRST, runs_without_rows
from fusewatch.db.schema import runs

# These measure a few rows, or another build than their commit's, so any other run of the commit goes first.
_PARTIAL_KINDS = ("confirm", "yardstick", "explain", "bisect")
RUNS_LOOKED_BACK = 50


def find_run_or_commit(connection: Connection, name: str) -> int:
    """A run's id, or a commit, which means its latest measurement. The start of either will do."""
    if (exact := run_named(connection, name)) is not None:
        return exact
    if (measured := _latest_where(connection, runs.c.commit == name)) is not None:
        return measured
    length = len(escape(name))
    starts = func.substr(runs.c.commit, 1, length, type_=Label) == name
    commits = connection.scalars(select(runs.c.commit).where(starts).distinct().limit(2)).all()
    is_run = select(runs.c.id).where(func.substr(runs.c.run, 1, length, type_=Name) == name).limit(1)
    meanings = len(commits) + len(connection.scalars(is_run).all())
    if meanings == 0:
        raise InputError(f"No run has an id or a commit that starts with {name!r}.")
    if meanings > 1:
        raise InputError(f"Several runs or commits start with {name!r}. Give more of it.")
    return _latest_where(connection, starts) or find_run(connection, name)


def _latest_where(connection: Connection, condition: ColumnElement[bool]) -> int | None:
    query = select(runs.c.id).where(condition).order_by(runs.c.kind.in_(_PARTIAL_KINDS), *NEWEST_FIRST)
    found: int | None = connection.scalar(query.limit(1))
    return found


def run_before(connection: Connection, run: Run) -> Run | None:
    """The last earlier run of its kind, zoo, kind of machine and thread count, without its rows."""
    at = select(runs.c.dated_at).where(runs.c.run == run.run)
    earlier = (runs.c.kind == run.kind, runs.c.dated_at < connection.scalar(at))
    for other in _newest(connection, RUNS_LOOKED_BACK, *earlier):
        if (other.zoo, other.machine.kind, other.threads) == (run.zoo, run.machine.kind, run.threads):
            return other
    return None


def latest_of_kind(connection: Connection, kind: RunKind, limit: int) -> list[Run]:
    return _newest(connection, limit, runs.c.kind == kind)


def run_choices(connection: Connection, limit: int) -> list[Run]:
    return _newest(connection, limit, runs.c.kind.not_in(("confirm", "yardstick")))


def _newest(connection: Connection, limit: int, *conditions: ColumnElement[bool]) -> list[Run]:
    """Newest first, without their rows."""
    ids = connection.scalars(select(runs.c.id).where(*conditions).order_by(*NEWEST_FIRST).limit(limit)).all()
    found = runs_without_rows(connection, ids)
    return [found[run_id] for run_id in ids]
