"""Carries out a bisect: the ends first, then the search, then the two builds at which it stops."""

import dataclasses
import logging
from contextlib import ExitStack
from dataclasses import dataclass

from fusewatch.db.document import Comparison, Run
from fusewatch.db.document.metrics import RATE, Metric, MetricChange, metric_named
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.bisect.candidates import commits_between, merged_branch, releases_between
from fusewatch.runner.bisect.search import (
    Candidate,
    Mark,
    Outcome,
    Step,
    Symptom,
    mark_of,
    may_show_with_more_time,
    row_to_follow,
    search,
    symptoms_of,
    words_for,
)
from fusewatch.runner.builds.names import Commit, Packages, parse_build_name
from fusewatch.runner.config.schema import find_variant, metric_name
from fusewatch.runner.measure.execution import Executor
from fusewatch.runner.measure.plan import Plan, Request, narrowed_to
from fusewatch.runner.measure.planners import plan_comparison, sized_rows
from fusewatch.runner.zoo.cases import Case

log = logging.getLogger(__name__)

# A build that is hard to judge is measured again, with these multiples of the budget.
BUDGET_FACTORS = (1, 2, 4)
# Where outputs decide, timing needs no more than its least rounds.
UNTIMED_BUDGET_S = 0.1


def line_of_builds(request: Request, good: str, bad: str) -> list[Candidate]:
    """Lists the builds from the good end to the bad one."""
    match parse_build_name(good), parse_build_name(bad):
        case Commit(first), Commit(last) if first == last:
            raise InputError("--good and --bad are the same commit.")
        case Commit(first), Commit(last):
            return commits_between(first, last)
        case Packages(kind="release"), Packages(kind="release"):
            return releases_between(good.strip(), bad.strip(), request.config().build.timeout)
    raise InputError(
        "--good and --bad are two commits (git:REF) or two releases of one package (onnxruntime==1.23.2)."
    )


def bisect_builds(
    executor: Executor, request: Request, good: str, bad: str, variant: str, faster: bool
) -> tuple[Run, Outcome]:
    """Searches for the first bad build. Returns the last comparison that was run, and what was found."""
    # A slip in these should not wait for the index.
    find_variant(variant, request.config())
    case = _one_model(request)
    return _Bisect(executor, request, case, variant, faster, line_of_builds(request, good, bad)).carry_out()


def _one_model(request: Request) -> Case:
    cases = request.selection.cases()
    if (models := len({case.model_name for case in cases})) > 1:
        raise InputError(f"A bisect follows one model, not {models:,}. Name the MODEL, or choose it with -k.")
    return cases[0]


