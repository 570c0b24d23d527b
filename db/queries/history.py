"""Reads series over time, from the narrow columns alone."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, bindparam, func, select, tuple_

from fusewatch.db.columns import from_json, in_batches
from fusewatch.db.document import Accuracy, Comparison, Run, Speed
from fusewatch.db.document.alert import Alert, Night
from fusewatch.db.queries.alerts import read_alerts, read_progress
from fusewatch.db.queries.runs import runs_without_rows
from fusewatch.db.schema import builds, comparisons, details, runs, series, shards

# The runs whose rows stand in a series, and those that say how to read them.
HISTORY_KINDS = ("nightly", "import")
_JUDGED_KINDS = (*HISTORY_KINDS, "confirm", "yardstick")


@dataclass(frozen=True)
class Series:
    id: int
    fingerprint: str
    case: str
    batch: int | None
    variant: str
    variant_id: str | None
    machine_kind: str
    cpu: str | None
    # Equal for series that differ only in their variant or kind of machine.
    workload: tuple[object, ...]


@dataclass(frozen=True, eq=False)
class DatedRun:
    """A run without its rows."""

    at: datetime
    document: Run


class Build(NamedTuple):
    fingerprint: str
    runtime: str | None
    commit: str | None


class Point(NamedTuple):
    """A row, as history sees it."""

    series: Series
    run: DatedRun
    old: Build
    new: Build
    # The fingerprint of its id.
    row: str
    speed: Speed
    accuracy: Accuracy
    threshold_pct: float
    rate_old: float | None
    rate_new: float | None
    compile_s_old: float | None
    compile_s_new: float | None
    peak_memory_mb_old: float | None
    peak_memory_mb_new: float | None
    low_pct: float | None = None
    high_pct: float | None = None
    tolerance_used: float | None = None

    @property
    def night(self) -> Night:
        run = self.run.document
        commit = self.new.commit or run.commit
        return Night(run=run.run, at=self.run.at, commit=commit, runtime=self.new.runtime)


@dataclass(frozen=True)
class Backlog:
    """What has been stored since the alerts were last updated."""

    revision: int
    # The time of the earliest run with a new row, if there is one.
    since: datetime | None
    last_id: int


# The fields of a point that are columns of the same name.
FIGURES = Point._fields[Point._fields.index("speed") :]

_c = comparisons.c
# What lies between a point's series and its figures.
ROW_LINKS = (_c.run_id, _c.build_old_id, _c.build_new_id, _c.fingerprint)
POINTS = select(_c.series_new_id, *ROW_LINKS, *(_c[name] for name in FIGURES))
_OF_SERIES = POINTS.where(_c.series_new_id == bindparam("series"), _c.kind.in_((*HISTORY_KINDS, "confirm")))
_LATER = _OF_SERIES.where(_c.dated_at >= bindparam("since")).order_by(_c.dated_at, _c.id)
_LATEST = _OF_SERIES.order_by(_c.dated_at.desc(), _c.id.desc()).limit(bindparam("count"))
_EARLIER = _LATEST.where(_c.dated_at < bindparam("since"))


class HistoryReader:
    """Serves one transaction. It leaves out a shard that is still running, which is judged when it ends."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._runs: dict[int, DatedRun] = {}
        self._builds: dict[int, Build] = {}
        self._series: dict[int, Series] = {}
        unfinished = select(runs.c.id).join(shards).where(shards.c.state == "running")
        self._load_runs(connection.scalars(unfinished.where(runs.c.kind.in_(_JUDGED_KINDS))))
        self._running = {
            (run_id, shard.index)
            for run_id, run in self._runs.items()
            for shard in run.document.shards
            if shard.state == "running"
        }

    def alerts(self) -> list[Alert]:
        return read_alerts(self._connection)

    def backlog(self) -> Backlog:
        revision, judged_up_to = read_progress(self._connection)
        query = (
            select(_c.run_id, _c.shard, _c.kind, _c.dated_at, func.min(_c.id), func.max(_c.id))
            .where(_c.id > judged_up_to)
            # With the run first, SQLite would walk that index over all of history.
            .group_by(_c.kind, _c.dated_at, _c.run_id, _c.shard)
        )
        times, ends, held_back = [], [judged_up_to], []
        for run_id, shard, kind, dated_at, first_id, last_id in self._connection.execute(query):
            ends.append(last_id)
            if (run_id, shard) in self._running:
                held_back.append(first_id - 1)
            elif kind in _JUDGED_KINDS:
                times.append(dated_at)
        return Backlog(revision, min(times, default=None), min([max(ends), *held_back]))

    def cases(self) -> dict[str, list[Series]]:
        found = defaultdict(list)
        for row in self._connection.execute(select(series).order_by(series.c.id)):
            workload = (row.batch, row.precision, row.shapes, row.model_id, row.threads)
            self._series[row.id] = Series(
                *(row.id, row.fingerprint, row.case, row.batch, row.variant, row.variant_id),
                *(row.machine_kind, row.cpu, workload),
            )
            found[row.case].append(self._series[row.id])
        return found

    def machine_kinds(self) -> list[tuple[str, int | None, str]]:
        """The case, batch and kind of machine of each series, the latest to be measured first."""
        latest = select(func.max(_c.dated_at)).where(_c.series_new_id == series.c.id).scalar_subquery()
        query = select(series.c.case, series.c.batch, series.c.machine_kind).where(latest.is_not(None))
        rows = self._connection.execute(query.order_by(latest.desc(), series.c.id.desc()))
        return [(case, batch, kind) for case, batch, kind in rows]

    def points_since(self, of: Series, since: datetime, count: int | None = None) -> list[Point]:
        """In order of time, with the rows of confirmations among them."""
        query = _LATER if count is None else _LATER.limit(count)
        return self._points(query, series=of.id, since=since)

    def points_before(self, of: Series, since: datetime | None, count: int) -> list[Point]:
        """The last `count` of them, in order of time. With no time, the latest of all."""
        return self._points(_EARLIER if since else _LATEST, series=of.id, since=since, count=count)[::-1]

    def ties(self) -> dict[int, list[Point]]:
        """The rows that measured one yardstick against another, by series. Call `cases` first."""
        moves = select(runs.c.id).where(runs.c.kind == "yardstick")
        query = POINTS.where(_c.run_id.in_(moves)).order_by(_c.dated_at, _c.id)
        found = defaultdict(list)
        for point in self._points(query):
            found[point.series.id].append(point)
        return found

    def complete_nightlies(self, since: datetime) -> list[DatedRun]:
        query = select(runs.c.id).where(runs.c.kind == "nightly", runs.c.dated_at >= since)
        run_ids = self._connection.scalars(query).all()
        self._load_runs(run_ids)
        return [self._runs[run_id] for run_id in run_ids if self._runs[run_id].document.complete]

    def whole_row(self, point: Point) -> Comparison:
        query = select(details.c.document).select_from(details.join(comparisons).join(runs))
        query = query.where(runs.c.run == point.run.document.run, _c.fingerprint == point.row)
        return from_json(Comparison, self._connection.execute(query).scalar_one())

    def _points(self, query: Select[Any], **parameters: object) -> list[Point]:
        """`query` selects the columns of POINTS."""
        if self._running:
            # In SQL, so that they do not count towards a limit.
            query = query.where(tuple_(_c.run_id, _c.shard).not_in(self._running))
        rows: Sequence[Sequence[Any]] = self._connection.execute(query, parameters).all()
        self._load_runs(row[1] for row in rows)
        self._load_builds(build_id for row in rows for build_id in row[2:4])
        return [
            Point(self._series[series_id], self._runs[run_id], self._builds[old], self._builds[new], *rest)
            for series_id, run_id, old, new, *rest in rows
        ]

    def _load_runs(self, run_ids: Iterable[int]) -> None:
        for some in in_batches(list(set(run_ids).difference(self._runs))):
            documents = runs_without_rows(self._connection, some)
            query = select(runs.c.id, runs.c.dated_at).where(runs.c.id.in_(some))
            for run_id, dated_at in self._connection.execute(query):
                self._runs[run_id] = DatedRun(dated_at, documents[run_id])

    def _load_builds(self, build_ids: Iterable[int]) -> None:
        for some in in_batches(list(set(build_ids).difference(self._builds))):
            for row in self._connection.execute(select(builds).where(builds.c.id.in_(some))):
                self._builds[row.id] = Build(row.fingerprint, row.runtime, row.commit)
