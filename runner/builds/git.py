"""Questions to git, and the environment in which it works on a repository of our own."""

import os
import re
import subprocess
from pathlib import Path

from fusewatch.db.document.run import Commit
from fusewatch.db.errors import InputError
from fusewatch.runner.processes.redaction import without_credentials

COMMITS_KEPT = 50
TITLE_CHARS = 200
GIT_TIMEOUT_S = 3600
# For the remote that holds the history, and for nothing else.
TOKEN_VARIABLE = "FUSEWATCH_GIT_TOKEN"
# Git sets these for its hooks. They would point our commands at the user's repository.
REPOSITORY_VARIABLE = re.compile(
    r"GIT_(DIR|COMMON_DIR|(IMPLICIT_)?WORK_TREE|INDEX_FILE|PREFIX|NAMESPACE|SHALLOW_FILE|GRAFT_FILE"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|QUARANTINE_PATH)"
)
# These may hold credentials, so they are lent to our own git commands and never saved.
_ACCESS = re.compile(r"(http|credential|url|protocol)\..+|core\.sshcommand|lfs\.(?!storage).+|.+\.lfsurl")
_NO_SIDE_EFFECTS = [
    ("core.hooksPath", os.devnull),
    ("core.fsmonitor", "false"),
    ("maintenance.auto", "false"),
]

Setting = tuple[str, str]


def ask_git(*arguments: str, folder: Path = Path()) -> str | None:
    """Returns what git prints, or None where it fails, as it does outside a repository."""
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, check=True, text=True, errors="replace"
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.strip()


def repository_root() -> Path | None:
    root = ask_git("rev-parse", "--show-toplevel")
    return Path(root) if root else None


def head_commit() -> str | None:
    return ask_git("rev-parse", "--verify", "HEAD")


def commit_title(commit: str) -> str | None:
    return ask_git("log", "-1", "--format=%s", commit, "--")


def commits_since(earlier: str, commit: str) -> tuple[list[Commit], int | None]:
    """Returns the latest commits of a range along its first parents, and how many the range has, if known."""
    listed = ask_git(
        "log", "--first-parent", "--format=%H %s", "--end-of-options", f"{earlier}..{commit}", "--"
    )
    if listed is None:
        return [], None
    lines = [line.partition(" ") for line in listed.split("\n") if line]
    return [Commit(commit=name, title=title[:TITLE_CHARS]) for name, _, title in lines[:COMMITS_KEPT]], len(
        lines
    )


def is_tracked(path: Path) -> bool:
    """Tells whether the repository around the current folder tracks this file."""
    # Git does not follow a linked folder inside the repository, but does track a file that is a link.
    real = path.parent.resolve() / path.name
    root = repository_root()
    arguments = ("--literal-pathspecs", "ls-files", "--recurse-submodules", "--", str(real))
    return root is not None and bool(ask_git(*arguments, folder=root))


def find_commit(ref: str, folder: Path = Path()) -> str | None:
    return ask_git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}", folder=folder)


def resolve_commit(ref: str) -> str:
    if repository_root() is None:
        raise InputError(f"git:{ref} needs git, and a repository around the current folder.")
    # Git answers ^REF, which means "not REF", with ^COMMIT.
    if (commit := find_commit(ref)) and commit.isalnum():
        return commit
    if find_commit(f"origin/{ref}"):
        hint = f"Did you mean git:origin/{ref}?"
    elif ask_git("rev-parse", "--is-shallow-repository") == "true":
        hint = "This clone is shallow: fetch that commit, or run `git fetch --unshallow`."
    else:
        hint = "Check its spelling, or fetch it."
    raise InputError(f"This repository has no branch, tag or commit {ref!r}. {hint}")


def commit_url(commit: str) -> str | None:
    """Returns the commit's page on the forge of `origin`."""
    origin = origin_url()
    if origin is None:
        return None
    is_gitlab = origin == os.environ.get("CI_PROJECT_URL") or "gitlab" in origin.split("/")[2]
    return f"{origin}{'/-' * is_gitlab}/commit/{commit}"


def origin_url(folder: Path = Path()) -> str | None:
    """Returns the repository's page on its forge, without a login."""
    remote = without_credentials(ask_git("remote", "get-url", "origin", folder=folder) or "")
    if found := re.fullmatch(r"(?:ssh://)?\w+@([\w.-]+)(?::\d+/|[:/])(.+)", remote):
        remote = f"https://{found[1]}/{found[2]}"
    if not remote.startswith(("https://", "http://")):
        return None
    return remote.rstrip("/").removesuffix(".git")


def local_settings(folder: Path) -> list[Setting]:
    listing = ask_git("config", "--local", "--includes", "--list", "-z", folder=folder) or ""
    entries = (entry.partition("\n") for entry in listing.split("\0") if entry)
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def access_settings(settings: list[Setting]) -> list[Setting]:
    """Picks those that say how to reach a remote."""
    return [(key, value) for key, value in settings if _ACCESS.fullmatch(key)]


def git_variables(settings: list[Setting]) -> dict[str, str]:
    """Returns an environment in which git has these settings, runs no hook and asks nothing."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if not REPOSITORY_VARIABLE.fullmatch(name) and name != TOKEN_VARIABLE
    }
    first, lent = int(variables.get("GIT_CONFIG_COUNT") or 0), settings + _NO_SIDE_EFFECTS
    for number, (key, value) in enumerate(lent, first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables | {"GIT_CONFIG_COUNT": str(first + len(lent)), "GIT_TERMINAL_PROMPT": "0"}
