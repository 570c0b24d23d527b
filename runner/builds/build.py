"""A build that is ready to start workers, and where it finds the files that a variant names."""

import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fusewatch.db.errors import JobError
from fusewatch.runner import worker
from fusewatch.runner.builds.git import is_tracked, repository_root
from fusewatch.runner.config.variants import VariantSettings
from fusewatch.runner.processes.child import Child, ChildError, without_secrets
from fusewatch.runner.worker.channel import PRELOAD_VARIABLE

BOOT_SCRIPT = Path(worker.__file__).with_name("boot.py")
START_TIMEOUT_S = 120


class NoRuntimeError(JobError):
    pass


@dataclass(frozen=True)
class Build:
    # As the user would type it, and safe to show.
    name: str
    python: Path
    # ONNX Runtime and its version. Empty in a build that has only another back end.
    runtime: str
    commit: str | None = None
    # The checkout in which the repository's own files are found, for a build made from a commit.
    checkout: Path | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    # The checkout in which its set-up command ran. Unlike `checkout`, it is known on a cluster's worker too.
    built_in: Path | None = None
    # The interpreter for PyTorch models, where an active environment has torch and nothing for ONNX models.
    torch_python: Path | None = None

    def start_worker(
        self, timeout: float, variables: Mapping[str, str] | None = None, preload: bool = True
    ) -> Child:
        """Starts a worker with a variant's `variables`. With `preload`, it imports ONNX Runtime at once."""
        return _start_worker(self.python, {**self.environment, **(variables or {})}, timeout, preload)


def runtime_of(python: Path, environment: Mapping[str, str], optional: bool = False) -> str:
    """Returns the ONNX Runtime that a worker finds there. Finding none is an error, unless `optional`."""
    try:
        with _start_worker(python, environment, START_TIMEOUT_S, preload=False) as child:
            return str(child.call("runtime", optional=optional))
    except (ChildError, OSError) as error:
        needs = "NumPy" if optional else "NumPy and onnxruntime"
        raise NoRuntimeError(f"{python} cannot import {needs}: {error}") from error


def _start_worker(python: Path, environment: Mapping[str, str], timeout: float, preload: bool) -> Child:
    ours = {
        # NumPy's own thread pool is never used, and would spin for a while after the import.
        "OPENBLAS_NUM_THREADS": "1",
        "OPENVINO_TELEMETRY_OPTOUT": "1",
        PRELOAD_VARIABLE: "1" if preload else "",
    }
    return Child([python, BOOT_SCRIPT], {**without_secrets(), **ours, **environment}, timeout)


class StandingBuild(Build):
    """One that must not follow the working tree, although it has no commit's files in its place."""


def working_tree() -> Path:
    return repository_root() or Path.cwd()


def _home_of(build: Build) -> Path:
    """Returns the side's own copy of the repository."""
    return build.built_in or build.checkout or working_tree()


def located(settings: VariantSettings, build: Build) -> VariantSettings:
    """Returns the settings with the build's own files in place of relative paths."""

    def find(path: str) -> str:
        own, ours = _home_of(build) / path, working_tree() / path
        # As with models, what git does not track serves every commit.
        return str(ours if not own.exists() and ours.exists() and not is_tracked(ours) else own)

    def find_code(name: str) -> str:
        where, _, attribute = name.rpartition(":")
        return f"{find(where)}:{attribute}" if where.endswith(".py") else name

    transform = settings.transform
    return settings.model_copy(
        update={
            "custom_op_libraries": [*map(find, settings.custom_op_libraries)],
            "backend": find_code(settings.backend),
            "transform": find_code(transform) if isinstance(transform, str) else transform,
        }
    )


def files_named_by(settings: VariantSettings) -> list[str]:
    """Lists the working tree's files that a variant names, as far as can be told without running it."""
    words = settings.transform if isinstance(settings.transform, list) else []
    modules = [word for flag, word in itertools.pairwise(words) if flag == "-m"]
    paths = [*settings.custom_op_libraries, *words]
    for name in (settings.backend, settings.transform):
        if isinstance(name, str) and (where := name.rpartition(":")[0]):
            (paths if where.endswith(".py") else modules).append(where)
    for module in modules:
        paths += [module.replace(".", "/") + ending for ending in (".py", "/__init__.py", "/__main__.py")]
    root = working_tree() if paths else Path()
    # Not Path.is_file, which raises for a word of a command that is too long to be a name.
    return [path for path in paths if not Path(path).is_absolute() and os.path.isfile(root / path)]  # noqa: PTH113


def whereabouts(build: Build) -> dict[str, Any]:
    """Returns what a worker must know to load a variant's code."""
    return {"home": _home_of(build), "off_limits": off_limits(build)}


def off_limits(build: Build) -> dict[str, Any] | None:
    """Returns the arguments of a worker's `WorkingTree`, for a build that stands for another commit."""
    checkout = build.built_in or build.checkout
    if not (checkout or isinstance(build, StandingBuild)) or not (root := repository_root()):
        return None
    return {
        "folder": root,
        "checkout": checkout,
        "commit": build.commit if checkout else None,
        "prebuilt": not build.name.startswith("git:"),
    }
