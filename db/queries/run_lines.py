"""A page of the list of runs, without reading their rows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, func, select

from fusewatch.db.document import Run, RunKind, Standing
from fusewatch.db.queries.one_run import find_run
from fusewatch.db.queries.states import NEWEST_FIRST, runs_without_rows
from fusewatch.db.schema import comparisons, runs, series, shards


@dataclass(frozen=True)
class RunFilter:
    kinds: Collection[RunKind] | None = None
    # A shard is running or was interrupted.
    unfinished: bool = False

    @property
    def conditions(self) -> list[ColumnElement[bool]]:
        conditions: list[ColumnElement[bool]] = [runs.c.kind.in_(self.kinds)] if self.kinds else []
        if self.unfinished:
            conditions.append(runs.c.id.in_(select(shards.c.run_id).where(shards.c.state != "finished")))
        return conditions


@dataclass(frozen=True)
class RunLine:
    at: datetime
    run: Run
    # Of its rows.
    verdicts: Counter[Standing]
    # What measured its rows. On a cluster or in shards, that need not be the run's own machine.
    cpus: list[str]


class RunLines:
    """Serves one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def count(self, chosen: RunFilter) -> int:
        return self._connection.execute(select(func.count(runs.c.id)).where(*chosen.conditions)).scalar_one()

    def newest(self, chosen: RunFilter, limit: int, offset: int) -> list[RunLine]:
        query = select(runs.c.id, runs.c.dated_at).where(*chosen.conditions).order_by(*NEWEST_FIRST)
        times = dict(self._connection.execute(query.limit(limit).offset(offset)).all())
        documents = runs_without_rows(self._connection, list(times))
        verdicts = row_verdicts(self._connection, list(times))
        cpus = _row_cpus(self._connection, list(times))
        return [
            RunLine(at, documents[run_id], verdicts[run_id], cpus[run_id]) for run_id, at in times.items()
        ]

    def time_of(self, run: str) -> datetime:
        query = select(runs.c.dated_at).where(runs.c.id == find_run(self._connection, run))
        at: datetime = self._connection.execute(query).scalar_one()
        return at


def row_verdicts(connection: Connection, run_ids: Sequence[int]) -> defaultdict[int, Counter[Standing]]:
    group = (comparisons.c.run_id, comparisons.c.verdict)
    query = select(*group, func.count()).where(comparisons.c.run_id.in_(run_ids)).group_by(*group)
    counts: defaultdict[int, Counter[Standing]] = defaultdict(Counter)
    for run_id, verdict, count in connection.execute(query):
        counts[run_id][verdict] = count
    return counts


def _row_cpus(connection: Connection, run_ids: Sequence[int]) -> defaultdict[int, list[str]]:
    query = (
        select(comparisons.c.run_id, series.c.cpu)
        .join(series, series.c.id == comparisons.c.series_new_id)
        .where(comparisons.c.run_id.in_(run_ids))
        .distinct()
    )
    cpus = defaultdict(list)
    for run_id, cpu in sorted(each for each in connection.execute(query) if each.cpu):
        cpus[run_id].append(cpu)
    return cpus
