"""A build made from a commit by its set-up command."""

import dataclasses
import logging
import os
from pathlib import Path

from uv import find_uv_bin

from fusewatch.db.errors import InputError
from fusewatch.runner.builds.build import Build
from fusewatch.runner.builds.checkouts import check_out, checkout_in
from fusewatch.runner.builds.environments import Environment, own_runtime_version
from fusewatch.runner.builds.git import ask_git
from fusewatch.runner.builds.indexes import FIRST_MATCH, extra_indexes_are_partial
from fusewatch.runner.builds.packages import installed_build
from fusewatch.runner.builds.steps import run_step
from fusewatch.runner.builds.variables import installer_variables
from fusewatch.runner.cache.entries import Recipe
from fusewatch.runner.config.loading import CONFIG_NAME, MAX_CONFIG_BYTES, parse_toml, validate_config
from fusewatch.runner.config.schema import BuildSettings

log = logging.getLogger(__name__)


def settings_for(commit: str, ours: BuildSettings) -> BuildSettings:
    """The commit's own if it has a set-up command, since how a project is built changes with the project."""
    blob, origin = f"{commit}:./{CONFIG_NAME}", f"{CONFIG_NAME} of {commit[:12]}"
    if int(ask_git("cat-file", "-s", blob) or 0) > MAX_CONFIG_BYTES:
        raise InputError(f"{origin} is larger than the limit of {MAX_CONFIG_BYTES >> 20} MiB.")
    try:
        table = parse_toml((ask_git("cat-file", "blob", blob) or "").encode(), origin)
    except InputError as error:
        # A commit cannot be mended, and must still be comparable with the one that mends it.
        log.warning("The set-up command of a commit is unknown: %s", error)
        return ours
    # Its other keys are not ours to judge: they may have been written for another version of Fusewatch.
    own = validate_config({"build": table.get("build", {})}, origin).build
    return own if own.setup else ours


def commit_recipe(name: str, commit: str, setup: str, python: str | None, timeout: float) -> Recipe[Build]:
    def fill(folder: Path) -> None:
        check_out(commit, folder)
        log.info("Running the set-up command of %s.", name)
        # It cannot be tried again with another strategy, as an install can.
        strategy = FIRST_MATCH if extra_indexes_are_partial(checkout_in(folder)) else {}
        command = ["bash", "-e", "-o", "pipefail", "-c", setup]
        with installer_variables() as variables, installer_variables(checkout_in(folder)) as of_project:
            environment = Environment(name, folder, variables, timeout)
            environment.create(python)
            environment.install("pip")
            activated = of_project | strategy | _activation(environment)
            run_step(f"The set-up command of {name}", command, activated, timeout, checkout_in(folder))
            environment.install(*environment.what_the_worker_lacks())

    def open_build(folder: Path) -> Build:
        build, checkout = installed_build(name, folder), checkout_in(folder)
        return dataclasses.replace(build, commit=commit, checkout=checkout, built_in=checkout)

    label = name if commit.startswith(name.removeprefix("git:")) else f"{name} ({commit[:12]})"
    return Recipe(label, "git", [commit, setup, python, own_runtime_version()], fill, open_build)


def _activation(environment: Environment) -> dict[str, str]:
    # The folder that holds our uv also holds our own python and pip, so uv gets a folder to itself.
    tools = environment.folder / "tools"
    tools.mkdir()
    (tools / "uv").symlink_to(find_uv_bin())
    scripts = environment.python.parent
    return {
        "PATH": os.pathsep.join([str(scripts), str(tools), *os.get_exec_path()]),
        "VIRTUAL_ENV": str(scripts.parent),
        "UV_PROJECT_ENVIRONMENT": str(scripts.parent),
    }
