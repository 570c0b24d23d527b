"""One night: move the yardstick if it changed, measure, and measure again what dropped."""

import dataclasses
import logging
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from fusewatch.db.document import Comparison, Pin, Run, RunKind
from fusewatch.db.document.comparison import NO_BUILD
from fusewatch.db.document.metrics import RATE, MetricChange, metric_named
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.builds.build import Build
from fusewatch.runner.builds.git import commits_since, head_commit
from fusewatch.runner.builds.resolve import check_build_name, open_build
from fusewatch.runner.config.schema import Config
from fusewatch.runner.config.variants import Variant
from fusewatch.runner.history.alerts import drops_tonight
from fusewatch.runner.measure.execution import Executor
from fusewatch.runner.measure.plan import (
    Plan,
    PlannedRow,
    Request,
    listed_variants,
    narrowed_to,
    pair_cases,
    pinned_name,
    row_between_builds,
    unlisted_notes,
    variants_for,
)
from fusewatch.runner.measure.planners import sized_rows
from fusewatch.runner.measure.shards import ShardSpec
from fusewatch.runner.measure.torch_sides import variants_as_run
from fusewatch.runner.nightly.yardstick import (
    Yardstick,
    automatic_yardstick,
    configured_yardstick,
    describe,
    have_one_torch,
    measure_against_yardstick,
    open_pin,
    pin_of,
    reads_own_files,
)
from fusewatch.runner.zoo.cases import Case, CommandSource

log = logging.getLogger(__name__)


def run_night(
    executor: Executor, request: Request, build_name: str, yardstick_name: str | None
) -> tuple[Run, JobError | None]:
    """Measures and stores one night, with any move of the yardstick and any confirmation.

    Returns the run and, if the user's yardstick could not be had, the error that says why.
    """
    config, selection = request.config(), request.selection
    yardstick_name = yardstick_name or config.yardstick
    for name in filter(None, (build_name, yardstick_name)):
        check_build_name(name)
    variants = listed_variants(config)
    if not variants:
        raise InputError("`variants` is empty, so there is nothing to measure.")
    night = _Night(executor, request, config, selection.cases(), variants)
    nightlies = executor.database.latest_of_kind("nightly")
    earlier = [run for run in nightlies if run.zoo == selection.zoo_name]
    previous = _previous_yardstick(earlier, executor.shard)
    with ExitStack() as stack:
        build = stack.enter_context(open_build(build_name, config))
        runs_commands = any(isinstance(case.source, CommandSource) for case in night.cases)
        own_files = runs_commands or reads_own_files(night.cases, variants)
        rebuild = pin_of(build, variants_as_run(variants, night.cases), config, own_files)
        if yardstick_name:
            yardstick = configured_yardstick(yardstick_name, previous, own_files, config, stack)
        else:
            yardstick = automatic_yardstick(previous, rebuild, config, stack)
        notes = yardstick.notes + unlisted_notes(config)
        if previous and yardstick.build and previous != yardstick.pin:
            notes += (night.move_yardstick(previous, yardstick),)
        rows = night.rows(yardstick.build, build)
        news = _new_commits(earlier, build.commit or head_commit())
        plan = night.plan("nightly", rows, notes, yardstick=yardstick.pin, rebuild=rebuild, **news)
        run = executor.execute(plan)
        night.confirm_drops(run, build)
    return run, yardstick.failure


def _previous_yardstick(earlier: list[Run], shard: ShardSpec) -> Pin | None:
    """Returns the yardstick of this shard's last night, since a sibling may have stored tonight's already."""
    own = [
        run
        for run in earlier
        if run.shard_count != shard.count or shard.index in {each.index for each in run.shards}
    ]
    return next((run.yardstick for run in own or earlier if run.yardstick), None)


def _new_commits(earlier: list[Run], commit: str | None) -> dict[str, object]:
    """Returns the run's keys for the commits since the last other one that a night measured."""
    before = next((run.commit for run in earlier if run.commit not in (None, commit)), None)
    commits, count = commits_since(before, commit) if before and commit else ([], None)
    return {"commits": commits, "commit_count": count}


