"""Stores a shard row by row, while it is measured."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from sqlalchemy import Update, func, select, update

from fusewatch.db import liveness
from fusewatch.db.columns import from_json
from fusewatch.db.document import Comparison, Run, Shard
from fusewatch.db.engines import Connections
from fusewatch.db.errors import InputError, JobError
from fusewatch.db.schema import comparisons, details, shards
from fusewatch.db.writes.runs import (
    RowWriter,
    StoredRun,
    derive_state_from_shards,
    refuse_differing_rows,
    store_run,
    store_shard,
)


class Recorder:
    def __init__(
        self, connections: Connections, stored: StoredRun, run: Run, shard: Shard, stored_ids: set[str]
    ) -> None:
        self._connections = connections
        self._stored = stored
        self._run = run
        self._shard = shard
        # The ids of this shard's rows, those of earlier attempts included.
        self.stored_ids = stored_ids

    def add(self, row: Comparison) -> None:
        """Commits the row, as one of this shard. Of a row that is added twice, the first stays.

        Raises InputError if another job has stored a different one under its id meanwhile.
        """
        rows = [row.model_copy(update={"shard": self._shard.index})]
        part = self._run.model_copy(update={"rows": rows, "shards": [self._shard]})
        with self._connections.writing() as connection:
            if row.id not in self.stored_ids:
                refuse_differing_rows(connection, part)
            RowWriter(connection).add(self._stored, part)
        self.stored_ids.add(row.id)


@contextmanager
def recording(connections: Connections, run: Run, shard: Shard) -> Iterator[Recorder]:
    if run.rows:
        raise ValueError("A recording starts without rows. Give them to the recorder.")
    if not 1 <= shard.index <= run.shard_count:
        raise InputError(f"There is no shard {shard.index} in a run of {run.shard_count}.")
    owner = uuid.uuid4().hex
    with connections.writing() as connection:
        stored = store_run(connection, run)
        running = shard.model_copy(update={"state": "running"})
        store_shard(connection, stored.id, running, recorder=owner, **liveness.this_process())
        derive_state_from_shards(connection, stored.id)
        earlier_rows = (
            select(details.c.document)
            .join(comparisons)
            .where(comparisons.c.run_id == stored.id, comparisons.c.shard == shard.index)
        )
        stored_ids = {from_json(Comparison, document).id for document in connection.scalars(earlier_rows)}

    # Once a later attempt has taken the shard over, this matches nothing.
    own_shard = update(shards).where(shards.c.run_id == stored.id, shards.c.recorder == owner)
    try:
        with _heartbeat(connections, own_shard):
            yield Recorder(connections, stored, run, shard, stored_ids)
    except BaseException:
        # The first fault is the one to report, and the shard reads as interrupted once this process ends.
        with suppress(JobError):
            _execute(connections, own_shard.values(state="interrupted"))
        raise
    _execute(connections, own_shard.values(state="finished", finished_at=datetime.now(UTC)))


@contextmanager
def _heartbeat(connections: Connections, own_shard: Update) -> Iterator[None]:
    stopped = threading.Event()

    def beat() -> None:
        while not stopped.wait(liveness.HEARTBEAT_S):
            # The database may be back in time for the next row, which reports it if not.
            with suppress(JobError):
                # By the database's clock, on which writer and reader agree.
                _execute(connections, own_shard.values(heartbeat_at=func.current_timestamp()))

    thread = threading.Thread(target=beat, name="fusewatch-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def _execute(connections: Connections, statement: Update) -> None:
    with connections.single_statement() as connection:
        connection.execute(statement)
