"""Checks one side's outputs against the reference, each error beside the size of its part. Pure functions.

A part is a run of indices along one axis, such as a detector's column of scores. An element that is near zero
by cancellation lies in no small part, and gets the magnitude of its neighbours.
"""

import dataclasses
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewatch.db.document import OutputCheck
from fusewatch.runner.config.schema import Tolerance
from fusewatch.runner.worker.tensors import Tensors

Floats = NDArray[np.float64]

# Errors are worked out in float64, which for a whole output would take ten times its memory.
PIECE_ELEMENTS = 1 << 15
# Along a longer axis, parts are several indices wide.
MAX_PARTS = 1 << 14
# Parts are made wider until they hold this many elements, which tell their magnitude well.
ENOUGH_ELEMENTS = 32
# That a part of ordinary values looks this much smaller than it is.
CHANCE = 1e-4
# Functions that saturate, such as Sigmoid, have absolute errors. No part counts as smaller than this share of
# the output's largest value, or of 1.
LEAST_PART_SHARE = 1e-3

QUANTISED, HALF = ("int8", "int4"), ("fp16", "bf16")
# A compiler's error may grow by this factor, and to twice what computing every op in half precision gives.
HEADROOM, LEAST_SHARE = 3, 0.35
# A sum in fp32 may be off by this share of its terms, however near zero it ends.
SUM_ROUNDING = 2**-18


@dataclass(frozen=True)
class _Defaults:
    # For one element, as a share of its own magnitude and that of its part.
    rtol: float
    # For the RMS of those shares, which sees a small error in every element.
    relative: float
    # For the RMS error over the largest magnitude.
    rms: float
    # The share of an offset that is common to all elements, as in many logits, that counts as magnitude.
    offset: float


_SINGLE = _Defaults(rtol=1e-3, relative=5e-4, rms=1e-3, offset=1)
_QUANTISED = _Defaults(rtol=1e-1, relative=2.5e-2, rms=2e-2, offset=1 / 8)
# From the finest to the coarsest.
DEFAULTS = {
    "fp64": _SINGLE,
    "fp32": _SINGLE,
    # Only the factors of products are rounded, to the mantissa of fp16. Sums and results stay fp32.
    "tf32": _Defaults(rtol=1e-2, relative=3e-3, rms=5e-3, offset=1 / 8),
    "fp16": _Defaults(rtol=2e-2, relative=5e-3, rms=8e-2, offset=1 / 8),
    "bf16": _Defaults(rtol=4e-2, relative=1e-2, rms=8e-2, offset=1 / 4),
    "int8": _QUANTISED,
    "int4": _QUANTISED,
}


def coarsest(*precisions: str) -> str:
    return max(precisions, key=list(DEFAULTS).index)


