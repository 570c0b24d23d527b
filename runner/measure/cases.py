"""Measures cases on this machine, and shares the time that settled rows leave among the others."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from fusewatch.db.document import Comparison
from fusewatch.runner.config.schema import Config
from fusewatch.runner.measure.benchmarks import Benchmark
from fusewatch.runner.measure.misfits import misfit
from fusewatch.runner.measure.plan import Plan, PlannedRow
from fusewatch.runner.measure.row import measure_row
from fusewatch.runner.measure.shards import CaseRows
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.processes.machine import (
    ANY_DEVICE,
    devices_to_ourselves,
    machine_to_ourselves,
    timing_cores,
)
from fusewatch.runner.timing.settling import Timing
from fusewatch.runner.timing.stopping import Rule
from fusewatch.runner.zoo.cases import Case

# Less time than this is not worth loading a row's sides again for.
LEAST_SHARE_OF_BUDGET = 0.25


def measure_cases(
    plan: Plan, cases: Sequence[CaseRows], preparer: Preparer, tell: Callable[[str, str], None]
) -> Generator[Comparison, None, None]:
    """Yields each row once it is settled. The others wait for the time that the settled ones leave.

    `tell` hears a case's name and a step.
    """
    waiting: list[_Row] = []
    identical: dict[str, Comparison] = {}
    left_s = 0.0
    try:
        for rows in cases:
            if next(iter(rows.values())).is_benchmark:
                yield from _measure_benchmark(plan, rows, tell)
                continue
            of_case = [_Row(plan, position, planned) for position, planned in rows.items()]
            with open_workspace(plan, [*rows.values()], preparer) as workspace:
                for row in of_case:
                    if twin := identical.get(row.id_with_fewest_threads):
                        row.take_from(twin, workspace)
                    else:
                        row.measure(workspace, tell)
                    if row.result.identical:
                        identical[row.result.id] = row.result
                    left_s += plan.config.budget - row.timing.spent_s
                    if row.may_settle:
                        waiting.append(row)
                    else:
                        yield row.result
        waiting.sort(key=lambda row: (not row.timing.tally.is_suspect, row.width_pct))
        while waiting:
            row = waiting[0]
            # The suspects share all that is left, and the others what the suspects leave.
            share_s = left_s / sum(
                each.timing.tally.is_suspect == row.timing.tally.is_suspect for each in waiting
            )
            if share_s >= max(row.timing.rounds[-1].timing_s, LEAST_SHARE_OF_BUDGET * plan.config.budget):
                before_s = row.timing.spent_s
                row.timing.budget_s = before_s + share_s
                with open_workspace(plan, [row.planned], preparer) as workspace:
                    row.measure(workspace, tell)
                left_s -= row.timing.spent_s - before_s
            yield waiting.pop(0).result
    except GeneratorExit:
        raise
    except BaseException:
        # Unsure rows are better than none.
        yield from (row.result for row in waiting)
        raise


def _measure_benchmark(plan: Plan, rows: CaseRows, tell: Callable[[str, str], None]) -> Iterator[Comparison]:
    for position, planned in rows.items():
        cores = _cores_of(plan, planned.case)
        # Nothing tells which device a command uses.
        with machine_to_ourselves([ANY_DEVICE]), scratch_folder() as folder:
            benchmark = Benchmark(planned, plan.config, len(plan.rows), cores, folder)
            measured = benchmark.measure(partial(tell, planned.case.name))
        yield from (_placed(row, plan, position, planned, cores) for row in measured)


def _placed(row: Comparison, plan: Plan, position: int, planned: PlannedRow, cores: list[int]) -> Comparison:
    row.framework = "torch" if planned.case.is_torch else "onnx"
    if plan.finish_row:
        plan.finish_row(row)
    row.position, row.threads = position, len(cores) if planned.case.threads else None
    row.accepted = plan.accepts_slowdowns and row.is_worse
    return row


def _cores_of(plan: Plan, case: Case) -> list[int]:
    return timing_cores(case.threads or plan.config.threads[0])


class _Row:
    def __init__(self, plan: Plan, position: int, planned: PlannedRow) -> None:
        self._plan, self._position, self.planned = plan, position, planned
        self.timing = Timing(rule_for(plan.config, planned, len(plan.rows)))

    def measure(self, workspace: Workspace, tell: Callable[[str, str], None]) -> None:
        plan, planned = self._plan, self.planned
        row = (plan.measure_row or measure_row)(
            planned, workspace, self.timing, partial(tell, planned.case.name)
        )
        self.result = _placed(row, plan, self._position, planned, workspace.cores)

    def take_from(self, twin: Comparison, workspace: Workspace) -> None:
        """The same bytes are the same with any threads, and their outputs were checked with several."""
        own = {"id": self.planned.id, "case": self.planned.case.name, "position": self._position}
        self.result = twin.model_copy(update=own | {"threads": len(workspace.cores)}, deep=True)

    @property
    def id_with_fewest_threads(self) -> str:
        return replace(self.planned, case=self.planned.case.with_threads(None)).id

    @property
    def may_settle(self) -> bool:
        row = self.result
        return row.diff_pct is not None and row.verdict != "regressed" and self.timing.tally.is_unsettled

    @property
    def width_pct(self) -> float:
        return (self.result.high_pct or 0) - (self.result.low_pct or 0)


def rule_for(config: Config, planned: PlannedRow, rows: int) -> Rule:
    threshold_pct = planned.case.settings.threshold or config.threshold
    return Rule(
        threshold_pct,
        config.budget,
        rows,
        config.cost_thresholds(threshold_pct),
        config.gate_for(planned.between),
    )


@contextmanager
def open_workspace(plan: Plan, rows: Sequence[PlannedRow], preparer: Preparer) -> Iterator[Workspace]:
    """Takes the machine for the rows of one case."""
    case = rows[0].case
    cores = _cores_of(plan, case)
    with machine_to_ourselves(), scratch_folder() as folder:
        workspace = Workspace(preparer, folder, cores, case.settings.timeout or plan.config.timeout)
        # Only a back end itself can say that it uses a device, and asking it takes the cores.
        devices = [lock for row in rows if not misfit(row) for lock in workspace.runtimes.locks_of(row)]
        with devices_to_ourselves(devices):
            yield workspace
