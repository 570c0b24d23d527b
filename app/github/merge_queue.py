"""A merge queue waits for the required status on a commit of its own, which is no pull request's head."""

import re
from dataclasses import dataclass

from fusewatch.app.github.acceptance import label_state
from fusewatch.app.github.event import Event
from fusewatch.app.github.forge import Forge
from fusewatch.app.github.thread import Thread
from fusewatch.db.errors import InputError

# The branch is all that tells which pull request was queued.
_QUEUE_BRANCH = re.compile(r"(?:refs/heads/)?gh-readonly-queue/.+/pr-(\d{1,9})-\w+")


@dataclass(frozen=True)
class QueueEntry:
    commit: str
    number: int | None


def queue_entry(event: Event) -> QueueEntry | None:
    """That of a `merge_group` job, or of the `workflow_run` job that follows one."""
    if event.name == "merge_group":
        commit, branch = event.at("merge_group", "head_sha"), event.at("merge_group", "head_ref")
    elif event.name == "workflow_run" and event.at("workflow_run", "event") == "merge_group":
        commit, branch = event.at("workflow_run", "head_sha"), event.at("workflow_run", "head_branch")
    else:
        return None
    if not re.fullmatch("[0-9a-f]{40,64}", str(commit)):
        raise InputError("The merge queue's event lacks its head commit.")
    found = _QUEUE_BRANCH.fullmatch(str(branch))
    return QueueEntry(commit, int(found[1]) if found else None)


def was_accepted(forge: Forge, entry: QueueEntry) -> bool:
    """A slowdown that was accepted on the pull request must not throw it out of the queue."""
    if entry.number is None:
        return False
    pull = forge.pull(entry.number)
    return label_state(pull, False, Thread(forge, pull).markers) == "accepted"
