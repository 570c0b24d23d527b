"""Stores runs, their shards and their rows, with the series and builds that the rows belong to."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Connection, Table, delete, func, insert, select, update

from fusewatch.db.columns import from_json, in_batches, to_json
from fusewatch.db.document import Comparison, Machine, Result, Run, Shard
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.comparison import tolerance_used
from fusewatch.db.document.machine import platform_of
from fusewatch.db.document.metrics import RATE
from fusewatch.db.errors import InputError
from fusewatch.db.schema import METRIC_KEYS, builds, comparisons, details, runs, series, shards

MAX_RUN_ID_LENGTH = 200
SHARED_BY_SHARDS = ("kind", "shard_count")

Measured = tuple[Comparison, Machine]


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


class RowWriter:
    """Serves one transaction, since the ids that it remembers would not outlive a rollback."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._series_ids: dict[tuple[object, ...], int] = {}
        self._build_ids: dict[tuple[object, ...], int] = {}

    def add(self, stored: StoredRun, run: Run) -> int:
        """Adds those of `run.rows` whose id the stored run lacks, and says how many."""
        added = 0
        for measured in in_batches(run.rows_with_machines()):
            if rows := self._not_stored(stored, measured):
                self._insert(stored, run, rows)
                added += len(rows)
        return added

    def _not_stored(self, stored: StoredRun, rows: Sequence[Measured]) -> dict[str, Measured]:
        by_fingerprint = {fingerprint(row.id): (row, machine) for row, machine in rows}
        query = select(comparisons.c.fingerprint).where(
            comparisons.c.run_id == stored.id, comparisons.c.fingerprint.in_(by_fingerprint)
        )
        for known in self._connection.scalars(query):
            del by_fingerprint[known]
        return by_fingerprint

    def _insert(self, stored: StoredRun, run: Run, rows: Mapping[str, Measured]) -> None:
        # First, so that a row which is no valid JSON is refused as such.
        documents = {key: to_json(row) for key, (row, _) in rows.items()}
        of_run = {"run_id": stored.id, "kind": run.kind, "dated_at": stored.dated_at}
        values = [
            {
                "fingerprint": key,
                **of_run,
                **_figures(row),
                **self._links(row, row.threads or run.threads, machine),
            }
            for key, (row, machine) in rows.items()
        ]
        statement = insert(comparisons).returning(comparisons.c.id, comparisons.c.fingerprint)
        inserted = self._connection.execute(statement, values).all()
        self._connection.execute(
            insert(details), [{"comparison_id": id_, "document": documents[key]} for id_, key in inserted]
        )

    def _links(self, row: Comparison, threads: int | None, machine: Machine) -> dict[str, int]:
        of_row = {
            "case": row.case,
            "batch": row.batch,
            "precision": row.precision,
            "shapes": json.dumps(row.shapes, sort_keys=True),
            "threads": threads,
            "machine_kind": machine.kind,
            "cpu": machine.cpu,
            "device": machine.device,
        }
        return {
            "series_old_id": self._id(series, self._series_ids, of_row | _series_of(row.old)),
            "series_new_id": self._id(series, self._series_ids, of_row | _series_of(row.new)),
            "build_old_id": self._id(builds, self._build_ids, _build_of(row.old)),
            "build_new_id": self._id(builds, self._build_ids, _build_of(row.new)),
        }

    def _id(self, table: Table, known: dict[tuple[object, ...], int], values: Mapping[str, object]) -> int:
        identity = tuple(values.values())
        if identity not in known:
            key = fingerprint(values)
            found = self._connection.scalar(select(table.c.id).where(table.c.fingerprint == key))
            if found is None:
                statement = insert(table).returning(table.c.id)
                found = self._connection.execute(statement, {"fingerprint": key, **values}).scalar_one()
            known[identity] = found
        return known[identity]


def _series_of(result: Result) -> dict[str, object]:
    return {"model_id": result.model_id, "variant": result.variant, "variant_id": result.variant_id}


def _build_of(result: Result) -> dict[str, object]:
    return {"build": result.build, "runtime": result.runtime, "commit": result.commit}


def _packed_metrics(row: Comparison) -> str | None:
    values = {}
    for name, change in row.metrics.items():
        if name != RATE.name:
            keys = METRIC_KEYS[:2] if change.threshold_pct is None else METRIC_KEYS
            values[name] = [getattr(change, key) for key in keys]
    return json.dumps(values, separators=(",", ":")) if values else None


def _figures(row: Comparison) -> dict[str, object]:
    return {
        "position": row.position,
        "shard": row.shard,
        "speed": row.speed,
        "accuracy": row.accuracy,
        "verdict": row.standing,
        "rate_old": row.rate_old,
        "rate_new": row.rate_new,
        "diff_pct": row.diff_pct,
        "low_pct": row.low_pct,
        "high_pct": row.high_pct,
        "threshold_pct": row.threshold_pct,
        "metrics": _packed_metrics(row),
        "tolerance_used": tolerance_used(row.outputs),
    }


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
