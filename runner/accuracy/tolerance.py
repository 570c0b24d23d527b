"""One side's outputs against the reference. Pure functions."""

import dataclasses
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewatch.db.document import OutputCheck
from fusewatch.runner.accuracy.magnitude import Floats, Magnitudes, pieces
from fusewatch.runner.config.schema import Tolerance
from fusewatch.runner.worker.tensors import Tensors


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
    "fp16": _Defaults(rtol=2e-2, relative=5e-3, rms=8e-2, offset=1 / 8),
    "bf16": _Defaults(rtol=4e-2, relative=1e-2, rms=8e-2, offset=1 / 4),
    "int8": _QUANTISED,
    "int4": _QUANTISED,
}
QUANTISED, HALF = ("int8", "int4"), ("fp16", "bf16")
# A compiler's error may grow by this factor, and to twice what computing every op in half precision gives.
HEADROOM, LEAST_SHARE = 3, 0.35
# A sum in fp32 may be off by this share of its terms, however near zero it ends.
SUM_ROUNDING = 2**-18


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

    def of(self, output: str) -> "Limits":
        return Limits("fp32", self.own) if output in self.fine_outputs else self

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
        """The limits for a compiler that has shown such errors before.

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
        """Piece by piece. Where either has no finite value, the error is zero."""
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
    """Those with a place where NaN or infinity matches neither the reference nor the old side."""
    return {
        name
        for name, got in new.items()
        if got.dtype.kind == "f"
        and np.any(_misplaced(got, reference.get(name)) & _misplaced(got, old.get(name)))
    }


def whole_distance(got: NDArray[Any], wanted: NDArray[Any]) -> Floats:
    """For what is no float. Between two bools or strings that differ it is 1."""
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
    """Where NaN or infinity does not match. With nothing to match, that is wherever there is one."""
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
        """`count` is the number of elements that count. The others are zero."""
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
