"""The plan of `pr`."""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from fusewatch.db.document import PullRequest
from fusewatch.db.errors import InputError
from fusewatch.runner.builds.checkouts import open_checkout
from fusewatch.runner.builds.git import ask_git
from fusewatch.runner.builds.repository_files import working_tree
from fusewatch.runner.builds.resolve import check_build_name, open_at_commit
from fusewatch.runner.config.variants import find_variant
from fusewatch.runner.measure.case_pairs import pair_cases, row_between_builds
from fusewatch.runner.measure.listed_variants import listed_variants, unlisted_notes
from fusewatch.runner.measure.plan import Plan
from fusewatch.runner.measure.request import Request
from fusewatch.runner.pull_requests.gate import read_gate
from fusewatch.runner.pull_requests.merge_base import commits_to_compare
from fusewatch.runner.zoo.selection import exact_patterns

_DOCS = re.compile(
    r"^docs?/|\.(md|rst|adoc|png|jpe?g|gif|svg)$|(^|/)(README|LICENSE|NOTICE|CHANGELOG)[^/.]*(\.txt)?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Proposal:
    base_ref: str
    head_ref: str
    number: int | None = None
    # A maintainer has accepted this head's slowdowns.
    accepted: bool = False


@contextmanager
def plan_pull_request(
    request: Request, proposal: Proposal, prebuilt: tuple[str, str] | None
) -> Iterator[Plan]:
    """`prebuilt` names the old and the new build, for teams that have built the two commits already."""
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
        patterns = exact_patterns(case.name for case in gate.cases + theirs)
        words = ["pr", "--base", base.commit[:12], "--head", head.commit[:12]]
        words += ["--old", old.name, "--new", new.name] if prebuilt else []
        words += ["--zoo", selection.zoo] if selection.zoo else []
        rows = [
            row_between_builds(
                pair, variant, old, new, request.command(*words, "-k", patterns[pair.case.name])
            )
            for pair in pair_cases(ours, (old, ours), (new, ours + selection.matching(theirs)))
            for variant in variants
        ]
        # A build of the repository is under test even where only its docs change.
        must_differ = not (new.built_in and _changes_only_docs(base.commit, head.commit))
        rows = [dataclasses.replace(row, must_differ=must_differ) for row in rows]
        if not rows:
            raise InputError("There is nothing to measure: no case or variant is selected.")
        # The commit status is named after the zoo, and a required one must not change its name unasked.
        zoo = gate.zoo if selection.zoo or selection.config_file else None
        pull_request = PullRequest(number=proposal.number, base=base.commit, head=head.commit)
        notes = gate.notes + unlisted_notes(config)
        yield Plan(
            "pr", rows, config, zoo, notes, proposal.accepted, {"pull_request": pull_request}, request.dims
        )


def _changes_only_docs(base: str, head: str) -> bool:
    paths = (ask_git("diff", "--name-only", "--no-renames", "-z", base, head) or "").split("\0")
    return all(_DOCS.search(path) for path in paths if path)
