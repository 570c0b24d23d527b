"""Carries out a plan case by case, and stores each row as it finishes."""

import logging
import os
import shlex
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING, Protocol

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    wait_chain,
    wait_fixed,
)

from fusewatch.db.document import Comparison, Machine, Run, Shard
from fusewatch.db.document.metrics import COMPILE_TIME, PEAK_MEMORY
from fusewatch.db.errors import JobError
from fusewatch.runner.builds.git import commit_title, commit_url, head_commit
from fusewatch.runner.measure.benchmark_sides import refuse_unbuilt
from fusewatch.runner.measure.cases import measure_cases
from fusewatch.runner.measure.ignored_settings import SettingsCheck
from fusewatch.runner.measure.plan import Plan
from fusewatch.runner.measure.planners import sized_rows
from fusewatch.runner.measure.runtimes import Runtimes
from fusewatch.runner.measure.shards import JOINS_WITHIN, CaseRows, ShardSpec, identify
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.folders import cache_root
from fusewatch.runner.processes.machine import describe_machine, timing_cores

if TYPE_CHECKING:
    from fusewatch.db import Database
    from fusewatch.db.recording import Recorder

log = logging.getLogger(__name__)

# Long enough for a server to restart.
WAITS_S = (1, 2, 4, 8, 15)


@contextmanager
def storing(recorder: "Recorder", run: Run, shard: Shard) -> Iterator[Callable[[Comparison], None]]:
    unstored: list[Comparison] = []

    def store(row: Comparison) -> None:
        def add() -> None:
            # Not on Ctrl-C alone, after which the row may well be stored, and else is measured again.
            try:
                recorder.add(row)
            except Exception:
                unstored[:] = [row]
                raise

        _with_retries(add)
        unstored.clear()

    try:
        yield store
    finally:
        # Not at once: by now the case's scratch folder is gone, which makes room on a full disk.
        for row in unstored:
            _set_aside(row, run, shard)


def _with_retries(add: Callable[[], None]) -> None:
    """Waits for a database that is away. Storing a row twice adds nothing."""

    def warn(state: RetryCallState) -> None:
        assert state.outcome is not None
        log.warning("%s\nTrying again in %d s.", state.outcome.exception(), state.upcoming_sleep)

    Retrying(
        retry=retry_if_exception_type(JobError),
        wait=wait_chain(*map(wait_fixed, WAITS_S)),
        stop=stop_after_attempt(len(WAITS_S) + 1),
        before_sleep=warn,
        sleep=sleep,
        reraise=True,
    )(add)


def _set_aside(row: Comparison, run: Run, shard: Shard) -> None:
    interrupted = {
        "state": "interrupted",
        "shards": [shard.model_copy(update={"state": "interrupted"})],
        "rows": [row.model_copy(update={"shard": shard.index})],
    }
    document = run.model_copy(update=interrupted).model_dump_json().encode()
    for folder in (cache_root() / "unstored", Path(tempfile.gettempdir())):
        with suppress(OSError):
            path = _write_new_file(folder, f"fusewatch-{run.run}-", document)
            command = shlex.join(["fusewatch", "import", str(path)])
            log.warning(
                "The row of %s is kept in a file. To add it, with the same database: %s", row.case, command
            )
            return
    log.warning("The row of %s could not be kept in a file either, so it must be measured again.", row.case)


