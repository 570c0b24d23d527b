"""Tells by its content which tool wrote a text, and reads it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from fusewatch.db.errors import InputError
from fusewatch.runner.formats.custom import CUSTOM
from fusewatch.runner.formats.format import MAX_CHARS, Content, Format, joined, limit_rows
from fusewatch.runner.formats.google_benchmark import GOOGLE_BENCHMARK
from fusewatch.runner.formats.reading import Better, Reading

JSON_FORMATS: list[Format[Any]] = [GOOGLE_BENCHMARK, CUSTOM]
LOG_FORMATS: list[Format[str]] = []

# Each failed attempt costs a pass over the text before it.
MAX_BROKEN_JSON = 100
MAX_DOCUMENTS = 200_000

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_JSON_START = re.compile(r'(?:\[\s*+)?\{\s*+"')
_RESULTS_START = re.compile(r'\{\s*"(context|benchmarks|machine_info)"|\[\s*\{\s*"(name|unit|value)"')


class UnknownFormatError(InputError):
    """The text is in none of the formats."""


def accepted_formats() -> str:
    return "; ".join(each.name for each in (*JSON_FORMATS, *LOG_FORMATS))


def read_results(text: str, better: Better | None = None) -> list[Reading]:
    """Reads all results in what a tool printed or wrote. Other lines may stand before and after them.

    There is at least one reading, and no two have the same name and batch.
    """
    if len(text) > MAX_CHARS:
        raise InputError(f"the results are larger than the limit of {MAX_CHARS >> 20} MiB.")
    text = _COLOUR.sub("", text)
    found = [each for document in _documents(text) for each in _read(JSON_FORMATS, document, better)]
    found = found or _read(LOG_FORMATS, text, better)
    if not found:
        what = "no results were found in it" if text.strip() else "it is empty"
        raise UnknownFormatError(f"{what}. These are read: {accepted_formats()}.")
    limit_rows(found)
    return joined(found)


def _read(formats: list[Format[Content]], content: Content, better: Better | None) -> list[Reading]:
    if (known := next((each for each in formats if each.recognises(content)), None)) is None:
        return []
    if not (readings := known.read(content, better)):
        raise InputError(f"it is {known.name}, but lists no benchmark.")
    return readings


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
