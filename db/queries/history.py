"""The one query for points, which reads the narrow columns into a frame, and finding windows of nights."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pydantic_core
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, Select, bindparam, func, literal, select, tuple_

from fusewatch.db.columns import Moment, from_json, in_batches
from fusewatch.db.document import Comparison, Run
from fusewatch.db.document.alert import Alert
from fusewatch.db.document.comparison import BENCHMARK_ID
from fusewatch.db.document.metrics import METRICS, RATE, Metric, is_custom, metric_named
from fusewatch.db.document.run import HISTORY_KINDS
from fusewatch.db.queries.alerts import read_alerts, read_progress
from fusewatch.db.queries.edits import read_repairs
from fusewatch.db.queries.runs import NEWEST_FIRST, find_run, runs_without_rows
from fusewatch.db.schema import METRIC_KEYS, alerts, builds, comparisons, details, runs, series, shards

# With those that say how to read the nights.
_JUDGED_KINDS = (*HISTORY_KINDS, "confirm", "yardstick")
_EARLIEST, _LATEST = datetime(2, 1, 1, tzinfo=UTC), datetime(9998, 12, 31, tzinfo=UTC)

Side = Literal["old", "new"]
SIDES: tuple[Side, Side] = ("old", "new")

_c = comparisons.c
_COLUMNS = {
    "id": _c.id,
    "run": _c.run_id,
    "row": _c.fingerprint,
    "series": _c.series_new_id,
    "old_series": _c.series_old_id,
    "build": _c.build_new_id,
    "old_build": _c.build_old_id,
    "speed": _c.speed,
    "accuracy": _c.accuracy,
    "position": _c.position,
    "tolerance_used": _c.tolerance_used,
    "has_metrics": _c.metrics.is_not(None),
    "rate_old": _c.rate_old,
    "rate_new": _c.rate_new,
    "rate_low_pct": _c.low_pct,
    "rate_high_pct": _c.high_pct,
    "rate_threshold_pct": _c.threshold_pct,
}
_INTEGERS = ["id", "run", "series", "old_series", "build", "old_build", "position"]
_UNKNOWN = [math.nan] * len(METRIC_KEYS)
_FLOATS = ["tolerance_used", *(f"{RATE.name}_{key}" for key in METRIC_KEYS)]


class Workload(NamedTuple):
    """Equal for series of one case that differ only in their variant or kind of machine."""

    batch: int | None
    precision: str | None
    shapes: str
    model_id: str | None
    threads: int | None


@dataclass(frozen=True, eq=False)
class Series:
    id: int
    fingerprint: str
    case: str
    variant: str
    variant_id: str | None
    machine_kind: str
    cpu: str | None
    workload: Workload

    @property
    def batch(self) -> int | None:
        return self.workload.batch

    @property
    def benchmark(self) -> str | None:
        """The name of the [[benchmark]] that it comes from, if it does."""
        model_id = self.workload.model_id or ""
        return model_id.removeprefix(BENCHMARK_ID) if model_id.startswith(BENCHMARK_ID) else None

    @property
    def names_no_result(self) -> bool:
        """Whether it bears a benchmark's own name, and not that of one of its results."""
        return bool(self.benchmark) and not self.case.startswith(f"{self.benchmark}/")

    @property
    def setup(self) -> tuple[str, int | None]:
        """The kind of machine and the threads, either of which a fault may depend on."""
        return self.machine_kind, self.workload.threads


@dataclass(frozen=True, eq=False)
class DatedRun:
    """A run without its rows."""

    id: int
    at: datetime
    document: Run


@dataclass(frozen=True, eq=False)
class Build:
    fingerprint: str
    runtime: str | None
    commit: str | None


class Span(NamedTuple):
    """The points of one series from `since` to before `until`, or only the `first` or `last` so many."""

    series: Series
    since: datetime | None = None
    until: datetime | None = None
    first: int | None = None
    last: int | None = None
    kinds: tuple[str, ...] = (*HISTORY_KINDS, "confirm")
    side: Side = "new"


