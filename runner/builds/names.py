"""Reads the name of a build into what uv must install, and tells when that has changed."""

import hashlib
import os
import re
import shlex
import shutil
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
from fusewatch.runner.builds.git import resolve_commit
from fusewatch.runner.processes.folders import cache_root
from fusewatch.runner.processes.redaction import without_credentials

_SWITCHES = ("--pre", "--no-index")
LINK_OPTIONS = ("--find-links", "-f")
_OPTIONS = ("--index-url", "-i", "--extra-index-url", *LINK_OPTIONS)
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_NOT_SOURCE = (".git", "__pycache__", "*.egg-info", ".fusewatch*", ".*_cache")
_URL = re.compile(r"[a-z][a-z0-9+]*://", re.IGNORECASE)
_PINNED_URL = re.compile(r"@[0-9a-f]{40}(#|$)|#sha256=")
_PATH_AND_EXTRAS = re.compile(r"(.*?)(\[[\w\s,.-]*\])?", re.DOTALL)
_SPACED_OPERATOR = re.compile(r"\s+(@|[<>]=?|[=~!]=)\s+")

MAX_NAME_CHARS = 10_000
FORMS = "current, onnxruntime==1.23.2, pip:SPEC, a wheel, python:PATH or git:REF"


@dataclass
class Requirements:
    arguments: list[str] = field(default_factory=list)
    # The files and folders on this machine that the arguments name.
    paths: list[Path] = field(default_factory=list)
    # Whether the arguments will mean the same tomorrow.
    pinned: bool = True


@dataclass(frozen=True)
class Current:
    pass


@dataclass(frozen=True)
class Interpreter:
    python: Path


@dataclass(frozen=True)
class Packages:
    kind: str
    requirements: Requirements


@dataclass(frozen=True)
class Commit:
    commit: str


Source = Current | Interpreter | Packages | Commit


def parse_build_name(name: str) -> Source:
    if len(name) > MAX_NAME_CHARS:
        raise InputError(f"The name of a build is longer than the limit of {MAX_NAME_CHARS:,} characters.")
    try:
        return _parse(name.strip())
    except InputError as error:
        raise InputError(without_credentials(str(error))) from None


def _parse(name: str) -> Source:
    if name == "current":
        return Current()
    match name.split(":", 1):
        case ["pip", spec]:
            return Packages("pip", parse_requirements(spec.strip()))
        case ["python", path]:
            return Interpreter(_interpreter(path))
        case ["git", ref]:
            return Commit(resolve_commit(ref))
    if name.endswith(".whl") and "://" not in name:
        wheel = _existing(name)
        return Packages("wheel", Requirements([str(wheel)], [wheel]))
    requirement = as_requirement(name)
    if requirement and any(each.operator in ("==", "===") for each in requirement.specifier):
        return Packages("release", parse_requirements(name))
    raise InputError(f"{name!r} is no build. {_hint(name)}A build is {FORMS}.")


def _interpreter(text: str) -> Path:
    """Finds an interpreter. A link stays unresolved, since its target knows no virtual environment."""
    if not text:
        raise InputError("python: needs the path of an interpreter or of a virtual environment.")
    path = _find_path(text) or _find_path(shutil.which(text) or text)
    if path and path.is_dir():
        path = path / "bin" / "python"
    if not (path and path.is_file() and os.access(path, os.X_OK)):
        raise InputError(f"{text} is no Python interpreter and no virtual environment.")
    return path


def _hint(name: str) -> str:
    if re.fullmatch(r"v?\d+(\.\d+)+", name):
        return f"For a release, write onnxruntime=={name.removeprefix('v')}. For a tag, write git:{name}. "
    if "://" in name or (as_requirement(name) and re.search("[<>~!]", name)):
        return f"To install it, write pip:{name} in quotes. "
    if name and (path := _find_path(name)):
        if (path / "pyvenv.cfg").exists() or path.name.startswith("python"):
            return f"For that interpreter, write python:{name}. "
        if (path / "pyproject.toml").exists() or (path / "setup.py").exists():
            return f"To install that folder, write pip:{path}. "
    if re.fullmatch(r"[\w./~^@{}-]+", name):
        return f"For a branch, tag or commit, write git:{name}. "
    return ""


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
    """Splits the arguments into the requirements, and the options with their values."""
    requirements, options = [], []
    for word in (words := iter(arguments)):
        if word.startswith("-"):
            options += [word, next(words)] if word in _OPTIONS else [word]
        else:
            requirements.append(word)
    return requirements, options


def as_requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def _find_path(text: str) -> Path | None:
    """Makes an existing path absolute, links kept. It expands ~, which the shell leaves after `pip:`."""
    try:
        path = Path(text).expanduser().absolute()
        return path if path.exists() else None
    except (RuntimeError, OSError):
        return None


def stamp_of(path: Path) -> str:
    """Hashes a file's contents, or the names, sizes and times of change of the sources in a folder."""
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
    if as_requirement(spec) or (_is_path(spec) and _find_path(spec)):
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
    if not (path := _find_path(text)):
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
