"""Stores rows, with the series and builds that they belong to."""

import json
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, Table, insert, select

from fusewatch.db.batches import in_batches
from fusewatch.db.document import Comparison, Machine, Result, Run
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.comparison import tolerance_used
from fusewatch.db.schema import builds, comparisons, details, series
from fusewatch.db.stored_json import to_json
from fusewatch.db.writes.runs import StoredRun

Measured = tuple[Comparison, Machine]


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
                **self._links(row, run.threads, machine),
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
        "compile_s_old": row.old.compile_s,
        "compile_s_new": row.new.compile_s,
        "peak_memory_mb_old": row.old.peak_memory_mb,
        "peak_memory_mb_new": row.new.peak_memory_mb,
        "tolerance_used": tolerance_used(row.outputs),
    }
