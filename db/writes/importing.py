"""One import's transaction, in which what arrives can first be compared with what is stored."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection, delete, func, select

from fusewatch.db.columns import from_json
from fusewatch.db.document import Comparison, Run
from fusewatch.db.document.alert import Alert
from fusewatch.db.document.edit import Edit
from fusewatch.db.queries.alerts import read_progress
from fusewatch.db.schema import comparisons, details, runs
from fusewatch.db.writes.alerts import AlertWriter, set_progress
from fusewatch.db.writes.edits import add_edit
from fusewatch.db.writes.runs import RowWriter, add_run, chosen_rows, stored_rows


class Importing:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._row_writer = RowWriter(connection)

    def stored_run(self, run_id: str) -> Run | None:
        """As it first arrived, without its rows."""
        document = self._connection.scalar(select(runs.c.document).where(runs.c.run == run_id))
        return None if document is None else from_json(Run, document)

    def stored_rows(self, run_id: str, row_ids: Sequence[str]) -> dict[str, Comparison]:
        return stored_rows(self._connection, run_id, row_ids)

    def remove_rows(self, run_id: str, row_ids: Sequence[str]) -> None:
        for chosen in chosen_rows(run_id, row_ids):
            ids = select(comparisons.c.id).where(chosen)
            self._connection.execute(delete(details).where(details.c.comparison_id.in_(ids)))
            self._connection.execute(delete(comparisons).where(chosen))
        # SQLite hands the highest ids out again, and rows that get them must not pass for judged.
        last_id = self._connection.scalar(select(func.max(comparisons.c.id))) or 0
        if last_id < read_progress(self._connection)[1]:
            set_progress(self._connection, last_id)

    def add_run(self, run: Run, first_stored_at: datetime | None = None) -> bool:
        """Says whether it was new, or brought a new shard or row."""
        return add_run(self._connection, self._row_writer, run, first_stored_at)

    def add_alert(self, alert: Alert) -> bool:
        """Says whether it was new, or brought a decision."""
        return bool(AlertWriter(self._connection).add([alert]))

    def add_edit(self, edit: Edit) -> bool:
        """Says whether it was new."""
        return add_edit(self._connection, edit)

    def next_moment(self, second: datetime) -> datetime:
        """A moment of that second that lies after every run of imported history in it."""
        within = runs.c.dated_at.between(second, second.replace(microsecond=999_999))
        last: datetime | None = self._connection.scalar(
            select(func.max(runs.c.dated_at)).where(runs.c.kind == "import", within)
        )
        return second if last is None else last + timedelta(microseconds=1)
