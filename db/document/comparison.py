"""One row of a table: two results, their diff and the verdicts, and how those add up to a run's."""

import math
from collections.abc import Iterable
from typing import Literal, Self, cast

from pydantic import Field, PositiveFloat, computed_field, model_validator

from fusewatch.db.document import upgrades
from fusewatch.db.document.base import Items, Record
from fusewatch.db.document.machine import Machine
from fusewatch.db.document.metrics import (
    COSTS,
    RATE,
    Metric,
    MetricChange,
    MetricVerdict,
    is_custom,
    metric_named,
)
from fusewatch.db.document.regions import Declined, Region

Speed = Literal["slower", "faster", "same", "unsure", "error", "added", "removed", "skipped"]
Accuracy = Literal["passed", "failed", "error", "known", "fixed", "unstable", "changed", "skipped"]
Verdict = Literal["ok", "check", "regressed"]
# Why outputs that did not fail are not known to be right either.
Doubt = Literal["unchecked", "unstable", "changed", "wrong"]
# Why a row tells nothing about a change: it has no rate, both sides ran the very same code and model, one of
# two stored runs did not get to it, or a download failed that the change is not to blame for.
Unmeasured = Literal["untimed", "unchanged", "absent", "undownloaded"]
# A row's part in its run's verdict. An `ok` row that measured nothing cannot make a run `ok` by itself.
Standing = Verdict | Literal["unmeasured"]
# What differs between a row's two sides.
Between = Literal["variants", "builds", "models"]

BEST_TO_WORST: tuple[Verdict, ...] = ("ok", "check", "regressed")

# The old side's build where a rate stands alone, as it does in a night without a yardstick.
NO_BUILD = "none"
# The build of a row from another tool's file.
IMPORTED = "imported"
# The variant that every other is held against to tell what fusion gains.
UNFUSED = "unfused"
# The check on the inputs that are timed, which every row has.
TIMED = "the timed inputs"
# The label of the metric that holds a result's own value, where that is no speed.
MAIN_VALUE = "value"
# How the id of a benchmark's rows' model begins.
BENCHMARK_ID = "benchmark:"
# The entry of a row's `installed` that has one hash for all the libraries of each busy process.
OTHER_LIBRARIES = "shared libraries"
# Among the times by op, the part of a call that no op accounts for.
BETWEEN_OPS = "(between ops)"

Phase = Literal["prefill", "decode"]
FailedStep = Literal["preparing", "starting", "transforming", "compiling", "fusing", "running"]

SPEEDS: dict[MetricVerdict, Speed] = {
    "worse": "slower",
    "better": "faster",
    "same": "same",
    "unsure": "unsure",
}
RATE_VERDICTS = {speed: verdict for verdict, speed in SPEEDS.items()}


def is_failure(speed: Speed, accuracy: Accuracy) -> bool:
    """Whether the new side is out of tolerance or does not run, with no excuse."""
    return speed == "error" or accuracy in ("failed", "error")


def row_verdict(
    speed: Speed, accuracy: Accuracy, between: Between, accepted: bool = False, doubt: Doubt | None = None
) -> Verdict:
    """Leaves out the metrics other than the rate."""
    if is_failure(speed, accuracy):
        return "regressed"
    if speed == "slower":
        return "check" if accepted else "regressed"
    # Fusion is meant to be faster. A build that is suddenly faster may have skipped some work.
    if doubt or speed in ("unsure", "removed") or (speed == "faster" and between == "builds"):
        return "check"
    return "ok"


def run_verdict(rows: Iterable[Standing], complete: bool) -> Verdict:
    measured: list[Verdict] = [standing for standing in rows if standing != "unmeasured"]
    floor: Verdict = "ok" if complete and measured else "check"
    return max([floor, *measured], key=BEST_TO_WORST.index)


class OutputCheck(Record):
    """One output's errors against the reference, beside their limits."""

    name: str
    passed: bool
    # "values" is a plain numeric miss. The others are never excused as unstable or known beforehand.
    fault: Literal["values", "nan", "shape", "type", "missing", "error"] | None = None
    detail: str | None = None
    # The inputs or the kind of call that these errors come from, such as "padding on the left".
    check: str | None = None
    # It is out of tolerance, but no further than the reference moves by itself.
    unstable: bool = False
    max_abs_error: float | None = None
    # The worst element's error over its allowance, atol + rtol * |reference|. The limit is 1.
    element_error: float | None = None
    rtol: float | None = None
    atol: float | None = None
    # RMS error over the largest magnitude.
    rms_error: float | None = None
    rms_limit: float | None = None
    # The RMS of each element's error over the magnitude of its own part of the output.
    relative_error: float | None = None
    relative_limit: float | None = None


