"""`fusewatch reduce`: finds a row's fault and its culprits, cuts the model down, and verifies the report."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from fusewatch.db.document import Comparison
from fusewatch.db.document.metrics import DEVICE_MEMORY, RATE, Metric
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.accuracy.tolerance import Limits
from fusewatch.runner.config.schema import Config
from fusewatch.runner.explain.culprits import find_culprits, metric_to_explain
from fusewatch.runner.measure.cases import open_workspace, rule_for
from fusewatch.runner.measure.checking import Checker
from fusewatch.runner.measure.ignored_settings import SettingsCheck
from fusewatch.runner.measure.plan import Plan, PlannedRow, Request
from fusewatch.runner.measure.planners import sized_rows
from fusewatch.runner.measure.probing import REPEATS, THREADS, with_threads
from fusewatch.runner.measure.row import measure_sides
from fusewatch.runner.measure.sides import Attempt
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.processes.machine import describe_machine
from fusewatch.runner.reasons import slowed_ops
from fusewatch.runner.reduce.bench import Bench, Setup
from fusewatch.runner.reduce.cuts import Cut, read_cut
from fusewatch.runner.reduce.faults import Fault, Malfunction, Sides, Sighting, WorseMetric
from fusewatch.runner.reduce.releases import first_bad
from fusewatch.runner.reduce.report import Finding, publish, require_room, title_of, write_case, write_text
from fusewatch.runner.reduce.script import GONE, PRESENT, run_script
from fusewatch.runner.reduce.search import Search
from fusewatch.runner.reduce.seeding import seed_private_values, what_is_private
from fusewatch.runner.timing.settling import Timing
from fusewatch.runner.worker.tensors import load_tensors
from fusewatch.runner.zoo.cases import FileSource, require_onnx

log = logging.getLogger(__name__)

# Outputs are checked whatever the budget, so the first look spends next to none on timing.
UNTIMED_BUDGET_S = 0.1
# The shares of the budget after which the first timing, and the search for the culprits, give up.
TIMING_SHARE, CULPRITS_SHARE = 0.1, 0.5
SCRIPT_TIMEOUT_S = 600


@dataclasses.dataclass(frozen=True)
class Order:
    folder: Path
    budget_s: float
    allows_real_values: bool
    bisects: bool


class Reduced(NamedTuple):
    title: str
    nodes_before: int
    nodes: int
    files: list[str]
    printed: str
    cause: list[str]
    # Why the search ended before it was done, if it did.
    stopped_by: str | None
    has_real_values: bool


class _OutOfTimeError(Exception):
    pass


def reduce_model(
    plan: Plan, request: Request, order: Order, preparer: Preparer, tell: Callable[[str], None]
) -> Reduced:
    require_onnx((side.case for row in plan.rows for side in (row.old, row.new)), "reduce")
    if any(side.variant.settings.provider_plugin for row in plan.rows for side in (row.old, row.new)):
        raise InputError(
            "A report's script cannot load a `provider_plugin`, so this variant cannot be reduced."
        )
    if (models := len({row.case.model_name for row in plan.rows})) > 1:
        raise InputError(
            f"One model is reduced at a time, not {models:,}. Name the MODEL, or choose it with -k."
        )
    source = plan.rows[0].case.source
    model = source.path if isinstance(source, FileSource) else None
    require_room(order.folder, model)
    SettingsCheck().refuse_ignored(plan)
    start, looked_at = time.monotonic(), []
    for planned in sized_rows(plan.rows, plan.dims, preparer, plan.config.threads):
        with scratch_folder() as draft:
            with open_workspace(plan, [planned], preparer) as workspace:
                reduction = _Reduction(planned, plan.config, order, workspace, start, tell)
                if not reduction.finds_a_fault():
                    looked_at.append(reduction.row)
                    continue
                finding = reduction.carry_out(draft)
            write_text(finding, draft)
            publish(draft, order.folder, model)
            if order.bisects and reduction.stopped_by != "Ctrl-C":
                finding.cause.append(first_bad(finding, draft, request, SCRIPT_TIMEOUT_S))
                write_text(finding, draft)
                publish(draft, order.folder, model)
            files = sorted(each.name for each in draft.iterdir())
        counts = finding.nodes_before, len(finding.cut.steps)
        return Reduced(
            title_of(finding),
            *counts,
            files,
            finding.printed,
            finding.cause,
            reduction.stopped_by,
            finding.has_real_values,
        )
    verdicts = "; ".join(
        f"{row.case} is {row.speed} in speed, and its accuracy is {row.accuracy}" for row in looked_at
    )
    raise InputError(
        f"There is nothing to reduce, since the new side is not found to be wrong or worse: {verdicts}."
    )


class _Reduction:
    def __init__(
        self,
        planned: PlannedRow,
        config: Config,
        order: Order,
        workspace: Workspace,
        start: float,
        tell: Callable[[str], None],
    ) -> None:
        self._planned, self._config, self._order, self._workspace = planned, config, order, workspace
        self._start, self._tell = start, tell
        self.stopped_by: str | None = None

    def finds_a_fault(self) -> bool:
        rule = rule_for(self._config, self._planned, rows=1)
        timed_budget_s = min(rule.budget_s, TIMING_SHARE * self._order.budget_s)
        for budget_s in (UNTIMED_BUDGET_S, timed_budget_s):
            self._timing = Timing(dataclasses.replace(rule, budget_s=budget_s))
            self.row, _, _, self._checker = measure_sides(
                self._planned, self._workspace, self._timing, self._tell
            )
            _require_one_model(self.row, self._checker)
            self._is_wrong = self.row.accuracy in ("failed", "error", "known")
            self._metric = None if self._is_wrong else metric_to_explain(self.row)
            if self._metric is DEVICE_MEMORY:
                raise InputError("A report's script cannot measure device memory. Follow another --metric.")
            if self._is_wrong or self._metric:
                self._timing.rule = dataclasses.replace(rule, budget_s=timed_budget_s)
                return True
        return False

    def carry_out(self, draft: Path) -> Finding:
        row, checker = self.row, self._checker
        cause = self._find_culprits()
        check = next((each.check for each in row.outputs if not each.passed and not each.unstable), None)
        reference, new = checker.reference_for(checker.new), checker.new.model
        inputs = next((each.inputs for each in reference.checks if each.name == check), new.inputs)
        sides = Sides(self._setup(checker.old), self._setup(checker.new, check == THREADS), row.culprits)
        whole, names = read_cut(
            new.source, load_tensors(inputs), new.shapes.keys() - set(new.generated_inputs)
        )
        whole = whole.pinned() if sides.old.pins and sides.new.pins else whole
        standard = self._setup(checker.old) if reference.is_a_side else Setup(reference.launch, pins=False)
        with Bench(self._workspace, standard) as bench:
            self._tell("computing every tensor")
            whole = bench.evaluate(whole)
            fault, seen = self._fault(bench, sides, whole, check)
            search = Search(whole, seen, fault.sighting, bench.evaluate, self._watch(self._order.budget_s))
            suspect = next(
                (each.at for each in row.regions[:1] if each.is_wrong or self._metric is RATE), None
            )
            with self._until_stopped():
                compiled = functools.partial(bench.compiled_forms, setup=sides.new.without(sides.culprits))
                search.run(names.get(suspect or ""), not fault.repeats, compiled)
            bench.close()
            log.info(
                "Cut %s nodes down to %s in %s trials.",
                *map("{:,}".format, (len(whole.steps), len(search.best.steps), search.trials)),
            )
            runtimes = checker.old.runtime or "the old side", checker.new.runtime or "the new side"
            machine = describe_machine().model_copy(
                update={"device": self._workspace.runtimes.device_of(self._planned)}
            )
            printed = ""
            fault.relax()
            for cut, seen in _ever_earlier(search.kept):
                cut, seen = self._made_public(cut.renumbered(), seen, fault)
                bench.close()
                finding = Finding(
                    *(
                        cut,
                        seen,
                        sides,
                        runtimes,
                        machine,
                        self._metric,
                        fault.repeats,
                        len(whole.steps),
                        row.workaround,
                        cause,
                    ),
                    standard="on the old side"
                    if reference.is_a_side
                    else "in ONNX Runtime with optimisation off",
                    has_real_values=bool(what_is_private(cut)),
                )
                if self._verifies(finding, draft):
                    return finding
                printed = finding.printed
        raise JobError(
            f"The fault did not show in a fresh process, so nothing was written. It printed:\n{printed}"
        )

    def _find_culprits(self) -> list[str]:
        row, in_time = self.row, self._watch_steps(CULPRITS_SHARE * self._order.budget_s)
        try:
            find_culprits(row, self._checker, self._timing, in_time)
        except _OutOfTimeError:
            if not row.culprits:
                log.warning(
                    "Half of the budget is spent, so the search for the optimizer at fault ends here."
                )
                return ["The optimizer at fault, if there is one, was not found in the time allowed."]
        if row.culprits:
            log.info("At fault: %s.", " and ".join(row.culprits))
            names = " and ".join(row.culprits)
            return [f"With {names} disabled, the fault is gone, both here and in the whole model."]
        variant = self._checker.new.side.variant.settings
        if variant.own_passes:
            return ["None of Fusewatch's passes is at fault. Reduce without them to search the optimizers."]
        if variant.is_onnx_runtime and not variant.transform:
            return ["No optimizer that can be disabled is at fault."]
        return ["It was not traced further than to the transform or back end."]

    def _setup(self, side: Attempt, races: bool = False) -> Setup:
        launch = self._workspace.underived(side.side, side.model)
        return Setup(with_threads(launch) if races else launch, self._workspace.pins(side.side, side.model))

    def _fault(self, bench: Bench, sides: Sides, whole: Cut, check: str | None) -> tuple[Fault, Sighting]:
        row = self.row
        if metric := self._metric:
            seen = _as_measured(row, metric)
            leading = [
                op for each in row.regions[:1] if each.change_ms > 0 for op in each.new.ops
            ] or slowed_ops(row)
            op = leading[0] if leading and metric is RATE else None
            return WorseMetric(bench, sides, metric, self._timing.rule.threshold_of(metric), seen, op), seen
        limits = self._checker.limits_for(self._checker.new)
        fails = row.new.failure is not None or any(
            each.fault == "error" and each.check == check for each in row.outputs
        )
        fault = Malfunction(bench, sides, Limits(limits.precision, limits.own), fails, check in REPEATS)
        if (found := fault.sighting(whole) or fault.sighting(whole) or fault.sighting(whole)) is None:
            raise JobError(
                "The fault does not show against the unoptimised graph once names, notes and recorded "
                "shapes are removed, so the model cannot be reduced. `fusewatch explain` shows it as it is."
            )
        return fault, found

    def _made_public(self, cut: Cut, seen: Sighting, fault: Fault) -> tuple[Cut, Sighting]:
        def attempt(seeded: Cut) -> bool:
            nonlocal seen
            self._tell("trying seeded values")
            found = fault.sighting(seeded)
            seen = found or seen
            return found is not None

        # The outputs have their final names now.
        if seen.kind == "wrong" and not attempt(cut):
            attempt(cut)
        cut = seed_private_values(cut, attempt)
        if (private := what_is_private(cut)) and not self._order.allows_real_values:
            raise InputError(
                f"The fault shows on {len(cut.steps):,} of the nodes, but only with the real values of "
                f"{', '.join(private[:4])}{' and more' * (len(private) > 4)}. They come from the model's "
                "weights or your stored inputs, so nothing was written. --real-values allows them."
            )
        return cut, seen

    def _verifies(self, finding: Finding, draft: Path) -> bool:
        self._tell("verifying in a fresh process")
        for file in draft.iterdir():
            file.unlink()
        write_case(finding, draft)
        where = (
            draft,
            self._workspace.new_folder(),
            finding.needs,
            finding.sides.new.launch.build,
            finding.old_build,
        )
        status, finding.printed = run_script(*where, SCRIPT_TIMEOUT_S)
        # A script that cannot pass would show nothing.
        return status == PRESENT and (
            not finding.sides.culprits or run_script(*where, SCRIPT_TIMEOUT_S, "--workaround")[0] == GONE
        )

    def _watch_steps(self, seconds: float) -> Callable[[str], None]:
        def tell(step: str) -> None:
            if time.monotonic() - self._start > seconds:
                raise _OutOfTimeError
            self._tell(step)

        return tell

    def _watch(self, seconds: float) -> Callable[[Cut], None]:
        tell = self._watch_steps(seconds)
        return lambda best: tell(f"cutting: {len(best.steps):,} nodes and {best.elements:,} values are left")

    @contextlib.contextmanager
    def _until_stopped(self) -> Iterator[None]:
        try:
            yield
        except _OutOfTimeError:
            self.stopped_by = "the budget"
        except KeyboardInterrupt:
            self.stopped_by = "Ctrl-C"
            log.warning("Writing the smallest graph so far. Press Ctrl-C again to stop without it.")


def _require_one_model(row: Comparison, checker: Checker) -> None:
    old, new = checker.old, checker.new
    for side in (new, old):
        if side.prepared is None or side.cannot_start:
            raise InputError(f"The {side.name} side {side.cause or 'has no such model'}")
    if old.model.digest != new.model.digest:
        raise InputError(
            "The sides have different models, and only one model can be reduced. If a tool made the new one, "
            "name that tool as a variant's `transform`, and reduce the old model with that variant."
        )
    if not checker.reference_for(new).exists and row.accuracy in ("error", "known"):
        raise InputError(
            "The model runs neither unoptimised nor on the old side, so a cut with the fault could not be "
            f"told from a broken one. It {new.cause}"
        )


def _as_measured(row: Comparison, metric: Metric) -> Sighting:
    change = row.metrics[metric.name]
    old, new = change.old or 0, change.new or 0
    if metric is RATE:
        old, new = (1e3 * (row.batch or 1) / rate for rate in (old, new))
    return Sighting("worse", old=old, new=new)


def _ever_earlier(kept: list[tuple[Cut, Sighting]]) -> list[tuple[Cut, Sighting]]:
    """The smallest cut, the first that had as few nodes, and the one before that."""
    fewest = next(at for at, (cut, _) in enumerate(kept) if len(cut.steps) == len(kept[-1][0].steps))
    return [kept[at] for at in dict.fromkeys((len(kept) - 1, fewest, max(fewest - 1, 0)))]
