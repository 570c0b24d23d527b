"""Words what is wrong with a configuration: the key, and what to write in its place."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fusewatch.runner.config.schema import Config, ModelSettings, Tolerance
from fusewatch.runner.config.suggest import suggest
from fusewatch.runner.config.syntax import QUOTED_CHARS
from fusewatch.runner.config.variant_schema import VariantSettings

MAX_SHOWN = 10

Location = tuple[int | str, ...]

# What pydantic appends to a location: the member of a union that it tried, or that the key is at fault.
_SUFFIXES = ("literal[", "constrained-int", "[key]")
_HOMES: dict[type[BaseModel], str] = {
    Config: "at the top of the file, before any table",
    ModelSettings: "in a [[model]] table",
    VariantSettings: "in a [variant.NAME] table",
    Tolerance: "in `tolerance`",
}


def describe_mistakes(error: ValidationError) -> list[str]:
    by_key: dict[Location, list[ErrorDetails]] = {}
    for problem in error.errors():
        location = problem["loc"]
        if problem["type"] != "extra_forbidden" and str(location[-1]).startswith(_SUFFIXES):
            location = location[:-1]
        by_key.setdefault(location, []).append(problem)
    lines = [_describe(*entry) for entry in islice(by_key.items(), MAX_SHOWN)]
    return [*lines, f"and {len(by_key) - MAX_SHOWN} more."] if len(by_key) > MAX_SHOWN else lines


def _describe(location: Location, problems: list[ErrorDetails]) -> str:
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    problem, value = problems[0], problems[0]["input"]
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key}. {_remedy(location)}"
    if problem["type"] == "missing":
        return f"{key} is missing."
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
        return f"{key}: {cause}" + ("" if cause.endswith((".", "?", "…")) else ".")
    if problem["type"] == "string_unicode":
        return (
            f"{key} = {_clipped(repr(value))} has bytes that are no text in this locale. "
            "Rename the file, or if its name is UTF-8, set PYTHONUTF8=1."
        )
    if problem["type"] == "too_long":
        return f"{key} has more than the limit of {problem['ctx']['max_length']:,} entries."
    if problem["type"] == "string_too_long":
        return f"{_clipped(key)} is longer than the limit of {problem['ctx']['max_length']:,} characters."
    if location[0] == "variants" and isinstance(value, dict):
        return "variants is a list of names. To define one, write [variant.NAME]."
    wants = ", or ".join(dict.fromkeys(map(_wanted, problems)))
    shown = str(value).lower() if isinstance(value, bool) else _clipped(repr(value))
    return f"{key} = {shown}: it {wants.replace(', or should', ', or')}."


def _clipped(text: str) -> str:
    return text if len(text) <= QUOTED_CHARS else text[:QUOTED_CHARS] + "..."


def _wanted(problem: ErrorDetails) -> str:
    if problem["type"] in ("model_type", "dict_type"):
        return "should be a table"
    # The message opens with its subject: "Input", "String" or "List".
    return problem["msg"].partition(" ")[2]


def _remedy(location: Location) -> str:
    key = str(location[-1])
    for table, home in _HOMES.items():
        if key in table.model_fields:
            return f"It belongs {home}."
    return suggest(key, _table_at(location[:-1]).model_fields)


def _table_at(location: Location) -> type[BaseModel]:
    table: type[BaseModel] = Config
    parts = iter(location)
    for part in parts:
        annotation = table.model_fields[str(part)].annotation
        table = next(_tables_in(annotation))
        if annotation is not table:
            next(parts)  # The index in a list, or the key in a dictionary.
    return table


def _tables_in(annotation: Any) -> Iterator[type[BaseModel]]:
    for candidate in (annotation, *get_args(annotation)):
        if isinstance(candidate, type) and issubclass(candidate, BaseModel):
            yield candidate
