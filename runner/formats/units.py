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
_MULTIPLES = _PREFIXES | {
    "kilo": 1e3,
    "mega": 1e6,
    "giga": 1e9,
    "tera": 1e12,
    "thousand": 1e3,
    "million": 1e6,
    "billion": 1e9,
}
# What holds a whole batch, and what is one of a batch. Only these can be turned into samples.
_CALLS = "iterations:iter:it ops:operation calls runs steps batches:batch loops"
_SAMPLES = "samples items images:img:im frames requests:req queries:query inferences:inf:infer examples"
# Known only so that a prefix can be told from a first letter.
_OTHERS = (
    "tokens:tok elements:elem pixels:pix:px voxels rows records words characters:char lines sentences "
    "sequences:seq documents:doc messages:msg packets events transactions:txn points nodes edges cells "
    "vectors keys hashes:hash rays triangles instructions cycles macs updates errors faults"
)


def _plurals(nouns: str) -> dict[str, str]:
    """Each noun is its plural, and behind colons its other spellings."""
    return {
        word: spellings[0]
        for spellings in (noun.split(":") for noun in nouns.split())
        for each in spellings
        for word in (each, each.removesuffix("s"), f"{each}s")
    }


_NOUNS = _plurals(f"{_CALLS} {_SAMPLES} {_OTHERS}") | {"": "1", "1": "1"}
_PER_CALL = set(_plurals(_CALLS).values())
_PER_SAMPLE = {"1", *_plurals(_SAMPLES).values()}
# Before any noun: `M widgets`, `kWidgets` and `million widgets`. By itself, T may be a token.
_PLAIN_PREFIX = re.compile(
    r"([kKMG]$|[kKMGT](?= |[A-Z][a-z]{2})|(?i:kilo|mega|giga|tera|thousand|[mb]illion)(?= )) ?(.*)"
)
_ABBREVIATIONS = {
    f"{prefix}{short}": f"{prefix}{noun}/s"
    for short, noun in {
        "hz": "calls",
        "qps": "queries",
        "fps": "frames",
        "rps": "req",
        "flops": "flop",
    }.items()
    for prefix in _PREFIXES
} | {"tps": "t/s"}


class UnusableValueError(InputError):
    """One benchmark's value is no measurement. The others of its file may be fine."""


@dataclass(frozen=True)
class Unit:
    # A `flow` is so much a second of what is no sample, such as bytes or tokens. A `pace` is the time of one.
    kind: Literal["time", "rate", "flow", "pace", "size", "other"]
    # The unit that all of its kind are turned into, and by which factor.
    name: str
    factor: float = 1
    is_per_call: bool = False

    @property
    def better(self) -> Better | None:
        """A size has none: used memory should fall, and free memory rise."""
        if self.kind in ("time", "pace"):
            return "lower"
        return "higher" if self.kind in ("rate", "flow") else None


@lru_cache(maxsize=1024)
def unit_named(text: str) -> Unit:
    text = " ".join(text.split())
    spelt = re.sub(r"[ _]per[ _]| ?/ ?", "/", _ABBREVIATIONS.get(text.casefold(), text), flags=re.IGNORECASE)
    top, _, bottom = spelt.partition("/")
    period_ms = _look_up(_MILLISECONDS, bottom)
    if ms := _look_up(_MILLISECONDS, top):
        if period_ms:
            return Unit("other", text)
        count, noun = _count_and_noun(bottom or "call")
        if noun in _PER_CALL | _PER_SAMPLE:
            return Unit("time", "ms", ms / count, is_per_call=noun in _PER_CALL)
        return Unit("pace", f"ms/{noun.removesuffix('s') if noun in _NOUNS else noun}", ms / count)
    # A small b beside a capital is a bit.
    megabytes = None if re.fullmatch("[KMGT]i?b", top) else _look_up(_MEGABYTES, top)
    if not period_ms:
        return Unit("size", "MB", megabytes) if megabytes else Unit("other", text)
    if megabytes:
        return Unit("flow", "MB/s", megabytes * 1e3 / period_ms)
    return _counted(top, 1e3 / period_ms)


def _counted(what: str, factor: float) -> Unit:
    """The unit of so many of `what` in a time."""
    if found := re.fullmatch("([kmgtp]?)(flop|bit|b)s?", what.casefold()):
        name = "GFLOP/s" if found[2] == "flop" else "Gbit/s"
        return Unit("flow", name, factor * _PREFIXES[found[1]] / 1e9)
    count, noun = _count_and_noun(what)
    kind: Literal["rate", "flow"] = "rate" if noun in _PER_CALL | _PER_SAMPLE else "flow"
    return Unit(kind, f"{noun}/s", factor * count, is_per_call=noun in _PER_CALL)


def _count_and_noun(what: str) -> tuple[float, str]:
    """`Mwidgets` may be a word like `Matmuls`, so it stays whole, and is never compared with `widgets`."""
    word = what.casefold()
    for prefix, count in _MULTIPLES.items():
        rest = word.removeprefix(prefix).strip()
        if word.startswith(prefix) and rest in _NOUNS and (rest or not prefix):
            return count, _NOUNS[rest]
    if found := _PLAIN_PREFIX.fullmatch(what):
        return _MULTIPLES[found[1].casefold()], _NOUNS.get(found[2].casefold(), found[2].casefold())
    return 1, word


def _look_up(table: dict[str, float], word: str) -> float | None:
    word = word.casefold()
    return table.get(word) or (table.get(word.removesuffix("s")) if len(word) > 2 else None)


def main_value(value: float, unit: str, better: Better | None = None, batch: int = 1) -> tuple[str, float]:
    """Returns the metric and value of what a benchmark is about. `better` overrules the unit."""
    known = unit_named(unit)
    is_speed = known.kind in ("time", "rate", "pace") and better in (None, known.better)
    if is_speed and not 0 < value < math.inf:
        raise UnusableValueError(f"{value:g} {unit} is no measurement of speed.")
    if not is_speed or known.kind == "pace":
        return _custom_value(OWN_VALUE, value, unit, better or known.better)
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
    if metric is RATE and given.better and better in (None, given.better):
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