@dataclass(frozen=True)
class Limits:
    precision: str
    # Those that the case sets for itself.
    own: Tolerance
    # The share of the default limits, and of a nudge, that applies.
    share: float = 1
    # The outputs that are computed in fp32 all the way, whatever the precision of the others.
    fine_outputs: frozenset[str] = frozenset()
    fine_precision: str = "fp32"

    def of(self, output: str) -> "Limits":
        return Limits(self.fine_precision, self.own) if output in self.fine_outputs else self

    def with_tf32(self) -> "Limits":
        return dataclasses.replace(self, precision=coarsest(self.precision, "tf32"), fine_precision="tf32")

    @property
    def are_default(self) -> bool:
        return self.own == Tolerance()

    @property
    def rms(self) -> float:
        return DEFAULTS[self.precision].rms if self.own.rms is None else self.own.rms

    @property
    def rtol(self) -> float:
        return self._default_rtol if self.own.rtol is None else self.own.rtol

    @property
    def relative(self) -> float | None:
        return self.share * DEFAULTS[self.precision].relative if self.are_default else None

    def after(self, earlier: Iterable[OutputCheck]) -> "Limits":
        """Returns the limits for a compiler that has shown such errors before.

        Those of half precision suit any device. Most CPUs compute it in fp32, and keep to a fraction of them.
        """
        if self.precision not in HALF or not self.are_default:
            return self
        relative = DEFAULTS[self.precision].relative
        shares = [
            # Limits that the reference's rounding had to widen are not narrowed.
            1
            if each.detail
            else max(HEADROOM * (each.relative_error or 0) / relative, 2 * (each.element_error or 0))
            for each in earlier
            if each.name not in self.fine_outputs
        ]
        return dataclasses.replace(self, share=min(max([LEAST_SHARE, *shares]), 1) if shares else 1)

    def errors(self, got: NDArray[Any], wanted: NDArray[Any]) -> Iterator["Errors"]:
        """Yields the errors piece by piece. Where either has no finite value, the error is zero."""
        got, wanted, whole = np.atleast_1d(got), np.atleast_1d(wanted), Magnitudes(wanted)
        offset = DEFAULTS[self.precision].offset * abs(whole.mean) if self.are_default else math.inf
        for place in pieces(wanted.shape):
            with np.errstate(all="ignore"):
                ours, theirs = got[place].astype(np.float64), wanted[place].astype(np.float64)
                if not (finite := np.isfinite(ours) & np.isfinite(theirs)).all():
                    ours, theirs = np.where(finite, ours, 0), np.where(finite, theirs, 0)
                own = np.minimum(np.abs(theirs), np.abs(theirs - whole.mean) + offset)
                part = np.minimum(whole.at(place), whole.spread + offset or math.inf)
                # A large part counts as 1, since it may hide a small one that follows no axis.
                atol = max(self.rtol, self._default_rtol) * np.minimum(part, 1)
                atol += SUM_ROUNDING * np.minimum(part, whole.typical)
                allowed = self.rtol * own + (atol if self.own.atol is None else self.own.atol)
                errors = Errors(place, np.abs(ours - theirs), allowed, own + part, finite)
            yield errors

    @property
    def _default_rtol(self) -> float:
        """A quantised case that allows a larger RMS error means its elements too."""
        defaults = DEFAULTS[self.precision]
        return defaults.rtol * (
            max(self.rms / defaults.rms, 1) if self.precision in QUANTISED else self.share
        )


@dataclass(frozen=True)
class Errors:
    """The elements of one piece of an output."""

    place: tuple[slice, ...]
    distance: Floats
    allowed: Floats
    # Each one's own magnitude plus that of its part.
    size: Floats
    finite: NDArray[np.bool_]


def check_outputs(outputs: Tensors, reference: Tensors, limits: Limits) -> list[OutputCheck]:
    checks = [_check(name, outputs.get(name), wanted, limits.of(name)) for name, wanted in reference.items()]
    return checks + [
        OutputCheck(name=name, passed=False, fault="shape", detail="the reference's sequence is shorter")
        for name in outputs
        if name not in reference and re.sub(r"\[\d+\]", "[0]", name) in reference
    ]


def outputs_with_new_nans(new: Tensors, old: Tensors, reference: Tensors) -> set[str]:
    """Names the outputs in which a NaN or infinity matches neither the reference nor the old side."""
    return {
        name
        for name, got in new.items()
        if got.dtype.kind == "f"
        and np.any(_misplaced(got, reference.get(name)) & _misplaced(got, old.get(name)))
    }


def whole_distance(got: NDArray[Any], wanted: NDArray[Any]) -> Floats:
    """Measures the distance of values that are no floats. Between unequal bools or strings it is 1."""
    if wanted.dtype.kind not in "iu":
        return np.asarray(got != wanted, np.float64)
    # Unsigned, the difference neither overflows nor loses the low digits of a 64-bit id.
    distance = np.maximum(got, wanted).astype(np.uint64) - np.minimum(got, wanted).astype(np.uint64)
    return np.asarray(distance, np.float64)


def _check(name: str, got: NDArray[Any] | None, wanted: NDArray[Any], limits: Limits) -> OutputCheck:
    check = OutputCheck(name=name, passed=False, rtol=0, atol=limits.own.atol or 0)
    if wanted.dtype.kind == "f":
        check.rtol, check.atol = limits.rtol, limits.own.atol
        check.rms_limit, check.relative_limit = limits.rms, limits.relative
    if got is None:
        check.fault, check.detail = "missing", "the model has no such output"
    elif got.shape != wanted.shape:
        check.fault, check.detail = "shape", f"shape {list(got.shape)} instead of {list(wanted.shape)}"
    elif not got.dtype.kind == wanted.dtype.kind == "U" and got.dtype != wanted.dtype:
        # Where both sides have the wrong type, their errors still tell whether one is worse.
        if got.dtype.kind in "fiu" and wanted.dtype.kind in "fiu":
            _check_floats(check, got, wanted, limits)
        check.fault, check.detail = "type", f"type {got.dtype} instead of {wanted.dtype}"
    elif wanted.dtype.kind != "f":
        # A relative limit would forgive a wrong token id, so only an absolute one applies to integers.
        _check_exact(check, got.ravel(), wanted.ravel(), limits.own.atol or 0)
    elif np.array_equal(got, wanted):
        check.max_abs_error = check.element_error = check.rms_error = check.relative_error = 0
    else:
        _check_floats(check, got, wanted, limits)
    check.passed = check.fault is None
    return check