class Loss(Record):
    """How far the output that moved most lies from that of another model."""

    # The model before `convert`, or the old side's.
    against: Literal["source", "old"]
    output: str
    # The norm of the difference over the norm of the other model's output.
    relative_error: float | None = None
    cosine: float | None = None


def tolerance_used(checks: Iterable[OutputCheck]) -> float | None:
    """The worst error over its limit. Past 1 it is out of tolerance."""
    shares = []
    for check in checks:
        if check.element_error is not None:
            shares.append(check.element_error)
        if check.rms_error is not None and check.rms_limit:
            shares.append(check.rms_error / check.rms_limit)
        if check.relative_error is not None and check.relative_limit:
            shares.append(check.relative_error / check.relative_limit)
    return max(shares, default=None)


class Result(Record):
    """One side and what was measured on it. Its rate and op counts stand in the row itself."""

    build: str
    runtime: str | None = None
    commit: str | None = None
    variant: str
    # With the case, threads and kind of machine, these two decide which results form a series:
    # the model's path in the repository or the hash of its contents, and a hash of a user's variant
    # and of whether dimensions stayed free.
    model_id: str | None = None
    variant_id: str | None = None
    # The model's free dimensions: those that this side compiled as free, and those that it got pinned.
    free_dims: Items[str] = Field(default_factory=list)
    pinned_dims: Items[str] = Field(default_factory=list)
    # A hash of the model's contents.
    model_digest: str | None = None
    p50_ms: float | None = None
    p95_ms: float | None = None
    compile_s: float | None = None
    peak_memory_mb: float | None = None
    samples_ms: Items[float] = Field(default_factory=list)
    round_rates: Items[PositiveFloat] = Field(default_factory=list)
    graph_id: str | None = None
    # Milliseconds per call by op type, from a separate profiled pass.
    op_times_ms: dict[str, float] = Field(default_factory=dict)
    failure: str | None = None
    failed_step: FailedStep | None = None
    log: str | None = None


class CostChange(Record):
    """A significant change in a metric other than the rate."""

    cost: str
    old: float
    new: float
    diff_pct: float
    low_pct: float
    high_pct: float
    threshold_pct: float


