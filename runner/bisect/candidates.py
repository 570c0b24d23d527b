"""The commits or the releases between two ends."""

import sys
import tempfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.bisect.search import Candidate
from fusewatch.runner.builds.environments import OLDEST_MINOR
from fusewatch.runner.builds.git import ask_git, commit_title
from fusewatch.runner.builds.indexes import NEWEST_MATCH, extra_indexes_are_partial, may_ask_every_index
from fusewatch.runner.builds.steps import StepError, installer_variables, run_step

MAX_RELEASES = 1_000


def commits_between(good: str, bad: str) -> list[Candidate]:
    """Lists both ends and, oldest first, the first parents of `bad` that descend from `good`."""
    descendants = set((ask_git("rev-list", "--ancestry-path", f"{good}..{bad}", "--") or "").split())
    if not descendants:
        raise InputError(f"{good[:12]} is no ancestor of {bad[:12]}. {_hint(good, bad)}")
    listing = ask_git("rev-list", "--first-parent", "--reverse", "--format=oneline", f"{good}..{bad}", "--")
    lines = (line.partition(" ") for line in (listing or "").split("\n"))
    later = [_candidate(commit, title) for commit, _, title in lines if commit in descendants]
    return [_candidate(good, commit_title(good)), *later]


def merged_branch(commit: str) -> tuple[str, str] | None:
    """Returns, for a merge of two parents, the builds at the fork and at the tip of the merged branch."""
    parents = (ask_git("rev-parse", f"{commit}^@") or "").split()
    fork = ask_git("merge-base", *parents) if len(parents) == 2 else None
    return (_build(fork), _build(parents[1])) if fork and fork != parents[1] else None


def _build(commit: str) -> str:
    return f"git:{commit[:12]}"


def _candidate(commit: str, title: str | None) -> Candidate:
    return Candidate(build=_build(commit), commit=commit, title=title)


def _hint(good: str, bad: str) -> str:
    fork = ask_git("merge-base", good, bad)
    if fork == bad:
        return "--good is the earlier commit, and --bad the later one."
    if fork:
        return f"Their branches part at {_build(fork)}: try that as --good."
    return "They share no history here. If this clone is shallow, run `git fetch --unshallow`."


def releases_between(good: str, bad: str, timeout: float) -> list[Candidate]:
    """Lists both ends and, oldest first, the releases between them that are not yanked."""
    (package, oldest), (other, newest) = _release(good), _release(bad)
    if package != other:
        raise InputError(f"--good and --bad are releases of one package, not of {package} and {other}.")
    if oldest >= newest:
        raise InputError("--good is the earlier release, and --bad the later one.")
    between: list[Version] = []
    strategy = _strategy(package, [oldest, newest], timeout)
    # uv has no command that lists versions, so it is asked for the newest below the last, again and again.
    version = _newest(f"{package}<={newest}", strategy, timeout)
    if version is None:
        raise JobError(f"The index has no release of {package} up to {newest}.")
    while version is not None and version > oldest:
        if len(between) == MAX_RELEASES:
            raise InputError(f"More than the limit of {MAX_RELEASES:,} releases lie between the ends.")
        if version < newest:
            between.append(version)
        version = _newest(f"{package}<={version},!={version}", strategy, timeout)
    names = [good, *(f"{package}=={version}" for version in reversed(between)), bad]
    return [Candidate(build=name) for name in names]


def _release(name: str) -> tuple[str, Version]:
    requirement = Requirement(name)
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    try:
        return canonicalize_name(requirement.name) + extras, Version(str(requirement.specifier).lstrip("="))
    except InvalidVersion:
        raise InputError(f"{name} is not one release. Name it in full, as in onnxruntime==1.23.2.") from None


def _strategy(package: str, ends: list[Version], timeout: float) -> dict[str, str]:
    """Chooses the indexes to ask. A package that may be private is sought only where an install would be."""
    if may_ask_every_index([package]):
        return NEWEST_MATCH
    if extra_indexes_are_partial() and not all(_newest(f"{package}=={end}", {}, timeout) for end in ends):
        return NEWEST_MATCH
    return {}


def _newest(requirement: str, strategy: dict[str, str], timeout: float) -> Version | None:
    with tempfile.TemporaryDirectory() as scratch, installer_variables() as variables:
        wanted, found = Path(scratch, "wanted.in"), Path(scratch, "found.txt")
        wanted.write_text(requirement)
        # As for an install, uv starts from the root, where it finds no project's settings.
        command: list[str | Path] = [find_uv_bin(), "--quiet", "--project", wanted.anchor, "pip", "compile"]
        command += [wanted, "--output-file", found, "--no-deps", "--no-header", "--no-annotate"]
        # It names the newest release for each Python that a build may get, not only for ours.
        command += ["--universal", "--fork-strategy", "requires-python", "--python", sys.executable]
        command += ["--python-version", f"3.{OLDEST_MINOR}"]
        try:
            run_step(f"Looking up {requirement}", command, variables | strategy, timeout)
        except StepError as error:
            if "No solution found" in error.log:
                return None
            raise
        pins = [line for line in found.read_text().splitlines() if line[:1].isalnum()]
    return max(_release(pin.partition(";")[0])[1] for pin in pins)