def _write_new_file(folder: Path, prefix: str, content: bytes) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(".json", prefix, folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
    except OSError:
        Path(name).unlink()
        raise
    return Path(name)


class Progress:
    """Hears how a run is going. This one says nothing."""

    def run_started(self, run_id: str, rows: int) -> None: ...

    def step(self, case: str, what: str) -> None: ...

    def row_finished(self, row: Comparison) -> None: ...


class Pool(Protocol):
    """The machines that measure one plan."""

    # What they have in common.
    machine: Machine
    # The fewest threads that a row has, and the number that "all" stands for.
    threads: int
    cores: int

    def measure(self, cases: list[CaseRows]) -> Generator[Comparison, None, None]:
        """Yields the rows as they finish. Closing the generator stops the work."""


class LocalPool:
    """Measures on this machine, one case after another."""

    def __init__(self, plan: Plan, executor: "Executor") -> None:
        self._plan, self._executor = plan, executor
        # Where the rows differ in their device, each names its own.
        devices = set(map(Runtimes().device_of, plan.rows))
        device = devices.pop() if len(devices) == 1 else None
        self.machine = describe_machine().model_copy(update={"device": device})
        self.threads = min(len(timing_cores(count)) for count in plan.config.threads)
        self.cores = len(timing_cores("all"))

    def measure(self, cases: list[CaseRows]) -> Generator[Comparison, None, None]:
        return measure_cases(self._plan, cases, self._executor.preparer, self._executor.progress.step)


OpenPool = Callable[[Plan, "Executor"], AbstractContextManager[Pool]]


def open_local_pool(plan: Plan, executor: "Executor") -> AbstractContextManager[Pool]:
    return nullcontext(LocalPool(plan, executor))


@dataclass(frozen=True)
class Executor:
    """Has a pool measure its shard of a plan, and stores the rows."""

    preparer: Preparer
    database: "Database"
    progress: Progress = field(default_factory=Progress)
    shard: ShardSpec = field(default_factory=ShardSpec)
    open_pool: OpenPool = open_local_pool
    settings_check: SettingsCheck = field(default_factory=SettingsCheck)

    def execute(self, plan: Plan) -> Run:
        refuse_unbuilt(plan)
        if plan.checks_settings:
            self.settings_check.refuse_ignored(plan)
        plan = replace(
            plan,
            rows=sized_rows(plan.rows, plan.dims, self.preparer, plan.config.threads),
            resumes=plan.resumes or self.shard.count > 1,
        )
        with self.open_pool(plan, self) as pool:
            # Where all cores are as many as another count, that count's rows stand for both.
            is_repeat = pool.cores in plan.config.threads
            rows = [row for row in plan.rows if not (is_repeat and row.case.threads == "all")] or plan.rows
            return self._record(replace(plan, rows=rows), pool)

    def _record(self, plan: Plan, pool: Pool) -> Run:
        earlier = self.database.latest_of_kind(plan.kind) if plan.resumes else []
        # A confirmation belongs to one night.
        earlier = [each for each in earlier if each.confirms == plan.about.get("confirms")]
        run = self._describe(plan, pool, earlier)
        if done := self._done_before_a_kill(run, earlier):
            log.info("Going on from %s, which was measured before the night was interrupted.", done.run)
            return self.database.run(done.run)
        cases = self.shard.cases_of(plan)
        shard = Shard(
            index=self.shard.index, state="running", planned_rows=sum(map(len, cases)), machine=run.machine
        )
        with self.database.recording(run, shard) as recorder:
            if recorder.stored_ids:
                log.info("Resuming %s, which was interrupted.", run.run)
            left = [
                {at: row for at, row in rows.items() if row.id not in recorder.stored_ids} for rows in cases
            ]
            self.progress.run_started(run.run, sum(map(len, left)))
            with (
                storing(recorder, run, shard) as store,
                closing(pool.measure([rows for rows in left if rows])) as measured,
            ):
                for row in measured:
                    # A later attempt may take the shard over on another machine.
                    if plan.resumes:
                        row.machine = row.machine or run.machine
                    store(row)
                    self.progress.row_finished(row)
        return self.database.run(run.run)

    def _done_before_a_kill(self, run: Run, earlier: list[Run]) -> Run | None:
        """A night has several runs and then its alerts, so it can be interrupted after a run has finished."""
        last = next((each for each in earlier if each.plan_id == run.plan_id), None)
        if not (last and last.started_at and last.complete and last.shard_count == 1):
            return None
        is_same = last.machine.kind == run.machine.kind and datetime.now(UTC) - last.started_at < JOINS_WITHIN
        return last if is_same and self.database.was_left_unjudged(last.run) else None

    def _describe(self, plan: Plan, pool: Pool, earlier: list[Run]) -> Run:
        commit = plan.rows[0].new.build.commit or head_commit()
        plan_id, run_id = identify(plan, self.shard, commit, earlier, pool.machine)
        return Run(
            run=run_id,
            plan_id=plan_id,
            kind=plan.kind,
            state="running",
            complete=False,
            paired=True,
            machine=pool.machine,
            threads=pool.threads,
            started_at=datetime.now(UTC),
            zoo=plan.zoo,
            commit=commit,
            commit_title=commit_title(commit) if commit else None,
            commit_url=commit_url(commit) if commit else None,
            compile_time_threshold_pct=plan.config.threshold_of(COMPILE_TIME),
            peak_memory_threshold_pct=plan.config.threshold_of(PEAK_MEMORY),
            shard_count=self.shard.count,
            notes=list(plan.notes),
            **plan.about,
        )
