"""Finds, lists and reads runs, in the state that their shards are in now."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, Connection, bindparam, func, literal, select

from fusewatch.db.columns import Label, Moment, Name, Number, escape, from_json, in_batches
from fusewatch.db.document import Comparison, Run, RunKind, RunState, Shard, Standing, run_verdict
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.edit import Repairs
from fusewatch.db.errors import InputError
from fusewatch.db.liveness import is_alive
from fusewatch.db.queries.edits import REPAIRED_KINDS, read_edits
from fusewatch.db.schema import alert_progress, comparisons, details, edits, runs, series, shards

if TYPE_CHECKING:
    import pandas as pd

NEWEST_FIRST = (runs.c.dated_at.desc(), runs.c.id.desc())
# A run is in the first of these states that any of its shards is in.
STATE_PRECEDENCE: tuple[RunState, ...] = ("running", "interrupted", "finished")

CANDIDATES_SHOWN = 3

# These measure a few rows, or another build than their commit's, so any other run of the commit goes first.
_PARTIAL_KINDS = ("confirm", "yardstick", "explain", "bisect")
RUNS_LOOKED_BACK = 50

# Text is `object`, so that what is unknown is None, never NaN.
LIST_COLUMNS = {
    "run": "object",
    "kind": "object",
    "state": "object",
    "verdict": "object",
    "complete": "bool",
    "started_at": "datetime64[us, UTC]",
    "zoo": "object",
    "commit": "object",
    "commit_title": "object",
    "pull_request": "Int64",
    "cpu": "object",
    "threads": "Int64",
    "rows": "int64",
    "planned_rows": "int64",
    "regressed": "int64",
    "check": "int64",
}


@dataclass(frozen=True)
class StoredShard:
    shard: Shard
    finished_at: datetime | None
    abandoned: bool


def runs_without_rows(connection: Connection, run_ids: Sequence[int]) -> dict[int, Run]:
    shards_of = _shards(connection, run_ids)
    query = select(runs.c.id, runs.c.as_given, runs.c.document).where(runs.c.id.in_(run_ids))
    found = {}
    for run_id, as_given, document in connection.execute(query):
        run, parts = from_json(Run, document), shards_of[run_id]
        stands = as_given and not any(part.abandoned for part in parts)
        found[run_id] = run if stands else _derived(run, parts)
    return found


def _shards(connection: Connection, run_ids: Sequence[int]) -> defaultdict[int, list[StoredShard]]:
    now = func.current_timestamp(type_=Moment).label("now")
    query = select(shards, now).where(shards.c.run_id.in_(run_ids)).order_by(shards.c.shard)
    found = defaultdict(list)
    for row in connection.execute(query):
        abandoned = row.state == "running" and not is_alive(
            row.host, row.pid, row.process_started, silent_for=row.now - row.heartbeat_at
        )
        shard = from_json(Shard, row.document)
        shard.state = "interrupted" if abandoned else row.state
        found[row.run_id].append(StoredShard(shard, row.finished_at, abandoned))
    return found


def was_left_unjudged(connection: Connection, run_id: str) -> bool:
    """Whether the process that recorded the run has ended before the alerts took account of it."""
    own = run_named(connection, run_id)
    judged_up_to = connection.scalar(select(alert_progress.c.judged_up_to)) or 0
    unjudged = select(comparisons.c.id).where(comparisons.c.run_id == own, comparisons.c.id > judged_up_to)
    now = func.current_timestamp(type_=Moment).label("now")
    return connection.scalar(unjudged.limit(1)) is not None and all(
        row.recorder and not is_alive(row.host, row.pid, row.process_started, row.now - row.heartbeat_at)
        for row in connection.execute(select(shards, now).where(shards.c.run_id == own)).all()
    )


def _derived(run: Run, parts: list[StoredShard]) -> Run:
    state = min((part.shard.state for part in parts), key=STATE_PRECEDENCE.index)
    present = sum(1 <= part.shard.index <= run.shard_count for part in parts)
    ends = [part.finished_at for part in parts if part.finished_at]
    return run.model_copy(
        update={
            "state": state,
            "complete": state == "finished" and present == run.shard_count,
            "finished_at": max(ends, default=None) if state == "finished" else None,
            "shards": [part.shard for part in parts],
        }
    )


def latest_run(connection: Connection) -> int | None:
    latest: int | None = connection.scalar(select(runs.c.id).order_by(*NEWEST_FIRST).limit(1))
    return latest


def run_named(connection: Connection, name: str) -> int | None:
    found: int | None = connection.scalar(select(runs.c.id).where(runs.c.run == name))
    return found


def find_run(connection: Connection, id_or_prefix: str) -> int:
    if (exact := run_named(connection, id_or_prefix)) is not None:
        return exact
    # LIKE would ignore case on one engine and not on the other.
    start = func.substr(runs.c.run, 1, len(escape(id_or_prefix)), type_=Name)
    query = select(runs.c.id, runs.c.run).where(start == id_or_prefix).limit(CANDIDATES_SHOWN)
    matches = connection.execute(query).all()
    if not matches:
        raise InputError(f"No run has an id that starts with {id_or_prefix!r}.")
    if len(matches) > 1:
        examples = ", ".join(sorted(repr(match.run) for match in matches))
        raise InputError(
            f"Several runs start with {id_or_prefix!r}, such as {examples}. Give more of the id."
        )
    return int(matches[0].id)


def read_run(connection: Connection, run_id: int) -> Run:
    query = (
        select(details.c.document)
        .join(comparisons)
        .where(comparisons.c.run_id == run_id)
        .order_by(comparisons.c.position, comparisons.c.id)
    )
    run = runs_without_rows(connection, [run_id])[run_id]
    run.rows = [from_json(Comparison, document) for document in connection.scalars(query)]
    return run


def find_run_or_commit(connection: Connection, name: str) -> int:
    """A run's id, or a commit, which means its latest measurement. The start of either will do."""
    if (exact := run_named(connection, name)) is not None:
        return exact
    if (measured := _latest_where(connection, runs.c.commit == name)) is not None:
        return measured
    length = len(escape(name))
    starts = func.substr(runs.c.commit, 1, length, type_=Label) == name
    commits = connection.scalars(select(runs.c.commit).where(starts).distinct().limit(2)).all()
    is_run = select(runs.c.id).where(func.substr(runs.c.run, 1, length, type_=Name) == name).limit(1)
    meanings = len(commits) + len(connection.scalars(is_run).all())
    if meanings == 0:
        raise InputError(f"No run has an id or a commit that starts with {name!r}.")
    if meanings > 1:
        raise InputError(f"Several runs or commits start with {name!r}. Give more of it.")
    return _latest_where(connection, starts) or find_run(connection, name)