class Comparison(Record):
    id: str
    case: str
    batch: int | None = None
    precision: str | None = None
    shapes: dict[str, Items[int]] = Field(default_factory=dict)
    old: Result
    new: Result
    rate_old: PositiveFloat | None = None
    rate_new: PositiveFloat | None = None
    diff_pct: float | None = None
    low_pct: float | None = None
    high_pct: float | None = None
    threshold_pct: float = 3
    speed: Speed
    accuracy: Accuracy
    outputs: Items[OutputCheck] = Field(default_factory=list)
    message: str | None = None
    ops_old: dict[str, int] | None = None
    ops_new: dict[str, int] | None = None
    reasons: Items[str] = Field(default_factory=list)
    culprits: Items[str] = Field(default_factory=list)
    reproduce: str | None = None
    between: Between = "builds"
    # Lines of Python that load the model without the culprits.
    workaround: str | None = None
    # A maintainer has accepted that this row is slower, for this commit.
    accepted: bool = False
    rounds: int = 0
    outputs_old: Items[OutputCheck] = Field(default_factory=list)
    costs: Items[CostChange] = Field(default_factory=list)
    # What a reader should know beside the figures, such as which free dimensions were filled in.
    notes: Items[str] = Field(default_factory=list)
    # The row's place in the whole table, and the shard that measured it.
    position: int = 0
    shard: int = 1
    # Where that is not the machine of its shard, as on a cluster.
    machine: Machine | None = None
    # Of a decoder with a cache, which has a row for each.
    phase: Phase | None = None
    # The names of the checks that the new side's outputs went through.
    checks: Items[str] = Field(default_factory=list)
    loss: Loss | None = None
    doubt: Doubt | None = None
    unmeasured: Unmeasured | None = None
    # The MODEL and the flags that select this case again, with the same settings.
    arguments: Items[str] = Field(default_factory=list)
    # The accuracy is `known` because the case has a `known_failure`.
    excused: bool = False
    # Between two nights: the old side's times by op are the yardstick's.
    yardstick_profile: bool = False
    # Where the run has several counts of threads, this row's.
    threads: int | None = None
    # The metrics that can make the row `regressed`.
    gate: Items[str] = Field(default_factory=lambda: [RATE.name])
    # The sides' models, runtimes and settings are the same bytes, so their calls were not timed.
    identical: bool = False
    # Where the compiled graphs differ or take other times, the most telling first.
    regions: Items[Region] = Field(default_factory=list)
    # What Fusewatch's own passes left unfused on the new side.
    declined: Items[Declined] = Field(default_factory=list)
    framework: Literal["onnx", "torch"] = "onnx"
    # The case of the [[benchmark]] whose command gave the row, beside any others.
    benchmark: str | None = None
    # In a night, the files of code that both sides ran, as `NAME HASH` by the stems of their names.
    installed: dict[str, Items[str]] = Field(default_factory=dict)
    # Those of `metrics` that do not follow from the other keys.
    own_metrics: dict[str, MetricChange] = Field(
        default_factory=dict, validation_alias="metrics", exclude=True
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Works out the keys that a document lacks from those that it has."""
        given = self.model_fields_set
        one_build = (self.old.build, self.old.commit) == (self.new.build, self.new.commit)
        if "between" not in given and one_build and self.old.variant != self.new.variant:
            self.between = "variants"
        if "arguments" not in given and self.reproduce:
            self.arguments = upgrades.arguments(self.reproduce, self.between)
        if "excused" not in given and upgrades.is_excused(self.accuracy, self.message):
            self.excused = True
        for side in (self.old, self.new):
            if side.failure and "failed_step" not in side.model_fields_set:
                side.failed_step = cast("FailedStep | None", upgrades.failed_step(side.failure))
        if self.own_metrics:
            self.set_metrics(self.own_metrics)
        return self

    def add_costs(self, changes: dict[str, MetricChange]) -> None:
        """Records the metrics other than the rate, and lists those that changed under `costs` too."""
        for name, change in changes.items():
            figures = change.model_dump(exclude={"unit", "verdict"})
            if self._stands_out(name, change) and None not in figures.values():
                self.costs.append(CostChange(cost=name, **figures))
        self.set_metrics(changes)

    @property
    def changed_costs(self) -> dict[str, MetricChange]:
        """The metrics that are worse or better, and by more than a change in the rate brings with it."""
        if not self.costs and all(each.verdict in ("same", "unsure") for each in self.own_metrics.values()):
            return {}
        return {name: change for name, change in self.metrics.items() if self._stands_out(name, change)}

    @property
    def worse_costs(self) -> list[str]:
        """The gating metrics that are worse."""
        changed = self.changed_costs if self._gates_costs else {}
        return [name for name, change in changed.items() if name in self.gate and change.verdict == "worse"]

    @property
    def unsure_costs(self) -> list[str]:
        """The gating metrics whose interval leaves open whether they are worse."""
        return [
            name
            for name, change in (self.own_metrics.items() if self._gates_costs else ())
            if name in self.gate and change.verdict == "unsure" and self._may_be_worse(name, change)
        ]

    @property
    def is_speed_only(self) -> bool:
        """Whether it was timed by another tool, which gave no outputs to check."""
        has_values = not self.unmeasured or (self.new.build == IMPORTED and not self.new.failure)
        return not self.is_our_timing and self.accuracy == "skipped" and has_values and not self.doubt

    @property
    def is_our_timing(self) -> bool:
        return not self.benchmark and self.new.build != IMPORTED

    @property
    def is_onnx(self) -> bool:
        """Whether it has a graph that `explain` and `reduce` can work on."""
        return not self.benchmark and self.framework == "onnx"

    @property
    def main_metric(self) -> str:
        """The rate, unless another tool gave the row only values that are no speed."""
        if self.rate_old or self.rate_new or self.is_our_timing:
            return RATE.name
        return min(self.metrics, key=lambda name: metric_named(name).label != MAIN_VALUE, default=RATE.name)

    @property
    def is_worse(self) -> bool:
        """Whether it is slower or worse in a gating metric, which is what a maintainer can accept."""
        return (self.speed == "slower" and RATE.name in self.gate) or bool(self.worse_costs)

    @property
    def _gates_costs(self) -> bool:
        return self.gate != [RATE.name]

    def _may_be_worse(self, name: str, change: MetricChange) -> bool:
        if not self.is_our_timing and change.new is None:
            # The tool has stopped reporting it.
            return not (self.unmeasured or change.old is None)
        metric = metric_named(name)
        end = change.low_pct if metric.higher_is_better else change.high_pct
        # An imported metric may have no interval.
        end = change.diff_pct if end is None else end
        if not (end and metric.is_worse(end)):
            return False
        return self._matters(name, change, metric.floored(change.old or 0) * (1 + end / 100))

    def _stands_out(self, name: str, change: MetricChange) -> bool:
        if name == RATE.name or change.verdict not in ("worse", "better"):
            return False
        return self._follows_rate(name) is None or self._matters(name, change, change.new or 0)

    def _matters(self, name: str, change: MetricChange, new: float) -> bool:
        metric = metric_named(name)
        old = metric.floored(change.old or 0)
        expected = old * (self._follows_rate(name) or 1)
        return (new > expected) == (new > old) and metric.matters(expected, new, change.threshold_pct or 0)

    def _follows_rate(self, name: str) -> float | None:
        """Returns the factor by which the row's change in rate moves the metric, if it does."""
        has_moved = self.speed in ("slower", "faster") and RATE.name in self.gate
        if has_moved and (power := metric_named(name).rate_power) and self.rate_old and self.rate_new:
            return float((self.rate_new / self.rate_old) ** power)
        return None

    def set_metrics(self, metrics: dict[str, MetricChange]) -> None:
        """Keeps what the other keys do not say, so that the row equals itself after a trip through JSON."""
        # Only `costs` implies a threshold, and this runs for every row that is read.
        self.own_metrics = {
            name: change
            for name, change in metrics.items()
            if name != RATE.name
            if (change.threshold_pct is not None and not self.costs)
            or is_custom(name)
            or change != self._implied_cost(metric_named(name))
        }

    @computed_field  # type: ignore[prop-decorator]
    @property
    def metrics(self) -> dict[str, MetricChange]:
        found = {}
        if self.rate_old or self.rate_new or self.identical:
            found[RATE.name] = MetricChange(
                old=self.rate_old,
                new=self.rate_new,
                unit=RATE.unit,
                diff_pct=self.diff_pct,
                low_pct=self.low_pct,
                high_pct=self.high_pct,
                threshold_pct=self.threshold_pct,
                verdict=RATE_VERDICTS.get(self.speed, "unsure"),
            )
        for metric in COSTS:
            if change := self.own_metrics.get(metric.name) or self._implied_cost(metric):
                found[metric.name] = change
        return found | self.own_metrics

    def _implied_cost(self, metric: Metric) -> MetricChange | None:
        """From the sides' results, for a row that was not measured with an interval for the metric."""
        key = metric.result_key
        if not (key or self.costs):
            return None
        old, new = (getattr(self.old, key), getattr(self.new, key)) if key else (None, None)
        cost = next((each for each in self.costs if each.cost == metric.name), None)
        if old is None and new is None and cost is None:
            return None
        change = MetricChange(old=old, new=new, unit=metric.unit)
        if cost:
            verdict = "worse" if metric.is_worse(cost.diff_pct) else "better"
            return change.model_copy(update=cost.model_dump(exclude={"cost"}) | {"verdict": verdict})
        if old and new and math.isfinite(diff_pct := 100 * (new / old - 1)):
            change.diff_pct = diff_pct
            change.verdict = "unsure" if metric.matters(old, new, metric.threshold_pct) else "same"
        return change

    @property
    def verdict(self) -> Verdict:
        is_excused = self.accepted or RATE.name not in self.gate
        verdicts = [row_verdict(self.speed, self.accuracy, self.between, is_excused, self.doubt)]
        if self.worse_costs:
            verdicts.append("check" if self.accepted else "regressed")
        elif self.unsure_costs or self.unmeasured == "undownloaded":
            verdicts.append("check")
        return max(verdicts, key=BEST_TO_WORST.index)

    @property
    def standing(self) -> Standing:
        return "unmeasured" if self.unmeasured and self.verdict == "ok" else self.verdict
