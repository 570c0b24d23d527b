"""Reads the options of `pip install` from pip's files and variables, which uv does not read."""

import configparser
import os
import sys
from pathlib import Path

import platformdirs

from fusewatch.db.errors import InputError

YES = ("y", "yes", "t", "true", "on", "1")
_NO = ("n", "no", "f", "false", "off", "0")
# A later one wins, in whichever file each stands.
_SECTIONS = ("global", "install")
_ALIASES = {"pypi-url": "index-url"}


def pip_options() -> dict[str, str]:
    """The options that are set, by their long names."""
    sections: dict[str, dict[str, str]] = {name: {} for name in _SECTIONS}
    for path in _config_files():
        parser = _parsed(path)
        for section in filter(parser.has_section, _SECTIONS):
            sections[section] |= {_option(key): value for key, value in parser.items(section)}
    variables = {_option(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_")}
    return {key: value for layer in (*sections.values(), variables) for key, value in layer.items() if value}


def is_on(options: dict[str, str], name: str) -> bool:
    value = options.get(name, "no").lower()
    if value not in YES + _NO:
        raise InputError(f"pip's setting {name} is yes or no, not {value!r}.")
    return value in YES


def _config_files() -> list[Path]:
    """The system's, the user's, the environment's and PIP_CONFIG_FILE. A later one wins."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    if sys.platform == "darwin":
        system = platformdirs.site_data_dir("pip", multipath=True).split(os.pathsep)
        own = platformdirs.user_data_path("pip")
        own = own if own.is_dir() else Path.home() / ".config/pip"
    else:
        system = [*platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep), "/etc"]
        own = platformdirs.user_config_path("pip")
    user = [] if named and Path(named).exists() else [Path.home() / ".pip", own]
    # The `pip` that the user types is the active environment's, which need not be ours.
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
    files = [folder / "pip.conf" for folder in (*map(Path, system), *user, Path(sys.prefix), Path(active))]
    return [*files, Path(named)] if named else files


def _parsed(path: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser()
    try:
        parser.read(path, encoding="locale")
    except (configparser.Error, UnicodeDecodeError) as error:
        # The error's own text quotes the line, which may hold a password.
        raise InputError(
            f"{path} cannot be read ({type(error).__name__}), so it is unknown which index to install from."
        ) from None
    return parser


def _option(key: str) -> str:
    name = key.lower().replace("_", "-").removeprefix("--")
    return _ALIASES.get(name, name)
