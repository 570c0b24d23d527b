"""`fusewatch explain`: measures a row, then looks for the optimizer and the first tensor at fault.

Marking the source graph's tensors as outputs would block the very fusion at fault. So the side is compiled as
it is, and the tensors of the graph that comes out are marked, which then runs with optimisation off.
"""

import dataclasses
import functools
import math
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fusewatch.db.document import Comparison, OutputCheck
from fusewatch.db.document.metrics import METRICS, MODEL_SIZE, RATE, TRANSFORM_TIME, Metric, MetricChange
from fusewatch.db.errors import InputError
from fusewatch.runner.accuracy.tolerance import check_outputs
from fusewatch.runner.config.variants import Variant
from fusewatch.runner.explain.search import Cure, Disabled, fastest_cure, smallest_cure
from fusewatch.runner.explain.trials import (
    PassTrials,
    Trials,
    without_optimisation,
    without_optimizers,
    without_passes,
)
from fusewatch.runner.measure.checking import Checker
from fusewatch.runner.measure.misfits import misfit
from fusewatch.runner.measure.plan import Plan, PlannedRow, Request
from fusewatch.runner.measure.planners import plan_comparison, plan_variants
from fusewatch.runner.measure.probing import REPEATS
from fusewatch.runner.measure.row import measure_row, measure_sides, regions_of
from fusewatch.runner.measure.sides import Attempt
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.reasons import slowed_ops
from fusewatch.runner.timing.launch import Launch, SideError
from fusewatch.runner.timing.settling import Timing
from fusewatch.runner.timing.stopping import Rule, exact_change
from fusewatch.runner.worker.tensors import Tensors
from fusewatch.runner.zoo.cases import names_a_model, require_onnx

Check = Callable[[Tensors, Tensors], list[OutputCheck]]

# A cure for a slowdown wins back at least this share of it.
CURED_SHARE = 0.8
MAX_ALTERNATIVES = 4
MAX_FOLDER_CHARS = 60
ANY_CHANGE_PCT = 1e6


def first_wrong_tensor(
    faulty: Launch, reference: Launch, cured: Launch | None, workspace: Workspace, check: Check
) -> tuple[str | None, str]:
    """Returns its name, if it is found, and a sentence."""
    try:
        wanted, _ = _all_tensors(reference, reference.model, workspace)
        wrong = _wrong_tensors(faulty, wanted, workspace, check)
        # An optimizer may give an old name to a new value. That shows in the cured graph too.
        harmless = _wrong_tensors(cured, wanted, workspace, check) if cured else {}
    except ChildError as error:
        return None, f"The tensors inside the graph could not be compared: {error}"
    for name, (op, found) in wrong.items():
        if name not in harmless:
            how = found.detail or f"off by up to {found.max_abs_error or float('inf'):.3g}"
            return name, f"The first tensor out of tolerance is {name}, computed by {op}: {how}."
    return None, "No tensor of the compiled graph is out of tolerance when that graph is run again alone."


def _wrong_tensors(
    launch: Launch, wanted: Tensors, workspace: Workspace, check: Check
) -> dict[str, tuple[str, OutputCheck]]:
    """Returns the tensors that are out of tolerance, in the compiled graph's order, each with its op."""
    graph = workspace.new_folder() / "graph.onnx"
    with launch.start() as worker:
        launch.save_graph(worker, graph)
    tensors, producers = _all_tensors(launch, graph, workspace)
    shared = {name: wanted[name] for name in producers if name in tensors and name in wanted}
    return {
        found.name: (producers[found.name], found) for found in check(tensors, shared) if not found.passed
    }


def _all_tensors(launch: Launch, graph: Path, workspace: Workspace) -> tuple[Tensors, dict[str, str]]:
    exposed, producers = workspace.preparer.expose(graph, workspace.new_folder())
    as_it_is = launch.variant.model_copy(update={"optimization": "off"})
    probe = workspace.probe_again(dataclasses.replace(launch, model=exposed, variant=as_it_is))
    if isinstance(probe, ChildError):
        raise probe
    return probe.outputs(), producers


def explain_row(
    planned: PlannedRow,
    workspace: Workspace,
    timing: Timing,
    tell: Callable[[str], None],
    graphs_to: Path | None = None,
) -> Comparison:
    if misfit(planned):
        return measure_row(planned, workspace, timing, tell)
    row, old, new, checker = measure_sides(planned, workspace, timing, tell)
    if graphs_to:
        row.notes += [_save_graph(side, row, graphs_to) for side in (old, new)]
    find_culprits(row, checker, timing, tell)
    return row