def find_run_to_repair(connection: Connection, name: str) -> str:
    """As `find_run_or_commit`, but refuses a commit that history has measured more than once."""
    found = connection.execute(select(runs).where(runs.c.id == find_run_or_commit(connection, name))).one()
    if found.run.startswith(name):
        return str(found.run)
    kinds = [kind for kind in REPAIRED_KINDS if kind not in _PARTIAL_KINDS]
    own = _newest(connection, RUNS_LOOKED_BACK, runs.c.commit == found.commit, runs.c.kind.in_(kinds))
    if len(own) > 1:
        listed = "".join(f"\n  {run.run}  {run.kind}, {run.machine.cpu or 'unknown CPU'}" for run in own)
        raise InputError(f"The commit {name} has {len(own)} runs. Name those that you mean:{listed}")
    return own[0].run if own else str(found.run)


def _latest_where(connection: Connection, condition: ColumnElement[bool]) -> int | None:
    query = select(runs.c.id).where(condition).order_by(runs.c.kind.in_(_PARTIAL_KINDS), *NEWEST_FIRST)
    found: int | None = connection.scalar(query.limit(1))
    return found


def run_before(connection: Connection, run: Run) -> Run | None:
    """The last earlier run of its kind, zoo, kind of machine and thread count, without its rows."""
    at = select(runs.c.dated_at).where(runs.c.run == run.run)
    earlier = (runs.c.kind == run.kind, runs.c.dated_at < connection.scalar(at))
    # As a rule it is the very last.
    for limit in (1, RUNS_LOOKED_BACK):
        for other in _newest(connection, limit, *earlier):
            if _setting(other) == _setting(run):
                return other
    return None


def _setting(run: Run) -> tuple[object, ...]:
    return run.zoo, run.filter, run.machine.kind, run.threads


def latest_of_kind(connection: Connection, kind: RunKind, limit: int) -> list[Run]:
    return _newest(connection, limit, runs.c.kind == kind)


def run_choices(connection: Connection, limit: int) -> list[Run]:
    return _newest(connection, limit, runs.c.kind.not_in(("confirm", "yardstick")))


def _newest(connection: Connection, limit: int, *conditions: ColumnElement[bool]) -> list[Run]:
    """Newest first, without their rows."""
    ids = connection.scalars(select(runs.c.id).where(*conditions).order_by(*NEWEST_FIRST).limit(limit)).all()
    found = runs_without_rows(connection, ids)
    return [found[run_id] for run_id in ids]


@dataclass(frozen=True)
class RunFilter:
    kinds: Collection[RunKind] | None = None
    # A shard is running, was interrupted, or is missing.
    unfinished: bool = False


@dataclass(frozen=True)
class RunLine:
    at: datetime
    run: Run
    # Of its rows.
    verdicts: Counter[Standing]
    # What measured its rows. On a cluster or in shards, that need not be the run's own machine.
    cpus: list[str]
    is_excluded: bool


