"""Tells by its content which tool wrote a text, and reads it."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from fusewatch.db.errors import InputError
from fusewatch.runner.formats.custom import CUSTOM
from fusewatch.runner.formats.directions import Directions, GivenDirections
from fusewatch.runner.formats.format import MAX_CHARS, Format, Stamp, joined, limit_rows
from fusewatch.runner.formats.google_benchmark import GOOGLE_BENCHMARK
from fusewatch.runner.formats.migraphx_driver import MIGRAPHX_DRIVER
from fusewatch.runner.formats.onnxruntime_perf_test import ONNXRUNTIME_PERF_TEST
from fusewatch.runner.formats.pytest_benchmark import PYTEST_BENCHMARK
from fusewatch.runner.formats.reading import Reading
from fusewatch.runner.formats.trtexec import TRTEXEC

JSON_FORMATS: list[Format[Any]] = [GOOGLE_BENCHMARK, PYTEST_BENCHMARK, CUSTOM]
LOG_FORMATS: list[Format[str]] = [MIGRAPHX_DRIVER, TRTEXEC, ONNXRUNTIME_PERF_TEST]

# Each failed attempt costs a pass over the text before it.
MAX_BROKEN_JSON = 100
MAX_DOCUMENTS = 200_000

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_LINE_END = re.compile(r"[ \t\r](?<![ \t\r]{2})[ \t\r]*+\n")
_JSON_START = re.compile(r'(?:\[\s*+)?\{\s*+"')
_RESULTS_START = re.compile(r'\{\s*"(context|benchmarks|machine_info)"|\[\s*\{\s*"(name|unit|value)"')
# What two of the tools print unless they are asked for JSON, rounded to a few digits.
_TABLES = {
    "Time +CPU +Iterations": "Give Google Benchmark --benchmark_format=json.",
    r"Name \(time in \w+\)": "Give pytest --benchmark-json FILE.",
}


class UnknownFormatError(InputError):
    """The text is in none of the formats."""


def accepted_formats() -> str:
    return "; ".join(each.name for each in (*JSON_FORMATS, *LOG_FORMATS))


def read_results(text: str, better: GivenDirections = None) -> list[Reading]:
    """Reads all results in what a tool printed or wrote. Other lines may stand before and after them.

    There is at least one reading, and no two have the same name and batch.
    """
    directions = Directions(better)
    readings, _ = read_with_stamp(text, directions)
    directions.settle()
    return readings


def read_with_stamp(text: str, directions: Directions) -> tuple[list[Reading], Stamp]:
    if len(text) > MAX_CHARS:
        raise InputError(f"the results are larger than the limit of {MAX_CHARS >> 20} MiB.")
    text = _COLOUR.sub("", text)
    parts = _recognised(JSON_FORMATS, _documents(text))
    # As it was printed, also if it was copied from a terminal or a page.
    parts = parts or _recognised(LOG_FORMATS, [_LINE_END.sub("\n", text.replace("\xa0", " "))])
    if not parts:
        what = "no results were found in it" if text.strip() else "it is empty"
        raise UnknownFormatError(f"{what}. {advice_on(text)}These are read: {accepted_formats()}.")
    readings: list[Reading] = []
    for known, content in parts:
        if not (own := known.read(content, directions)):
            raise InputError(f"it is {known.name}, but lists no benchmark.")
        readings += own
        limit_rows(readings)
    known, content = parts[0]
    return joined(readings), known.stamp(content)


def _recognised(formats: list[Format[Any]], contents: Iterable[Any]) -> list[tuple[Format[Any], Any]]:
    found = ((next((each for each in formats if each.recognises(one)), None), one) for one in contents)
    return [(known, content) for known, content in found if known]


def advice_on(text: str) -> str:
    """Says how the tool that printed the text gives results that can be read, and ends with a space."""
    return next((f"{advice} " for heading, advice in _TABLES.items() if re.search(heading, text)), "")


def _documents(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder()
    position = broken = documents = 0
    while start := _JSON_START.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            if _RESULTS_START.match(text, start.start()):
                raise InputError(
                    f"its JSON breaks off in line {error.lineno} ({error.msg}). It was cut short, "
                    "or something else was printed into it: then have the tool write it to a file."
                ) from None
            position, broken = max(error.pos, start.end()), broken + 1
        except (RecursionError, ValueError):
            raise InputError("its JSON is nested too deeply, or holds an endless number.") from None
        else:
            documents += 1
            yield document
        if broken > MAX_BROKEN_JSON or documents > MAX_DOCUMENTS:
            raise InputError(
                "too much else in it looks like JSON. Have the tool write its results to a file."
            )
