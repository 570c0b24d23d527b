"""A build made from releases, wheels, folders or URLs."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fusewatch.db.errors import JobError
from fusewatch.runner.builds.build import Build, NoRuntimeError, runtime_of
from fusewatch.runner.builds.environments import Environment, own_runtime_version, python_in
from fusewatch.runner.builds.indexes import index_identity
from fusewatch.runner.builds.names import Packages
from fusewatch.runner.builds.requirements import stamp_of
from fusewatch.runner.builds.variables import ISOLATED, installer_variables
from fusewatch.runner.cache.entries import Recipe

log = logging.getLogger(__name__)

UNPINNED_KEEPS_FOR_S = 3600
SETUPTOOLS_FOLDER = ".fusewatch-build"


def packages_recipe(name: str, packages: Packages, timeout: float) -> Recipe[Build]:
    requirements = packages.requirements
    stamps = {path: stamp_of(path) for path in requirements.paths}

    def fill(folder: Path) -> None:
        log.info("Installing %s.", name)
        with (
            installer_variables() as variables,
            _fresh_setuptools_folders(folder, requirements.paths) as setuptools,
        ):
            environment = Environment(name, folder, variables | setuptools, timeout)
            environment.install_on_fitting_python([*requirements.arguments, "numpy"])
            if (lacking := environment.what_the_worker_lacks()) != ["numpy"]:
                environment.install(*requirements.arguments, *lacking)
        for path, before in stamps.items():
            if path.is_file() and stamp_of(path) != before:
                raise JobError(f"{path} changed while it was being installed. Run the command again.")

    def open_build(folder: Path) -> Build:
        return installed_build(name, folder)

    # A wheel is the same wherever it lies.
    arguments = [requirements.paths[0].name] if packages.kind == "wheel" else requirements.arguments
    identity = [arguments, list(stamps.values()), own_runtime_version(), index_identity()]
    keeps_for_s = float("inf") if requirements.pinned else UNPINNED_KEEPS_FOR_S
    return Recipe(name, packages.kind, identity, fill, open_build, keeps_for_s)


def installed_build(name: str, folder: Path) -> Build:
    python = python_in(folder)
    try:
        return Build(name, python, runtime_of(python, ISOLATED), environment=ISOLATED)
    except NoRuntimeError as error:
        raise JobError(f"{name} was installed, but does not work: {error}") from error


@contextmanager
def _fresh_setuptools_folders(folder: Path, paths: list[Path]) -> Iterator[dict[str, str]]:
    """Gives variables that keep setuptools out of a project's build/, whose leftovers it would install."""
    sources = [path for path in paths if path.is_dir()]

    def clear() -> None:
        for source in sources:
            shutil.rmtree(source / SETUPTOOLS_FOLDER, ignore_errors=True)

    settings = folder / "setuptools.cfg"
    settings.write_text(f"[build]\nbuild_base = {SETUPTOOLS_FOLDER}\n")
    clear()
    try:
        yield {"DIST_EXTRA_CONFIG": str(settings)} if sources else {}
    finally:
        clear()
