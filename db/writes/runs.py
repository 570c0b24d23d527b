"""Stores a run's own fields and its shards."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, delete, func, insert, select, update

from fusewatch.db.document import Run, Shard
from fusewatch.db.errors import InputError
from fusewatch.db.platforms import platform_of
from fusewatch.db.schema import runs, shards
from fusewatch.db.stored_json import from_json, to_json

MAX_RUN_ID_LENGTH = 200
SHARED_BY_SHARDS = ("kind", "shard_count")


@dataclass(frozen=True)
class StoredRun:
    id: int
    dated_at: datetime
    is_new: bool


def store_run(connection: Connection, run: Run, first_stored_at: datetime | None = None) -> StoredRun:
    """A run that is stored already keeps its fields, and gains the notes that it lacks."""
    if not 0 < len(run.run) <= MAX_RUN_ID_LENGTH:
        raise InputError(f"A run's id must have 1 to {MAX_RUN_ID_LENGTH} characters, not {len(run.run)}.")
    query = select(runs.c.id, runs.c.dated_at, runs.c.document).where(runs.c.run == run.run)
    if found := connection.execute(query).first():
        _join(connection, found.id, from_json(Run, found.document), run)
        return StoredRun(found.id, found.dated_at, is_new=False)
    dated_at = run.started_at or first_stored_at or datetime.now(UTC)
    values = {
        "run": run.run,
        "kind": run.kind,
        "dated_at": dated_at,
        "zoo": run.zoo,
        "commit": run.commit,
        "pull_request": run.pull_request.number if run.pull_request else None,
        "as_given": True,
        "document": to_json(run, exclude={"rows"}),
    }
    run_id = connection.execute(insert(runs).returning(runs.c.id), values).scalar_one()
    return StoredRun(run_id, dated_at, is_new=True)


def store_shard(connection: Connection, run_id: int, shard: Shard, **columns: object) -> None:
    """Takes the place of the shard of that index. Its rows stay."""
    connection.execute(delete(shards).where(shards.c.run_id == run_id, shards.c.shard == shard.index))
    values = {"run_id": run_id, "shard": shard.index, "state": shard.state, "document": to_json(shard)}
    connection.execute(insert(shards).values(heartbeat_at=func.current_timestamp()), values | columns)


def derive_state_from_shards(connection: Connection, run_id: int) -> None:
    connection.execute(update(runs).where(runs.c.id == run_id).values(as_given=False))


def _join(connection: Connection, run_id: int, stored: Run, run: Run) -> None:
    for field in SHARED_BY_SHARDS:
        if getattr(stored, field) != getattr(run, field):
            raise InputError(
                f"Run {run.run!r} is stored with {field} {getattr(stored, field)!r}, "
                f"so one with {getattr(run, field)!r} cannot join it."
            )
    _refuse_another_platform(connection, run_id, stored, run)
    known = set(stored.notes)
    if notes := [note for note in run.notes if note not in known]:
        stored.notes += notes
        document = to_json(stored, exclude={"rows"})
        connection.execute(update(runs).where(runs.c.id == run_id).values(document=document))


def _refuse_another_platform(connection: Connection, run_id: int, stored: Run, run: Run) -> None:
    documents = connection.scalars(select(shards.c.document).where(shards.c.run_id == run_id))
    known = _platforms(stored, [from_json(Shard, document) for document in documents])
    if known and (others := _platforms(run, run.shards) - known):
        raise InputError(
            f"Run {run.run!r} was measured on {min(known)!r}, so a part from {min(others)!r} cannot join it."
        )


def _platforms(run: Run, parts: list[Shard]) -> set[str]:
    return set(filter(None, map(platform_of, [run.machine, *(shard.machine for shard in parts)])))
