"""Looks for the smallest cut that still shows a fault: fewer nodes, fixed dimensions, and smaller tensors."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Generic, TypeVar

from fusewatch.runner.reduce.cuts import Cut, Step, is_shape_like

Seen = TypeVar("Seen")

# The numbers of nodes before a suspect tensor that are tried first.
CONES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
# Trying to bypass each node of a larger cut would take long and gain little.
MAX_BYPASSED = 64


class Search(Generic[Seen]):
    """`kept` is always sound, so the search may be stopped at any time. Its last is the smallest."""

    def __init__(
        self,
        whole: Cut,
        seen: Seen,
        sighting: Callable[[Cut], Seen | None],
        evaluate: Callable[[Cut], Cut],
        tell: Callable[[Cut], None],
    ) -> None:
        """`tell` hears the best cut before each trial, and may end the search by raising."""
        self.kept, self.trials = [(whole, seen)], 0
        self._sighting, self._evaluate, self._tell = sighting, evaluate, tell
        self._refused: set[frozenset[Step]] = set()

    @property
    def best(self) -> Cut:
        return self.kept[-1][0]

    def run(
        self, suspect: str | None, shrinks: bool, other_forms: Callable[[Cut], Iterable[Cut]] = lambda _: ()
    ) -> None:
        """`other_forms` gives graphs of fewer nodes that compute the same."""
        if suspect:
            cone = [*self.best.cone(suspect)]
            for count in CONES:
                if self._keep(cone[:count]):
                    break
        self._drop_nodes()
        if self.best.is_free and self._try_changed(self.best.pinned()):
            self._drop_nodes()
        if any(map(self._try_changed, other_forms(self.best))):
            self._drop_nodes()
        while len(self.best.steps) <= MAX_BYPASSED and any(map(self._try_changed, self._bypasses())):
            self._drop_nodes()
        while shrinks and any(map(self._try_changed, self._smaller_sizes())):
            pass

    def attempt(self, cut: Cut) -> bool:
        self._tell(self.best)
        self.trials += 1
        if (seen := self._sighting(cut) if cut.can_be_fed else None) is not None:
            self.kept.append((cut, seen))
        return seen is not None

    def _drop_nodes(self) -> None:
        """Drops ever shorter runs of nodes, from the end to the start, until no single one can go."""
        length = len(self.best.steps)
        while True:
            length = max(1, min(length, len(self.best.steps)) // 2)
            before = end = len(self.best.steps)
            while end > 0:
                steps, start = self.best.steps, max(0, end - length)
                self._keep(steps[:start] + steps[end:])
                end = start
            if length == 1 and len(self.best.steps) == before:
                return

    def _keep(self, steps: Collection[Step]) -> bool:
        if not 0 < len(steps) < len(self.best.steps) or (own := frozenset(steps)) in self._refused:
            return False
        self._refused.add(own)
        return self.attempt(self.best.keeping(own))

    def _try_changed(self, cut: Cut) -> bool:
        """Tries a cut in which the tensors between the nodes are other ones."""
        if not self.attempt(cut):
            return False
        self.kept[-1] = (self._evaluate(cut), self.kept[-1][1])
        self._refused.clear()
        return True

    def _bypasses(self) -> Iterator[Cut]:
        return filter(None, map(self.best.bypassing, self.best.steps))

    def _smaller_sizes(self) -> Iterator[Cut]:
        """Yields the cut with one size smaller wherever it occurs, alone or with its multiples."""
        cut = self.best
        shapes = (cut.values[name] for name in cut.leaves)
        sizes = {
            int(size)
            for each in shapes
            for size in (*each.shape, *(each.flat if is_shape_like(each) else ()))
        }
        for size in sorted((size for size in sizes if size > 1), reverse=True):
            for smaller in sorted(each for each in {1, 2, 3, size // 8, size // 2} if 0 < each < size):
                tables = [
                    {size: smaller},
                    {each: each // size * smaller for each in sizes if each > 0 and each % size == 0},
                ]
                for table in tables[: 1 + (tables[0] != tables[1])]:
                    resized = cut.with_sizes(lambda each, table=table: table.get(each, each))  # type: ignore[misc]
                    if resized.elements < cut.elements:
                        yield resized
