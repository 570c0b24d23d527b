"""One import's transaction, in which what arrives can first be compared with what is stored."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, select

from fusewatch.db.columns import from_json
from fusewatch.db.document import Comparison, Run
from fusewatch.db.document.alert import Alert
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.edit import Edit
from fusewatch.db.queries.alerts import read_alerts, read_progress
from fusewatch.db.queries.edits import read_edits
from fusewatch.db.queries.runs import find_run, read_run
from fusewatch.db.schema import comparisons, details, runs, series, shards
from fusewatch.db.writes.alerts import AlertWriter, judge_again, set_progress
from fusewatch.db.writes.edits import add_edit, rows_of_edit
from fusewatch.db.writes.runs import RowWriter, add_run, chosen_rows, stored_rows

_c = comparisons.c


class StoredPart(NamedTuple):
    """What one shard of a run has stored so far."""

    run: str
    dated_at: datetime
    shard: int
    is_finished: bool
    # The fingerprints of its rows' ids, sorted.
    rows: list[str]
    # A fingerprint of their rates and verdicts, which differs if the same rows were measured twice.
    digest: str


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

    def row_count(self, run_id: str) -> int:
        query = select(func.count()).select_from(comparisons.join(runs)).where(runs.c.run == run_id)
        return self._connection.execute(query).scalar_one()

    def stored_cases(self) -> set[str]:
        return set(self._connection.scalars(select(series.c.case).distinct()))

    def remove_rows(self, run_id: str, row_ids: Sequence[str]) -> None:
        for chosen in chosen_rows(run_id, row_ids):
            ids = select(_c.id).where(chosen)
            self._connection.execute(delete(details).where(details.c.comparison_id.in_(ids)))
            self._connection.execute(delete(comparisons).where(chosen))
        # SQLite hands the highest ids out again, and rows that get them must not pass for judged.
        if (last_id := self._last_row()) < read_progress(self._connection)[1]:
            set_progress(self._connection, last_id)

    def add_run(self, run: Run, first_stored_at: datetime | None = None) -> bool:
        """Says whether it was new, or brought a new shard or row."""
        return add_run(self._connection, self._row_writer, run, first_stored_at)

    def add_alert(self, alert: Alert) -> bool:
        """Says whether it was new, or brought later findings or a decision."""
        return bool(AlertWriter(self._connection).add([alert]))

    def add_edit(self, edit: Edit) -> bool:
        """Says whether it was new."""
        return add_edit(self._connection, edit)

    def stored_parts(self, kinds: Collection[str]) -> list[StoredPart]:
        """Lists the shards of the runs of these kinds, without reading a document."""
        rows: defaultdict[int, dict[int, list[tuple[Any, ...]]]] = defaultdict(dict)
        states = {
            (each.run_id, each.shard): each.state
            for each in self._connection.execute(select(shards.c.run_id, shards.c.shard, shards.c.state))
        }
        for run_id, shard in states:
            rows[run_id][shard] = []
        values = (_c.rate_old, _c.rate_new, _c.threshold_pct, _c.speed, _c.accuracy)
        query = select(_c.run_id, _c.shard, _c.fingerprint, *values).where(_c.kind.in_(kinds))
        for run_id, shard, *row in self._connection.execute(query):
            rows[run_id].setdefault(shard, []).append(tuple(row))
        listed = select(runs.c.id, runs.c.run, runs.c.dated_at).where(runs.c.kind.in_(kinds))
        return [
            StoredPart(
                run,
                dated_at,
                shard,
                states.get((run_id, shard)) == "finished",
                sorted(row[0] for row in own),
                fingerprint(sorted(own)),
            )
            for run_id, run, dated_at in self._connection.execute(listed)
            for shard, own in (rows[run_id] or {1: []}).items()
        ]

    def whole_run(self, run_id: str) -> Run:
        return read_run(self._connection, find_run(self._connection, run_id))

    def stored_edits(self) -> list[Edit]:
        return read_edits(self._connection)

    def stored_alerts(self) -> list[Alert]:
        return read_alerts(self._connection)

    def is_judged(self, kinds: Collection[str]) -> bool:
        """Tells whether the alerts account for every edit, and every row of these kinds of run."""
        later = (_c.id > read_progress(self._connection)[1]) & _c.kind.in_(kinds)
        return self._connection.scalar(select(_c.id).where(later).limit(1)) is None

    def judge_only(self, unjudged: Iterable[StoredPart | Edit]) -> None:
        """Records that the alerts account for all that is stored, except these."""
        set_progress(self._connection, self._last_row())
        edits = self.stored_edits()
        for each in unjudged:
            if isinstance(each, Edit):
                rows = rows_of_edit(self._connection, each, edits[: edits.index(each)])
            else:
                rows = _c.run_id == find_run(self._connection, each.run)
            judge_again(self._connection, rows)

    def _last_row(self) -> int:
        return self._connection.scalar(select(func.max(_c.id))) or 0

    def next_moment(self, second: datetime) -> datetime:
        """A moment of that second that lies after every run of imported history in it."""
        within = runs.c.dated_at.between(second, second.replace(microsecond=999_999))
        last: datetime | None = self._connection.scalar(
            select(func.max(runs.c.dated_at)).where(runs.c.kind == "import", within)
        )
        return second if last is None else last + timedelta(microseconds=1)
