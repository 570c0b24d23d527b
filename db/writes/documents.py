"""Stores runs that arrive whole, as imports and uploads do."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, select

from fusewatch.db.batches import in_batches
from fusewatch.db.document import Comparison, Run
from fusewatch.db.document.base import fingerprint
from fusewatch.db.errors import InputError
from fusewatch.db.schema import comparisons, details, runs, shards
from fusewatch.db.stored_json import from_json
from fusewatch.db.writes.rows import RowWriter
from fusewatch.db.writes.runs import StoredRun, derive_state_from_shards, store_run, store_shard


def add_runs(connection: Connection, documents: Iterable[Run]) -> int:
    row_writer, added = RowWriter(connection), 0
    for run in documents:
        refuse_differing_rows(connection, run)
        added += add_run(connection, row_writer, run)
    return added


def refuse_differing_rows(connection: Connection, run: Run) -> None:
    """Storing passes over a row whose id is stored, which is harmless only if it is the same row."""
    known = stored_rows(connection, run.run, [row.id for row in run.rows])
    for row in run.rows:
        if known.get(row.id, row) != row:
            raise InputError(f"Run {run.run!r} already holds another result for {row.case!r}.")


def stored_rows(connection: Connection, run_id: str, row_ids: Sequence[str]) -> dict[str, Comparison]:
    query = select(details.c.document).join(comparisons)
    rows = (
        from_json(Comparison, document)
        for chosen in chosen_rows(run_id, row_ids)
        for document in connection.scalars(query.where(chosen))
    )
    return {row.id: row for row in rows}


def chosen_rows(run_id: str, row_ids: Sequence[str]) -> Iterator[ColumnElement[bool]]:
    of_run = comparisons.c.run_id == select(runs.c.id).where(runs.c.run == run_id).scalar_subquery()
    for part in in_batches(row_ids):
        yield of_run & comparisons.c.fingerprint.in_([fingerprint(row_id) for row_id in part])


def add_run(
    connection: Connection, row_writer: RowWriter, run: Run, first_stored_at: datetime | None = None
) -> bool:
    """Says whether it was new, or brought a new shard or row."""
    _refuse_repeats(run, "row", (row.id for row in run.rows))
    _refuse_repeats(run, "shard", (shard.index for shard in run.shards))
    stored = store_run(connection, run, first_stored_at)
    new_shards = _add_shards(connection, stored, run)
    new_rows = row_writer.add(stored, run)
    return bool(stored.is_new or new_shards or new_rows)


def _refuse_repeats(run: Run, noun: str, names: Iterable[str | int]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"Run {run.run!r} has {noun} {name!r} {count} times.")


def _add_shards(connection: Connection, stored: StoredRun, run: Run) -> int:
    """The jobs of a CI matrix upload a shard each, and a resumed one uploads its shard again."""
    query = select(shards.c.shard, shards.c.state).where(shards.c.run_id == stored.id)
    states = {row.shard: row.state for row in connection.execute(query)}
    news = [
        shard
        for shard in run.shards
        if shard.index not in states or (shard.state == "finished" and states[shard.index] != "finished")
    ]
    for shard in news:
        store_shard(connection, stored.id, shard, finished_at=run.finished_at)
    if news and not stored.is_new:
        derive_state_from_shards(connection, stored.id)
    return len(news)
