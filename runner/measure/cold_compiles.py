"""Judges the compile time of sides whose rounds start from a warm cache, and so cannot tell it."""

import dataclasses
import shutil
from collections.abc import Callable

from fusewatch.db.document.metrics import COMPILE_TIME, MetricChange
from fusewatch.runner.measure.sides import Attempt
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.timing.launch import SideError
from fusewatch.runner.timing.settling import Timing
from fusewatch.runner.timing.stopping import exact_change

# A first look that moves by less than this share of the threshold needs no second.
CALM_SHARE = 0.5


def cold_compile_costs(
    old: Attempt, new: Attempt, timing: Timing, workspace: Workspace, tell: Callable[[str], None]
) -> dict[str, MetricChange]:
    """The first look is that of the probes, which filled the caches. Each further one costs as much again."""
    if not (old.ready and new.ready and (old.ready.launch.cache or new.ready.launch.cache)):
        return {}
    name, threshold_pct = COMPILE_TIME.name, timing.rule.threshold_of(COMPILE_TIME)
    seconds = old.ready.probe.compile_s, new.ready.probe.compile_s

    def again(index: int) -> tuple[float, float]:
        tell(f"cold compile {index + 1}")
        found = {
            side.name: _compile_cold(side, workspace) for side in ((new, old) if index % 2 else (old, new))
        }
        return found["old"], found["new"]

    both_compile = old.ready.launch.cache and new.ready.launch.cache
    has_moved = COMPILE_TIME.matters(*seconds, CALM_SHARE * threshold_pct)
    if both_compile and name in timing.rule.gate and (has_moved or timing.cold_compiles):
        try:
            return {name: timing.settle_cold_compile(seconds, again)}
        except SideError as failed:
            (old if failed.side == "old" else new).fail(failed.error)
            return {}
    change = exact_change(COMPILE_TIME, *seconds, threshold_pct)
    if not both_compile:
        # The other compiles next to nothing, and a percentage of that says nothing.
        return {name: change.model_copy(update=dict.fromkeys(("diff_pct", "low_pct", "high_pct")))}
    verdict = "unsure" if has_moved else "same"
    return {name: change.model_copy(update={"low_pct": None, "high_pct": None, "verdict": verdict})}


def _compile_cold(side: Attempt, workspace: Workspace) -> float:
    assert side.launch is not None
    launch = dataclasses.replace(side.launch, cache=(cache := workspace.new_folder()))
    try:
        with launch.start() as worker:
            return launch.compile_fully(worker)
    except ChildError as error:
        raise SideError(side.name, error) from error
    finally:
        shutil.rmtree(cache, ignore_errors=True)
