"""The size of a dimension, a whole number times any symbols, and the dimensions common to two shapes."""

import functools
import math
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Size:
    factor: int
    # Sorted, and repeated for powers.
    symbols: tuple[str, ...] = ()

    @property
    def is_static(self) -> bool:
        return not self.symbols

    def __mul__(self, other: "Size") -> "Size":
        factor = self.factor * other.factor
        return Size(factor, tuple(sorted(self.symbols + other.symbols))) if factor else ZERO

    def over(self, divisor: "Size") -> "Size | None":
        """Returns the quotient, if it is whole whatever the symbols stand for."""
        if not divisor.factor or self.factor % divisor.factor:
            return None
        left = _without(self.symbols, divisor.symbols)
        return None if left is None else Size(self.factor // divisor.factor, left)

    def __str__(self) -> str:
        return "·".join(([] if self.factor == 1 and self.symbols else [str(self.factor)]) + [*self.symbols])


Dims = tuple[Size, ...]
ZERO, ONE = Size(0), Size(1)


def dims(*sizes: int | str) -> Dims:
    return tuple(Size(1, (size,)) if isinstance(size, str) else Size(size) for size in sizes)


def total(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes, start=ONE)


def are_static(sizes: Iterable[Size]) -> bool:
    return all(size.is_static for size in sizes)


def padded(sizes: Dims, rank: int) -> Dims:
    """Pads a shape with leading ones, as broadcasting does."""
    return (ONE,) * (rank - len(sizes)) + sizes


def spelled(sizes: Dims) -> str:
    return "×".join(map(str, sizes)) or "a scalar"


def common_divisor(sizes: Sequence[Size]) -> Size:
    """Returns the largest size that divides them all, whatever the symbols stand for."""
    shared = functools.reduce(operator.and_, (Counter(size.symbols) for size in sizes))
    return Size(math.gcd(*(size.factor for size in sizes)), tuple(sorted(shared.elements())))


@dataclass(frozen=True)
class Formula:
    """A size at run time: the product of some axes of a known shape, times `factor`, over `divisor`."""

    axes: tuple[int, ...]
    factor: int
    divisor: int


def formulas(wanted: Dims, known: Dims) -> list[Formula] | None:
    """Expresses `wanted` by the axes of `known`, using each once. None if its symbols do not tell."""
    unused = [axis for axis, size in enumerate(known) if size.symbols]
    found = []
    for size in wanted:
        axes, missing = [], size.symbols
        for axis in unused:
            if (left := _without(missing, known[axis].symbols)) is not None:
                axes.append(axis)
                missing = left
        if missing:
            return None
        unused = [axis for axis in unused if axis not in axes]
        found.append(Formula(tuple(axes), size.factor, total(known[axis] for axis in axes).factor))
    return found


def formula(wanted: Size, known: Dims) -> Formula | None:
    """Expresses one size by the axes of `known`: those with the fewest symbols, and among them the first."""
    axes = sorted(range(len(known)), key=lambda axis: len(known[axis].symbols)) if wanted.symbols else []

    @functools.cache
    def cover(missing: tuple[str, ...]) -> tuple[int, ...] | None:
        for axis in (axis for axis in axes if missing and missing[0] in known[axis].symbols):
            left = _without(missing, known[axis].symbols)
            if left is not None and (rest := cover(left)) is not None:
                return (axis, *rest)
        return None if missing else ()

    found = cover(wanted.symbols) if wanted.symbols else ()
    return (
        None if found is None else Formula(found, wanted.factor, total(known[axis] for axis in found).factor)
    )


def tell(known: Dims, wanted: Iterable[Size]) -> bool:
    """Tells whether the wanted sizes can be worked out from the known ones when the model runs."""
    return all(formula(size, known) is not None for size in set(wanted) if size.symbols)


def _without(symbols: tuple[str, ...], removed: tuple[str, ...]) -> tuple[str, ...] | None:
    if not removed:
        return symbols
    left = Counter(symbols)
    left.subtract(removed)
    return None if min(left.values()) < 0 else tuple(sorted(left.elements()))


@dataclass(frozen=True)
class Refinement:
    sizes: Dims
    # For each axis of the two shapes, the positions in `sizes` whose product it is. Empty for size 1.
    first: tuple[range, ...]
    second: tuple[range, ...]


def refine(first: Dims, second: Dims) -> Refinement | None:
    """Returns the fewest dimensions that both shapes are groupings of: 96×48 and 32×144 share 32×3×48."""
    sizes: list[Size] = []
    sides = _Cutter(first), _Cutter(second)
    while sides[0].left and sides[1].left:
        one, other = sides[0].left, sides[1].left
        piece = other if one.over(other) else one if other.over(one) else None
        if piece is None:
            return None
        sizes.append(piece)
        for side in sides:
            side.cut(piece, len(sizes))
    if sides[0].left or sides[1].left:
        return None
    return Refinement(tuple(sizes), tuple(sides[0].groups), tuple(sides[1].groups))


class _Cutter:
    """Walks along a shape. `left` is what remains of its current axis, and None at its end."""

    def __init__(self, shape: Dims) -> None:
        self._axes = iter(shape)
        self.groups: list[range] = []
        self.left: Size | None = None
        self._next_axis(0)

    def cut(self, piece: Size, end: int) -> None:
        assert self.left is not None
        self.left = self.left.over(piece)
        if self.left == ONE:
            self.groups.append(range(self._start, end))
            self._next_axis(end)

    def _next_axis(self, start: int) -> None:
        self._start = start
        self.left = next(self._axes, None)
        while self.left == ONE:
            self.groups.append(range(start, start))
            self.left = next(self._axes, None)