@dataclass
class _Bisect:
    executor: Executor
    request: Request
    case: Case
    variant: str
    faster: bool
    line: list[Candidate]

    def carry_out(self) -> tuple[Run, Outcome]:
        good, bad = self.line[0], self.line[-1]
        log.info("Comparing the ends. Builds between them: %d.", len(self.line) - 2)
        run, bad_end = self._compare_ends()
        symptoms = symptoms_of(bad_end, self.faster, self._metric)
        metric = self._metric or (metric_named(bad_end.worse_costs[0]) if symptoms[:1] == ["cost"] else RATE)
        outcome = Outcome(
            over="commits" if good.commit else "releases",
            good=good,
            bad=bad,
            diff_pct=_diff_pct(bad_end, metric),
            metric=metric.name,
        )
        if not symptoms:
            return run, outcome
        if metric is not RATE:
            self.request = dataclasses.replace(self.request, metric=metric.name)
        symptom = outcome.symptom = symptoms[0]

        def judge(place: int) -> Mark:
            step = self._step(self.line[place], symptom, bad_end)
            outcome.steps.append(step)
            word = words_for(self.faster, metric.name).get(step.mark, step.mark)
            log.info("%s: %s%s", step.build, word, f". {step.message}" if step.message else "")
            return step.mark

        low, high = search(len(self.line), judge)
        old, new = self.line[low], self.line[high]
        outcome.last_good, outcome.first_bad, outcome.undecided = old, new, self.line[low + 1 : high]
        if len(self.line) > 2:
            log.info("Comparing %s with %s.", new.build, old.build)
            with ExitStack() as builds:
                run = self.executor.execute(self._plan(builds, old, new, self._budget, bad_end))
        outcome.confirmed = any(symptom in symptoms_of(row, self.faster, self._metric) for row in run.rows)
        # `explain` looks for what harms its new side, and with a gain that is the earlier build.
        well, ill = (new, old) if self.faster else (old, new)
        if bad_end.is_onnx:
            outcome.explain = self._command("explain", "--old", well.build, "--new", ill.build)
        if new.commit and not outcome.undecided and (branch := merged_branch(new.commit)):
            ends = ["--good", branch[0], "--bad", branch[1], *(["--faster"] if self.faster else [])]
            outcome.bisect_branch = self._command("bisect", *ends)
        return run, outcome

    def _compare_ends(self) -> tuple[Run, Comparison]:
        for factor in BUDGET_FACTORS:
            with ExitStack() as builds:
                run = self.executor.execute(
                    self._plan(builds, self.line[0], self.line[-1], factor * self._budget)
                )
            row = row_to_follow(run.rows, self.faster, self._metric)
            if row.speed in ("added", "removed"):
                end = "good" if row.speed == "added" else "bad"
                raise InputError(f"The {end} end has no model {row.case}. Choose ends that both have it.")
            if row.benchmark and row.unmeasured == "unchanged":
                raise InputError(row.notes[0])
            if row.speed == "skipped":
                cause = row.old.failure or row.message
                raise InputError(f"{row.case} does not run at the good end, {row.old.build}: {cause}")
            if symptoms_of(row, self.faster, self._metric) or not may_show_with_more_time(
                row, self.faster, self._metric
            ):
                break
        return run, row

    def _step(self, candidate: Candidate, symptom: Symptom, bad_end: Comparison) -> Step:
        step = Step(**candidate.model_dump(), mark="skipped")
        budget = self._budget if symptom not in ("error", "accuracy") else UNTIMED_BUDGET_S
        metric = self._metric or RATE
        rows: list[Comparison] = []
        for factor in BUDGET_FACTORS:
            with ExitStack() as builds:
                try:
                    plan = self._plan(builds, self.line[0], candidate, factor * budget, bad_end)
                except (InputError, JobError) as error:
                    step.message = str(error)
                    return step
                run = self.executor.execute(plan)
            rows += run.rows
            step.runs.append(run.run)
            step.diff_pct = _diff_pct(rows[-1], metric)
            if mark := mark_of(rows, symptom, bad_end, metric.name):
                step.mark, step.message = mark, _why_skipped(rows[-1]) if mark == "skipped" else None
                return step
        step.message = f"Its {metric.label} lies too near halfway between the ends."
        return step

    def _plan(
        self,
        builds: ExitStack,
        old: Candidate,
        new: Candidate,
        budget: float,
        followed: Comparison | None = None,
    ) -> Plan:
        """Plans the comparison of two builds, which stay open as long as `builds` does."""
        planning = plan_comparison(self.request, old.build, new.build, self.variant, "current")
        plan = builds.enter_context(planning)
        rows = sized_rows(plan.rows, plan.dims, self.executor.preparer, plan.config.threads)
        return dataclasses.replace(
            plan,
            kind="bisect",
            rows=narrowed_to(rows, [followed]) if followed else rows,
            config=plan.config.model_copy(update={"budget": budget}),
        )

    @property
    def _metric(self) -> Metric | None:
        return metric_named(metric_name(self.request.metric)) if self.request.metric else None

    @property
    def _budget(self) -> float:
        return self.request.config().budget

    def _command(self, name: str, *sides: str) -> str:
        variant = [] if self.variant == "fused" else ["--variant", self.variant]
        metric = ["--metric", self._metric.name] if self._metric else []
        return self.request.command_for(self.case, name, *sides, *variant, *metric)


def _diff_pct(row: Comparison, metric: Metric) -> float | None:
    change = row.metrics.get(metric.name, MetricChange())
    # A percentage of next to nothing says nothing.
    return None if row.benchmark and (change.old or 0) < metric.floor else change.diff_pct


def _why_skipped(row: Comparison) -> str:
    if row.speed == "removed":
        return "It does not have the model."
    return row.new.failure or row.old.failure or row.message or f"Its accuracy is {row.accuracy}."
