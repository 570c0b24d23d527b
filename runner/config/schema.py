"""The keys of fusewatch.toml, and the variants that are built in or that it defines."""

import math
import os
import re
import shlex
from dataclasses import dataclass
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
from fusewatch.db.document.base import fingerprint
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
    RuntimeSettings,
    Seconds,
    ShellLine,
    Table,
    suggest,
    with_slashes,
)
from fusewatch.runner.worker.shipped import (
    AMD_PROVIDERS,
    BACKENDS,
    NVIDIA_PROVIDERS,
    ONNX_RUNTIME,
    TRANSFORMS,
)

_CODE = re.compile(r"([^\0]+\.py|\w+(\.\w+)*):\w+")
_ONNX_RUNTIME_KEYS = (
    "provider",
    "provider_options",
    "io_binding",
    "optimization",
    "disabled_optimizers",
    "session",
    "custom_op_libraries",
    "own_passes",
)
# Those of runner/fusion, which is too heavy to import for reading a configuration.
OWN_PASSES = (
    "unit_dims",
    "layout_chains",
    "attention",
    "push_reshapes",
    "pointwise",
    "through_reshapes",
    "row_reductions",
    "products",
    "joined_products",
    "canonicalise",
    "shape_queries",
)

MAX_CASES = 10_000
MAX_THREAD_COUNTS = 32

Size = Annotated[NonNegativeInt, Number]

