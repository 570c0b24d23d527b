"""Reads a configuration."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fusewatch.db.errors import InputError
from fusewatch.runner.config.mistakes import describe_mistakes
from fusewatch.runner.config.schema import Config
from fusewatch.runner.config.syntax import describe_syntax_error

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
        raise InputError(f"{origin} is not valid TOML: {describe_syntax_error(error, text)}") from error
    except RecursionError as error:
        raise InputError(f"{origin} is nested too deeply.") from error


def validate_config(table: dict[str, Any], origin: str) -> Config:
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        raise InputError("\n".join(f"{origin}: {line}" for line in describe_mistakes(error))) from error
    except RecursionError as error:
        raise InputError(f"{origin} is nested too deeply.") from error