@dataclass(frozen=True)
class Backlog:
    """What has been stored since the alerts were last updated."""

    revision: int
    # The time of the earliest run with a new row or a new confirmation, if there is one.
    since: datetime | None
    last_id: int


Columns = dict[str, NDArray[Any]]


class KeptPoints(dict[object, Columns]):
    """The points of the runs that were read last, since every page asks for the same few nights."""

    MOST_POINTS = 100_000
    _points = 0

    def add(self, key: object, columns: Columns) -> Columns:
        # A run weighs as much as a dozen points.
        self._points += len(columns["id"]) + 12
        if self._points > self.MOST_POINTS:
            self.clear()
            self._points = 0
        self[key] = columns
        return columns


class HistoryReader:
    """Serves one transaction. It leaves out a shard that is still running, which is judged when it ends."""

    def __init__(self, connection: Connection, kept: KeptPoints) -> None:
        self._connection, self._kept = connection, kept
        self._runs: dict[int, DatedRun] = {}
        self._builds: dict[int, Build] = {}
        self.repairs = read_repairs(connection)
        unfinished = select(runs.c.id).join(shards).where(shards.c.state == "running")
        self._running = {
            (run.id, shard.index)
            for run in self._found(unfinished.where(runs.c.kind.in_(_JUDGED_KINDS)))
            for shard in run.document.shards
            if shard.state == "running"
        }

    @cached_property
    def series(self) -> dict[int, Series]:
        names = ("id", "fingerprint", "case", "variant", "variant_id", "machine_kind", "cpu")
        query = select(*(series.c[name] for name in (*names, *Workload._fields))).order_by(series.c.id)
        return {
            row[0]: Series(*row[:7], workload=Workload(*row[7:]))  # type: ignore[misc]
            for row in self._connection.execute(query).all()
        }

    def points(
        self,
        of_runs: Collection[DatedRun] = (),
        variants: Collection[str] | None = None,
        spans: Iterable[Span] = (),
        metrics: Collection[Metric] | None = (RATE,),
    ) -> pd.DataFrame:
        """A line for each row that the runs have in these variants, or that lies in a span, in order of time.

        Runs, series and builds are objects. Each metric has the columns NAME_old, NAME_new, NAME_low_pct,
        NAME_high_pct and NAME_threshold_pct. Without `metrics`, those are ours and any of the rows' own.
        """
        costs = [metric.name for metric in metrics or METRICS.values() if metric is not RATE]
        parts, rows = list(self._of_runs(of_runs, variants, bool(costs))), list[Sequence[Any]]()
        for span in spans:
            bounds = {"since": span.since or _EARLIEST, "until": span.until or _LATEST}
            query = _select_span(bool(costs), span.kinds, span.side, span.last is not None)
            rows += self._finished(
                query, series=span.series.id, count=span.last or span.first or 2**30, **bounds
            )
        return self._frame([*parts, _as_columns(rows, bool(costs))], costs, with_custom=metrics is None)

    def whole_rows(self, ids: Sequence[int]) -> dict[int, Comparison]:
        return {
            id_: from_json(Comparison, document)
            for some in in_batches(ids)
            for id_, document in self._connection.execute(
                select(details).where(details.c.comparison_id.in_(some))
            )
        }

    def alerts(self, of: Collection[Series] | None = None, since: datetime | None = None) -> list[Alert]:
        """Those that began before `since` only if they are still on."""
        conditions: list[ColumnElement[bool]] = (
            [] if of is None else [alerts.c.series_id.in_([each.id for each in of])]
        )
        if since:
            conditions.append((alerts.c.dated_at >= since) | alerts.c.state.in_(("open", "acknowledged")))
        return read_alerts(self._connection, *conditions)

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
                times += [dated_at, *(self._confirmed_at(run_id) if kind == "confirm" else ())]
        return Backlog(revision, min(times, default=None), min([max(ends), *held_back]))

    def edited_since(self, since: datetime) -> Sequence[datetime]:
        """The times, from that one on, of the runs that were ever excluded."""
        edited = runs.c.run.in_(self.repairs.edited)
        return self._connection.scalars(select(runs.c.dated_at).where(edited, runs.c.dated_at >= since)).all()

    def has_backlog(self) -> bool:
        later = _c.id > read_progress(self._connection)[1]
        return bool(self._finished(select(_c.id).where(later, _c.kind.in_(HISTORY_KINDS)).limit(1)))

    def measured_since(self, since: datetime) -> set[int]:
        """The ids of the series with a point at or after that time."""
        later = (_c.series_new_id == series.c.id, _c.dated_at >= since, _c.kind.in_(_JUDGED_KINDS))
        return set(self._connection.scalars(select(series.c.id).where(select(_c.id).where(*later).exists())))

    def first_nights(self, of: Collection[Series]) -> dict[Series, datetime]:
        own = (_c.series_new_id.in_([each.id for each in of]), _c.kind.in_(HISTORY_KINDS))
        query = select(_c.series_new_id, func.min(_c.dated_at)).where(*own).group_by(_c.series_new_id)
        return {self.series[id_]: at for id_, at in self._connection.execute(query)}

    def machine_kinds(self) -> list[tuple[str, int | None, str]]:
        """The case, batch and kind of machine of each series, the latest to be measured first."""
        latest = select(func.max(_c.dated_at)).where(_c.series_new_id == series.c.id).scalar_subquery()
        query = select(series.c.case, series.c.batch, series.c.machine_kind).where(latest.is_not(None))
        rows = self._connection.execute(query.order_by(latest.desc(), series.c.id.desc()))
        return [(case, batch, kind) for case, batch, kind in rows]

    @cached_property
    def began_at(self) -> datetime | None:
        at: datetime | None = self._connection.scalar(
            select(func.min(runs.c.dated_at)).where(runs.c.kind.in_(HISTORY_KINDS))
        )
        return at

    def zoos(self) -> list[str | None]:
        """Every zoo with history, the latest to have a night first."""
        query = select(runs.c.zoo).where(*self._counted(HISTORY_KINDS)).group_by(runs.c.zoo)
        return list(self._connection.scalars(query.order_by(func.max(runs.c.dated_at).desc())))

    def find(self, run: str) -> DatedRun:
        return self._dated([find_run(self._connection, run)])[0]

    def between(
        self, kind: str, since: datetime | None = None, until: datetime | None = None
    ) -> list[DatedRun]:
        # A margin around a night may reach past the times that can be stored.
        within = runs.c.dated_at.between(max(since or _EARLIEST, _EARLIEST), min(until or _LATEST, _LATEST))
        return self._found(select(runs.c.id).where(*self._counted([kind]), within).order_by(runs.c.dated_at))

    def up_to(
        self, kinds: Collection[str], zoo: str | None, last: DatedRun | None, count: int
    ) -> list[DatedRun]:
        """Oldest first, ending with `last` or else with the latest."""
        query = select(runs.c.id).where(*self._counted(kinds), runs.c.zoo == zoo)
        if last:
            query = query.where(tuple_(runs.c.dated_at, runs.c.id) <= _place(last))
        return self._found(query.order_by(*NEWEST_FIRST).limit(count))[::-1]

    def spanned(self, earlier: DatedRun, later: DatedRun, count: int) -> list[DatedRun]:
        """The last runs of the later one's kind and zoo since the earlier, newest first, excluded or not."""
        own = (runs.c.kind == later.document.kind, runs.c.zoo == later.document.zoo)
        within = (runs.c.dated_at > earlier.at, tuple_(runs.c.dated_at, runs.c.id) <= _place(later))
        return self._found(select(runs.c.id).where(*own, *within).order_by(*NEWEST_FIRST).limit(count))

    def after(self, kinds: Collection[str], last: DatedRun, count: int) -> list[DatedRun]:
        later = tuple_(runs.c.dated_at, runs.c.id) > _place(last)
        query = select(runs.c.id).where(*self._counted(kinds), runs.c.zoo == last.document.zoo, later)
        return self._found(query.order_by(runs.c.dated_at, runs.c.id).limit(count))

    def latest(self, kind: str, count: int) -> list[DatedRun]:
        """Newest first, of any zoo."""
        return self._found(
            select(runs.c.id).where(*self._counted([kind])).order_by(*NEWEST_FIRST).limit(count)
        )

    def variants(self, of_runs: Collection[DatedRun]) -> set[tuple[str, str]]:
        """The old and the new side's, for each pair that they hold."""
        query = select(_c.series_old_id, _c.series_new_id).where(_c.run_id.in_([run.id for run in of_runs]))
        pairs = self._connection.execute(query.distinct())
        return {(self.series[old].variant, self.series[new].variant) for old, new in pairs}

    def _confirmed_at(self, run_id: int) -> Sequence[datetime]:
        """The time of the night that a run confirms, if that is stored yet."""
        night = self._dated([run_id])[0].document.confirms or ""
        return self._connection.scalars(select(runs.c.dated_at).where(runs.c.run == night)).all()

    def _counted(self, kinds: Collection[str]) -> list[ColumnElement[bool]]:
        return [runs.c.kind.in_(kinds), runs.c.run.not_in(self.repairs.excluded)]

    def _finished(self, query: Select[*tuple[Any, ...]], **parameters: object) -> Sequence[Sequence[Any]]:
        if self._running:
            # In SQL, so that they do not count towards a limit.
            query = query.where(tuple_(_c.run_id, _c.shard).not_in(self._running))
        return self._connection.execute(query, parameters).all()

    def _of_runs(
        self, of_runs: Collection[DatedRun], variants: Collection[str] | None, with_costs: bool
    ) -> Iterator[Columns]:
        query = _select_points(with_costs).where(_c.run_id == bindparam("run"))
        if variants is not None:
            # As a subquery for each row, which keeps the planner from walking a series through all time.
            query = query.where(_variant_of(_c.series_new_id).in_(variants))
        for some in in_batches([run.id for run in of_runs]):
            # Rows are only added, or replaced by an import, which also moves the alerts' revision on.
            revision, wanted = read_progress(self._connection)[0], variants and frozenset(variants)
            sizes = select(_c.run_id, func.count(), func.max(_c.id)).where(_c.run_id.in_(some))
            for run_id, *size in self._finished(sizes.group_by(_c.run_id)):
                key = (run_id, *size, revision, wanted, with_costs)
                if (columns := self._kept.get(key)) is None:
                    columns = self._kept.add(key, _as_columns(self._finished(query, run=run_id), with_costs))
                yield columns

    def _frame(self, parts: Sequence[Columns], costs: Sequence[str], with_custom: bool) -> pd.DataFrame:
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        found = sorted(self._dated(pd.unique(columns["run"]).tolist()), key=lambda run: (run.at, run.id))
        places = _looked_up(columns["run"], {run.id: place for place, run in enumerate(found)}, int)
        # Spans may overlap.
        once = np.unique(columns["id"], return_index=True)[1]
        order = once[np.lexsort((columns["position"][once], places[once]))]
        columns = {name: each[order] for name, each in columns.items()}
        self._load_builds(set(np.union1d(columns["build"], columns["old_build"]).tolist()))
        objects: dict[str, dict[int, Any]] = {
            "run": self._runs,
            "series": self.series,
            "old_series": self.series,
        }
        for name, known in (objects | {"build": self._builds, "old_build": self._builds}).items():
            columns[name] = _looked_up(columns[name], known, object)
        unpacked = _unpacked(columns.pop("metrics").tolist(), costs, with_custom) if costs else {}
        frame = {name: pd.Series(each, dtype=each.dtype, copy=False) for name, each in columns.items()}
        return pd.DataFrame(frame | unpacked, copy=False)

    def _found(self, ids: Select[Any]) -> list[DatedRun]:
        return self._dated(self._connection.scalars(ids).all())

    def _dated(self, run_ids: Sequence[int]) -> list[DatedRun]:
        for some in in_batches(list(set(run_ids).difference(self._runs))):
            documents = runs_without_rows(self._connection, some)
            query = select(runs.c.id, runs.c.dated_at).where(runs.c.id.in_(some))
            for run_id, dated_at in self._connection.execute(query):
                self._runs[run_id] = DatedRun(run_id, dated_at, documents[run_id])
        return [self._runs[run_id] for run_id in run_ids]

    def _load_builds(self, build_ids: set[int]) -> None:
        for some in in_batches(list(build_ids.difference(self._builds))):
            for row in self._connection.execute(select(builds).where(builds.c.id.in_(some))):
                self._builds[row.id] = Build(row.fingerprint, row.runtime, row.commit)


