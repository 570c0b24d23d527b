"""The plan of `pr`, and the commits that it compares, of which a shallow clone may lack some."""

import dataclasses
import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fusewatch.db.document import PullRequest
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.builds.build import working_tree
from fusewatch.runner.builds.commits import open_checkout
from fusewatch.runner.builds.git import GIT_TIMEOUT_S, ask_git, find_commit, repository_root, resolve_commit
from fusewatch.runner.builds.resolve import check_build_name, open_at_commit
from fusewatch.runner.builds.steps import run_step
from fusewatch.runner.config.schema import find_variant
from fusewatch.runner.measure.plan import (
    CasePair,
    Plan,
    PlannedRow,
    Request,
    listed_variants,
    pair_cases,
    row_between_builds,
    unlisted_notes,
    variants_for,
)
from fusewatch.runner.pull_requests.gate import read_gate
from fusewatch.runner.zoo.cases import Case, CommandSource, HubSource, Source
from fusewatch.runner.zoo.selection import exact_patterns

log = logging.getLogger(__name__)

DEEPER = ("--deepen=50", "--deepen=1000", "--unshallow")

_DOCS = re.compile(r"docs?/", re.IGNORECASE)
_PROSE = re.compile(
    r"\.(md|rst|adoc|png|jpe?g|gif|svg)$|(^|/)(README|LICENSE|NOTICE|CHANGELOG)[^/.]*(\.txt)?$",
    re.IGNORECASE,
)


def commits_to_compare(base_ref: str, head_ref: str) -> tuple[str, str]:
    """Returns the merge base and the head."""
    if repository_root() is None:
        raise InputError("`fusewatch pr` needs git, and a repository around the current folder.")
    # The head first: fetching the base must not move what a name like FETCH_HEAD means.
    head, base = _commit(head_ref), _commit(base_ref)
    for depth in DEEPER:
        if not _is_cut_short(base, head):
            break
        log.info("This clone is shallow. Fetching more of its history.")
        _fetch(depth, base, head)
    merge_base = ask_git("merge-base", base, head)
    if merge_base is None:
        raise InputError(f"{base_ref} and {head_ref} have no commit in common.")
    return merge_base, head


def _commit(ref: str) -> str:
    for name in (ref, f"origin/{ref}"):
        if find_commit(name):
            return resolve_commit(name)
    if ask_git("remote", "get-url", "origin") and (remote_ref := _on_origin(ref)):
        log.info("Fetching %s.", ref)
        _fetch("--depth=1" if _shallow_commits() else "--quiet", remote_ref)
        return resolve_commit("FETCH_HEAD")
    return resolve_commit(ref)


def _on_origin(ref: str) -> str | None:
    """Returns what to fetch for a ref, if origin may have it. No listing shows a commit's hash."""
    if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", ref):
        return ref
    name = ref.removeprefix("origin/")
    return name if ask_git("ls-remote", "--end-of-options", "origin", name) else None


def _shallow_commits() -> set[str]:
    file = Path(ask_git("rev-parse", "--git-path", "shallow") or "")
    return set(file.read_text().split()) if file.is_file() else set()


def _is_cut_short(base: str, head: str) -> bool:
    """Says whether a side's own commits run into a shallow clone's cut, which may hide the merge base."""
    cuts = _shallow_commits()
    return bool(cuts) and not cuts.isdisjoint((ask_git("rev-list", f"{base}...{head}") or "").split())


def _fetch(depth: str, *refs: str) -> None:
    command = [
        "git",
        "fetch",
        "--no-tags",
        "--no-recurse-submodules",
        depth,
        "--end-of-options",
        "origin",
        *refs,
    ]
    try:
        run_step("Fetching", command, os.environ | {"GIT_TERMINAL_PROMPT": "0"}, GIT_TIMEOUT_S, Path.cwd())
    except JobError as error:
        raise JobError(
            f"{error}\nThis clone lacks the merge base. In GitHub Actions, check out with `fetch-depth: 0`, "
            "and on GitLab with `GIT_DEPTH: 0`."
        ) from error


@dataclass(frozen=True)
class Proposal:
    base_ref: str
    head_ref: str
    number: int | None = None
    # A maintainer has accepted this head's slowdowns.
    accepted: bool = False
    url: str | None = None


