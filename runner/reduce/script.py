"""Writes repro.py, which shows a fault with nothing but NumPy and what is under test, and runs it."""

import os
import pprint
import re
import shlex
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fusewatch.db.errors import InputError
from fusewatch.runner.builds.build import Build, whereabouts
from fusewatch.runner.config.variants import VariantSettings
from fusewatch.runner.processes.child import without_secrets
from fusewatch.runner.processes.redaction import KNOWN_TOKEN, SECRET_NAME
from fusewatch.runner.reduce.bench import Setup
from fusewatch.runner.worker import shipped
from fusewatch.runner.worker.providers import TF32_VARIABLE, provider_options

PRESENT, GONE = 1, 0
_LEVELS = {"off": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED"}
# What our own back ends take from their package, for a copy that stands alone.
_STANDING_ALONE = {
    "from ..tensors import Tensors\n": "",
    "from . import with_defaults\n": "with_defaults = lambda options, **defaults: defaults | options\n",
}
_FLAG = re.compile(r"-{0,2}[\w.-]+=")
_FOLDER = re.compile(r"(?<!\w)/+(?:[^\s/:'\"]+/)+")

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
# Whatever comes from the user or a model enters the script as a literal.
_TEMPLATES.filters["literal"] = lambda value: pprint.pformat(value, width=10_000, sort_dicts=False)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.jinja").render(values)


class _Code(str):
    """Stands in a literal as the expression that it is."""

    def __repr__(self) -> str:
        return str(self)


@dataclass
class Needs:
    """What a script needs beside it."""

    # The user's own files, by the names under which it looks for them. They are not copied.
    own_files: dict[str, Path] = field(default_factory=dict)
    modules: set[str] = field(default_factory=set)
    # Variables whose values may be private, so that whoever runs it must set them.
    variables: dict[str, str] = field(default_factory=dict)
    # Our own back ends and transforms, by the names of their copies.
    sources: dict[str, str] = field(default_factory=dict)


def side_of(setup: Setup, is_free: bool, needs: Needs) -> dict[str, Any]:
    """Returns a side's settings for the template, with no path or secret in them."""
    launch = setup.launch
    variant, home = launch.variant, whereabouts(launch.build)["home"]

    def withheld(value: str) -> str:
        name = f"REPRO_VALUE_{len(needs.variables) + 1}"
        needs.variables[name] = value
        return f"os.environ[{name!r}]"

    def own(path: str) -> str:
        name = Path(path).name
        if needs.own_files.setdefault(name, home / path).resolve() != (home / path).resolve():
            raise InputError(
                f"The variant uses two files named {name}, which a report cannot tell apart. Rename one."
            )
        return f"own({name!r})"

    def expression(word: str) -> str:
        flag, equals, value = word.partition("=") if _FLAG.match(word) else ("", "", word)
        if (equals and SECRET_NAME.search(flag)) or KNOWN_TOKEN.search(value) or "://" in value:
            hidden = withheld(value)
        elif not value.startswith("{") and value.strip("./") and ("/" in value or _is_there(home / value)):
            hidden = own(value)
        else:
            return repr(word)
        return f"{flag + equals!r} + {hidden}" if equals else hidden

    def portable(value: Any, key: str = "") -> Any:
        """`key` is the option's name, or the word before it in a command."""
        if isinstance(value, dict):
            return {name: portable(each, name) for name, each in value.items()}
        if isinstance(value, list):
            flags = (
                word if str(word).startswith("-") and "=" not in str(word) else key for word in ["", *value]
            )
            return [portable(each, str(flag)) for each, flag in zip(value, flags, strict=False)]
        if not isinstance(value, str):
            return value
        if SECRET_NAME.search(key):
            return _Code(withheld(value))
        # A word may be a whole line for a shell.
        words = [value] if _is_there(home / value) else re.split(r"([\s'\";|&]+)", value)
        parts = [*map(expression, filter(None, words))]
        return value if parts == [*map(repr, filter(None, words))] else _Code(" + ".join(parts))

    def code(name: str, known: Mapping[str, str]) -> _Code:
        where, _, attribute = known.get(name, name).rpartition(":")
        if name in known:
            source = (Path(shipped.__file__).parent / f"{where[1:]}.py").read_text(encoding="utf-8")
            for line, replacement in _STANDING_ALONE.items():
                source = source.replace(line, replacement)
            needs.sources[f"{where[1:]}.py"] = source
            return _Code(f"imported({where[1:]!r}, {attribute!r})")
        needs.modules.update(() if where.endswith(".py") else [where])
        return _Code(f"imported({portable(where) if where.endswith('.py') else where!r}, {attribute!r})")

    is_private = {
        name: "/" in value or SECRET_NAME.search(name) or KNOWN_TOKEN.search(value)
        for name, value in variant.environment.items()
    }
    needs.variables |= {name: value for name, value in variant.environment.items() if is_private[name]}
    needs.modules.update(["fusewatch"] * variant.own_passes)
    transform = variant.transform
    return {
        "model": "model-pinned.onnx" if setup.pins and is_free else "model.onnx",
        "environment": {name: value for name, value in variant.environment.items() if not is_private[name]}
        | ({TF32_VARIABLE: "0"} if variant.cuda_number and not variant.allows_tf32 else {}),
        "command": portable(transform) if isinstance(transform, list) else None,
        "transform": code(transform, shipped.TRANSFORMS) if isinstance(transform, str) else None,
        "backend": None if variant.is_onnx_runtime else code(variant.backend, shipped.BACKENDS),
        "backend_options": portable(variant.backend_options),
        "own_passes": variant.own_passes,
        "disabled_passes": variant.disabled_passes,
        "level": _LEVELS.get(variant.optimization),
        "session": portable(variant.session),
        "libraries": portable(variant.custom_op_libraries),
        "providers": [
            (name, portable(options)) if (options := _provider_options(name, given, variant)) else name
            for name, given in variant.by_provider.items()
        ],
        "disabled_optimizers": variant.disabled_optimizers,
        "threads": len(launch.cores),
    }


def _is_there(path: Path) -> bool:
    # Not Path.is_file, which raises for a word that is too long to be a name.
    return os.path.isfile(path)  # noqa: PTH113


def _provider_options(provider: str, given: dict[str, str], variant: VariantSettings) -> dict[str, str]:
    return provider_options(provider, given, metadata.version("onnxruntime"), variant.allows_tf32)


def run_script(
    folder: Path, scratch: Path, needs: Needs, build: Build, old: Build | None, timeout: float, *flags: str
) -> tuple[int | None, str]:
    """Runs the script in a fresh process. Returns its status, unless it timed out, and what it printed."""
    for name, path in needs.own_files.items():
        (scratch / name).unlink(missing_ok=True)
        (scratch / name).symlink_to(path)
    command = [str(build.python), "-B", str(folder.absolute() / "repro.py"), *flags]
    command += ["--own", str(scratch)] * bool(needs.own_files)
    if old:
        variables = (f"{name}={value}" for name, value in _variables(old).items())
        (python := scratch / "old-python").write_text(
            f'#!/bin/sh\nexec env {shlex.join([*variables, str(old.python)])} "$@"\n'
        )
        python.chmod(0o700)
        command += ["--old", str(python)]
    try:
        done = subprocess.run(
            command,
            cwd=whereabouts(build)["home"],
            env={**without_secrets(), **_variables(build), **needs.variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return None, f"It did not end within {timeout:g} s."
    known = [
        folder.absolute(),
        scratch,
        Path.home(),
        Path.cwd(),
        whereabouts(build)["home"],
        build.python.parents[1],
    ]
    printed = without_paths(
        done.stdout.strip(), [*known, *(path.parent for path in needs.own_files.values())]
    )
    for value in filter(None, needs.variables.values()):
        printed = printed.replace(value, "…")
    return done.returncode, printed


def _variables(build: Build) -> dict[str, str]:
    """As for a worker, which finds a variant's modules in the side's copy of the repository."""
    path = filter(
        None,
        [build.environment.get("PYTHONPATH", os.environ.get("PYTHONPATH")), str(whereabouts(build)["home"])],
    )
    return {**build.environment, "PYTHONPATH": os.pathsep.join(path), "PYTHONDONTWRITEBYTECODE": "1"}


def without_paths(text: str, folders: Iterable[Path]) -> str:
    """Leaves of each path its last part, and drops the colours that the runtime writes even to a pipe."""
    # These may hold spaces.
    for folder in sorted({str(each) for each in folders} - {"/"}, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(folder)}\b", "/a/folder", text)
    return _FOLDER.sub("", re.sub(r"\x1b\[[0-9;]*m", "", text))
