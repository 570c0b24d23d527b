"""A file to import: its lines, errors that say where they are, and CSV as a spreadsheet saves it."""

import csv
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError
from pydantic_core import from_json

from fusewatch.app.tables.text import clipped
from fusewatch.db.errors import InputError
from fusewatch.runner.formats.directions import GivenDirections

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy", "ymd"]

MAX_LINE_LENGTH = 2**20
QUOTED_LENGTH = 80
# The colour codes of a job's log, and the padding of a fixed-width export.
_UNSEEN = re.compile(r"\x1b\[[0-9;]*m|\x00")

SEPARATORS = ",;\t"
HEADER_WITHIN_LINES = 50
MAX_LINES = 2_000_000


@dataclass(frozen=True)
class Settings:
    # None if neither the command line nor the configuration gives one.
    threshold_pct: float | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    keep_stored: bool = False
    # For other tools' results, and for a sheet without these columns.
    commit: str | None = None
    date: str | None = None
    machine: str | None = None
    better: GivenDirections = None
    suite: str | None = None


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            status = path.stat()
        except OSError as error:
            raise self.error(f"it cannot be read: {error.strerror}.") from error
        if not stat.S_ISREG(status.st_mode):
            raise self.error("it is no ordinary file. What comes through a pipe must be saved first.")
        self.size = status.st_size

    def start(self, length: int) -> str:
        return next(self._pieces(length, by_line=False), "")

    def lines(self, longest: int = MAX_LINE_LENGTH) -> Iterator[str]:
        for number, line in enumerate(self._pieces(longest + 1, by_line=True), 1):
            if len(line) > longest:
                raise self.error(f"it is longer than the limit of {longest:,} characters.", number)
            yield _UNSEEN.sub("", line) if "\x1b" in line or "\0" in line else line

    def parsed(self, text: str) -> Any:
        """Parses JSON as Python writes it, with NaN and Infinity."""
        try:
            return from_json(text)
        except ValueError as error:
            raise self.error(f"its JSON is broken or cut short: {error}.") from error

    @contextmanager
    def placing_errors(self, line: int | None = None) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.error(error, line) from error

    def check_size(self, limit: int, form: str) -> None:
        if self.size > limit:
            raise self.error(f"it is larger than the limit of {limit // 2**20} MiB for {form}.")

    def check_lines(self, limit: int) -> None:
        """Refuses a file of too many lines. Counting takes a moment, and storing them would take minutes."""
        counts = (piece.count("\n") for piece in self._pieces(MAX_LINE_LENGTH, by_line=False))
        if any(lines > limit for lines in accumulate(counts)):
            raise self.error(f"it has more than the limit of {limit:,} lines. Split it.")

    def place(self, line: int | None = None) -> str:
        return str(self.path) if line is None else f"{self.path}, line {line}"

    def error(self, cause: object, line: int | None = None) -> InputError:
        if isinstance(cause, ValidationError):
            fault = cause.errors(include_input=False)[0]
            field = ".".join(map(str, fault["loc"]))
            cause = clipped(f"{field}: {fault['msg']}." if field else f"{fault['msg']}.", 300)
        return InputError(f"{self.place(line)}: {cause}")

    def _pieces(self, length: int, by_line: bool) -> Iterator[str]:
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                read = file.readline if by_line else file.read
                while piece := read(length):
                    yield piece
        except UnicodeDecodeError as error:
            raise self.error('it is not UTF-8 text. Save it so: in a spreadsheet, as "CSV UTF-8".') from error
        except OSError as error:
            raise self.error(f"it cannot be read: {error.strerror}.") from error


def quoted(text: str) -> str:
    return repr(clipped(text, QUOTED_LENGTH))


csv.field_size_limit(MAX_LINE_LENGTH)


@dataclass(frozen=True)
class Sheet:
    source: Source
    separator: str
    header_line: int
    columns: list[str]
    # As they are written, with their units.
    headings: list[str]

    def rows(self, wanted: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
        """Yields the line on which each row starts, and its cells in those columns, some perhaps empty."""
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
        """Recognises the header again, where two files were joined, and the end of a code fence."""
        return cells == ["```"] or (
            _column_name(cells[0]) == self.columns[0] and _column_names(cells) == self.columns
        )


def find_sheet(source: Source, required: Collection[str], least: int = 2) -> Sheet | None:
    """Finds the first header that names all the required columns, or else the one that names most."""
    best, named = None, least - 1
    for number, line in enumerate(islice(source.lines(), HEADER_WITHIN_LINES), 1):
        for separator in SEPARATORS:
            headings = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            columns = _column_names(headings)
            if (count := len(set(columns).intersection(required))) > named:
                best, named = Sheet(source, separator, number, columns, headings), count
        if named == len(required):
            break
    return best


def _column_name(heading: str) -> str:
    """Normalises a heading: `Rate (samples/s)` is the column `rate`, and `Batch size` is `batch`."""
    name = "_".join(re.split(r"[(\[]", heading)[0].replace("\ufeff", "").casefold().split())
    return "batch" if re.fullmatch("batch[-_]?size", name) else name


def _column_names(cells: list[str]) -> list[str]:
    names = [_column_name(cell) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names