def metrics_in(frame: pd.DataFrame) -> list[Metric]:
    """The metrics that a frame of points has columns for."""
    return [
        metric_named(name.removesuffix("_low_pct")) for name in frame.columns if name.endswith("_low_pct")
    ]


def _select_points(with_costs: bool) -> Select[Any]:
    return select(*_COLUMNS.values(), *[_c.metrics] * with_costs)


@cache
def _select_span(with_costs: bool, kinds: tuple[str, ...], side: str, backwards: bool) -> Select[Any]:
    """Made once, since making a statement takes longer than running it."""
    query = _select_points(with_costs).where(
        _c[f"series_{side}_id"] == bindparam("series"),
        _c.kind.in_([literal(kind) for kind in kinds]),
        _c.dated_at >= bindparam("since"),
        _c.dated_at < bindparam("until"),
    )
    order = (_c.dated_at.desc(), _c.id.desc()) if backwards else (_c.dated_at, _c.id)
    return query.order_by(*order).limit(bindparam("count"))


def _as_columns(rows: Sequence[Sequence[Any]], with_costs: bool) -> Columns:
    names = [*_COLUMNS, *["metrics"] * with_costs]
    return {
        name: np.array(each, dtype=float if name in _FLOATS else int if name in _INTEGERS else object)
        for name, each in zip(names, zip(*rows, strict=True) if rows else [()] * len(names), strict=True)
    }


