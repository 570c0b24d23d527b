"""How large each part of an output is, so that an error is judged beside its own part. Pure functions.

A part is a run of indices along one axis, such as a detector's column of scores. An element that is near zero
by cancellation lies in no small part, and gets the magnitude of its neighbours.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
LEAST_SHARE = 1e-3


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
        self._least = LEAST_SHARE * min(unit, 1)
        for axis, width, found in zip(axes, widths, sums, strict=True):
            each = width * values.size // max(values.shape[axis], 1)
            with np.errstate(over="ignore"):
                self._parts.append((axis, width, unit * _upper_bounds(found, each)))
        self.typical = _typical(values)

    def at(self, place: tuple[slice, ...]) -> Floats:
        """For each element of the piece, the magnitude of the smallest part that holds it."""
        magnitude = np.asarray(self.rms)
        for axis, width, bounds in self._parts:
            along = bounds[np.arange(*place[axis].indices(self._shape[axis])) // width]
            magnitude = np.minimum(magnitude, along.reshape(-1, *[1] * (len(self._shape) - axis - 1)))
        return np.asarray(np.maximum(magnitude, self._least))


def pieces(shape: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Indices that cover an array in blocks of at most PIECE_ELEMENTS, and keep its rank."""
    if not math.prod(shape):
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= PIECE_ELEMENTS)
    step, rest = PIECE_ELEMENTS // math.prod(shape[axis + 1 :]), (slice(None),) * (len(shape) - axis - 1)
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*(slice(index, index + 1) for index in outer), slice(start, start + step), *rest)


def _upper_bounds(sums: Floats, elements: int) -> Floats:
    """The largest RMS that each part may really have, from the sum of its squares and its count.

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
