"""A file to import: its lines, and errors that say where in it they are."""

import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from fusewatch.app.tables.text import clipped
from fusewatch.db.errors import InputError

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy", "ymd"]

MAX_LINE_LENGTH = 2**20
QUOTED_LENGTH = 80
# The colour codes of a job's log, and the padding of a fixed-width export.
_UNSEEN = re.compile(r"\x1b\[[0-9;]*m|\x00")


@dataclass(frozen=True)
class Settings:
    threshold_pct: float = 3
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    keep_stored: bool = False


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

    def check_size(self, limit: int, form: str) -> None:
        if self.size > limit:
            raise self.error(f"it is larger than the limit of {limit // 2**20} MiB for {form}.")

    def check_lines(self, limit: int) -> None:
        """Counting takes a moment, where storing the lines up to the limit would take minutes."""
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
