"""Reads history across cases, a window of nights at a time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, func, literal, select, tuple_

from fusewatch.db.columns import Moment
from fusewatch.db.document import Run, RunKind
from fusewatch.db.document.alert import Alert
from fusewatch.db.queries.alerts import read_alerts
from fusewatch.db.queries.history import HISTORY_KINDS, POINTS, DatedRun, HistoryReader, Point
from fusewatch.db.queries.runs import NEWEST_FIRST, find_run, read_run
from fusewatch.db.schema import alerts, comparisons, runs, series

UNFUSED = "unfused"
# How far back to look for a run that measured `unfused`, so that a history without one is not read whole.
RUNS_SEARCHED = 60
# A night's confirmations, and a shard's move of the yardstick, start within this of the night itself.
_NIGHT = timedelta(days=1)

_c = comparisons.c
_OLD_VARIANT = select(series.c.variant).where(series.c.id == _c.series_old_id).scalar_subquery()
_NEW_VARIANT = select(series.c.variant).where(series.c.id == _c.series_new_id).scalar_subquery()


@dataclass(frozen=True)
class OpenAlerts:
    count: int
    group_count: int
    # Those of the newest groups.
    newest: list[Alert]


class NightReader(HistoryReader):
    """Every statement starts from a few runs, so none grows with the results stored."""

    def zoos(self) -> list[str | None]:
        """Those with history, the latest to have a night first."""
        query = select(runs.c.zoo).where(runs.c.kind.in_(HISTORY_KINDS)).group_by(runs.c.zoo)
        return list(self._connection.scalars(query.order_by(func.max(runs.c.dated_at).desc())))

    def find(self, run: str) -> DatedRun:
        return self._dated([find_run(self._connection, run)])[0]

    def with_rows(self, run: DatedRun) -> Run:
        return read_run(self._connection, find_run(self._connection, run.document.run))

    def up_to(
        self, kinds: Collection[str], zoo: str | None, last: DatedRun | None, count: int
    ) -> list[DatedRun]:
        """Oldest first, ending with `last` or else with the latest."""
        query = select(runs.c.id).where(runs.c.kind.in_(kinds), runs.c.zoo == zoo)
        if last:
            query = query.where(tuple_(runs.c.dated_at, runs.c.id) <= self._place(last))
        return self._dated(self._connection.scalars(query.order_by(*NEWEST_FIRST).limit(count)).all()[::-1])

    def after(self, kinds: Collection[str], last: DatedRun, count: int) -> list[DatedRun]:
        query = select(runs.c.id).where(
            runs.c.kind.in_(kinds),
            runs.c.zoo == last.document.zoo,
            tuple_(runs.c.dated_at, runs.c.id) > self._place(last),
        )
        query = query.order_by(runs.c.dated_at, runs.c.id).limit(count)
        return self._dated(self._connection.scalars(query).all())

    def variants(self, nights: Sequence[DatedRun]) -> list[str]:
        query = select(_NEW_VARIANT).select_from(comparisons).where(self._in(nights)).distinct()
        return sorted(self._connection.scalars(query))

    def points(self, nights: Sequence[DatedRun], variant: str | None = None) -> list[Point]:
        """In order of time."""
        return self._select(self._in(nights), *_of_variant(variant))

    def points_against_unfused(self, of: Sequence[DatedRun], variant: str) -> list[Point]:
        return self._select(self._in(of), literal(UNFUSED) == _OLD_VARIANT, *_of_variant(variant))

    def points_beside(self, nights: Sequence[DatedRun], kind: RunKind, variant: str | None) -> list[Point]:
        """Those of the confirmations, or of the moves of the yardstick, that came with these nights."""
        span = runs.c.dated_at.between(nights[0].at, nights[-1].at + _NIGHT)
        run_ids = self._connection.scalars(select(runs.c.id).where(runs.c.kind == kind, span)).all()
        return self._select(_c.run_id.in_(run_ids), *_of_variant(variant)) if run_ids else []

    def latest_with_unfused(self, kind: RunKind) -> DatedRun | None:
        """A `run` needs it as the old side, and a nightly needs it beside another variant."""
        recent = select(runs.c.id).where(runs.c.kind == kind).order_by(*NEWEST_FIRST).limit(RUNS_SEARCHED)
        for run_id in self._connection.scalars(recent).all():
            query = select(_OLD_VARIANT, _NEW_VARIANT).select_from(comparisons).where(_c.run_id == run_id)
            pairs = self._connection.execute(query.distinct()).all()
            if any(old == UNFUSED for old, _ in pairs) and any(new != UNFUSED for _, new in pairs):
                return self._dated([run_id])[0]
        return None

    def open_alerts(self, groups: int) -> OpenAlerts:
        is_open = alerts.c.state == "open"
        query = select(alerts.c.group, func.count()).where(is_open).group_by(alerts.c.group)
        newest_first = (func.max(alerts.c.dated_at).desc(), func.max(alerts.c.id))
        counts = self._connection.execute(query.order_by(*newest_first)).all()
        newest = alerts.c.group.in_([group for group, _ in counts[:groups]])
        return OpenAlerts(
            sum(count for _, count in counts), len(counts), read_alerts(self._connection, is_open, newest)
        )

    def _select(self, *conditions: ColumnElement[bool]) -> list[Point]:
        if not self._series:
            self.cases()
        query = POINTS.where(*conditions).order_by(_c.dated_at, _c.run_id, _c.position)
        return self._points(query)

    def _dated(self, run_ids: Sequence[int]) -> list[DatedRun]:
        self._load_runs(run_ids)
        return [self._runs[run_id] for run_id in run_ids]

    def _ids(self, of: Collection[DatedRun]) -> list[int]:
        return [run_id for run_id, run in self._runs.items() if run in of]

    def _in(self, of: Sequence[DatedRun]) -> ColumnElement[bool]:
        return _c.run_id.in_(self._ids(set(of)))

    def _place(self, run: DatedRun) -> ColumnElement[tuple[object, ...]]:
        return tuple_(literal(run.at, Moment), literal(self._ids([run])[0]))


def _of_variant(variant: str | None) -> list[ColumnElement[bool]]:
    # As a subquery for each row, which keeps the planner from walking a series through all of history.
    return [] if variant is None else [literal(variant) == _NEW_VARIANT]
