"""Names, numbers and dates as people and spreadsheets write them.

Where one cell could be read in several ways, its whole column decides.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from itertools import combinations
from typing import Generic, TypeVar, get_args

from dateutil import parser

from fusewatch.app.transfer.source import DateOrder, DecimalMark, Source, quoted
from fusewatch.runner.config.fields import MAX_NAME_CHARS

T = TypeVar("T")

_HASH = re.compile("[0-9a-fA-F]{6,64}")
_ROUNDED = re.compile(r"\d[.,]\d+[eE][-+]?\d+|\d+[eE][-+]\d+")
MOST_LOST_ZEROS = 3

# Beyond these, a quotient of two rates may overflow.
MIN_RATE, MAX_RATE = 1e-12, 1e18
MAX_BATCH = 10**9

_NO_GROUPS = str.maketrans("", "", ".,'’ ")

FIRST_YEAR, LAST_YEAR = 1971, 2199
MAX_DATE_LENGTH = 64
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
# They differ in year, month and day, and so show which of those a text leaves out.
_FILLERS = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 2, tzinfo=UTC))
_THREE_NUMBERS = re.compile(r"(\d{1,4}) ?([-./ ]) ?(\d\d?) ?\2 ?(\d{1,4})\.?(?:[ T,]+(.*))?")


class Convention(Generic[T]):
    """The way in which a column is written. Call `see` for each cell, then `settle`, and then `read`."""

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
        self._disputed: dict[tuple[str, str], tuple[int | None, str]] = {}

    def see(self, line: int | None, text: str) -> None:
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

    def read(self, line: int | None, text: str) -> T:
        value = self._readers[self._possible[0]](text)
        if value is None:
            raise self._misfit(line, text)
        return value

    def _values(self, text: str, ways: Iterable[str]) -> dict[str, T]:
        return {way: value for way in ways if (value := self._readers[way](text)) is not None}

    def _misfit(self, line: int | None, text: str) -> Exception:
        if not text:
            return self._source.error(f"the {self._noun} is empty.", line)
        if self._values(text, self._readers):
            return self._source.error(
                f"the {self._noun} {quoted(text)} does not go with {self._because}.", line
            )
        return self._source.error(f"{quoted(text)} cannot be read as a {self._expected}.", line)


def read_name(source: Source, line: int | None, noun: str, text: str) -> str:
    """Normalises a name's spaces and accents, or a series would split where a file was saved elsewhere."""
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    if not name:
        raise source.error(f"the {noun} is empty.", line)
    if len(name) > MAX_NAME_CHARS:
        raise source.error(f"the {noun} is longer than the limit of {MAX_NAME_CHARS} characters.", line)
    return name


def read_commit(source: Source, line: int | None, text: str) -> str:
    refuse_rounded(source, line, "commit", text)
    return text.lower() if _HASH.fullmatch(text) else read_name(source, line, "commit", text)


def refuse_rounded(source: Source, line: int | None, noun: str, text: str) -> None:
    if _ROUNDED.fullmatch(text):
        raise source.error(
            f"the {noun} {quoted(text)} is a hash that a spreadsheet took for a number, and rounded. "
            "Format the column as text and enter it again.",
            line,
        )


def with_lost_zeros(commits: Collection[str]) -> dict[str, str]:
    """Maps each hash of digits alone that lost its first zeros to a spreadsheet to its full form."""
    lengths = {len(commit) for commit in commits if _HASH.fullmatch(commit) and not commit.isdigit()}
    if len(lengths) != 1:
        return {}
    (length,) = lengths
    return {
        commit: commit.zfill(length)
        for commit in commits
        if commit.isdigit() and 0 < length - len(commit) <= MOST_LOST_ZEROS
    }


def _spelling(decimal: str, grouping: str) -> re.Pattern[str]:
    # Groups of two are India's: 12,34,567.
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{grouping} '’]\d{{2,3}})*[{grouping} '’]\d{{3}}"
    return re.compile(
        rf"(?=[-+]?[{decimal}]?\d)([-+]?)({whole})(?:[{decimal}](\d*))?([eE][-+]?\d{{1,3}})?", re.ASCII
    )


