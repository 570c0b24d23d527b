"""From the name of a build to one that is ready."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from fusewatch.runner.builds.build import (
    START_TIMEOUT_S,
    Build,
    NoRuntimeError,
    located,
    runtime_of,
    whereabouts,
)
from fusewatch.runner.builds.commits import commit_recipe, open_checkout, settings_for
from fusewatch.runner.builds.environments import packages_recipe
from fusewatch.runner.builds.git import head_commit
from fusewatch.runner.builds.names import Commit, Current, Interpreter, Packages, parse_build_name
from fusewatch.runner.cache import open_cached
from fusewatch.runner.config.schema import BuildSettings, Config
from fusewatch.runner.config.variants import VariantSettings
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.processes.redaction import without_credentials


def check_build_name(name: str) -> None:
    """Raises the InputError that opening it would, and installs nothing."""
    if isinstance(source := parse_build_name(name), Commit):
        settings_for(source.commit, BuildSettings())


@contextlib.contextmanager
def open_build(name: str, config: Config) -> Iterator[Build]:
    """Makes a build ready, and keeps it from pruning meanwhile. Open it before `machine_to_ourselves`."""
    source = parse_build_name(name)
    shown = without_credentials(name.strip())
    match source:
        case Current():
            yield _current(config)
        case Interpreter(python):
            yield Build(shown, python, runtime_of(python, {}, optional=bool(_other_backends(config))))
        case Packages():
            with open_cached(packages_recipe(shown, source, config.build.timeout)) as build:
                yield build
        case Commit(commit):
            with _open_commit(shown, commit, config) as build:
                yield build


@contextlib.contextmanager
def open_at_commit(name: str, commit: str | None, config: Config) -> Iterator[Build]:
    """Opens a build that takes the repository's models from `commit`, unless it is made from a commit."""
    with open_build(name, config) as build:
        if commit is None or build.checkout:
            yield build
        else:
            with open_checkout(commit) as checkout:
                yield dataclasses.replace(build, commit=checkout.commit, checkout=checkout.folder)


@contextlib.contextmanager
def _open_commit(name: str, commit: str, config: Config) -> Iterator[Build]:
    settings = settings_for(commit, config.build)
    if settings.setup:
        with open_cached(
            commit_recipe(name, commit, settings.setup, settings.python, settings.timeout)
        ) as build:
            yield build
    else:
        with open_checkout(commit) as checkout:
            yield dataclasses.replace(_current(config), name=name, commit=commit, checkout=checkout.folder)


def own_build() -> Build:
    """Returns fusewatch's own environment."""
    return Build("current", Path(sys.executable), runtime_of(Path(sys.executable), {}), head_commit())


def _current(config: Config) -> Build:
    """Returns the active virtual environment for the models that it has a runtime for, else our own."""
    if active := os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"):
        python = Path(active, "bin", "python")
        with contextlib.suppress(NoRuntimeError):
            build = Build("current", python, runtime_of(python, {}, optional=True), head_commit())
            if build.runtime or any(_loads(build, settings) for settings in _other_backends(config)):
                return build
            with build.start_worker(START_TIMEOUT_S, preload=False) as worker:
                if worker.call("has_torch"):
                    return dataclasses.replace(own_build(), torch_python=python)
    return own_build()


def _other_backends(config: Config) -> list[VariantSettings]:
    return [settings for settings in config.variant.values() if not settings.is_onnx_runtime]


def _loads(build: Build, settings: VariantSettings) -> bool:
    with (
        contextlib.suppress(ChildError),
        build.start_worker(START_TIMEOUT_S, settings.environment, preload=False) as worker,
    ):
        worker.call("load_backend", backend=located(settings, build).backend, **whereabouts(build))
        return True
    return False
