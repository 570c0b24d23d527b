"""Decides how a whole column is written, where one cell could be read in several ways."""

from collections.abc import Callable, Iterable, Mapping
from itertools import combinations
from typing import Generic, TypeVar

from fusewatch.app.transfer.source import Source, quoted

T = TypeVar("T")


class Convention(Generic[T]):
    """Is shown the column's cells, is settled, and then reads them."""

    def __init__(
        self,
        source: Source,
        noun: str,
        option: str,
        readers: Mapping[str, Callable[[str], T | None]],
        given: str | None,
        bounds: str = "",
    ) -> None:
        """A reader returns None for text that is not written in its way, or is not within `bounds`."""
        self._source, self._noun, self._option, self._readers = source, noun, option, readers
        self._expected = f"{noun} {bounds}".strip()
        self._possible = [given] if given else list(readers)
        self._because = f"{option} {given}" if given else ""
        # For two ways of reading, the first cell on which they disagree.
        self._disputed: dict[tuple[str, str], tuple[int, str]] = {}

    def see(self, line: int, text: str) -> None:
        if len(self._possible) == 1:
            return
        values = self._values(text, self._possible)
        if not values:
            raise self._misfit(line, text)
        if len(values) < len(self._possible):
            self._possible, self._because = list(values), f"{quoted(text)} in line {line}"
        for first, second in combinations(values, 2):
            if values[first] != values[second]:
                self._disputed.setdefault((first, second), (line, text))

    def settle(self) -> None:
        for ways in combinations(self._possible, 2):
            if ways in self._disputed:
                line, text = self._disputed[ways]
                choices = " or ".join(
                    f"{self._option} {way} for {value}" for way, value in self._values(text, ways).items()
                )
                raise self._source.error(
                    f"the {self._noun} {quoted(text)} is ambiguous, and no other settles it. Pass {choices}.",
                    line,
                )

    def read(self, line: int, text: str) -> T:
        value = self._readers[self._possible[0]](text)
        if value is None:
            raise self._misfit(line, text)
        return value

    def _values(self, text: str, ways: Iterable[str]) -> dict[str, T]:
        return {way: value for way in ways if (value := self._readers[way](text)) is not None}

    def _misfit(self, line: int, text: str) -> Exception:
        if not text:
            return self._source.error(f"the {self._noun} is empty.", line)
        if self._values(text, self._readers):
            return self._source.error(
                f"the {self._noun} {quoted(text)} does not go with {self._because}.", line
            )
        return self._source.error(f"{quoted(text)} cannot be read as a {self._expected}.", line)
