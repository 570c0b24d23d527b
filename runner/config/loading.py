"""Reads a configuration, and words what is wrong with it: the key or line, and what to write instead."""

import re
import tomllib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fusewatch.db.errors import InputError
from fusewatch.runner.config.fields import WINDOWS_PATHS, suggest
from fusewatch.runner.config.schema import BenchmarkSettings, Config, ModelSettings, Tolerance
from fusewatch.runner.config.variants import TorchSettings, VariantSettings

QUOTED_CHARS = 100

_SLIPS = {
    "[“”‘’]": "Use straight quotes in place of curly ones.",  # noqa: RUF001
    r'"[^"]*\\': f"{WINDOWS_PATHS}.",
    r"[^\S \t]": "Replace the special space, as a web page leaves them, with a plain one.",
    r"=\s*\d+,\d": "Write a number with a decimal point.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"""=\s*(?!true|false)[^\s"'\[{\d+-]""": "Put text in quotes.",
}

MAX_SHOWN = 10

Location = tuple[int | str, ...]

# What pydantic appends to a location: the member of a union that it tried, or that the key is at fault.
_SUFFIXES = ("literal[", "constrained-int", "[key]")
_HOMES: dict[type[BaseModel], str] = {
    Config: "at the top of the file, before any table",
    ModelSettings: "in a [[model]] table",
    VariantSettings: "in a [variant.NAME] table",
    BenchmarkSettings: "in a [[benchmark]] table",
    TorchSettings: "in a variant's `torch` table",
    Tolerance: "in `tolerance`",
}

CONFIG_NAME = "fusewatch.toml"
MAX_CONFIG_BYTES = 4 << 20
# tomllib's time and memory grow with the square of a key's parts.
MAX_KEY_PARTS = 32
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_KEY_PARTS}}}""")


def read_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    return parse_config(content, str(path))


def parse_config(content: bytes, origin: str) -> Config:
    return validate_config(parse_toml(content, origin), origin)


def parse_toml(content: bytes, origin: str) -> dict[str, Any]:
    if len(content) > MAX_CONFIG_BYTES:
        raise InputError(f"{origin} is larger than the limit of {MAX_CONFIG_BYTES >> 20} MiB.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{origin} is not UTF-8, which TOML requires. Save it as UTF-8.") from error
    if _LONG_KEY.search(text):
        raise InputError(f"{origin} is nested too deeply. A key has at most {MAX_KEY_PARTS} dotted parts.")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{origin} is not valid TOML: {_describe_syntax_error(error, text)}") from error
    except RecursionError as error:
        raise InputError(f"{origin} is nested too deeply.") from error


def validate_config(table: dict[str, Any], origin: str) -> Config:
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        raise InputError("\n".join(f"{origin}: {line}" for line in _describe_mistakes(error))) from error
    except RecursionError as error:
        raise InputError(f"{origin} is nested too deeply.") from error


def _describe_syntax_error(error: ValueError, text: str) -> str:
    # tomllib has the line as an attribute only from Python 3.14.
    if not (place := re.search(r"at line (\d+)", str(error))):
        return f"{error}."
    line = text.split("\n")[int(place[1]) - 1].removesuffix("\r")[:QUOTED_CHARS]
    if "\r" in line:
        return f"{error}. Its lines end in CR alone. Save it with LF or CRLF."
    remedy = next((remedy for slip, remedy in _SLIPS.items() if re.search(slip, line)), "")
    return f"{error}: `{line.strip()}`. {remedy}".rstrip()


def _describe_mistakes(error: ValidationError) -> list[str]:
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
        if get_origin(annotation) in (list, dict):
            next(parts)  # The index in a list, or the key in a dictionary.
    return table


def _tables_in(annotation: Any) -> Iterator[type[BaseModel]]:
    for candidate in (annotation, *get_args(annotation)):
        if isinstance(candidate, type) and issubclass(candidate, BaseModel):
            yield candidate
