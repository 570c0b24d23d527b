"""Whether an output that is out of tolerance has moved no further than the reference does. Pure functions.

A rerun is the reference run again with its weights and inputs moved by one rounding.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewatch.db.document import OutputCheck
from fusewatch.runner.accuracy.tolerance import DEFAULTS, ENOUGH_ELEMENTS, Floats, Limits, whole_distance

# The side is one more draw of the same noise, so it may pass the few reruns by these factors: in its worst
# element, in its RMS, and in one small part, whose few elements tell the noise least well.
WORST_FACTOR, RMS_FACTOR, PART_FACTOR = 3, 2, 16
# More reruns cannot excuse an output that passes its bounds by this factor.
HOPELESS = 4
# So few elements may have fallen on the other side of a rounding, a threshold or a tie.
FEW_ELEMENTS, FEW_SHARE = 4, 0.01
# A relative error at which the reference's runs have little in common.
CHAOTIC = 0.25
# Noise up to these multiples of the limits is the precision's own. Beyond them the output is unstable.
ROUNDING_OF_RELATIVE, ROUNDING_OF_LARGEST = 8, 3


@dataclass(frozen=True)
class Excess:
    """Errors over what the limits and the reference's movement allow. Up to 1 they are excused."""

    worst: float
    rms: float = 0
    # Only a few elements are out of tolerance.
    is_sparse: bool = False
    # The largest error over the largest magnitude.
    of_largest: float = math.inf
    # The reference moves so far that it hardly has an answer.
    is_chaotic: bool = False

    @property
    def is_excused(self) -> bool:
        return max(self.worst, self.rms) <= 1

    @property
    def is_hopeless(self) -> bool:
        return not self.is_sparse and not max(self.worst, self.rms) <= HOPELESS


def excess_over_noise(
    got: NDArray[Any],
    wanted: NDArray[Any],
    reruns: Sequence[NDArray[Any]],
    boosted: Sequence[NDArray[Any]],
    limits: Limits,
) -> Excess:
    """Measures an output's errors against the movement of the reruns.

    `boosted` reruns had a larger nudge. They excuse only an element that has the very value they give.
    """
    alike = [each for each in reruns if each.shape == wanted.shape]
    if got.shape != wanted.shape:
        return _shape_excess(got.shape, wanted.shape, [each.shape for each in reruns])
    if not alike:
        return Excess(0 if reruns else math.inf)
    got, wanted = np.atleast_1d(got), np.atleast_1d(wanted)
    distance, allowed, size = _errors(got, wanted, limits)
    moves = [_distance(np.atleast_1d(each), wanted) for each in alike]
    few, is_out = max(FEW_ELEMENTS, FEW_SHARE * got.size), distance > allowed
    if is_sparse := 0 < np.count_nonzero(is_out) <= few:
        for each in (*alike, *(each for each in boosted if each.shape == alike[0].shape)):
            distance[is_out & (_distance(got, np.atleast_1d(each)) <= allowed)] = 0
    with np.errstate(all="ignore"):
        moved = np.maximum.reduce(moves)
        shares = moved / size
        bound = np.maximum(WORST_FACTOR * moved, size * _bound_by_parts(shares))
        over = np.where(
            distance > 0, distance / np.maximum(allowed, np.minimum(bound, WORST_FACTOR * moved.max())), 0
        )
        largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)) if wanted.dtype.kind == "f" else 0
        relative = (limits.relative or math.inf) if largest else 0
        noise = [_rms(each / size) for each in moves]
        rms = [_over(_rms(distance / size), relative, noise)]
        if largest:
            rms.append(_over(_rms(distance), limits.rms * largest, [_rms(each) for each in moves]))
        of_largest = float(_distance(got, wanted).max()) / largest if largest else math.inf
    return Excess(
        float(over.max()), max(rms), bool(is_sparse), of_largest, bool(largest) and max(noise) > CHAOTIC
    )


def excused(check: OutputCheck, excess: Excess, limits: Limits) -> OutputCheck:
    """Marks an output within the reference's movement as passed if that is small, and else as unstable."""
    defaults = DEFAULTS[limits.precision]
    is_rounding = (
        limits.are_default
        and excess.is_excused
        and excess.of_largest <= ROUNDING_OF_LARGEST * defaults.rtol
        and (check.relative_error or 0) <= ROUNDING_OF_RELATIVE * defaults.relative
        and (check.rms_error or 0) <= limits.rms
    )
    if not is_rounding:
        return check.model_copy(update={"unstable": True})
    relative = check.relative_error or 0
    within = {"passed": True, "fault": None, "element_error": excess.worst}
    within["relative_limit"] = max(limits.relative or 0, relative / (excess.rms or 1))
    return check.model_copy(update=within | {"detail": "limits widened to the reference's own rounding"})


def _errors(got: NDArray[Any], wanted: NDArray[Any], limits: Limits) -> tuple[Floats, Floats, Floats]:
    """Returns each element's error, allowance and magnitude."""
    if wanted.dtype.kind != "f":
        atol = (limits.own.atol or 0) if wanted.dtype.kind in "iu" else 0
        return _distance(got, wanted), np.full(wanted.shape, float(atol)), np.ones(wanted.shape)
    whole = np.empty((3, *wanted.shape))
    for errors in limits.errors(got, wanted):
        for row, values in zip(whole, (errors.distance, errors.allowed, errors.size), strict=True):
            row[errors.place] = values
    return whole[0], whole[1], whole[2]


def _distance(one: NDArray[Any], other: NDArray[Any]) -> Floats:
    if other.dtype.kind != "f":
        return whole_distance(one, other)
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(np.abs(one.astype(np.float64) - other), nan=0, posinf=0))


def _bound_by_parts(shares: Floats) -> Floats:
    """Bounds each element by the noise of its own parts, so that a noisy part excuses no quiet one."""
    bound = np.asarray(WORST_FACTOR * shares.max())
    for axis, length in enumerate(shares.shape):
        width = -(-ENOUGH_ELEMENTS * length // shares.size)
        along = shares.max(tuple(other for other in range(shares.ndim) if other != axis))
        # The last part takes in what is left over.
        parts = np.maximum.reduceat(along, np.arange(max(length // width, 1)) * width)
        along = parts[np.minimum(np.arange(length) // width, len(parts) - 1)]
        bound = np.minimum(bound, PART_FACTOR * along.reshape(-1, *[1] * (shares.ndim - axis - 1)))
    return bound


def _shape_excess(got: Sequence[int], wanted: Sequence[int], reruns: Sequence[Sequence[int]]) -> Excess:
    moves = [np.abs(np.subtract(each, wanted)) for each in reruns if len(each) == len(wanted)]
    if len(got) != len(wanted) or not moves:
        return Excess(math.inf)
    distance, moved = np.abs(np.subtract(got, wanted)), np.maximum.reduce(moves)
    with np.errstate(all="ignore"):
        worst = float(np.max(distance / (WORST_FACTOR * moved), initial=0, where=distance > 0))
    return Excess(worst, is_sparse=bool(np.all(distance <= np.maximum(FEW_SHARE * np.array(wanted), 1))))


def _over(error: float, limit: float, moves: Sequence[float]) -> float:
    allowed = max(limit, RMS_FACTOR * max(moves))
    return 0 if error == 0 else error / allowed if allowed else math.inf


def _rms(values: Floats) -> float:
    largest = float(values.max(initial=0))
    return largest * math.sqrt(np.mean(np.square(values / largest))) if 0 < largest < math.inf else largest
