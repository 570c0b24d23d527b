"""The keys of fusewatch.toml."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from fusewatch.runner.config.fields import (
    AnyCase,
    Conversion,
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
    Table,
)
from fusewatch.runner.config.variant_schema import VariantSettings

MAX_CASES = 10_000

Size = Annotated[NonNegativeInt, Number]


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


class BuildSettings(Table):
    """How a commit becomes a build."""

    setup: Annotated[str, Field(min_length=1)] | None = None
    python: PathText | None = None
    timeout: Seconds = 3 * 3600


class Config(Table):
    zoo: PathText | None = None
    model: Annotated[list[ModelSettings], OneOrMany, Field(max_length=MAX_CASES)] = []
    variants: Annotated[list[Name], OneOrMany] = ["unfused", "fused"]
    variant: dict[Name, VariantSettings] = {}
    build: BuildSettings = BuildSettings()
    yardstick: str | None = None
    threshold: Percent = 3
    compile_time_threshold: Percent = 25
    peak_memory_threshold: Percent = 10
    budget: Seconds = 30
    timeout: Seconds = 300
    threads: Annotated[PositiveInt | Literal["all"], AnyCase, Number] = 1
