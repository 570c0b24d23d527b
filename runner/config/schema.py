"""The keys of fusewatch.toml, apart from those of a variant."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    create_model,
    field_validator,
    model_validator,
)

from fusewatch.db.document import Between
from fusewatch.db.document.metrics import COSTS, METRICS, RATE, Metric, is_custom
from fusewatch.db.errors import InputError
from fusewatch.runner.config.fields import (
    AnyCase,
    CommaList,
    Conversion,
    CostPercent,
    DottedKeys,
    Limit,
    Name,
    Number,
    OneOrMany,
    PathText,
    Percent,
    Precision,
    Range,
    Seconds,
    ShellLine,
    Table,
    suggest,
)
from fusewatch.runner.config.variants import BUILT_IN, Variant, VariantSettings

MAX_CASES = 10_000
MAX_THREAD_COUNTS = 32

Size = Annotated[NonNegativeInt, Number]


class Tolerance(Table):
    rtol: Limit | None = None
    """An element may be off by `atol` + `rtol` × |reference|."""
    atol: Limit | None = None
    """The only limit that loosens integer outputs."""
    rms: Limit | None = None
    """The limit on the RMS error over the reference's largest magnitude."""


class Feeding(Table):
    """How a model is fed. Keys of the tables are input names, which often hold dots."""

    dims: Annotated[dict[str, Size], DottedKeys] = {}
    """Sizes of free dimensions."""
    shapes: Annotated[dict[str, list[NonNegativeInt | Literal["batch"]]], DottedKeys] = {}
    """Whole shapes, such as `{ x = ["batch", 3, 96, 96] }`. An input of unknown rank needs one."""
    ranges: Annotated[dict[str, Range], DottedKeys] = {}
    """The lowest and highest value of an input, such as `{ x = [0, 255] }`."""
    values: Annotated[dict[str, JsonValue], DottedKeys] = {}
    """One value for every element of an input, or the whole tensor."""
    inputs: PathText | None = None
    """Real inputs, as a `.npz` file or a `test_data_set_*` folder."""
    outputs: PathText | None = None
    """Expected outputs. By default those in the `inputs` folder."""
    seed: NonNegativeInt = 0
    """Seeds the made-up inputs."""
    dynamic: bool = True
    """`false` pins the free dimensions in the graph, for all variants."""

    @model_validator(mode="after")
    def _check_feeding(self) -> Self:
        for name, (low, high) in self.ranges.items():
            if low > high:
                raise ValueError(f"the range of {name} is [lowest, highest], but {low:g} is above {high:g}")
        if self.outputs and not self.inputs:
            raise ValueError("`outputs` needs the `inputs` that they were computed from")
        return self


class ModelSettings(Feeding):
    source: PathText
    """A `.onnx`, `.onnxtxt` or `.ort` file, `hf:OWNER/REPO/FILE[@REVISION]`, `exported:NAME` or
    `seeded:NAME`."""
    name: Name | None = None
    """The case's name. By default the file's stem, or `REPO-STEM`, followed by any `-CONVERSION`."""
    # A list of sizes makes a case of each. The settings of a case hold one size.
    dims: Annotated[dict[str, Size | Annotated[list[Size], Field(min_length=1)]], DottedKeys] = {}  # type: ignore[assignment]
    """A size or a list of sizes for each free dimension. An unnamed one is `"INPUT[AXIS]"`."""
    batch: Annotated[list[Annotated[PositiveInt, Number]], OneOrMany, Field(max_length=MAX_CASES)] = []
    """The batch sizes, each of which makes a case."""
    convert: Annotated[Conversion | None, AnyCase] = None
    """Measures a converted copy."""
    precision: Annotated[Precision | None, AnyCase] = None
    """Picks the default tolerance, and converts nothing. By default the coarsest in the graph."""
    threshold: Percent | None = None
    """The threshold for this model alone."""
    timeout: Seconds | None = None
    """The timeout for this model alone."""
    tolerance: Tolerance = Tolerance()
    """Replaces the limits on the outputs' errors."""
    reference: Annotated[Literal["old", "own"], AnyCase] = "old"
    """`own` holds each side to its own graph, as retrained weights need."""
    known_failure: Annotated[str, Field(min_length=1)] | None = None
    """Why the outputs are out of tolerance. The row then reads `known`."""


Direction = Annotated[Literal["higher", "lower"], AnyCase]


class BenchmarkSettings(Table):
    """A command that times itself."""

    name: Name
    """The first part of its rows' names."""
    command: Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$"), ShellLine]
    """What bash runs in this file's folder, on each side. A list of words is quoted for it."""
    better: Direction | Annotated[dict[str, Direction], DottedKeys] | None = None
    """The direction of values whose unit does not tell it, or a table of those by name or unit."""
    threshold: Percent | None = None
    """Its own threshold for the rate, and for metrics of its own."""
    thresholds: Annotated[dict[str, CostPercent], DottedKeys] = {}
    """Other thresholds for metrics of its own, by their names."""
    timeout: Seconds | None = None
    """The seconds that one run of the command may take."""
    precision: Annotated[Precision | None, AnyCase] = None
    """The precision whose limits its outputs get, if not that of their type."""
    tolerance: Tolerance = Tolerance()
    """Other limits for its outputs."""
    known_failure: Annotated[str, Field(min_length=1)] | None = None
    """Why its outputs are known to be out of tolerance."""
    device: Name | None = None
    """The accelerator that it runs on, by which history keeps machines apart."""


