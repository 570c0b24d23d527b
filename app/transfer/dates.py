"""Dates as people and spreadsheets write them. They come out in UTC, to the second."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from typing import get_args

from dateutil import parser

from fusewatch.app.transfer.conventions import Convention
from fusewatch.app.transfer.source import DateOrder, Source

FIRST_YEAR, LAST_YEAR = 1971, 2199
MAX_DATE_LENGTH = 64
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
# They differ in year, month and day, and so show which of those a text leaves out.
_FILLERS = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 2, tzinfo=UTC))
_THREE_NUMBERS = re.compile(r"(\d{1,4}) ?([-./ ]) ?(\d\d?) ?\2 ?(\d{1,4})\.?(?:[ T,]+(.*))?")


def date_convention(source: Source, given: DateOrder | None) -> Convention[datetime]:
    readers = {order: partial(read_date, order) for order in get_args(DateOrder)}
    return Convention(source, "date", "--date-order", readers, given, f"from {FIRST_YEAR} to {LAST_YEAR}")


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
