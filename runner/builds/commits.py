"""A build made from a commit: its files, in a repository of their own, and its set-up command."""

import dataclasses
import logging
import os
import re
import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from fusewatch.db.errors import InputError
from fusewatch.runner.builds.build import Build, working_tree
from fusewatch.runner.builds.environments import Environment, installed_build, own_runtime_version
from fusewatch.runner.builds.git import (
    GIT_TIMEOUT_S,
    Setting,
    access_settings,
    ask_git,
    find_commit,
    git_variables,
    local_settings,
    resolve_commit,
)
from fusewatch.runner.builds.indexes import FIRST_MATCH, extra_indexes_are_partial
from fusewatch.runner.builds.steps import StepError, installer_variables, run_step
from fusewatch.runner.cache import Recipe, open_cached
from fusewatch.runner.config.loading import CONFIG_NAME, MAX_CONFIG_BYTES, parse_toml, validate_config
from fusewatch.runner.config.schema import BuildSettings
from fusewatch.runner.processes.redaction import without_credentials

log = logging.getLogger(__name__)

# Saved, so that relative submodules, Git LFS and the missing files of a partial clone can be found.
_REMOTE = re.compile(r"remote\..+\.(url|promisor|partialclonefilter)")
_HOST_WITH_LOGIN = re.compile(r"https?://[^/]*@[^/]*/")
_LFS = [("filter.lfs.process", "git-lfs filter-process"), ("filter.lfs.required", "true")]


@dataclass(frozen=True)
class Checkout:
    folder: Path
    commit: str


def open_checkout(ref: str) -> AbstractContextManager[Checkout]:
    """Opens a cached checkout of the commit. Other runs share it, so it must only be read."""
    commit = resolve_commit(ref)
    return open_cached(
        Recipe(
            f"git:{commit[:12]}",
            "checkout",
            ["checkout", commit],
            lambda folder: _fill_with_checkout(commit, folder),
            lambda folder: Checkout(_checkout_in(folder), commit),
        )
    )


def _checkout_in(folder: Path) -> Path:
    return folder / "checkout"


def _fill_with_checkout(commit: str, folder: Path) -> None:
    log.info("Checking out %s.", commit[:12])
    _check_out(working_tree(), commit, _checkout_in(folder))


def _check_out(source: Path, commit: str, target: Path) -> None:
    settings = local_settings(source)
    variables = _git_variables(settings)

    def git(*arguments: str | Path) -> None:
        run_step(f"Checking out {commit[:12]}", ["git", *arguments], variables, GIT_TIMEOUT_S, target)

    target.mkdir(exist_ok=True)
    object_format = ask_git("rev-parse", "--show-object-format", folder=source)
    git("init", "--quiet", "--template=", f"--object-format={object_format}")
    # Borrowed objects cost no time or space however long the history is. Git LFS borrows its own likewise.
    (target / ".git/objects/info/alternates").write_bytes(bytes(_git_path(source, "objects")) + b"\n")
    if (shallow := _git_path(source, "shallow")).exists():
        shutil.copyfile(shallow, target / ".git/shallow")
    for key, value in ({"remote.origin.url": str(source)} | dict(settings)).items():
        if _REMOTE.fullmatch(key):
            absolute = str(source / value) if value.startswith(".") else value
            git("config", "--", key, without_credentials(absolute))
    # Many packages take their version from `git describe`.
    git("fetch", "--quiet", "--no-recurse-submodules", source, "refs/tags/*:refs/tags/*", commit)
    try:
        git("checkout", "--quiet", "--detach", "--no-recurse-submodules", commit)
    except StepError as error:
        # A pointer in a model's place would make that side fail, and the other pass as a repair.
        if "smudge filter lfs failed" not in error.log:
            raise
        cause = f"A file of {commit[:12]} in Git LFS could not be fetched"
        remedy = f"Run `git lfs fetch origin {commit}` first, in a step that may read the repository"
        raise StepError(f"{cause}. {remedy}", error.log) from error
    if (target / ".gitmodules").exists():
        # The user's own copy of a submodule needs no network, and may hold commits that were never pushed.
        for path, pinned in _submodules(source, commit):
            if (source / path / ".git").exists() and find_commit(pinned, source / path):
                _check_out(source / path, pinned, target / path)
        git("submodule", "update", "--init", "--recursive")


def _git_path(source: Path, name: str) -> Path:
    return (source / (ask_git("rev-parse", "--git-path", name, folder=source) or name)).resolve()


def _submodules(source: Path, commit: str) -> list[tuple[str, str]]:
    listing = ask_git("ls-tree", "-r", "-z", commit, folder=source) or ""
    links = re.findall(r"(?:^|\0)160000 commit (\w+)\t([^\0]+)", listing)
    return [(path, pinned) for pinned, path in links]


def _git_variables(settings: list[Setting]) -> dict[str, str]:
    lent = access_settings(settings)
    for key, value in settings:
        if _REMOTE.fullmatch(key) and (host := _HOST_WITH_LOGIN.match(value)):
            lent.append((f"url.{host[0]}.insteadOf", without_credentials(host[0])))
    return git_variables(lent + (_LFS if shutil.which("git-lfs") else [])) | {"GIT_LFS_SKIP_SMUDGE": "0"}


def settings_for(commit: str, ours: BuildSettings) -> BuildSettings:
    """Returns the commit's own [build] if it has a `setup`, since that changes with the project."""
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
        _fill_with_checkout(commit, folder)
        log.info("Running the set-up command of %s.", name)
        # It cannot be tried again with another strategy, as an install can.
        strategy = FIRST_MATCH if extra_indexes_are_partial(_checkout_in(folder)) else {}
        command = ["bash", "-e", "-o", "pipefail", "-c", setup]
        with installer_variables() as variables, installer_variables(_checkout_in(folder)) as of_project:
            environment = Environment(name, folder, variables, timeout)
            environment.create(python)
            environment.install("pip")
            activated = of_project | strategy | _activation(environment)
            run_step(f"The set-up command of {name}", command, activated, timeout, _checkout_in(folder))
            environment.install(*environment.what_the_worker_lacks())

    def open_build(folder: Path) -> Build:
        build, checkout = installed_build(name, folder), _checkout_in(folder)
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
