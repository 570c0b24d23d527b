"""Carries out a plan case by case, and stores each row as it finishes."""

import dataclasses
import logging
import os
import shlex
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING

from fusewatch.db.document import Comparison, Machine, Run, Shard
from fusewatch.db.document.metrics import COSTS
from fusewatch.db.errors import JobError
from fusewatch.runner.builds.git import commit_title, commit_url, head_commit
from fusewatch.runner.cluster.address import check_address
from fusewatch.runner.explain.culprits import explain_row
from fusewatch.runner.measure.ignored_settings import SettingsCheck
from fusewatch.runner.measure.plan import Plan
from fusewatch.runner.measure.planners import sized_rows
from fusewatch.runner.measure.row import measure_row
from fusewatch.runner.measure.shards import CaseRows, ShardSpec, identify
from fusewatch.runner.measure.workspace import Runtimes, Workspace
from fusewatch.runner.measure.yardstick_rows import let_stand_alone, unpinned_files, with_standing_yardstick
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.folders import cache_root, scratch_folder
from fusewatch.runner.processes.machine import describe_machine, machine_to_ourselves, timing_cores
from fusewatch.runner.timing.stopping import Rule

if TYPE_CHECKING:
    from fusewatch.db import Database
    from fusewatch.db.recording import Recorder

log = logging.getLogger(__name__)

# Long enough for a server to restart.
WAITS_S = (1, 2, 4, 8, 15)


def measure_case(
    plan: Plan, rows: CaseRows, preparer: Preparer, tell: Callable[[str], None]
) -> Iterator[Comparison]:
    config, settings = plan.config, next(iter(rows.values())).case.settings
    measure = explain_row if plan.kind == "explain" else measure_row
    rule = Rule(
        threshold_pct=settings.threshold or config.threshold,
        budget_s=config.budget,
        rows=len(plan.rows),
        cost_thresholds={metric.name: config.threshold_of(metric) for metric in COSTS},
    )
    devices = [side.variant.device for row in rows.values() for side in (row.old, row.new)]
    with machine_to_ourselves(filter(None, devices)), scratch_folder() as folder:
        workspace = Workspace(
            preparer, folder, timing_cores(config.threads), settings.timeout or config.timeout
        )
        for position, planned in rows.items():
            unpinned = unpinned_files(plan, planned.old)
            if unpinned:
                planned = dataclasses.replace(planned, old=dataclasses.replace(planned.old, case=None))
            row = measure(planned, workspace, rule, tell)
            if unpinned:
                row.notes.append(f"The yardstick has no {unpinned[0]} of its own. Make it a commit: git:REF.")
            if device := workspace.runtimes.device_of(planned):
                row.machine = describe_machine().model_copy(update={"device": device})
            row.position = position
            row.accepted = plan.accepts_slowdowns and row.speed == "slower"
            if plan.kind == "nightly" and row.rate_new and not row.rate_old:
                let_stand_alone(row)
            yield row


@contextmanager
def storing(recorder: "Recorder", run: Run, shard: Shard) -> Iterator[Callable[[Comparison], None]]:
    unstored: list[Comparison] = []

    def store(row: Comparison) -> None:
        unstored.append(row)
        _add_patiently(recorder, row)
        unstored.clear()

    try:
        yield store
    finally:
        # Not at once: by now the case's scratch folder is gone, which makes room on a full disk.
        for row in unstored:
            _set_aside(row, run, shard)


def _add_patiently(recorder: "Recorder", row: Comparison) -> None:
    """A row that was stored though no answer came is not stored twice."""
    for wait_s in WAITS_S:
        try:
            return recorder.add(row)
        except JobError as error:
            log.warning("%s\nTrying again in %d s.", error, wait_s)
            sleep(wait_s)
    return recorder.add(row)


def _set_aside(row: Comparison, run: Run, shard: Shard) -> None:
    part = {
        "state": "interrupted",
        "shards": [shard.model_copy(update={"state": "interrupted"})],
        "rows": [row.model_copy(update={"shard": shard.index})],
    }
    document = run.model_copy(update=part).model_dump_json().encode()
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


@dataclass(frozen=True)
class Executor:
    """Where plans are measured and stored."""

    preparer: Preparer
    database: "Database"
    progress: Progress = field(default_factory=Progress)
    shard: ShardSpec = field(default_factory=ShardSpec)
    cluster: str | None = None
    settings_check: SettingsCheck = field(default_factory=SettingsCheck)

    def __post_init__(self) -> None:
        if self.cluster is not None:
            check_address(self.cluster)

    def execute(self, plan: Plan) -> Run:
        self.settings_check.refuse_ignored(plan)
        plan = replace(plan, rows=sized_rows(plan.rows, plan.dims, self.preparer))
        if self.cluster is None:
            plan = with_standing_yardstick(plan)
            run = self._describe(plan, _this_machine(plan), len(timing_cores(plan.config.threads)))
            return self._record(plan, run, partial(self._measure, plan))
        from fusewatch.runner.cluster.connection import open_cluster

        with open_cluster(self.cluster, plan, self.preparer) as cluster:
            run = self._describe(plan, cluster.machine, cluster.threads)
            measure = partial(cluster.measure, database=self.database, tell=self.progress.step)
            return self._record(plan, run, measure)

    def _record(
        self, plan: Plan, run: Run, measure: Callable[[list[CaseRows]], Generator[Comparison, None, None]]
    ) -> Run:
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
                closing(measure([rows for rows in left if rows])) as measured,
            ):
                for row in measured:
                    # A later attempt may take the shard over on another machine.
                    if plan.kind == "nightly" or self.shard.count > 1:
                        row.machine = row.machine or run.machine
                    store(row)
                    self.progress.row_finished(row)
        return self.database.run(run.run)

    def _measure(self, plan: Plan, cases: list[CaseRows]) -> Generator[Comparison, None, None]:
        for rows in cases:
            name = next(iter(rows.values())).case.name
            yield from measure_case(plan, rows, self.preparer, partial(self.progress.step, name))

    def _describe(self, plan: Plan, machine: Machine, threads: int) -> Run:
        commit = plan.rows[0].new.build.commit or head_commit()
        joins = plan.kind == "nightly" or self.shard.count > 1
        plan_id, run_id = identify(
            plan, self.shard, commit, self.database.latest_of_kind(plan.kind) if joins else [], machine
        )
        return Run(
            run=run_id,
            plan_id=plan_id,
            kind=plan.kind,
            state="running",
            complete=False,
            paired=True,
            machine=machine,
            threads=threads,
            started_at=datetime.now(UTC),
            zoo=plan.zoo,
            commit=commit,
            commit_title=commit_title(commit) if commit else None,
            commit_url=commit_url(commit) if commit else None,
            compile_time_threshold_pct=plan.config.compile_time_threshold,
            peak_memory_threshold_pct=plan.config.peak_memory_threshold,
            shard_count=self.shard.count,
            notes=list(plan.notes),
            **plan.about,
        )


def _this_machine(plan: Plan) -> Machine:
    """With the device, where all rows use the same. Otherwise each row that uses one names its own."""
    devices = set(map(Runtimes().device_of, plan.rows))
    return describe_machine().model_copy(update={"device": devices.pop() if len(devices) == 1 else None})