@dataclass(frozen=True)
class _Night:
    executor: Executor
    request: Request
    config: Config
    cases: list[Case]
    variants: list[Variant]

    def plan(self, kind: RunKind, rows: list[PlannedRow], notes: tuple[str, ...] = (), **about: Any) -> Plan:
        selection = self.request.selection
        about["filter"] = selection.pattern or None
        return Plan(
            kind,
            rows,
            self.config,
            selection.zoo_name,
            notes,
            about=about,
            measure_row=measure_against_yardstick,
            finish_row=keep_absolute_rate if kind == "nightly" else forget_shared_program,
            resumes=True,
            # Two yardsticks are measured without tonight's build, which may be the one that knows a name.
            checks_settings=kind != "yardstick",
        )

    def rows(self, old: Build | None, new: Build) -> list[PlannedRow]:
        # A commit may change a model on purpose, so each side has its own reference before they are compared.
        cases = [
            dataclasses.replace(case, settings=case.settings.model_copy(update={"reference": "own"}))
            for case in self.cases
        ]
        nothing = dataclasses.replace(new, name=NO_BUILD, runtime="", commit=None, checkout=None)
        sides = ["--old", _as_side(old or new, new, cases), "--new", pinned_name(new)]
        rows = []
        for pair in pair_cases(cases, (old, cases) if old else (nothing, []), (new, cases)):
            for variant in variants_for(pair.case, self.variants):
                reproduce = self.request.command_for(pair.case, "compare", *sides, "--variant", variant.name)
                row = row_between_builds(
                    pair, variant, old or nothing, new, reproduce, self.request.arguments_for(pair.case)
                )
                rows.append(dataclasses.replace(row, reports_changed_outputs=True, is_against_yardstick=True))
        if not rows:
            raise InputError(f"{new.name} has none of these models. Are they committed?")
        return sized_rows(rows, self.request.dims, self.executor.preparer, self.config.threads)

    def move_yardstick(self, previous: Pin, yardstick: Yardstick) -> str:
        """Measures the new yardstick against the old, which ties their ratios together. Returns a note."""
        assert yardstick.pin is not None and yardstick.build is not None
        moved = f"The yardstick moved from {describe(previous)} to {describe(yardstick.pin)}."
        log.info("%s Measuring the two together.", moved)
        with ExitStack() as stack:
            old = self._reopen(previous, stack)
            if old is None:
                return f"{moved} The old one cannot be rebuilt, so no step can be seen across this night."
            self.executor.execute(self.plan("yardstick", self.rows(old, yardstick.build), (moved,)))
        return moved

    def confirm_drops(self, run: Run, build: Build) -> None:
        own_rows = {row.id: row for row in run.rows if row.shard == self.executor.shard.index}
        dropped: dict[tuple[str, tuple[str, ...]], list[Comparison]] = defaultdict(list)
        for drop in drops_tonight(self.executor.database, run):
            if drop.row_id in own_rows:
                dropped[drop.last_good_run, drop.metrics].append(own_rows[drop.row_id])
        for (run_id, metrics), suspects in dropped.items():
            label = metric_named(metrics[0]).label
            what = "A rate dropped" if RATE.name in metrics else f"A row's {label} got worse"
            last_good = self.executor.database.run(run_id)
            with ExitStack() as stack:
                old = self._reopen(last_good.rebuild, stack) if last_good.rebuild else None
                if old is None:
                    log.info("%s, but the last good build cannot be rebuilt. Later nights will tell.", what)
                    continue
                log.info("%s. Measuring it again, against the build of run %s.", what, run_id)
                rows = narrowed_to(self.rows(old, build), suspects)
                plan = self.plan("confirm", rows, confirms=run.run, confirms_metrics=list(metrics))
                # A metric that does not gate would get no rounds of its own.
                gate = [*dict.fromkeys([*self.config.gate_for("builds"), *metrics])]
                plan = dataclasses.replace(plan, config=self.config.model_copy(update={"gate": gate}))
                dataclasses.replace(self.executor, shard=ShardSpec()).execute(plan)

    def _reopen(self, pin: Pin, stack: ExitStack) -> Build | None:
        try:
            build = stack.enter_context(open_pin(pin, self.config))
        except (JobError, InputError) as error:
            log.warning("%s", error)
            return None
        return build if build.runtime == pin.runtime else None


def keep_absolute_rate(row: Comparison) -> None:
    """Keeps tonight's rate where the yardstick gives none, or has run tonight's very program."""
    if row.benchmark and row.unmeasured == "unchanged":
        _forget_old_side(row)
    main = row.metrics.get(row.main_metric)
    if main and main.new is not None and main.old is None:
        row.speed = "skipped"
        if row.accuracy == "fixed" and row.outputs and row.old.failed_step == "starting":
            # Tonight has mended nothing: the yardstick merely lacks what the variant names.
            row.accuracy = "passed"
        row.notes.append(
            "No yardstick ran it, so history keeps its absolute rate, which drifts with the machine."
        )


def forget_shared_program(row: Comparison) -> None:
    """Sides that ran one program can show a slower model, but not that the program is as fast as it was."""
    if row.benchmark and row.unmeasured == "unchanged" and not row.is_worse:
        _forget_old_side(row)


def _forget_old_side(row: Comparison) -> None:
    alone = {name: MetricChange(new=each.new, unit=each.unit) for name, each in row.metrics.items()}
    row.rate_old = row.diff_pct = row.low_pct = row.high_pct = row.unmeasured = None
    row.old.compile_s = row.old.peak_memory_mb = None
    row.speed, row.costs, row.reasons, row.notes = "skipped", [], [], []
    row.set_metrics(alone)


def _as_side(old: Build, new: Build, cases: list[Case]) -> str:
    """Names the old build for `compare`, which takes a release or a commit: whichever of them differs."""
    is_alike = old.runtime == new.runtime and (
        not any(case.is_torch for case in cases) or have_one_torch(old, new)
    )
    return f"git:{old.commit[:12]}" if old.commit and is_alike else pinned_name(old)