def _looked_up(ids: NDArray[Any], known: Mapping[int, object], dtype: type) -> NDArray[Any]:
    codes, distinct = pd.factorize(ids)
    return np.fromiter((known[each] for each in distinct.tolist()), dtype, len(distinct))[codes]


def _unpacked(
    packed: Sequence[str | None], names: Sequence[str], with_custom: bool
) -> dict[str, "pd.Series[float]"]:
    # As one text, which is parsed several times quicker than many.
    parsed = pydantic_core.from_json(f"[{','.join(each or '{}' for each in packed)}]")
    columns: dict[str, pd.Series[float]] = {}
    for name in [*names, *(sorted(filter(is_custom, set().union(*parsed))) if with_custom else ())]:
        values = np.full((len(METRIC_KEYS), len(parsed)), math.nan)
        if places := [at for at, each in enumerate(parsed) if name in each]:
            padded = [[*(own := parsed[at][name]), *_UNKNOWN[len(own) :]] for at in places]
            values[:, places] = np.array(padded, dtype=float).T
        columns |= {f"{name}_{key}": pd.Series(values[at], copy=False) for at, key in enumerate(METRIC_KEYS)}
    return columns


def _variant_of(series_id: ColumnElement[int]) -> ColumnElement[str]:
    return select(series.c.variant).where(series.c.id == series_id).scalar_subquery()


def _place(run: DatedRun) -> ColumnElement[tuple[object, ...]]:
    return tuple_(literal(run.at, Moment), literal(run.id))
