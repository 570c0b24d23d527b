"""A virtual environment, made by uv and filled with releases, wheels, folders or URLs."""

import importlib.util
import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from fusewatch.db.errors import JobError
from fusewatch.runner.builds.build import START_TIMEOUT_S, Build, NoRuntimeError, runtime_of
from fusewatch.runner.builds.indexes import (
    FIRST_MATCH,
    NEWEST_MATCH,
    extra_indexes_are_partial,
    index_identity,
    may_ask_every_index,
)
from fusewatch.runner.builds.names import LINK_OPTIONS, Packages, split_options, stamp_of
from fusewatch.runner.builds.steps import ISOLATED, StepError, installer_variables, run_step
from fusewatch.runner.cache import Recipe

log = logging.getLogger(__name__)

OLDEST_MINOR = 9  # Of Python 3: the worker runs on nothing older.
NEWER_MINORS_TRIED = 4
FIRST_RUNTIME_FOR_NUMPY_2 = (1, 19)
_FIND_RUNTIME = "import importlib.util as u; s = u.find_spec('onnxruntime'); print(s and s.origin or '')"
_RUNTIME_VERSION = re.compile(r"""^__version__ = ["']((\d+)\.(\d+)[^"']*)""", re.MULTILINE)

UNPINNED_KEEPS_FOR_S = 3600
SETUPTOOLS_FOLDER = ".fusewatch-build"


def _python_in(folder: Path) -> Path:
    return folder / "env" / "bin" / "python"


def own_runtime_version() -> str:
    """Reads the version of our onnxruntime without importing it, whichever distribution it came from."""
    spec = importlib.util.find_spec("onnxruntime")
    if not (spec and spec.origin and (version := _RUNTIME_VERSION.search(Path(spec.origin).read_text()))):
        raise JobError("Fusewatch's own environment has lost its onnxruntime. Install Fusewatch again.")
    return version[1]


@dataclass(frozen=True)
class Environment:
    name: str
    # The build's folder in the cache.
    folder: Path
    variables: Mapping[str, str]
    timeout: float

    @property
    def python(self) -> Path:
        return _python_in(self.folder)

    def create(self, python: str | None = None) -> None:
        """Makes the environment. `python` is a version or a path, and by default our own interpreter."""
        request = ("--python", python or sys.executable)
        self._uv("venv", "--clear", "--no-project", *request, self.python.parents[1], search=bool(python))

    def install(self, *arguments: str) -> None:
        requirements, options = split_options(arguments)
        if set(options) & set(LINK_OPTIONS):
            # To uv an option replaces its variable, while to pip it adds to it.
            links = self.variables.get("UV_FIND_LINKS", "").split(",")
            options += [f"--find-links={link}" for link in links if link]
        command = ["pip", "install", "--python", str(self.python), "--no-sources", *options, *requirements]
        try:
            self._uv(*command, strategy=NEWEST_MATCH if may_ask_every_index(requirements) else None)
        except StepError as error:
            # uv names that option when a later index may have the release that the first one lacks.
            if not ("--index-strategy" in error.log and extra_indexes_are_partial()):
                raise
            self._uv(*command, strategy=FIRST_MATCH)

    def install_on_fitting_python(self, arguments: Sequence[str]) -> None:
        self.create()
        try:
            self.install(*arguments)
        except StepError as error:
            # With --quiet, uv speaks of Python only where its version is in the way.
            versions = self._fitting_versions(arguments) if re.search(r"\bC?Python\b", error.log) else []
            if not versions:
                raise
            version = next(filter(self._is_installed, versions), versions[0])
            log.info("%s does not support our Python, so it gets Python %s.", self.name, version)
            try:
                self.create(version)
            except StepError as missing:
                cause = (
                    f"{self.name} needs Python {' or '.join(versions)}, which uv could not find or download"
                )
                raise StepError(cause, missing.log) from None
            self.install(*arguments)

    def what_the_worker_lacks(self) -> list[str]:
        """Returns the requirements for a runtime, where there is none, and for a NumPy that suits it."""
        origin = subprocess.run(
            [self.python, "-I", "-c", _FIND_RUNTIME], capture_output=True, timeout=START_TIMEOUT_S
        ).stdout.strip()
        if not origin:
            return [f"onnxruntime=={own_runtime_version()}", "numpy"]
        version = _RUNTIME_VERSION.search(Path(os.fsdecode(origin)).read_text(errors="replace"))
        # Their metadata allows NumPy 2, but they cannot be imported beside it.
        if version and (int(version[2]), int(version[3])) < FIRST_RUNTIME_FOR_NUMPY_2:
            return ["numpy<2"]
        return ["numpy"]

    def _fitting_versions(self, arguments: Sequence[str]) -> list[str]:
        """Lists the versions of Python on which the packages install, the nearest to ours first."""
        ours = sys.version_info.minor
        minors = [minor for minor in range(OLDEST_MINOR, ours + NEWER_MINORS_TRIED + 1) if minor != ours]
        fitting = []
        for minor in sorted(minors, key=lambda minor: (abs(minor - ours), -minor)):
            try:
                self.install("--dry-run", f"--python-version=3.{minor}", *arguments)
            except StepError:
                continue
            fitting.append(f"3.{minor}")
        return fitting

    def _is_installed(self, version: str) -> bool:
        try:
            self._uv("python", "find", "--no-project", "--system", version, search=True)
        except StepError:
            return False
        return True

    def _uv(
        self, *arguments: str | Path, search: bool = False, strategy: Mapping[str, str] | None = None
    ) -> None:
        variables = {**self.variables, **(strategy or {})}
        if search:
            # uv sees only pyenv's shims, which refuse to start any version but the selected one.
            pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
            folders = [*os.get_exec_path(variables), *map(str, sorted(pyenv.glob("versions/[0-9]*/bin")))]
            variables["PATH"] = os.pathsep.join(each for each in folders if Path(each) != pyenv / "shims")
        # From the root, uv finds no project's settings, but still those of the user and of the system.
        command = [find_uv_bin(), "--quiet", "--project", self.folder.anchor, *arguments]
        run_step(f"Installing {self.name}", command, variables, self.timeout)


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
    python = _python_in(folder)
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