_SPELLINGS = {"point": _spelling(".", ","), "comma": _spelling(",", ".")}


def read_number(mark: DecimalMark, text: str) -> float | None:
    # No-break spaces, full-width digits and the typographer's minus.
    plain = text if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-")
    if not (found := _SPELLINGS[mark].fullmatch(plain)):
        return None
    sign, whole, fraction, exponent = found.groups("")
    number = float(f"{sign}{whole.translate(_NO_GROUPS)}.{fraction}{exponent}")
    return number if math.isfinite(number) else None


_READERS = {"point": partial(read_number, "point"), "comma": partial(read_number, "comma")}


class Numbers(Convention[float]):
    def __init__(self, source: Source, noun: str, given: DecimalMark | None) -> None:
        super().__init__(source, noun, "--decimal", _READERS, given)

    def rate(self, line: int, text: str) -> float:
        rate = self.read(line, text)
        if not MIN_RATE <= rate <= MAX_RATE:
            raise self._source.error(
                f"the rate {quoted(text)} is not between {MIN_RATE:g} and {MAX_RATE:g}.", line
            )
        return rate


def read_batch(source: Source, line: int, text: str) -> int:
    """Reads a batch size. 1,024 and 8.0 need no convention: only one reading of each is a whole number."""
    readings = {number for read in _READERS.values() if (number := read(text)) and number.is_integer()}
    if len(readings) != 1 or not 1 <= (batch := int(readings.pop())) <= MAX_BATCH:
        raise source.error(
            f"the batch {quoted(text)} must be a plain whole number from 1 to {MAX_BATCH:,}.", line
        )
    return batch


def date_convention(source: Source, given: DateOrder | None) -> Convention[datetime]:
    readers = {order: partial(read_date, order) for order in get_args(DateOrder)}
    return Convention(source, "date", "--date-order", readers, given, f"from {FIRST_YEAR} to {LAST_YEAR}")


def read_moment(source: Source, text: str, given: DateOrder | None) -> datetime:
    """Reads a date that stands alone."""
    dates = date_convention(source, given)
    dates.see(None, text)
    dates.settle()
    return dates.read(None, text)


@lru_cache(maxsize=2**16)
def read_date(order: DateOrder, text: str) -> datetime | None:
    if len(text) <= MAX_DATE_LENGTH:
        with suppress(ValueError, OverflowError):
            moment = _read(order, text)
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
            if FIRST_YEAR <= moment.year <= LAST_YEAR:
                return moment.replace(microsecond=0)
    return None


def _read(order: DateOrder, text: str) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        days = float(text.replace(",", "."))
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(days * 86_400))
    if re.fullmatch(r"\d{10}(\.\d+|\d{3})?", text):
        return datetime.fromtimestamp(int(text[:10]), UTC)
    if found := _THREE_NUMBERS.fullmatch(text):
        year, month, day = _in_order(order, *found.group(1, 3, 4, 2))
        text = f"{year}-{month:0>2}-{day:0>2} {found[5] or ''}".rstrip()
        # Left to itself, dateutil would exchange a thirteenth month for the day.
        datetime.fromisoformat(text[:10])
    elif not re.search(r"[a-zA-Z]{3}|^\d{8}", text):
        raise ValueError("neither three numbers nor a month's name")
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    first, second = (parser.parse(text, default=filler, tzinfos=_offset) for filler in _FILLERS)
    if first != second:
        raise ValueError("no whole date")
    return first


def _in_order(order: DateOrder, first: str, second: str, third: str, separator: str) -> tuple[str, str, str]:
    if len(first) == 4:
        return first, second, third
    if order == "ymd" and separator == "-" and len(first) == len(third) == 2:
        return f"20{first}", second, third
    # Nobody who writes dots puts the month first.
    if order == "ymd" or (order == "mdy" and separator == "."):
        raise ValueError("not in that order")
    year = f"20{third}" if len(third) == 2 else third
    return (year, second, first) if order == "dmy" else (year, first, second)


def _offset(zone: str | None, offset: int | None) -> int:
    # CST and IST each name several zones, and dateutil would take such a name as local time or ignore it.
    if zone and offset is None:
        raise ValueError("a zone's name")
    return offset or 0