def _save_graph(side: Attempt, row: Comparison, folder: Path) -> str:
    """Saves the side's graph as compiled, with its weights beside it. Returns a note on that."""
    if not (side.launch and side.census and side.census.graph):
        return f"The {side.name} side has no compiled graph that can be saved."
    own = re.sub(r"[^\w=-]+", "_", f"{row.case[:MAX_FOLDER_CHARS]}-{row.id[:6]}-{side.name}")
    (folder / own).mkdir(parents=True, exist_ok=True)
    with side.launch.start() as worker:
        side.launch.save_graph(worker, (folder / own / "graph.onnx").absolute())
    return f"The {side.name} side's compiled graph is {folder / own / 'graph.onnx'}."


def find_culprits(row: Comparison, checker: Checker, timing: Timing, tell: Callable[[str], None]) -> None:
    """Gives the measured row its culprits, or the reason why it has none."""
    old, new, workspace = checker.old, checker.new, checker.workspace
    if new.prepared is None:
        return
    settings, is_wrong = new.side.variant.settings, row.accuracy in ("failed", "error", "known")
    metric = metric_to_explain(row)
    if not is_wrong and metric is None:
        what = (
            "slower"
            if RATE.name in row.gate or not row.gate
            else f"worse in {' or '.join(METRICS[name].label for name in row.gate)}"
        )
        row.reasons.append(f"The new side is not found to be {what} or wrong, so no optimizer is to blame.")
    elif not is_wrong and metric in (TRANSFORM_TIME, MODEL_SIZE) and not settings.own_passes:
        assert metric is not None
        maker = (
            "the transform's, whose passes cannot be searched" if settings.transform else "the model's own"
        )
        row.reasons.append(f"The {metric.label} is {maker}. The runtime's optimizers have no part in it.")
    elif new.cannot_start:
        row.reasons.append("The new side does not start, whatever the model, so there is nothing to search.")
    elif (
        settings.own_passes and new.failure and new.failure.command in ("save_graph", "output_types", "fuse")
    ):
        row.reasons.append(
            "No fused model could be made, so there is nothing to search. See the new side's log."
        )
    elif new.failure and new.failure.command == "transform":
        row.reasons.append("The transform failed, and its passes cannot be searched. See the new side's log.")
    elif new.side.case and new.side.case.is_ort:
        row.reasons.append(
            "The new side is a .ort file, whose optimizers ran when it was converted. "
            "To search them, explain the .onnx file that it was made from."
        )
    elif not settings.is_onnx_runtime:
        row.reasons.append(
            f"Only ONNX Runtime's optimizers can be searched, not those of {new.runtime}. "
            "To try a switch, compare two variants that differ in `backend_options` or `environment`."
        )
    else:
        search = _Search(row, old, new, checker, workspace, timing, tell)
        if is_wrong or metric is None:
            search.explain_fault()
        else:
            search.explain_loss(metric)
        if settings.own_passes:
            row.reasons.append(
                "Only Fusewatch's own passes were searched. For the runtime's, explain unfused,fused."
            )
        elif settings.transform:
            row.reasons.append(
                "Only ONNX Runtime's optimizers were searched. The transform's own passes cannot be."
            )


def metric_to_explain(row: Comparison) -> Metric | None:
    """Returns the first gating metric that is worse. --metric makes one metric the whole gate."""
    names = [RATE.name] * (
        row.speed == "slower" and (RATE.name in row.gate or not row.gate)
    ) + row.worse_costs
    return METRICS[names[0]] if names else None


