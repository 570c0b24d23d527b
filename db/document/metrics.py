"""The table of metrics. Measuring, storage, verdicts, pages and alerts all loop over it."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from fusewatch.db.document.base import Record

MetricVerdict = Literal["worse", "better", "same", "unsure"]


class MetricChange(Record):
    """One metric of a row, on both sides."""

    old: float | None = None
    new: float | None = None
    unit: str = ""
    diff_pct: float | None = None
    low_pct: float | None = None
    high_pct: float | None = None
    threshold_pct: float | None = None
    verdict: MetricVerdict = "unsure"


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str
    # The default, which the configuration's key NAME_threshold overrides.
    threshold_pct: float
    higher_is_better: bool = False
    # In its unit. A smaller change matters to nobody, whatever its percentage.
    least_change: float = 0
    # The least scatter of its logarithm between fresh processes that is believed.
    bias_sd: float = 0.005
    decimals: int = 3
    # The key under which a side's result has it too.
    result_key: str | None = None
    # Whether it can make a run `regressed` between builds or models, unless `gate` says otherwise.
    gates: bool = True
    # How it follows the rate by itself: -1 for the time of a call, and 1 for what calls do in a second.
    rate_power: int = 0
    # A smaller value, such as zero, counts as this one in a ratio.
    floor: float = 0

    @property
    def title(self) -> str:
        """Tells it from a benchmark's other metrics, which may have the same label."""
        return f"{self.label} ({self.unit})" if is_custom(self.name) and self.unit else self.label

    @property
    def is_own_timing(self) -> bool:
        """Whether it is a benchmark's own time or rate, which moves with the machine's speed."""
        return is_custom(self.name) and (self.unit in ("s", "ms") or self.unit.endswith("/s"))

    def is_worse(self, diff: float) -> bool:
        return diff < 0 if self.higher_is_better else diff > 0

    def loss(self, before: float, after: float) -> float:
        """How much worse `after` is, as a logarithm."""
        return math.log(before / after if self.higher_is_better else after / before)

    def matters(self, old: float, new: float, threshold_pct: float) -> bool:
        return 100 * abs(new - old) > threshold_pct * old and abs(new - old) > self.least_change

    def floored(self, value: float) -> float:
        return max(value, self.floor)

    def spell(self, value: float) -> str:
        # Two digits, even of a small model's size.
        least = 1 - math.floor(math.log10(value)) if value >= max(self.floor, 1e-9) else 0
        return f"{value:,.{max(self.decimals, least)}f}"


RATE = Metric("rate", "rate", "samples/s", 3, higher_is_better=True)
TAIL_LATENCY = Metric(
    "tail_latency", "tail latency", "ms", 25, least_change=0.1, bias_sd=0.02, rate_power=-1, floor=1e-6
)
FIRST_CALL = Metric(
    "first_call", "first call", "ms", 25, least_change=20, bias_sd=0.02, rate_power=-1, floor=1e-6
)
COMPILE_TIME = Metric(
    "compile_time",
    "compile time",
    "s",
    25,
    least_change=0.05,
    bias_sd=0.02,
    result_key="compile_s",
    floor=1e-6,
)
TRANSFORM_TIME = Metric(
    "transform_time", "transform time", "s", 25, least_change=0.05, bias_sd=0.02, floor=1e-4
)
PEAK_MEMORY = Metric(
    "peak_memory",
    "peak memory",
    "MB",
    10,
    least_change=10,
    bias_sd=0.002,
    decimals=1,
    result_key="peak_memory_mb",
    floor=1e-6,
)
DEVICE_MEMORY = Metric(
    "device_memory", "device memory", "MB", 10, least_change=32, bias_sd=0.002, decimals=1, floor=1
)
MEMORY_GROWTH = Metric(
    "memory_growth",
    "memory growth",
    "MB/s",
    50,
    least_change=0.5,
    bias_sd=0.02,
    decimals=2,
    floor=0.25,
    rate_power=1,
)
CPU_TIME = Metric("cpu_time", "CPU time", "ms", 25, least_change=0.1, gates=False, rate_power=-1, floor=1e-3)
MODEL_SIZE = Metric("model_size", "model size", "MB", 5, least_change=0.1, gates=False, floor=1e-6)
METRICS = {
    metric.name: metric
    for metric in (
        *(RATE, TAIL_LATENCY, FIRST_CALL, COMPILE_TIME, TRANSFORM_TIME),
        *(PEAK_MEMORY, DEVICE_MEMORY, MEMORY_GROWTH, CPU_TIME, MODEL_SIZE),
    )
}
# The rate has keys of its own in a row, and decides how long the row is timed.
COSTS = [metric for metric in METRICS.values() if metric is not RATE]
# No row measures it: history derives it from the rates of a variant and of `unfused`.
FUSION_GAIN = Metric("fusion_gain", "gain from fusion", "×", RATE.threshold_pct, higher_is_better=True)
_KNOWN = METRICS | {FUSION_GAIN.name: FUSION_GAIN}


# A benchmark's own metric carries its unit and direction in its name, so that each reader of a stored row
# knows them, and values in another unit never join its history.
_CUSTOM_NAME = re.compile(r"(.+) \(([^(]*), (higher|lower)\)", re.DOTALL)


def custom_metric(label: str, unit: str, higher_is_better: bool) -> Metric:
    unit = unit.replace("(", "[").replace(")", "]")
    return metric_named(f"{label} ({unit}, {'higher' if higher_is_better else 'lower'})")


def is_custom(name: str) -> bool:
    return _CUSTOM_NAME.fullmatch(name) is not None


@lru_cache(maxsize=4096)
def metric_named(name: str) -> Metric:
    """Also for a benchmark's own metric, and for one that only a later release knows."""
    if found := _CUSTOM_NAME.fullmatch(name):
        label, unit, better = found.groups()
        return Metric(name, label, unit, RATE.threshold_pct, better == "higher", floor=1e-12)
    return _KNOWN.get(name) or Metric(name, name.replace("_", " "), "", RATE.threshold_pct)
