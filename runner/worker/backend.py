"""The interface of a back end, and finding and running the back end or transform that a variant names."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from . import shipped
from .tensors import Tensors

REQUIRED = ("version", "compile", "run")


class Backend:
    """Drives an instance of the class that a variant names. docs/builds.md describes the methods."""

    def __init__(self, kind: type, options: dict[str, Any], threads: int) -> None:
        if missing := [name for name in REQUIRED if not hasattr(kind, name)]:
            raise TypeError(f"{kind.__name__} is no back end: it lacks {' and '.join(missing)}")
        self.own = kind(options, threads)

    def version(self) -> str:
        return str(self.own.version())

    def device(self) -> str | None:
        device = self._optional("device")
        return str(device) if device else None

    def device_memory_mb(self) -> float | None:
        held_mb = self._optional("device_memory_mb")
        if held_mb is not None and not 0 <= float(held_mb) < float("inf"):
            raise ValueError(f"the back end's device_memory_mb gave {held_mb}, which is no size")
        return None if held_mb is None else float(held_mb)

    def needs_static_shapes(self) -> bool:
        return bool(self._optional("needs_static_shapes"))

    def enable_profiling(self) -> None:
        self._optional("enable_profiling")

    def compile(self, model: str) -> None:
        self.own.compile(model)
        self._optional("synchronize")

    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        """Returns the call to time. The inputs are on the device before it, and the device idle after it."""
        run = functools.partial(self.own.run, self.own.upload(inputs) if self._has("upload") else inputs)
        if not self._has("synchronize"):
            return run
        synchronize = self.own.synchronize
        synchronize()

        def run_to_the_end() -> Any:
            outputs = run()
            synchronize()
            return outputs

        return run_to_the_end

    def outputs(self, inputs: Tensors) -> Mapping[str, Any]:
        outputs = self.bind(inputs)()
        if self._has("download"):
            outputs = self.own.download(outputs)
        if not isinstance(outputs, Mapping):
            raise TypeError(f"the back end gave a {type(outputs).__name__}, not arrays by output name")
        return outputs

    def op_counts(self) -> dict[str, int] | None:
        counts = self._optional("op_counts")
        return None if counts is None else {str(op): int(count) for op, count in counts.items()}

    def op_times_ms(self) -> dict[str, float]:
        times = {str(op): round(float(ms), 5) for op, ms in (self._optional("op_times_ms") or {}).items()}
        return {op: times[op] for op in sorted(times, key=lambda op: -times[op]) if times[op] < float("inf")}

    def _has(self, method: str) -> bool:
        return callable(getattr(self.own, method, None))

    def _optional(self, method: str) -> Any:
        return getattr(self.own, method)() if self._has(method) else None


def move_to(home: str) -> Path:
    """Enters the side's own copy of the repository, and imports from it after the installed modules."""
    os.chdir(home)
    sys.path.append(home)
    return Path(home)


def load(name: str, known: dict[str, str]) -> Any:
    """Imports what `name` stands for: a key of `known`, MODULE:NAME or FILE.py:NAME."""
    where, _, attribute = known.get(name, name).rpartition(":")
    if name in known:
        module = importlib.import_module(where, shipped.__name__)
    else:
        module = _import_file(Path(where)) if where.endswith(".py") else importlib.import_module(where)
    if not hasattr(module, attribute):
        raise LookupError(f"{Path(where).name} has no {attribute}")
    return getattr(module, attribute)


def _import_file(path: Path) -> ModuleType:
    name = f"fusewatch_variant_{path.stem}"
    if name not in sys.modules:
        # As for a script, the files beside it can be imported.
        sys.path.insert(0, str(path.parent))
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def command_as_function(words: list[str]) -> Callable[[str, str], None]:
    """Wraps a command as a transform. Its output goes to the worker's log, and no shell sees the paths."""
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if words[0] != "{python}" and shutil.which(words[0]) is None:
        raise LookupError(f"there is no program {words[0]} in the build or on the PATH")

    def run(source: str, target: str) -> None:
        values = {"input": source, "output": target, "python": sys.executable}
        command = [
            re.sub(r"\{(input|output|python)\}", lambda found: values[found[1]], word) for word in words
        ]
        if status := subprocess.run(command).returncode:
            ending = f"ended with status {status}" if status > 0 else f"was killed by signal {-status}"
            raise RuntimeError(f"{words[0].replace('{python}', 'python')} {ending}")

    return run
