"""All that is stored, as it was at one moment, a run at a time."""

from collections.abc import Iterator
from datetime import datetime

from sqlalchemy import Connection, select

from fusewatch.db.document import Run
from fusewatch.db.document.alert import Alert
from fusewatch.db.queries.alerts import read_alerts
from fusewatch.db.queries.runs import read_run
from fusewatch.db.schema import runs


class Snapshot:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def runs(self) -> Iterator[tuple[Run, datetime]]:
        """Oldest first, each with the time that it is sorted by."""
        query = select(runs.c.id, runs.c.dated_at).order_by(runs.c.dated_at, runs.c.id)
        for run_id, dated_at in self._connection.execute(query).all():
            yield read_run(self._connection, run_id), dated_at

    def alerts(self) -> list[Alert]:
        return read_alerts(self._connection)
