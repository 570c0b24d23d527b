"""A CSV file as a spreadsheet saves it: any usual separator, titles above the header, empty rows."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from fusewatch.app.transfer.source import MAX_LINE_LENGTH, Source, quoted

SEPARATORS = ",;\t"
HEADER_WITHIN_LINES = 50
MAX_LINES = 2_000_000

csv.field_size_limit(MAX_LINE_LENGTH)


@dataclass(frozen=True)
class Sheet:
    source: Source
    separator: str
    header_line: int
    columns: list[str]

    def rows(self, wanted: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
        """The line on which each row starts, and its cells in those columns, of which some may be empty."""
        places = self._places(wanted)
        first_width = None
        self.source.check_lines(MAX_LINES)
        for line, cells in self._records():
            first_width = first_width or len(cells)
            # An unquoted 1,234.5 moves every later cell on by one, and the last of them may be empty.
            if len(cells) > max(first_width, len(self.columns)) or any(cells[len(self.columns) :]):
                raise self.source.error(
                    f"it has {len(cells)} cells under {len(self.columns)} column names. "
                    f"Name every column, and quote a cell that holds {self.separator!r}.",
                    line,
                )
            yield line, {name: cells[at] if at < len(cells) else "" for name, at in places.items()}

    def _places(self, wanted: Collection[str]) -> dict[str, int]:
        for name in wanted:
            if self.columns.count(name) > 1:
                raise self.source.error(f"two columns are named {quoted(name)}.", self.header_line)
        return {name: self.columns.index(name) for name in wanted if name in self.columns}

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        lines = islice(self.source.lines(), self.header_line, None)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = self.header_line + 1
        try:
            for record in reader:
                cells = [cell.strip() for cell in record]
                if any(cells) and not self._is_frame(cells):
                    yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise self.source.error(f"its quotation marks do not pair up ({error}).", line) from error

    def _is_frame(self, cells: list[str]) -> bool:
        """The header again, where two files were joined, or the end of a code fence."""
        return cells == ["```"] or (
            column_name(cells[0]) == self.columns[0] and _column_names(cells) == self.columns
        )


def find_sheet(source: Source, required: Collection[str]) -> Sheet | None:
    """Under the first header that names all of those columns, or else the one that names most."""
    best, named = None, 1
    for number, line in enumerate(islice(source.lines(), HEADER_WITHIN_LINES), 1):
        for separator in SEPARATORS:
            columns = _column_names(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            if (count := len(set(columns).intersection(required))) > named:
                best, named = Sheet(source, separator, number, columns), count
        if named == len(required):
            break
    return best


def column_name(heading: str) -> str:
    """`Rate (samples/s)` is the column `rate`, and `Batch size` is `batch`."""
    name = "_".join(heading.partition("(")[0].replace("\ufeff", "").casefold().split())
    return "batch" if re.fullmatch("batch[-_]?size", name) else name


def _column_names(cells: list[str]) -> list[str]:
    names = [column_name(cell) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names
