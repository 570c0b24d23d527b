"""What another tool's result file says of one benchmark, in our metrics and units."""

from dataclasses import dataclass, field
from typing import Any, Literal

Better = Literal["higher", "lower"]


@dataclass(frozen=True)
class Reading:
    # Empty where the tool times one thing and gives it no name.
    name: str
    # By the name of the metric, a value for each repetition. The rate is in samples per second, and above 0.
    values: dict[str, list[float]] = field(default_factory=dict)
    batch: int | None = None
    op_times_ms: dict[str, float] = field(default_factory=dict)
    # The path of an .npz file, or nested lists of numbers by output name.
    outputs: str | dict[str, Any] | None = None
    # Why this benchmark alone has no values.
    error: str | None = None
    # The tool passed over it on purpose, and `error` says why.
    is_skipped: bool = False
