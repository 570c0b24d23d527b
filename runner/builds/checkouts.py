"""A commit's files, in a repository of their own that only reads from the user's."""

import logging
import os
import re
import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from fusewatch.runner.builds.credentials import without_credentials
from fusewatch.runner.builds.git import ask_git, find_commit, resolve_commit
from fusewatch.runner.builds.repository_files import working_tree
from fusewatch.runner.builds.steps import run_step
from fusewatch.runner.builds.variables import REPOSITORY_VARIABLE
from fusewatch.runner.cache.entries import Recipe, open_cached

log = logging.getLogger(__name__)

GIT_TIMEOUT_S = 3600
Setting = tuple[str, str]

# Saved, so that relative submodules, Git LFS and the missing files of a partial clone can be found.
_REMOTE = re.compile(r"remote\..+\.(url|promisor|partialclonefilter)")
# These may hold credentials, so they are lent to our own git commands and never saved.
_ACCESS = re.compile(r"(http|credential|url|protocol)\..+|core\.sshcommand|lfs\.(?!storage).+|.+\.lfsurl")
_HOST_WITH_LOGIN = re.compile(r"https?://[^/]*@[^/]*/")
_NO_SIDE_EFFECTS = [
    ("core.hooksPath", os.devnull),
    ("core.fsmonitor", "false"),
    ("maintenance.auto", "false"),
]
_LFS = [("filter.lfs.process", "git-lfs filter-process"), ("filter.lfs.required", "true")]


@dataclass(frozen=True)
class Checkout:
    folder: Path
    commit: str


def open_checkout(ref: str) -> AbstractContextManager[Checkout]:
    """It is shared with other runs, so it is there to be read."""
    commit = resolve_commit(ref)
    return open_cached(
        Recipe(
            f"git:{commit[:12]}",
            "checkout",
            ["checkout", commit],
            lambda folder: check_out(commit, folder),
            lambda folder: Checkout(checkout_in(folder), commit),
        )
    )


def checkout_in(folder: Path) -> Path:
    return folder / "checkout"


def check_out(commit: str, folder: Path) -> None:
    log.info("Checking out %s.", commit[:12])
    _check_out(working_tree(), commit, checkout_in(folder))


def _check_out(source: Path, commit: str, target: Path) -> None:
    settings = _settings_of(source)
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
    git("checkout", "--quiet", "--detach", "--no-recurse-submodules", commit)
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


def _settings_of(source: Path) -> list[Setting]:
    listing = ask_git("config", "--local", "--includes", "--list", "-z", folder=source) or ""
    entries = (entry.partition("\n") for entry in listing.split("\0") if entry)
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def _git_variables(settings: list[Setting]) -> dict[str, str]:
    lent = [(key, value) for key, value in settings if _ACCESS.fullmatch(key)]
    for key, value in settings:
        if _REMOTE.fullmatch(key) and (host := _HOST_WITH_LOGIN.match(value)):
            lent.append((f"url.{host[0]}.insteadOf", without_credentials(host[0])))
    lent += _NO_SIDE_EFFECTS + (_LFS if shutil.which("git-lfs") else [])
    variables = {name: value for name, value in os.environ.items() if not REPOSITORY_VARIABLE.fullmatch(name)}
    first = int(variables.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(lent, first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables | {
        "GIT_CONFIG_COUNT": str(first + len(lent)),
        "GIT_LFS_SKIP_SMUDGE": "0",
        "GIT_TERMINAL_PROMPT": "0",
    }