class _Search:
    def __init__(
        self,
        row: Comparison,
        old: Attempt,
        new: Attempt,
        checker: Checker,
        workspace: Workspace,
        timing: Timing,
        tell: Callable[[str], None],
    ) -> None:
        assert new.prepared is not None
        self._row, self._old, self._new, self._checker = row, old, new, checker
        self._workspace, self._measured, self._tell = workspace, timing, tell
        self._reference = checker.reference_for(new)
        self._check = next(
            (each.check for each in row.outputs if not each.passed and not each.unstable), None
        )
        examine = functools.partial(checker.examine, check=self._check)
        launch = workspace.launch(new.side, new.prepared)
        self._own_passes = new.side.variant.settings.own_passes
        if self._own_passes:
            self._trials: Trials = PassTrials(new.side, new.prepared, workspace, examine, tell)
        else:
            self._trials = Trials(launch, workspace, examine, tell)
        self._metric = RATE
        self._changes: dict[tuple[str, bool], MetricChange | None] = {}

    def explain_fault(self) -> None:
        row, trials = self._row, self._trials
        if trials.outcome(frozenset()).is_right:
            row.reasons.append(
                "The fault did not come back when the side ran again, so no cure can be verified."
            )
            return
        cure = smallest_cure(trials.all_names(), lambda off: trials.outcome(off).is_right, trials.active)
        if cure:
            self._report(
                cure, "runs and is within tolerance" if row.outputs or self._reference.exists else "runs"
            )
        elif self._own_passes:
            row.reasons.append("No pass is to blame: the fault stays with all of them disabled.")
        elif trials.outcome_of(trials.launch(optimization="off")).is_right:
            row.reasons.append(
                "No optimizer that can be disabled by name is to blame, but optimisation off cures it."
            )
            row.workaround = without_optimisation()
        else:
            row.reasons.append("No optimizer is to blame: the fault stays with optimisation off.")
            if self._is_right_untransformed():
                row.reasons.append("Verified: without the transform, the fault is gone.")
        if self._new.ready and self._reference.exists and self._check not in REPEATS:
            self._tell("looking for the first wrong tensor")
            faulty, reference = (
                self._on_the_check(trials.launch()),
                self._on_the_check(self._reference.launch),
            )
            cured = self._on_the_check(trials.launch(frozenset(cure.culprits))) if cure else None
            check = functools.partial(check_outputs, limits=self._checker.limits_for(self._new))
            tensor, sentence = first_wrong_tensor(faulty, reference, cured, self._workspace, check)
            row.reasons.append(sentence)
            if tensor:
                row.regions = regions_of(row, self._old, self._new, self._workspace, tensor)

    def _on_the_check(self, launch: Launch) -> Launch:
        """Returns the launch with the inputs on which the new side went wrong."""
        inputs = (each.inputs for each in self._reference.checks if each.name == self._check)
        return dataclasses.replace(launch, inputs=next(inputs, launch.inputs))

    def explain_loss(self, metric: Metric) -> None:
        self._metric = metric
        cure = fastest_cure(self._gain, self._cures_loss, self._trials.active)
        if cure is None:
            lost = "the time" if metric is RATE else f"the {metric.label}"
            self._row.reasons.append(
                f"No optimizer is to blame: disabling those that change this graph does not win {lost} back."
            )
        elif change := self._change(frozenset(cure.culprits), settled=True):
            diff = f"{change.diff_pct:+.1f}% ({change.low_pct:+.1f} to {change.high_pct:+.1f}%)"
            what = "its diff" if metric is RATE else f"its diff in {metric.label}"
            self._report(cure, f"is within tolerance, and {what} is {diff}")

    def _report(self, cure: Cure, effect: str) -> None:
        row = self._row
        row.culprits = cure.culprits
        row.reasons.append(f"Verified: with {' and '.join(cure.culprits)} disabled, the new side {effect}.")
        if others := [" and ".join(names) for names in cure.alternatives[:MAX_ALTERNATIVES]]:
            row.reasons.append(f"Disabling {', or '.join(others)} instead cures it too.")
        if self._own_passes:
            row.workaround = without_passes(frozenset(cure.culprits), self._trials)
        else:
            row.workaround = without_optimizers(frozenset(cure.culprits), self._trials)

    def _is_right_untransformed(self) -> bool:
        side, prepared = self._new.side, self._new.prepared
        if prepared is None or not side.variant.settings.transform:
            return False
        variant = Variant(side.variant.name, side.variant.settings.model_copy(update={"transform": None}))
        return self._trials.outcome_of(
            self._workspace.launch(dataclasses.replace(side, variant=variant), prepared)
        ).is_right

    def _gain(self, disabled: Disabled) -> float:
        outcome, as_it_is = self._trials.outcome(disabled), self._trials.outcome(frozenset())
        suspects = slowed_ops(self._row) if self._metric is RATE else []
        if outcome.signature == as_it_is.signature or (suspects and outcome.leaves_alone(suspects, as_it_is)):
            return 0
        is_settled = (outcome.signature, True) in self._changes
        return self._share_won_back(self._change(disabled, settled=is_settled))

    def _cures_loss(self, disabled: Disabled) -> bool:
        change = self._change(disabled, settled=True) if self._gain(disabled) else None
        if change is None:
            return False
        # Under the threshold is not enough: a slowdown of 3.2% must not be "cured" by noise.
        return self._share_won_back(change) >= (CURED_SHARE if change.verdict == "worse" else 0.5)

    def _share_won_back(self, change: MetricChange | None) -> float:
        if change is None:
            return -math.inf
        left, lost = (
            [self._metric.floored(value or 0) for value in (each.old, each.new)]
            for each in (change, self._row.metrics[self._metric.name])
        )
        if self._metric is RATE:
            return 1 - RATE.loss(*left) / RATE.loss(*lost)
        # Costs add up, and one that was next to nothing has no meaningful ratio.
        return 1 - (left[1] - left[0]) / (lost[1] - lost[0])

    def _change(self, disabled: Disabled, settled: bool) -> MetricChange | None:
        """Measures the new side without `disabled` against the old, once for all sets that give one graph."""
        outcome = self._trials.outcome(disabled)
        key = outcome.signature, settled
        if outcome.runs and (outcome.is_right or self._row.accuracy != "passed") and key not in self._changes:
            self._tell(what := f"timing without {', '.join(sorted(disabled))}")
            try:
                self._changes[key] = self._measure(self._trials.launch(disabled), settled, what)
            except (SideError, ChildError):
                self._changes[key] = None
        return self._changes.get(key)

    def _measure(self, launch: Launch, settled: bool, what: str) -> MetricChange:
        old, new, metric, rule = self._old, self._new, self._metric, self._measured.rule
        assert old.ready is not None and new.ready is not None
        threshold_pct = rule.threshold_of(metric)
        if metric in (TRANSFORM_TIME, MODEL_SIZE):
            derivation = self._workspace.derivation
            derived = derivation.of(launch)
            assert derived is not None
            again = [
                derivation.time_again(derived) for _ in range(2 * (settled and metric is TRANSFORM_TIME))
            ]
            value = derived.size_mb if metric is MODEL_SIZE else statistics.median([derived.seconds, *again])
            return exact_change(metric, self._row.metrics[metric.name].old or 0, value, threshold_pct)
        # Only this metric decides how long it is timed. A rough timing has the fewest rounds.
        own = threshold_pct if settled else ANY_CHANGE_PCT
        thresholds = (own, {}) if metric is RATE else (ANY_CHANGE_PCT, {metric.name: own})
        rule = Rule(thresholds[0], rule.budget_s * settled, rule.rows, thresholds[1], [metric.name])
        together = self._measured.is_together
        timing = Timing(rule, self._measured.pace)
        return timing.settle(old.ready.launch, launch, together, lambda _: self._tell(what)).tally.change(
            metric.name
        )


