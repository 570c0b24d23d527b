"""Judges the size of each side's model, and the time that a transform or our passes took to make it."""

from collections.abc import Callable

from fusewatch.db.document.metrics import MODEL_SIZE, TRANSFORM_TIME, MetricChange
from fusewatch.runner.measure.identical import have_one_transform
from fusewatch.runner.measure.sides import Attempt
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.timing.launch import SideError
from fusewatch.runner.timing.settling import Timing
from fusewatch.runner.timing.stopping import exact_change

# A transform whose first run takes this many later ones keeps something from it.
CACHED = 3


def derivation_costs(
    old: Attempt, new: Attempt, timing: Timing, workspace: Workspace, tell: Callable[[str], None]
) -> dict[str, MetricChange]:
    if old.failure or new.failure or not (old.launch and new.launch):
        return {}
    before, after, rule = old.costs, new.costs, timing.rule
    size, took = MODEL_SIZE.name, TRANSFORM_TIME.name
    costs = {size: exact_change(MODEL_SIZE, before[size], after[size], rule.threshold_of(MODEL_SIZE))}
    seconds = before.get(took, 0), after.get(took, 0)

    def again(index: int) -> tuple[float, float]:
        tell(f"transform {index + 1}")
        found = {}
        for side in (new, old) if index % 2 else (old, new):
            assert side.derived is not None
            try:
                found[side.name] = workspace.derivation.time_again(side.derived)
            except ChildError as error:
                raise SideError(side.name, error) from error
        return found["old"], found["new"]

    # The digests miss what a program other than Python reads, so the times must agree too.
    threshold_pct = rule.threshold_of(TRANSFORM_TIME)
    is_one = have_one_transform(old, new) and not TRANSFORM_TIME.matters(*seconds, threshold_pct)
    if old.derived and new.derived and not is_one:
        try:
            timing.settle_transform(seconds, again)
        except SideError as failed:
            (old if failed.side == "old" else new).fail(failed.error)
        else:
            costs[took] = _unless_cached(timing.tally.change(took), *seconds)
    elif old.derived or new.derived:
        # Against the very same transform, or against none, no second look is needed.
        change = exact_change(TRANSFORM_TIME, *seconds, threshold_pct)
        costs[took] = change.model_copy(update=dict.fromkeys(("diff_pct", "low_pct", "high_pct")))
    return costs


def _unless_cached(repeated: MetricChange, old_s: float, new_s: float) -> MetricChange:
    """A transform with a cache of its own is cold only once, and one slow run raises only a doubt."""
    is_cached = old_s > CACHED * (repeated.old or 0) and new_s > CACHED * (repeated.new or 0)
    if (
        repeated.verdict == "worse"
        or not is_cached
        or new_s < 2 * old_s
        or not TRANSFORM_TIME.matters(old_s, new_s, repeated.threshold_pct or 0)
    ):
        return repeated
    diff_pct = 100 * (new_s / old_s - 1)
    figures = {"diff_pct": diff_pct, "low_pct": min(repeated.low_pct or 0, 0), "high_pct": diff_pct}
    return repeated.model_copy(update={"old": old_s, "new": new_s, "verdict": "unsure", **figures})