@contextmanager
def plan_pull_request(
    request: Request, proposal: Proposal, prebuilt: tuple[str, str] | None
) -> Iterator[Plan]:
    """Plans the head against the merge base. `prebuilt` names their builds, if they exist already."""
    for name in prebuilt or ():
        check_build_name(name)
    commits = commits_to_compare(proposal.base_ref, proposal.head_ref)
    root, selection = working_tree(), request.selection
    with ExitStack() as stack:
        base, head = (stack.enter_context(open_checkout(commit)) for commit in commits)
        gate = read_gate(selection, root, base.folder, head.folder)
        config = request.override(gate.config)
        listed = "variants" in config.model_fields_set
        variants = listed_variants(config) if listed else [find_variant("fused", config)]
        old, new = (
            stack.enter_context(
                open_at_commit(name or f"git:{checkout.commit[:12]}", checkout.commit, config)
            )
            for checkout, name in zip((base, head), prebuilt or (None, None), strict=True)
        )
        ours = selection.matching(gate.cases)
        # A case that the head merely stops listing is measured all the same.
        theirs = (
            dataclasses.replace(selection, pattern=None).listed_in(root, new.checkout or head.folder) or []
        )
        patterns = exact_patterns(case.name for case in gate.cases + theirs + ours)
        words = ["pr", "--base", base.commit[:12], "--head", head.commit[:12]]
        words += ["--old", old.name, "--new", new.name] if prebuilt else []
        words += ["--zoo", selection.zoo] if selection.zoo else []
        pairs = pair_cases(ours, (old, ours), (new, ours + selection.matching(theirs)))
        rows = [
            row_between_builds(
                pair, variant, old, new, request.command(*words, "-k", patterns[pair.case.name])
            )
            for pair in _with_sources_of(theirs, pairs)
            for variant in variants_for(pair.case, variants)
        ]
        paths = _changed_paths(base.commit, head.commit)
        # A build of the repository is under test even where only its docs change.
        must_differ = not (new.built_in and all(_PROSE.search(path) or _DOCS.match(path) for path in paths))
        only_prose = all(map(_PROSE.search, paths))
        rows = [
            dataclasses.replace(
                row,
                must_differ=must_differ,
                skips_identical=True,
                changes_only_prose=only_prose,
                keeps_source=gate.is_the_bases and _has_one_source(row),
            )
            for row in rows
        ]
        if not rows:
            raise InputError("There is nothing to measure: no case or variant is selected.")
        # The commit status is named after the zoo, and a required one must not change its name unasked.
        zoo = gate.zoo if selection.zoo or selection.config_file else None
        pull_request = PullRequest(
            number=proposal.number, base=base.commit, head=head.commit, url=proposal.url
        )
        notes = gate.notes + unlisted_notes(config)
        yield Plan(
            "pr", rows, config, zoo, notes, proposal.accepted, {"pull_request": pull_request}, request.dims
        )


def _with_sources_of(of_head: list[Case], pairs: list[CasePair]) -> Iterator[CasePair]:
    """Gives the new side what only the head's configuration holds: its command, or an address on the hub."""
    sources = {case.key: case.source for case in of_head}
    for pair in pairs:
        if pair.new and (source := sources.get(pair.case.key)):
            pair = dataclasses.replace(pair, new=_with_source(pair.new, source))
        yield pair


def _with_source(case: Case, source: Source) -> Case:
    if isinstance(case.source, CommandSource) and isinstance(source, CommandSource):
        settings = case.source.settings.model_copy(update={"command": source.settings.command})
        return dataclasses.replace(case, source=dataclasses.replace(case.source, settings=settings))
    kinds = {type(source), type(case.source)}
    return (
        dataclasses.replace(case, source=source)
        if HubSource in kinds and CommandSource not in kinds
        else case
    )


def _has_one_source(row: PlannedRow) -> bool:
    return bool(row.old.case and row.new.case and row.old.case.source == row.new.case.source)


def _changed_paths(base: str, head: str) -> list[str]:
    listed = ask_git("diff", "--name-only", "--no-renames", "-z", base, head) or ""
    return [path for path in listed.split("\0") if path]