class RunLines:
    """Serves one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def count(self, chosen: RunFilter) -> int:
        query = select(func.count(runs.c.id)).where(*self._conditions(chosen))
        return self._connection.execute(query).scalar_one()

    def newest(self, chosen: RunFilter, limit: int, offset: int) -> list[RunLine]:
        query = select(runs.c.id, runs.c.dated_at).where(*self._conditions(chosen)).order_by(*NEWEST_FIRST)
        times = dict(self._connection.execute(query.limit(limit).offset(offset)).all())
        documents = runs_without_rows(self._connection, list(times))
        verdicts = row_verdicts(self._connection, list(times))
        cpus = _row_cpus(self._connection, list(times))
        excluded = Repairs(read_edits(self._connection)).excluded
        return [
            RunLine(at, documents[key], verdicts[key], cpus[key], documents[key].run in excluded)
            for key, at in times.items()
        ]

    def _conditions(self, chosen: RunFilter) -> list[ColumnElement[bool]]:
        conditions: list[ColumnElement[bool]] = [runs.c.kind.in_(chosen.kinds)] if chosen.kinds else []
        if chosen.unfinished:
            # Written into the statement, since there may be more of them than it can have parameters.
            conditions.append(runs.c.id.in_(bindparam("ids", self._unfinished, literal_execute=True)))
        return conditions

    @cached_property
    def _unfinished(self) -> list[int]:
        """Only a run's document says how many shards it should have."""
        return [
            run_id
            for some in in_batches(self._connection.scalars(select(runs.c.id)).all())
            for run_id, run in runs_without_rows(self._connection, some).items()
            if not run.complete or run.state != "finished"
        ]


def read_version(connection: Connection) -> str:
    """Returns a key that changes with every run, row, repair and update of the alerts."""
    tops = (runs.c.id, comparisons.c.id, edits.c.id, alert_progress.c.revision, shards.c.finished_at)
    counters = connection.execute(select(*(select(func.max(top)).scalar_subquery() for top in tops))).one()
    states = dict(connection.execute(select(shards.c.state, func.count()).group_by(shards.c.state)).all())
    # A shard whose process has died is interrupted, though nothing was written.
    running = connection.scalars(select(shards.c.run_id).where(shards.c.state == "running").distinct()).all()
    parts = [
        each for some in in_batches(running) for own in _shards(connection, some).values() for each in own
    ]
    return fingerprint(*map(str, counters), states, sum(part.abandoned for part in parts))


def row_counts(connection: Connection) -> dict[str, int]:
    query = select(runs.c.run, func.count()).join(comparisons).group_by(runs.c.run)
    return dict(connection.execute(query).all())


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


def list_runs(connection: Connection, limit: int, offset: int) -> "pd.DataFrame":
    # Commands that need no frame should not wait for pandas.
    import pandas as pd

    if limit < 0 or offset < 0:
        raise InputError(f"The limit and offset cannot be negative, but they are {limit} and {offset}.")
    page = select(runs.c.id).order_by(*NEWEST_FIRST).limit(literal(limit, Number))
    run_ids = connection.scalars(page.offset(literal(offset, Number))).all()
    summaries = []
    for some in in_batches(run_ids):
        found, verdicts = runs_without_rows(connection, some), row_verdicts(connection, some)
        summaries += [_summary(found[run_id], verdicts[run_id]) for run_id in some]
    return pd.DataFrame(summaries, columns=list(LIST_COLUMNS), dtype=object).astype(LIST_COLUMNS)


def _summary(run: Run, verdicts: Counter[Standing]) -> dict[str, object]:
    return {
        "run": run.run,
        "kind": run.kind,
        "state": run.state,
        # An imported run is judged only when it is shown, against the points before it.
        "verdict": None if run.kind == "import" else run_verdict(verdicts, run.complete),
        "complete": run.complete,
        "started_at": run.started_at,
        "zoo": run.zoo,
        "commit": run.commit,
        "commit_title": run.commit_title,
        "pull_request": run.pull_request.number if run.pull_request else None,
        "cpu": run.machine.cpu,
        "threads": run.threads,
        "rows": verdicts.total(),
        "planned_rows": sum(shard.planned_rows for shard in run.shards) if run.shards else verdicts.total(),
        "regressed": verdicts["regressed"],
        "check": verdicts["check"],
    }


def all_runs(connection: Connection) -> Iterator[tuple[Run, datetime]]:
    """Oldest first, each with the time that it is sorted by."""
    query = select(runs.c.id, runs.c.dated_at).order_by(runs.c.dated_at, runs.c.id)
    for run_id, dated_at in connection.execute(query).all():
        yield read_run(connection, run_id), dated_at
