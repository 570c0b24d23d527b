"""Turns a value in another tool's unit into one of our metrics."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from fusewatch.db.document.metrics import MEMORY_GROWTH, METRICS, RATE, Metric, custom_metric
from fusewatch.db.errors import InputError
from fusewatch.runner.formats.reading import Better

# The label of a benchmark's main value, where that is no rate.
OWN_VALUE = "value"
# Beyond these, a quotient of two values may overflow.
MIN_RATE, MAX_VALUE = 1e-12, 1e18

_MILLISECONDS = {
    name: ms
    for ms, names in {
        1e-9: "ps picosecond",
        1e-6: "ns nsec nanosecond nano",
        1e-3: "us μs usec microsecond micro",
        1.0: "ms msec millisecond milli",
        1e3: "s sec second",
        6e4: "min minute",
        3.6e6: "h hr hour",
    }.items()
    for name in names.split()
}
_MEGABYTES = {
    name: size / 1e6
    for size, names in {
        1: "b byte",
        10**3: "kb kbyte kilobyte",
        10**6: "mb mbyte megabyte",
        10**9: "gb gbyte gigabyte",
        10**12: "tb terabyte",
        2**10: "kib kibibyte",
        2**20: "mib mebibyte",
        2**30: "gib gibibyte",
        2**40: "tib tebibyte",
    }.items()
    for name in names.split()
}
_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
# What holds a whole batch. Anything else that is counted is a sample.
_CALLS = {"iter", "iteration", "it", "op", "call", "run", "step", "batch", "batches", "loop"}
_SAMPLES = {"sample", "item", "image", "img", "token", "tok", "frame", "req", "request", "inference", "elem"}
_ABBREVIATIONS = {
    "hz": "calls/s",
    "qps": "queries/s",
    "fps": "frames/s",
    "rps": "req/s",
    "tps": "t/s",
    **{f"{prefix}flops": f"{prefix}flop/s" for prefix in _PREFIXES},
}


class UnusableValueError(InputError):
    """One benchmark's value is no measurement. The others of its file may be fine."""


@dataclass(frozen=True)
class Unit:
    # A `flow` is so much a second of what is no sample, such as bytes.
    kind: Literal["time", "rate", "flow", "size", "other"]
    # The unit that all of its kind are turned into, and by which factor.
    name: str
    factor: float = 1
    is_per_call: bool = False

    @property
    def better(self) -> Better | None:
        """A size has none: used memory should fall, and free memory rise."""
        return "lower" if self.kind == "time" else "higher" if self.kind in ("rate", "flow") else None


@lru_cache(maxsize=1024)
def unit_named(text: str) -> Unit:
    text = " ".join(text.split())
    spelt = re.sub(r"[ _]per[ _]| ?/ ?", "/", _ABBREVIATIONS.get(text.casefold(), text), flags=re.IGNORECASE)
    top, _, bottom = spelt.partition("/")
    period_ms = _look_up(_MILLISECONDS, bottom)
    if ms := _look_up(_MILLISECONDS, top):
        if period_ms:
            return Unit("other", text)
        return Unit("time", "ms", ms, is_per_call=not bottom or _singular(bottom) in _CALLS)
    # A small b beside a capital is a bit.
    megabytes = None if re.fullmatch("[KMGT]i?b", top) else _look_up(_MEGABYTES, top)
    if not period_ms:
        return Unit("size", "MB", megabytes) if megabytes else Unit("other", text)
    if megabytes:
        return Unit("flow", "MB/s", megabytes * 1e3 / period_ms)
    return _counted(top, 1e3 / period_ms)


def _counted(what: str, factor: float) -> Unit:
    """The unit of so many of `what` in a time."""
    noun = _singular(what)
    if found := re.fullmatch("([kmgtp]?)(flop|bit|b)", noun):
        name = "GFLOP/s" if found[2] == "flop" else "Gbit/s"
        return Unit("flow", name, factor * _PREFIXES[found[1]] / 1e9)
    if noun[:1] in _PREFIXES and noun[1:].strip() in _CALLS | _SAMPLES:
        factor, what, noun = factor * _PREFIXES[noun[0]], what[1:].strip(), noun[1:].strip()
    return Unit("rate", f"{what or 1}/s", factor, is_per_call=noun in _CALLS)


def _singular(word: str) -> str:
    word = word.casefold()
    return word if word in _CALLS else word.removesuffix("s")


def _look_up(table: dict[str, float], word: str) -> float | None:
    word = word.casefold()
    return table.get(word) or (table.get(word.removesuffix("s")) if len(word) > 2 else None)


def main_value(value: float, unit: str, better: Better | None = None, batch: int = 1) -> tuple[str, float]:
    """Returns the metric and value of what a benchmark is about. `better` overrules the unit."""
    known = unit_named(unit)
    if known.kind not in ("time", "rate") or better not in (None, known.better):
        return _custom_value(OWN_VALUE, value, unit, better or known.better)
    if not 0 < value < math.inf:
        raise UnusableValueError(f"{value:g} {unit} is no measurement of speed.")
    rate = 1e3 / value / known.factor if known.kind == "time" else value * known.factor
    rate *= batch if known.is_per_call else 1
    if not MIN_RATE <= rate <= MAX_VALUE:
        raise UnusableValueError(f"{value:g} {unit} is out of range.")
    return RATE.name, rate


def named_value(
    label: str, value: float, unit: str, better: Better | None = None, batch: int = 1
) -> tuple[str, float]:
    """Returns the metric and value of a further quantity, which is one of ours if it has that name."""
    if (metric := METRICS.get(label)) is None:
        return _custom_value(label, value, unit, better or unit_named(unit).better)
    given, ours = unit_named(unit or metric.unit), unit_named(metric.unit)
    if metric is RATE and given.kind in ("time", "rate") and better in (None, given.better):
        return main_value(value, unit or metric.unit, better, batch)
    if given.name != ours.name:
        raise InputError(f"{label} is measured in {metric.unit}, which {unit!r} cannot be turned into.")
    if better and (better == "higher") != metric.higher_is_better:
        raise InputError(f"{better} is not better for {label}. Give that quantity another name.")
    # Memory that shrinks does not grow.
    value = max(value, 0.0) if metric is MEMORY_GROWTH else value
    return _checked(metric, value * given.factor / ours.factor)


def _custom_value(label: str, value: float, unit: str, better: Better | None) -> tuple[str, float]:
    if better is None:
        what = f"the unit {unit!r} does not say" if unit else "no unit says"
        raise InputError(f"{what} whether higher or lower is better. Say which with `better` (--better).")
    known = unit_named(unit)
    return _checked(custom_metric(label, known.name, better == "higher"), value * known.factor)


def _checked(metric: Metric, value: float) -> tuple[str, float]:
    if not 0 <= value <= MAX_VALUE:
        raise UnusableValueError(
            f"its {metric.label} is {value:g}, and only values from 0 to {MAX_VALUE:g} can be compared."
        )
    return metric.name, value
