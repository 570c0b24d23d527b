"""The kinds of value in fusewatch.toml, and the spellings that each accepts."""

import difflib
import re
import shlex
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
)

MAX_NAME_CHARS = 200
WINDOWS_PATHS = "Write a Windows path with / or in single quotes"

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS)]

Precision = Literal["fp64", "fp32", "fp16", "bf16", "int8", "int4"]
Conversion = Literal["fp16", "int8", "int8-static"]

MAX_LISTED = 24


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _split_at_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else _listed(value)


def _lowered(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _without_percent_sign(value: Any) -> Any:
    return value.removesuffix("%").strip() if isinstance(value, str) else value


def _not_a_switch(value: Any) -> Any:
    """Refuses a bool, which pydantic would read as a number."""
    if isinstance(value, bool):
        raise ValueError("it should be a number, not true or false")
    return value


def with_slashes(value: Any) -> Any:
    """Turns a Windows path's backslashes into slashes, and refuses one that TOML read as an escape."""
    if not isinstance(value, str):
        return value
    if re.search("[\x00-\x1f]", value):
        raise ValueError(f"{value[:MAX_NAME_CHARS]!r} holds a control character. {WINDOWS_PATHS}")
    return value.replace("\\", "/")


def _as_shell_line(value: Any) -> Any:
    is_words = isinstance(value, list) and all(isinstance(word, str) for word in value)
    return shlex.join(value) if is_words else value


def _pair(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("it should be [lowest, highest]")
    return value


def _as_runtime_text(value: Any) -> Any:
    """Spells a setting as the runtime takes it: as a string, and a switch as 0 or 1."""
    return str(int(value) if isinstance(value, bool) else value) if isinstance(value, int | float) else value


def _with_dotted_keys(table: Any) -> Any:
    """Flattens nested tables into dotted names, since TOML nests an unquoted `session.x = 1`."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in _with_dotted_keys(value).items()}
        else:
            flat[key] = value
    return flat


OneOrMany = BeforeValidator(_listed)
CommaList = BeforeValidator(_split_at_commas)
AnyCase = BeforeValidator(_lowered)
DottedKeys = BeforeValidator(_with_dotted_keys)
ShellLine = BeforeValidator(_as_shell_line)
Number = BeforeValidator(_not_a_switch)


PathText = Annotated[str, Field(min_length=1), BeforeValidator(with_slashes)]
Percent = Annotated[float, BeforeValidator(_without_percent_sign), Field(gt=0, lt=100), Number]
# A cost can grow by more than all of itself.
CostPercent = Annotated[float, BeforeValidator(_without_percent_sign), Field(gt=0, le=1e6), Number]
Seconds = Annotated[PositiveFloat, Field(le=1e6), Number]
Limit = Annotated[NonNegativeFloat, Number]
Range = Annotated[tuple[float, float], BeforeValidator(_pair)]
RuntimeSettings = Annotated[dict[str, Annotated[str, BeforeValidator(_as_runtime_text)]], DottedKeys]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def suggest(wrong: str, known: Iterable[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(wrong.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[close[0]]!r}?"
    names = list(by_lower.values())
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:MAX_LISTED])}{', …' if len(names) > MAX_LISTED else '.'}"
