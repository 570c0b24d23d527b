"""What the readers of a tool's printed report share."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice, pairwise

from fusewatch.db.errors import InputError
from fusewatch.runner.formats.format import MAX_ROWS, MAX_TEXT_CHARS, limit_rows
from fusewatch.runner.formats.reading import Reading
from fusewatch.runner.formats.units import MAX_VALUE, named_value

MAX_REPORTS = 1000
# As a C++ stream prints one.
NUMBER = r"(-?(?:\d{1,30}(?:\.\d{0,30})?(?:e[-+]?\d{1,3})?|nan|inf))"


def read_reports(text: str, start: str, read: Callable[[str], Reading]) -> list[Reading]:
    """Reads a report from each `start` on. Several are numbered, since nothing says that they are alike."""
    starts = [found.start() for found in islice(re.finditer(start, text), MAX_REPORTS + 1)]
    if len(starts) > MAX_REPORTS:
        raise InputError(f"it has more than the limit of {MAX_REPORTS:,} reports.")
    readings = [read(text[first:last]) for first, last in pairwise([*(starts or [0]), len(text)])]
    if len(readings) == 1:
        return readings
    return [replace(reading, name=f"#{number}") for number, reading in enumerate(readings, 1)]


def number_in(text: str, pattern: str) -> float | None:
    """Returns the number that stands for the pattern's `{}`."""
    found = re.search(pattern.replace("{}", NUMBER), text)
    return float(found[1]) if found else None


def values_in(text: str, patterns: Mapping[str, tuple[str, str]]) -> Iterator[tuple[str, float]]:
    """Yields those of our metrics that the text has. Each is given by a pattern and its unit."""
    for metric, (pattern, unit) in patterns.items():
        if (value := number_in(text, pattern)) is not None:
            yield named_value(metric, value, unit)


def op_times_in(text: str, pattern: str) -> dict[str, float]:
    """Adds up the groups `ms` of the pattern by its groups `op`."""
    lines = list(islice(re.finditer(pattern, text, re.MULTILINE), MAX_ROWS + 1))
    limit_rows(lines)
    times: dict[str, float] = {}
    for line in lines:
        if 0 <= (ms := float(line["ms"])) <= MAX_VALUE:
            op = line["op"].strip()[:MAX_TEXT_CHARS]
            times[op] = times.get(op, 0) + ms
    return times
