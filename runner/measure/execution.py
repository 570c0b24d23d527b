"""Carries out a plan, and stores each row as it finishes."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from fusewatch.db.document import Comparison, Machine, Run, Shard
from fusewatch.runner.builds.git import commit_title, commit_url, head_commit
from fusewatch.runner.cluster.address import check_address
from fusewatch.runner.measure.case import measure_case
from fusewatch.runner.measure.ignored_settings import SettingsCheck
from fusewatch.runner.measure.plan import Plan
from fusewatch.runner.measure.runtimes import Runtimes
from fusewatch.runner.measure.shards import CaseRows, Part, identify
from fusewatch.runner.measure.sizes import sized_rows
from fusewatch.runner.measure.storing import storing
from fusewatch.runner.measure.yardstick_rows import with_standing_yardstick
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.timing.machine import describe_machine, timing_cores

if TYPE_CHECKING:
    from fusewatch.db import Database

log = logging.getLogger(__name__)


class Progress:
    """Hears how a run is going. This one says nothing."""

    def run_started(self, run_id: str, rows: int) -> None: ...

    def step(self, case: str, what: str) -> None: ...

    def row_finished(self, row: Comparison) -> None: ...


@dataclass(frozen=True)
class Station:
    """Where plans are measured and stored."""

    preparer: Preparer
    database: "Database"
    progress: Progress = field(default_factory=Progress)
    part: Part = field(default_factory=Part)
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
        cases = self.part.cases_of(plan)
        shard = Shard(
            index=self.part.index, state="running", planned_rows=sum(map(len, cases)), machine=run.machine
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
                    if plan.kind == "nightly" or self.part.count > 1:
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
        joins = plan.kind == "nightly" or self.part.count > 1
        plan_id, run_id = identify(
            plan, self.part, commit, self.database.latest_of_kind(plan.kind) if joins else [], machine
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
            shard_count=self.part.count,
            notes=list(plan.notes),
            **plan.about,
        )


def _this_machine(plan: Plan) -> Machine:
    """With the device, where all rows use the same. Otherwise each row that uses one names its own."""
    devices = set(map(Runtimes().device_of, plan.rows))
    return describe_machine().model_copy(update={"device": devices.pop() if len(devices) == 1 else None})