def _check_floats(check: OutputCheck, got: NDArray[Any], wanted: NDArray[Any], limits: Limits) -> None:
    got, wanted = np.atleast_1d(got), np.atleast_1d(wanted)
    absolute, relative, misplaced, worst, largest = _Rms(), _Rms(), 0, 0.0, 0.0
    for errors in limits.errors(got, wanted):
        distance, finite, reference = errors.distance, errors.finite, wanted[errors.place]
        count = int(np.count_nonzero(finite))
        if count < finite.size:
            misplaced += int(np.count_nonzero(_misplaced(got[errors.place], reference)))
        with np.errstate(all="ignore"):
            absolute.add(distance, count)
            relative.add(np.nan_to_num(distance / errors.size, nan=np.inf, posinf=np.inf), count)
            worst = float(np.max(distance / errors.allowed, initial=worst, where=distance > 0))
        largest = float(np.max(np.abs(reference.astype(np.float64)), initial=largest, where=finite))
    if misplaced:
        check.fault = "nan"
        check.detail = f"NaN or infinity differs in {misplaced:,} of {got.size:,} places"
        if not absolute.count:
            return  # The errors are unknown, not zero.
    # Beside a reference of zeros the error is absolute.
    rms = absolute.rms / (largest or 1)
    check.element_error, check.max_abs_error = finite_or_none(worst), finite_or_none(absolute.largest)
    check.rms_error, check.relative_error = finite_or_none(rms), finite_or_none(relative.rms)
    if not misplaced and not (
        worst <= 1 and rms <= limits.rms and relative.rms <= (limits.relative or math.inf)
    ):
        check.fault = "values"


def _misplaced(got: NDArray[Any], wanted: NDArray[Any] | None) -> NDArray[np.bool_]:
    """Marks where NaN or infinity does not match. With nothing to match, that is wherever there is one."""
    if wanted is None or wanted.shape != got.shape or wanted.dtype.kind != "f":
        return np.asarray(~np.isfinite(got))
    finite = np.isfinite(got) & np.isfinite(wanted)
    return np.asarray(~finite & (got != wanted) & ~(np.isnan(got) & np.isnan(wanted)))


def _check_exact(check: OutputCheck, got: NDArray[Any], wanted: NDArray[Any], atol: float) -> None:
    errors, wrong, largest, are_integers = _Rms(), 0, 0.0, wanted.dtype.kind in "iu"
    for place in pieces(wanted.shape):
        distance = whole_distance(got[place], wanted[place])
        errors.add(distance, distance.size)
        wrong += int(np.count_nonzero(distance > (atol if are_integers else 0)))
        if are_integers:
            largest = max(largest, float(np.abs(wanted[place].astype(np.float64)).max()))
    check.max_abs_error, check.rms_error = (
        errors.largest if are_integers else None,
        errors.rms / (largest or 1),
    )
    if wrong:
        check.fault, check.detail = "values", f"{wrong:,} of {got.size:,} elements differ"


class _Rms:
    """Sums up the pieces of one output."""

    def __init__(self) -> None:
        self.count, self.largest, self.rms = 0, 0.0, 0.0

    def add(self, distance: Floats, count: int) -> None:
        """Adds a piece, of whose elements `count` count. The others are zero."""
        if not count:
            return
        rms = largest = float(distance.max())
        if 0 < largest < math.inf:
            # Scaled, since squares may overflow or vanish.
            rms *= math.sqrt(np.square(distance / largest).sum() / count)
        self.count += count
        share = count / self.count
        self.rms = math.hypot(self.rms * math.sqrt(1 - share), rms * math.sqrt(share))
        self.largest = max(self.largest, largest)


def finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


