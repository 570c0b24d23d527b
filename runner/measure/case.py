"""Measures the rows of one case on this machine."""

import dataclasses
from collections.abc import Callable, Iterator

from fusewatch.db.document import Comparison
from fusewatch.runner.explain.culprits import explain_row
from fusewatch.runner.measure.plan import Plan
from fusewatch.runner.measure.row import measure_row
from fusewatch.runner.measure.shards import CaseRows
from fusewatch.runner.measure.workbench import Workbench
from fusewatch.runner.measure.yardstick_rows import let_stand_alone, unpinned_files
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.timing.lock import machine_to_ourselves
from fusewatch.runner.timing.machine import describe_machine, timing_cores
from fusewatch.runner.timing.stopping import Rule


def measure_case(
    plan: Plan, rows: CaseRows, preparer: Preparer, tell: Callable[[str], None]
) -> Iterator[Comparison]:
    config, settings = plan.config, next(iter(rows.values())).case.settings
    measure = explain_row if plan.kind == "explain" else measure_row
    rule = Rule(
        threshold_pct=settings.threshold or config.threshold,
        budget_s=config.budget,
        rows=len(plan.rows),
        compile_time_threshold_pct=config.compile_time_threshold,
        peak_memory_threshold_pct=config.peak_memory_threshold,
    )
    devices = [side.variant.device for row in rows.values() for side in (row.old, row.new)]
    with machine_to_ourselves(filter(None, devices)), scratch_folder() as folder:
        bench = Workbench(preparer, folder, timing_cores(config.threads), settings.timeout or config.timeout)
        for position, planned in rows.items():
            unpinned = unpinned_files(plan, planned.old)
            if unpinned:
                planned = dataclasses.replace(planned, old=dataclasses.replace(planned.old, case=None))
            row = measure(planned, bench, rule, tell)
            if unpinned:
                row.notes.append(f"The yardstick has no {unpinned[0]} of its own. Make it a commit: git:REF.")
            if device := bench.runtimes.device_of(planned):
                row.machine = describe_machine().model_copy(update={"device": device})
            row.position = position
            row.accepted = plan.accepts_slowdowns and row.speed == "slower"
            if plan.kind == "nightly" and row.rate_new and not row.rate_old:
                let_stand_alone(row)
            yield row
