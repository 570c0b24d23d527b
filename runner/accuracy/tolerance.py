"""One side's outputs against the reference. Pure functions."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewatch.db.document import OutputCheck
from fusewatch.runner.config.schema import Tolerance
from fusewatch.runner.worker.tensors import Tensors

_SINGLE = Tolerance(rtol=1e-3, atol=1e-3, rms=1e-3)
_HALF = Tolerance(rtol=4e-2, atol=4e-2, rms=8e-2)
# Requantising moves single elements by a whole step, so only their RMS means anything.
_QUANTISED = Tolerance(rms=2e-2)
# Errors are worked out in float64, which for a whole output would take ten times its memory.
PIECE_ELEMENTS = 1 << 16
# From the finest to the coarsest.
DEFAULTS = {
    "fp64": _SINGLE,
    "fp32": _SINGLE,
    "fp16": _HALF,
    "bf16": _HALF,
    "int8": _QUANTISED,
    "int4": _QUANTISED,
}


def coarsest(*precisions: str) -> str:
    return max(precisions, key=list(DEFAULTS).index)


def check_outputs(outputs: Tensors, reference: Tensors, precision: str, own: Tolerance) -> list[OutputCheck]:
    """`own` holds the limits that the case sets for itself."""
    for_floats = DEFAULTS[precision].model_copy(update=own.model_dump(exclude_none=True))
    # A relative limit would forgive a wrong token id, so only an absolute one applies to integers.
    for_the_rest = Tolerance(rtol=0, atol=own.atol or 0)
    checks = [
        _check(name, outputs.get(name), wanted, for_floats if wanted.dtype.kind == "f" else for_the_rest)
        for name, wanted in reference.items()
    ]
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


def _check(name: str, got: NDArray[Any] | None, wanted: NDArray[Any], limits: Tolerance) -> OutputCheck:
    check = OutputCheck(name=name, passed=False, rtol=limits.rtol, atol=limits.atol, rms_limit=limits.rms)
    if got is None:
        check.fault, check.detail = "missing", "the model has no such output"
    elif got.shape != wanted.shape:
        check.fault, check.detail = "shape", f"shape {list(got.shape)} instead of {list(wanted.shape)}"
    elif not got.dtype.kind == wanted.dtype.kind == "U" and got.dtype != wanted.dtype:
        # Where both sides have the wrong type, their errors still tell whether one is worse.
        if got.dtype.kind in "fiu" and wanted.dtype.kind in "fiu":
            _check_floats(check, got.ravel(), wanted.ravel(), limits)
        check.fault, check.detail = "type", f"type {got.dtype} instead of {wanted.dtype}"
    elif wanted.dtype.kind == "f":
        _check_floats(check, got.ravel(), wanted.ravel(), limits)
    else:
        _check_exact(check, got.ravel(), wanted.ravel(), limits.atol or 0)
    check.passed = check.fault is None
    return check


def _check_floats(check: OutputCheck, got: NDArray[Any], wanted: NDArray[Any], limits: Tolerance) -> None:
    errors, misplaced, worst = _Errors(), 0, 0.0
    by_element = limits.rtol is not None or limits.atol is not None
    with np.errstate(all="ignore"):
        for ours, theirs in _pieces(got, wanted):
            misplaced += int(np.count_nonzero(_misplaced(ours, theirs)))
            finite = np.isfinite(ours) & np.isfinite(theirs)
            reference = theirs[finite].astype(np.float64)
            distance = np.abs(ours[finite] - reference)
            errors.add(distance, reference)
            if by_element:
                allowed = (limits.atol or 0) + (limits.rtol or 0) * np.abs(reference)
                worst = float(np.max(distance / allowed, initial=worst, where=distance > 0))
    if misplaced:
        check.fault = "nan"
        check.detail = f"NaN or infinity differs in {misplaced:,} of {got.size:,} places"
        if not errors.count:
            return  # The errors are unknown, not zero.
    check.element_error = _finite(worst) if by_element else None
    check.max_abs_error, check.rms_error = _finite(errors.largest), _finite(errors.relative_rms)
    if not misplaced and (
        worst > 1 or errors.relative_rms > (math.inf if limits.rms is None else limits.rms)
    ):
        check.fault = "values"


def _misplaced(got: NDArray[Any], wanted: NDArray[Any] | None) -> NDArray[np.bool_]:
    """Where NaN or infinity does not match. With nothing to match, that is wherever there is one."""
    if wanted is None or wanted.shape != got.shape or wanted.dtype.kind != "f":
        return np.asarray(~np.isfinite(got))
    finite = np.isfinite(got) & np.isfinite(wanted)
    return np.asarray(~finite & (got != wanted) & ~(np.isnan(got) & np.isnan(wanted)))


def _check_exact(check: OutputCheck, got: NDArray[Any], wanted: NDArray[Any], atol: float) -> None:
    errors, wrong, are_integers = _Errors(), 0, wanted.dtype.kind in "iu"
    for ours, theirs in _pieces(got, wanted):
        if are_integers:
            # Unsigned, the difference neither overflows nor loses the low digits of a 64-bit id.
            distance = np.maximum(ours, theirs).astype(np.uint64) - np.minimum(ours, theirs).astype(np.uint64)
            errors.add(distance.astype(np.float64), theirs.astype(np.float64))
            wrong += int(np.count_nonzero(distance > atol))
        else:
            differs = ours != theirs
            errors.add(differs.astype(np.float64), np.ones(1))
            wrong += int(np.count_nonzero(differs))
    check.max_abs_error, check.rms_error = errors.largest if are_integers else None, errors.relative_rms
    if wrong:
        check.fault, check.detail = "values", f"{wrong:,} of {got.size:,} elements differ"


def _pieces(got: NDArray[Any], wanted: NDArray[Any]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    for start in range(0, got.size, PIECE_ELEMENTS):
        yield got[start : start + PIECE_ELEMENTS], wanted[start : start + PIECE_ELEMENTS]


class _Errors:
    """Sums up the pieces of one output."""

    def __init__(self) -> None:
        self.count, self.largest, self._magnitude, self._rms = 0, 0.0, 0.0, 0.0

    def add(self, distance: NDArray[np.float64], reference: NDArray[np.float64]) -> None:
        if not distance.size:
            return
        largest = float(distance.max())
        # Scaled, since squares may overflow or vanish.
        rms = (
            largest * math.sqrt(np.mean(np.square(distance / largest))) if 0 < largest < math.inf else largest
        )
        self.count += distance.size
        share = distance.size / self.count
        self._rms = math.hypot(self._rms * math.sqrt(1 - share), rms * math.sqrt(share))
        self.largest = max(self.largest, largest)
        self._magnitude = max(self._magnitude, float(np.abs(reference).max()))

    @property
    def relative_rms(self) -> float:
        """Beside a reference of zeros the error is absolute."""
        return self._rms / (self._magnitude or 1.0)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