class Magnitudes:
    def __init__(self, reference: NDArray[Any]) -> None:
        values = np.atleast_1d(reference)
        if not np.isfinite(values).all():
            values = np.where(np.isfinite(values), values, 0)
        self.largest = max(abs(float(values.max(initial=0))), abs(float(values.min(initial=0))))
        self._shape = values.shape
        self._parts: list[tuple[int, int, Floats]] = []
        # Scaled, since squares may overflow or vanish.
        unit = self.largest or 1.0
        axes = [axis for axis, size in enumerate(values.shape) if size > 1] or [0]
        widths = [-(-values.shape[axis] // MAX_PARTS) or 1 for axis in axes]
        sums = [
            np.zeros((2, -(-values.shape[axis] // width))) for axis, width in zip(axes, widths, strict=True)
        ]
        total = 0.0
        for place in pieces(values.shape):
            piece = values[place].astype(np.float64) / unit
            total += float(piece.sum())
            # Zeros, as from Relu or a mask, say nothing about the size of what was rounded.
            both = np.stack([np.square(piece), piece != 0])
            for axis, width, found in zip(axes, widths, sums, strict=True):
                along = both.sum(tuple(other + 1 for other in range(values.ndim) if other != axis))
                parts = np.arange(*place[axis].indices(values.shape[axis])) // width
                for row in range(2):
                    found[row] += np.bincount(parts, along[row], found.shape[1])
        squares, count = sums[0].sum(1)
        self.mean = unit * total / max(values.size, 1)
        self.rms = unit * math.sqrt(squares / count) if count else 1.0
        self.spread = unit * math.sqrt(max(squares / max(values.size, 1) - (self.mean / unit) ** 2, 0))
        self._least = LEAST_PART_SHARE * min(unit, 1)
        for axis, width, found in zip(axes, widths, sums, strict=True):
            each = width * values.size // max(values.shape[axis], 1)
            with np.errstate(over="ignore"):
                self._parts.append((axis, width, unit * _upper_bounds(found, each)))
        self.typical = _typical(values)

    def at(self, place: tuple[slice, ...]) -> Floats:
        """Returns for each element of the piece, the magnitude of the smallest part that holds it."""
        magnitude = np.asarray(self.rms)
        for axis, width, bounds in self._parts:
            along = bounds[np.arange(*place[axis].indices(self._shape[axis])) // width]
            magnitude = np.minimum(magnitude, along.reshape(-1, *[1] * (len(self._shape) - axis - 1)))
        return np.asarray(np.maximum(magnitude, self._least))


def pieces(shape: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Returns indices that cover an array in blocks of at most PIECE_ELEMENTS, and keep its rank."""
    if not math.prod(shape):
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= PIECE_ELEMENTS)
    step, rest = PIECE_ELEMENTS // math.prod(shape[axis + 1 :]), (slice(None),) * (len(shape) - axis - 1)
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*(slice(index, index + 1) for index in outer), slice(start, start + step), *rest)


def _upper_bounds(sums: Floats, elements: int) -> Floats:
    """Returns the largest RMS that each part may really have, from the sum of its squares and its count.

    A few elements may all be small by chance, so the bound for them lies far above their own RMS.
    """
    parts = sums.shape[1]
    bounds, width = np.full(parts, np.inf), 1
    while parts:
        squares, count = np.add.reduceat(sums, np.arange(0, parts, width), axis=1)
        with np.errstate(all="ignore"):
            # By Chernoff's bound for the lower tail of a chi-squared distribution.
            least = CHANCE ** (2 / count) / math.e
            for _ in range(8):
                least = CHANCE ** (2 / count) * np.exp(least - 1)
            found = np.where(count > 0, np.sqrt(squares / count / least), np.inf)
        bounds = np.minimum(bounds, np.repeat(found, width)[:parts])
        if width * elements >= ENOUGH_ELEMENTS or width >= parts:
            break
        width *= 2
    return bounds


def _typical(values: NDArray[Any]) -> float:
    """What the smallest hundredth of the elements implies for the rest. No huge mask value moves it."""
    places = np.random.default_rng(0).integers(values.size or 1, size=min(values.size, PIECE_ELEMENTS))
    sample = np.abs(
        (values.flat[places] if values.size > PIECE_ELEMENTS else values.ravel()).astype(np.float64)
    )
    sample = np.sort(sample[sample > 0])
    if not sample.size:
        return 0.0
    rank = min(max(sample.size // 100, 4), sample.size)
    return min(float(sample[rank - 1]) * sample.size / rank, float(sample[-1]))
