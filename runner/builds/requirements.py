"""What a build asks uv to install, and how to tell that it has changed."""

import hashlib
import os
import re
import shlex
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from fusewatch.db.errors import InputError
from fusewatch.runner.processes.cache_root import cache_root

_SWITCHES = ("--pre", "--no-index")
LINK_OPTIONS = ("--find-links", "-f")
_OPTIONS = ("--index-url", "-i", "--extra-index-url", *LINK_OPTIONS)
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_NOT_SOURCE = (".git", "__pycache__", "*.egg-info", ".fusewatch*", ".*_cache")
_URL = re.compile(r"[a-z][a-z0-9+]*://", re.IGNORECASE)
_PINNED_URL = re.compile(r"@[0-9a-f]{40}(#|$)|#sha256=")
_PATH_AND_EXTRAS = re.compile(r"(.*?)(\[[\w\s,.-]*\])?", re.DOTALL)
_SPACED_OPERATOR = re.compile(r"\s+(@|[<>]=?|[=~!]=)\s+")


@dataclass
class Requirements:
    arguments: list[str] = field(default_factory=list)
    # The files and folders on this machine that the arguments name.
    paths: list[Path] = field(default_factory=list)
    # Whether the arguments will mean the same tomorrow.
    pinned: bool = True


def parse_requirements(spec: str) -> Requirements:
    parsed, named_any = Requirements(), False
    words = iter(_split(spec))
    for word in words:
        option, _, value = word.partition("=")
        if word in _SWITCHES:
            parsed.arguments.append(word)
        elif option in _OPTIONS:
            if not (value := value or next(words, "")):
                raise InputError(f"{option} needs a value.")
            if option in LINK_OPTIONS and not _URL.match(value):
                parsed.paths.append(_existing(value))
                value = str(parsed.paths[-1])
            parsed.arguments += [option, value]
        elif word.startswith("-"):
            raise InputError(f"pip: takes no {option}. Its options are {', '.join(_SWITCHES + _OPTIONS)}.")
        else:
            _add(parsed, word)
            named_any = True
    if not named_any:
        raise InputError("pip: needs something to install, as in pip:onnxruntime.")
    return parsed


def split_options(arguments: Iterable[str]) -> tuple[list[str], list[str]]:
    """The requirements among these arguments, and the options with their values."""
    requirements, options = [], []
    for word in (words := iter(arguments)):
        if word.startswith("-"):
            options += [word, next(words)] if word in _OPTIONS else [word]
        else:
            requirements.append(word)
    return requirements, options


def wheel_requirements(path: str) -> Requirements:
    wheel = _existing(path)
    return Requirements([str(wheel)], [wheel])


def as_requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def find_path(text: str) -> Path | None:
    """Absolute, with its links kept, if it exists. The shell leaves a ~ alone after a prefix like `pip:`."""
    try:
        path = Path(text).expanduser().absolute()
        return path if path.exists() else None
    except (RuntimeError, OSError):
        return None


def stamp_of(path: Path) -> str:
    """A file's contents, or the names, sizes and times of change of the sources in a folder."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest, seen = hashlib.sha256(), {cache_root()}
    for folder, folders, files in os.walk(path, followlinks=True):
        real = Path(folder).resolve()
        if real in seen or "pyvenv.cfg" in files:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not any(fnmatch(name, skip) for skip in _NOT_SOURCE))
        for source in filter(Path.exists, (real / name for name in sorted(files))):
            status = source.stat()
            digest.update(os.fsencode(f"{source}\0{status.st_size}\0{status.st_ctime_ns}\0"))
    return digest.hexdigest()


def _split(spec: str) -> list[str]:
    if as_requirement(spec) or (_is_path(spec) and find_path(spec)):
        return [spec]
    try:
        return shlex.split(_SPACED_OPERATOR.sub(r"\1", spec))
    except ValueError as error:
        raise InputError(f"pip:{spec} cannot be split into words: {error}.") from None


def _add(parsed: Requirements, word: str) -> None:
    requirement = as_requirement(word)
    if url := (word if _URL.match(word) else requirement and requirement.url):
        if url.startswith("file:"):
            parsed.paths.append(_existing(url2pathname(urlsplit(url).path)))
        else:
            parsed.pinned &= bool(_PINNED_URL.search(url))
        parsed.arguments.append(word)
    elif _is_path(word) and (parts := _PATH_AND_EXTRAS.fullmatch(word)):
        parsed.paths.append(_existing(parts[1]))
        parsed.arguments.append(f"{parsed.paths[-1]}{parts[2] or ''}")
    elif requirement:
        parsed.pinned &= any(
            each.operator in ("==", "===") and "*" not in each.version for each in requirement.specifier
        )
        parsed.arguments.append(str(requirement))
    else:
        raise InputError(f"{word!r} is no requirement, path or URL.")


def _is_path(word: str) -> bool:
    return word.startswith(".") or "/" in word or word.endswith(_ARCHIVES)


def _existing(text: str) -> Path:
    if not (path := find_path(text)):
        raise InputError(f"{text} does not exist.")
    if path.suffix == ".whl":
        try:
            parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            raise InputError(
                f"{text} is not named as a wheel is: NAME-VERSION-PYTHON-ABI-PLATFORM.whl."
            ) from None
        if not zipfile.is_zipfile(path):
            raise InputError(f"{text} is cut short, or is no wheel.")
    return path
