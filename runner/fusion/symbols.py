"""Names the sizes that are no product of known ones, so that sizes which must be equal get one name."""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence

from fusewatch.runner.fusion.sizes import ONE, ZERO, Dims, Size, padded

# Keeps inference linear where each op adds one more.
MAX_TERMS = 16

# The factor of each product of symbols.
_Terms = Counter[tuple[str, ...]]


class Symbols:
    def __init__(self, taken: Sequence[str] = ()) -> None:
        """`taken` are the names that the model has given to sizes."""
        avoided = set(taken)
        self._names = (name for number in itertools.count() if (name := f"?{number}") not in avoided)
        self._made: dict[Hashable, Size] = {}
        self._sums: dict[Size, _Terms] = {}
        # The sizes that were broadcast together to give each of these.
        self._members: dict[Size, frozenset[Size]] = {}
        # The size that each of these is, up to some limit.
        self._limited: dict[Size, Size] = {}

    def fresh(self) -> Size:
        return Size(1, (next(self._names),))

    def sum(self, added: Sequence[Size], subtracted: Sequence[Size] = ()) -> Size | None:
        """Returns None for a sum with symbols that may turn out negative."""
        terms = _Terms()
        for size in added:
            terms.update(self._terms(size))
        for size in subtracted:
            terms.subtract(self._terms(size))
        kept = {symbols: factor for symbols, factor in terms.items() if factor}
        if not any(kept):
            return Size(terms[()])
        if min(kept.values()) < 0 or len(kept) > MAX_TERMS:
            return None
        if len(kept) == 1:
            ((symbols, factor),) = kept.items()
            return Size(factor, symbols)
        size = self._named(("sum", frozenset(kept.items())))
        self._sums[size] = _Terms(kept)
        return size

    def at_most(self, size: Size, limit: int) -> Size:
        """Returns the smaller of a symbolic size and a positive limit."""
        smaller = self._named(("least", size, limit))
        self._limited[smaller] = size
        return smaller

    def broadcast(self, shapes: Sequence[Dims]) -> Dims:
        rank = max(map(len, shapes))
        return tuple(
            self._meet(set(column) - {ONE})
            for column in zip(*(padded(each, rank) for each in shapes), strict=True)
        )

    def _meet(self, sizes: set[Size]) -> Size:
        """Any symbol may turn out to be 1, so where different ones meet, the result is neither."""
        if static := {size for size in sizes if size.is_static}:
            return static.pop() if len(static) == 1 else self.fresh()
        members = {member for size in sizes for member in self._members.get(size, (size,))}
        # A table cut to the input's length fits that input, or the model fails.
        kept = frozenset(size for size in members if self._limited.get(size) not in members)
        if len(kept) < 2:
            return next(iter(kept), ONE)
        if len(kept) > MAX_TERMS:
            return self.fresh()
        size = self._named(("broadcast", kept))
        self._members[size] = kept
        return size

    def _terms(self, size: Size) -> _Terms:
        return self._sums.get(size) or _Terms({} if size == ZERO else {size.symbols: size.factor})

    def _named(self, key: Hashable) -> Size:
        if key not in self._made:
            self._made[key] = self.fresh()
        return self._made[key]
