"""The label that accepts a slowdown for one head commit, and what it means in a merge queue."""

import logging
import re
from dataclasses import dataclass

from fusewatch.app.github.actions import ACCEPT_LABEL, Event
from fusewatch.app.github.forge import Forge, Label, Pull
from fusewatch.app.github.thread import LabelState, Marker, Thread
from fusewatch.db.document import Run
from fusewatch.db.errors import InputError, JobError

log = logging.getLogger(__name__)

# The branch is all that tells which pull request was queued.
_QUEUE_BRANCH = re.compile(r"(?:refs/heads/)?gh-readonly-queue/.+/pr-(\d{1,9})-\w+")


def accept_slowdowns(run: Run, accepted: bool) -> None:
    for row in run.rows:
        row.accepted = accepted and row.speed == "slower" and row.accuracy not in ("failed", "error")


def label_state(pull: Pull, claimed: bool, markers: list[Marker]) -> LabelState:
    """`claimed`: the result file says that the label came with its head's event."""
    if _label(pull) is None:
        return "absent"
    # A label that was absent under this head has been added since, and so for this head.
    witnessed = any(marker.head == pull.head.sha and marker.label != "stale" for marker in markers)
    return "accepted" if claimed or witnessed else "stale"


def is_known_stale(pull: Pull, run: Run, markers: list[Marker]) -> bool:
    """A result without slower rows cannot claim the label, but another zoo's result still may."""
    seen_earlier = any(marker.head != pull.head.sha and marker.label != "absent" for marker in markers)
    return seen_earlier or any(row.speed == "slower" for row in run.rows)


def retire_stale_label(forge: Forge, pull: Pull, run: Run) -> LabelState:
    """Tells the reader too."""
    stale = f"The label {ACCEPT_LABEL} is stale: it was not added for this commit, so it accepts nothing."
    try:
        if label := _label(pull):
            forge.remove_label(pull.number, label)
    except JobError as error:
        log.warning("%s", error)
        run.notes.append(f"{stale} To accept a slowdown, remove it and add it again.")
        return "stale"
    run.notes.append(f"{stale} It has been removed. To accept a slowdown, add it again.")
    return "absent"


def _label(pull: Pull) -> Label | None:
    return next((label for label in pull.labels or [] if label.name == ACCEPT_LABEL), None)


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