@contextmanager
def plan_explanation(
    request: Request,
    variants: Sequence[str] | None,
    build: str,
    old: str | None,
    new: str | None,
    variant: str,
    graphs_to: Path | None = None,
) -> Iterator[Plan]:
    selection = request.selection
    if not (selection.models or selection.zoo or selection.pattern or (new and names_a_model(new))):
        raise InputError("Name the MODEL to explain, or choose cases with --zoo or -k.")
    if old and new and variants is None:
        planning = plan_comparison(request, old, new, variant, build)
    elif old or new:
        raise InputError("Give both --old and --new, with one --variant; or give --variants A,B.")
    else:
        planning = plan_variants(request, variants or ["unfused", variant], build)
    with planning as plan:
        require_onnx(
            (side.case for row in plan.rows for side in (row.old, row.new)), "explain", takes_ort=True
        )

        def with_metric(row: PlannedRow) -> PlannedRow:
            """No other command takes --metric, and without it the row might not be flagged."""
            variant_names = f"{row.old.variant.name},{row.new.variant.name}"
            sides = (
                ["--old", old, "--new", new, "--variant", variant]
                if old and new
                else ["--variants", variant_names]
            )
            words = [
                *sides,
                *["--build", build] * (build != "current"),
                "--metric",
                *(plan.config.gate or ()),
            ]
            is_of_files = row.between == "models"
            command = (
                request.command("explain", *words)
                if is_of_files
                else request.command_for(row.case, "explain", *words)
            )
            return dataclasses.replace(row, reproduce=command)

        rows = [*map(with_metric, plan.rows)] if request.metric else plan.rows
        explain = functools.partial(explain_row, graphs_to=graphs_to)
        yield dataclasses.replace(plan, kind="explain", rows=rows, measure_row=explain)
