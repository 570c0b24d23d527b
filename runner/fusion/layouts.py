"""Where a tensor's elements lie in a buffer, and where reshapes and transposes put them.

A layout is a list of stride terms, outermost first. Their sizes split an element's flat index into
coordinates, and its offset is the sum of each coordinate times that term's stride.

A reshape keeps flat indices, so a run of reshapes and transposes is a list of transpositions of the buffer.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fusewatch.runner.fusion.sizes import ONE, ZERO, Dims, Size, are_static, padded, refine, total

MAX_TRACED_ELEMENTS = 1 << 22


class StrideTerm(NamedTuple):
    size: Size
    # Zero where the elements are broadcast.
    stride: Size


Layout = tuple[StrideTerm, ...]


def layout_of(terms: Iterable[tuple[Size, Size]]) -> Layout:
    """Makes a layout in its simplest form, so that equal layouts compare equal."""
    kept: list[StrideTerm] = []
    for size, stride in terms:
        if size == ONE:
            continue
        if kept and kept[-1].stride == size * stride:
            kept[-1] = StrideTerm(kept[-1].size * size, stride)
        else:
            kept.append(StrideTerm(size, stride))
    return tuple(kept)


def strides_of(shape: Sequence[Size]) -> list[Size]:
    return [total(shape[axis + 1 :]) for axis in range(len(shape))]


def dense(count: Size) -> Layout:
    return layout_of([(count, ONE)])


def expanded(source: Dims, shape: Dims) -> Layout | None:
    """Returns where the elements of `shape` lie in a tensor that is broadcast to it.

    None if it is not known before the model runs which of the tensor's axes are broadcast.
    """
    own = padded(source, len(shape))
    if len(own) > len(shape) or any(size not in (ONE, whole) for size, whole in zip(own, shape, strict=True)):
        return None
    strides = (ZERO if size == ONE else stride for size, stride in zip(own, strides_of(own), strict=True))
    return layout_of(zip(shape, strides, strict=True))


def gathered(source: Sequence[Size], perm: Sequence[int]) -> Layout:
    """Returns where the elements of a transpose's result lie in its source."""
    strides = strides_of(source)
    return layout_of((source[axis], strides[axis]) for axis in perm)


def scattered(source: Dims, perm: Sequence[int]) -> Layout:
    """Returns where the elements of a transpose's source lie in its result."""
    return gathered([source[axis] for axis in perm], [perm.index(axis) for axis in range(len(perm))])


def chained(first: Layout, then: Layout) -> Layout | None:
    """Composes two layouts, of which `first` gives flat indices for `then`. None if they do not nest."""
    terms = []
    units = strides_of([term.size for term in then])
    for size, stride in first:
        if stride == ZERO:
            terms.append((size, ZERO))
            continue
        # Each term spans the digits of the flat index from its stride up to its stride times its size.
        covered = ONE
        for outer, unit in zip(then, units, strict=True):
            if unit.over(stride * size) or stride.over(unit * outer.size):
                continue
            lows, highs = _in_order(stride, unit), _in_order(stride * size, unit * outer.size)
            piece, step = (highs[0].over(lows[1]), lows[1].over(unit)) if lows and highs else (None, None)
            if piece is None or step is None:
                return None
            terms.append((piece, outer.stride * step))
            covered *= piece
        if covered != size:
            return None
    return layout_of(terms)


def _in_order(one: Size, other: Size) -> tuple[Size, Size] | None:
    """Returns the two with the one first that divides the other."""
    return (one, other) if other.over(one) else (other, one) if one.over(other) else None


def by_axis(layout: Layout, shape: Dims) -> list[Layout] | None:
    """Splits the layout's terms among the axes of `shape`."""
    axes = [chained(layout_of([term]), layout) for term in zip(shape, strides_of(shape), strict=True)]
    return None if None in axes else [axis for axis in axes if axis is not None]


def innermost(layout: Layout) -> StrideTerm:
    return layout[-1] if layout else StrideTerm(ONE, ONE)


def sizes_in(layout: Layout) -> list[Size]:
    return [size for term in layout for size in term]


@dataclass(frozen=True)
class Transposition:
    """Read the buffer as `sizes`, and permute its axes. Built by `transposition`, in its simplest form."""

    sizes: Dims
    perm: tuple[int, ...]

    @property
    def result(self) -> Dims:
        return tuple(self.sizes[axis] for axis in self.perm)

    @property
    def moves_nothing(self) -> bool:
        return len(self.perm) < 2


def transposition(sizes: Dims, perm: Sequence[int]) -> Transposition:
    """Drops axes of size 1, and joins axes that stay neighbours."""
    kept = [axis for axis, size in enumerate(sizes) if size != ONE]
    follower = dict(itertools.pairwise(kept))
    runs: list[list[int]] = []
    for axis in (axis for axis in perm if sizes[axis] != ONE):
        if runs and follower.get(runs[-1][-1]) == axis:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    in_source = sorted(runs)
    joined = tuple(total(sizes[axis] for axis in run) for run in in_source)
    return Transposition(joined, tuple(map(in_source.index, runs)))


def _compose(first: Transposition, then: Transposition) -> Transposition | None:
    """Makes one transposition of the two, if the reshape between them has common dimensions."""
    common = refine(first.result, then.sizes)
    if common is None:
        return None
    source_order = [piece for axis in np.argsort(first.perm) for piece in common.first[axis]]
    result_order = [piece for axis in then.perm for piece in common.second[axis]]
    sizes = tuple(common.sizes[piece] for piece in source_order)
    return transposition(sizes, [source_order.index(piece) for piece in result_order])


def simplify(steps: Iterable[Transposition]) -> list[Transposition]:
    """Composes neighbouring transpositions until no two compose."""
    stages: list[Transposition] = []
    for step in steps:
        while stages and not step.moves_nothing and (both := _compose(stages[-1], step)):
            stages.pop()
            step = both
        if not step.moves_nothing:
            stages.append(step)
    return [] if len(stages) > 1 and _traces_to_identity(stages) else stages


def _traces_to_identity(stages: list[Transposition]) -> bool:
    """Tests whether shuffles without common dimensions cancel, as four transposes of a 2×3 buffer do."""
    count = total(stages[0].sizes).factor
    if count > MAX_TRACED_ELEMENTS or not all(are_static(stage.sizes) for stage in stages):
        return False
    # A few elements nearly always tell, and cost nothing.
    return all(_stay(np.arange(limit), stages) for limit in (min(count, 16), count))


def _stay(start: np.ndarray, stages: list[Transposition]) -> bool:
    places = start
    for stage in stages:
        index = np.unravel_index(places, [size.factor for size in stage.sizes])
        places = np.ravel_multi_index([index[axis] for axis in stage.perm], [s.factor for s in stage.result])
    return bool(np.array_equal(places, start))
