"""Names that give the same build again on a later night."""

from contextlib import AbstractContextManager

from fusewatch.db.document import Pin
from fusewatch.runner.builds.build import START_TIMEOUT_S, Build
from fusewatch.runner.builds.commits import settings_for
from fusewatch.runner.builds.git import ask_git, head_commit, is_tracked
from fusewatch.runner.builds.repository_files import files_named_by, working_tree
from fusewatch.runner.builds.resolve import open_at_commit
from fusewatch.runner.config.schema import Config
from fusewatch.runner.config.variants import Variant
from fusewatch.runner.nightly.tools import tool_releases
from fusewatch.runner.zoo.cases import Case


def open_pin(pin: Pin, config: Config) -> AbstractContextManager[Build]:
    return open_at_commit(pin.build, pin.commit, config)


def pin_of(build: Build, variants: list[Variant], config: Config, own_files: bool) -> Pin | None:
    """None if the build cannot be rebuilt. `own_files`: the night reads files that the repository tracks."""
    commit = build.commit or head_commit()
    from_commit = build.name == "current" or build.name.startswith("git:")
    if commit and from_commit and settings_for(commit, config.build).setup:
        name: str | None = f"git:{commit[:12]}"
    else:
        name, commit = _published_name(build, variants), commit if build.checkout or own_files else None
    if name is None or (commit and not build.checkout and _has_uncommitted_changes()):
        return None
    return Pin(build=name, runtime=build.runtime, commit=commit)


def reads_own_files(cases: list[Case], variants: list[Variant]) -> bool:
    code = [working_tree() / path for variant in variants for path in files_named_by(variant.settings)]
    return any(map(is_tracked, [*code, *(path for case in cases for path in case.files)]))


def _has_uncommitted_changes() -> bool:
    return bool(ask_git("status", "--porcelain", "--untracked-files=no"))


def _published_name(build: Build, variants: list[Variant]) -> str | None:
    if build.name.startswith("pip:") or build.name.endswith(".whl"):
        return None
    if "==" in build.name and "*" not in build.name and not build.name.startswith(("python:", "git:")):
        return build.name
    with build.start_worker(START_TIMEOUT_S) as worker:
        release: str | None = worker.call("release")
    tools = tool_releases(build, variants)
    # A build that has only another back end has no runtime to pin.
    if not tools or (build.runtime and not release):
        return release
    return f"pip:{' '.join(filter(None, [release, *tools]))}"