# The variables that renumber a provider's devices, from the layer nearest the program down to the driver.
# Within a layer the first that is set counts.
_CUDA: list[tuple[str, ...]] = [("CUDA_VISIBLE_DEVICES",)]
_ROCM: list[tuple[str, ...]] = [("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), ("ROCR_VISIBLE_DEVICES",)]
_RENUMBERED_BY = dict.fromkeys(NVIDIA_PROVIDERS, _CUDA) | dict.fromkeys(AMD_PROVIDERS, _ROCM)


class TorchSettings(Table):
    """How a variant runs a PyTorch model."""

    compile: bool = True
    """Whether torch.compile runs it. Otherwise it runs eagerly."""
    mode: Name = "default"
    """The mode of torch.compile, such as `max-autotune`."""
    options: Annotated[dict[str, JsonValue], DottedKeys] = {}
    """Inductor's options, over those of the mode."""
    fullgraph: bool = False
    """Whether a graph break is an error."""
    dynamic: bool | None = None
    """Whether to compile for any size of the inputs."""
    device: Annotated[str, AnyCase] = "cpu"
    """`cpu`, `cuda` or `cuda:N`."""
    tf32: bool = False
    """Whether CUDA may compute fp32 products and convolutions in TF32."""

    @model_validator(mode="after")
    def _keys_have_an_effect(self) -> Self:
        changed = self.model_dump(exclude_defaults=True, exclude={"compile", "device", "tf32"})
        if not re.fullmatch(r"cpu|cuda(:\d{1,4})?", self.device):
            raise ValueError(f"`device` should be cpu, cuda or cuda:N, not {self.device!r}")
        if changed and not self.compile:
            raise ValueError(
                f"`{next(iter(changed))}` is for torch.compile, which `compile = false` leaves out"
            )
        if self.tf32 and self.device == "cpu":
            raise ValueError("`tf32` needs a CUDA `device`")
        return self


class VariantSettings(Table):
    provider: str = "CPUExecutionProvider"
    provider_options: RuntimeSettings = {}
    io_binding: bool | None = None
    optimization: Annotated[Literal["off", "basic", "extended", "all"], AnyCase] = "all"
    disabled_optimizers: Annotated[list[str], OneOrMany] = []
    session: RuntimeSettings = {}
    custom_op_libraries: Annotated[list[PathText], OneOrMany] = []
    own_passes: bool = False
    disabled_passes: Annotated[list[Annotated[str, AnyCase]], OneOrMany] = []
    fold_constants: bool = False
    dynamic: bool = True
    convert: Annotated[Conversion | None, AnyCase] = None
    # The name of a function, or the words of a command.
    transform: str | list[str] | None = None
    backend: PathText = ONNX_RUNTIME
    backend_options: dict[str, JsonValue] = {}
    environment: RuntimeSettings = {}
    torch: TorchSettings | None = None
    """Makes it a variant for PyTorch models, with these settings."""

    @property
    def onnx_keys(self) -> list[str]:
        """The keys that it sets and that mean nothing to a PyTorch model."""
        return list(self.model_dump(exclude_defaults=True, exclude={"environment", "torch"}))

    @property
    def options(self) -> dict[str, Any]:
        """What its back end is constructed with."""
        if self.torch:
            return self.torch.model_dump()
        return self.model_dump() if self.is_onnx_runtime else self.backend_options

    @property
    def is_on_cpu(self) -> bool:
        return self.torch.device == "cpu" if self.torch else self.provider == "CPUExecutionProvider"

    @property
    def is_onnx_runtime(self) -> bool:
        return self.backend == ONNX_RUNTIME

    @property
    def is_plain(self) -> bool:
        """Whether a worker that was started with no variant in mind can run it."""
        return self.is_onnx_runtime and not self.environment

    @field_validator("transform", mode="before")
    @classmethod
    def _function_or_command(cls, value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, str) and "{" not in value and _names_code(value, TRANSFORMS):
            return with_slashes(value)
        words = shlex.split(value) if isinstance(value, str) else value
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            raise ValueError("it should be text, or a list of a command's words")
        if not all(any(place in word for word in words) for place in ("{input}", "{output}")):
            raise ValueError(
                f"it should be {', '.join(TRANSFORMS)}, MODULE:FUNCTION, FILE.py:FUNCTION, "
                "or a command with {input} and {output} in it"
            )
        return words

    @field_validator("backend")
    @classmethod
    def _class(cls, value: str) -> str:
        if not _names_code(value, BACKENDS):
            hint = suggest(value, BACKENDS)
            raise ValueError(f"it should be MODULE:CLASS, FILE.py:CLASS or a known name. {hint}")
        return value

    @field_validator("disabled_passes")
    @classmethod
    def _passes(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in OWN_PASSES:
                raise ValueError(f"there is no pass {name!r}. {suggest(name, OWN_PASSES)}")
        return names

    @field_validator("environment")
    @classmethod
    def _variables(cls, variables: dict[str, str]) -> dict[str, str]:
        for name, value in variables.items():
            if not name or "=" in name or "\0" in name + value:
                raise ValueError(f"{name!r} cannot be set to {value!r}")
        return variables

    @model_validator(mode="after")
    def _keys_suit_the_backend(self) -> Self:
        changed = self.model_dump(exclude_defaults=True)
        if self.torch and self.onnx_keys:
            raise ValueError(f"`{self.onnx_keys[0]}` is for ONNX models, and `torch` for PyTorch models")
        if self.is_onnx_runtime and self.backend_options:
            raise ValueError("`backend_options` needs a `backend`. ONNX Runtime has keys of its own")
        if not self.is_onnx_runtime and (keys := [key for key in _ONNX_RUNTIME_KEYS if key in changed]):
            raise ValueError(f"`{keys[0]}` is for ONNX Runtime. {self.backend} takes `backend_options`")
        if self.disabled_passes and not self.own_passes:
            raise ValueError("`disabled_passes` needs `own_passes = true`")
        if self.own_passes and self.provider != "CPUExecutionProvider":
            raise ValueError("`own_passes` makes kernels for the CPU, so it cannot have another `provider`")
        return self


def _names_code(text: str, known: dict[str, str]) -> bool:
    return text in known or _CODE.fullmatch(text) is not None


class Tolerance(Table):
    rtol: Limit | None = None
    atol: Limit | None = None
    rms: Limit | None = None


class Feeding(Table):
    """How a model is fed. Keys of the tables are input names, which often hold dots."""

    dims: Annotated[dict[str, Size], DottedKeys] = {}
    shapes: Annotated[dict[str, list[NonNegativeInt | Literal["batch"]]], DottedKeys] = {}
    ranges: Annotated[dict[str, Range], DottedKeys] = {}
    values: Annotated[dict[str, JsonValue], DottedKeys] = {}
    inputs: PathText | None = None
    outputs: PathText | None = None
    seed: NonNegativeInt = 0
    dynamic: bool = True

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
    name: Name | None = None
    # A list of sizes makes a case of each. The settings of a case hold one size.
    dims: Annotated[dict[str, Size | Annotated[list[Size], Field(min_length=1)]], DottedKeys] = {}  # type: ignore[assignment]
    batch: Annotated[list[Annotated[PositiveInt, Number]], OneOrMany, Field(max_length=MAX_CASES)] = []
    convert: Annotated[Conversion | None, AnyCase] = None
    precision: Annotated[Precision | None, AnyCase] = None
    threshold: Percent | None = None
    timeout: Seconds | None = None
    tolerance: Tolerance = Tolerance()
    reference: Annotated[Literal["old", "own"], AnyCase] = "old"
    known_failure: Annotated[str, Field(min_length=1)] | None = None


class BenchmarkSettings(Table):
    """A command that times itself."""

    name: Name
    """The first part of its rows' names."""
    command: Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$"), ShellLine]
    """What bash runs in this file's folder, on each side. A list of words is quoted for it."""
    better: Annotated[Literal["higher", "lower"] | None, AnyCase] = None
    """The direction of values whose unit does not tell it."""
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
    python: PathText | None = None
    timeout: Seconds = 3 * 3600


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
    model: Annotated[list[ModelSettings], OneOrMany, Field(max_length=MAX_CASES)] = []
    benchmark: Annotated[list[BenchmarkSettings], OneOrMany, Field(max_length=MAX_CASES)] = []
    """The commands that time themselves, one `[[benchmark]]` table each."""
    variants: Annotated[list[Name], OneOrMany] = ["unfused", "fused"]
    variant: dict[Name, VariantSettings] = {}
    build: BuildSettings = BuildSettings()
    yardstick: str | None = None
    threshold: Percent = 3
    gate: Annotated[list[Annotated[str, BeforeValidator(_known_metric)]] | None, CommaList] = None
    budget: Seconds = 30
    timeout: Seconds = 300
    threads: Annotated[list[Threads], CommaList, Field(min_length=1, max_length=MAX_THREAD_COUNTS)] = [1]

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


BUILT_IN = {
    # No level of the runtime means "unfused": BASIC already fuses, and switching all off also stops folding.
    "unfused": VariantSettings(optimization="off", fold_constants=True),
    "fused": VariantSettings(),
    "fused-plus": VariantSettings(own_passes=True),
}


@dataclass(frozen=True)
class Variant:
    name: str
    settings: VariantSettings

    @property
    def id(self) -> str | None:
        """Changes when a user redefines the variant, so that its history starts afresh."""
        return None if self.name in BUILT_IN else fingerprint(self.settings.model_dump(exclude_defaults=True))

    @property
    def device(self) -> str | None:
        """The device as the whole machine numbers it, so that runs which see different devices agree."""
        if self.settings.is_on_cpu:
            return None
        device = self.settings.provider_options.get("device_id", "0")
        layers = _RENUMBERED_BY.get(self.settings.provider, [])
        if self.settings.torch:
            device, layers = self.settings.torch.device.partition(":")[2] or "0", _CUDA
        environment = {**os.environ, **self.settings.environment}
        for variables in layers:
            visible = next((environment[name] for name in variables if environment.get(name)), "").split(",")
            device = {str(index): name.strip() for index, name in enumerate(visible)}.get(device) or device
        return device


REFERENCE = Variant("reference", VariantSettings(optimization="off"))


def find_variant(name: str, config: Config) -> Variant:
    if clashes := sorted(config.variant.keys() & BUILT_IN.keys()):
        raise InputError(
            f"variant.{clashes[0]} is built in and cannot be redefined. Give yours another name."
        )
    known = BUILT_IN | config.variant
    if name not in known:
        raise InputError(f"There is no variant {name!r}. {suggest(name, known)}")
    return Variant(name, known[name])