class BuildSettings(Table):
    """How a commit becomes a build."""

    setup: Annotated[str, Field(min_length=1)] | None = None
    """The command that builds a checkout."""
    python: PathText | None = None
    """The version or the path of the environment's Python. By default Fusewatch's own."""
    timeout: Seconds = 3 * 3600
    """The seconds for the set-up command, and for each install of any build."""


def metric_name(text: Any) -> str:
    """Reads a metric's name as people type it."""
    if is_custom(str(text)):
        return str(text)
    if (name := re.sub(r"[-\s]", "_", str(text).strip().lower())) not in METRICS:
        raise InputError(f"There is no metric {text!r}. {suggest(name, METRICS)}")
    return name


def _known_metric(text: Any) -> str:
    try:
        return metric_name(text)
    except InputError as error:
        raise ValueError(str(error)) from None


_THRESHOLD_KEYS: dict[str, Any] = {
    f"{each.name}_threshold": (CostPercent, each.threshold_pct) for each in COSTS
}
_CostThresholds = create_model("_CostThresholds", __base__=Table, **_THRESHOLD_KEYS)
Threads = Annotated[PositiveInt | Literal["all"], AnyCase, Number]


class Config(_CostThresholds):
    zoo: PathText | None = None
    """A built-in zoo or a TOML file, whose cases come first. Its other settings are not taken."""
    model: Annotated[list[ModelSettings], OneOrMany, Field(max_length=MAX_CASES)] = []
    """The models to measure."""
    benchmark: Annotated[list[BenchmarkSettings], OneOrMany, Field(max_length=MAX_CASES)] = []
    """The commands that time themselves, one `[[benchmark]]` table each."""
    variants: Annotated[list[Name], OneOrMany] = ["unfused", "fused"]
    """What `run` measures, each against the first, and `nightly` against the yardstick."""
    variant: dict[Name, VariantSettings] = {}
    """Variants of your own, by name."""
    build: BuildSettings = BuildSettings()
    """How a commit becomes a build."""
    yardstick: str | None = None
    """The build that every night is measured against. By default the first night's."""
    threshold: Percent = 3
    """The smallest diff in the rate that matters, in percent."""
    gate: Annotated[list[Annotated[str, BeforeValidator(_known_metric)]] | None, CommaList] = None
    """The metrics that can make a run `regressed`."""
    budget: Seconds = 30
    """The seconds of timing for a row. The zoo `quick` has 10."""
    timeout: Seconds = 300
    """The seconds that the runtime may take for one step, such as compiling."""
    threads: Annotated[list[Threads], CommaList, Field(min_length=1, max_length=MAX_THREAD_COUNTS)] = [1]
    """The threads for each side, as numbers or `all`. Each count makes a case."""

    @field_validator("threads")
    @classmethod
    def _fewest_first(cls, counts: list[Threads]) -> list[Threads]:
        return sorted(set(counts), key=lambda count: math.inf if count == "all" else count)

    def threshold_of(self, metric: Metric) -> float:
        return float(getattr(self, f"{metric.name}_threshold"))

    def cost_thresholds(self, rate_threshold_pct: float) -> dict[str, float]:
        """Returns each by its name. By default, a call may take as much longer as the rate may fall."""
        longer_pct = round(100 * rate_threshold_pct / (100 - rate_threshold_pct), 1)

        thresholds = {metric.name: self.threshold_of(metric) for metric in COSTS}
        unset = [
            each.name
            for each in COSTS
            if each.rate_power and f"{each.name}_threshold" not in self.model_fields_set
        ]
        return thresholds | {name: max(thresholds[name], longer_pct) for name in unset}

    def gate_for(self, between: Between) -> list[str]:
        if self.gate is not None:
            return [name for name in METRICS if name in self.gate] + [*filter(is_custom, self.gate)]
        # One variant is meant to differ from another, and often trades one cost for another.
        return (
            [RATE.name] if between == "variants" else [name for name, each in METRICS.items() if each.gates]
        )


def find_variant(name: str, config: Config) -> Variant:
    if clashes := sorted(config.variant.keys() & BUILT_IN.keys()):
        raise InputError(
            f"variant.{clashes[0]} is built in and cannot be redefined. Give yours another name."
        )
    known = BUILT_IN | config.variant
    if name not in known:
        raise InputError(f"There is no variant {name!r}. {suggest(name, known)}")
    return Variant(name, known[name])
