"""Finds a result's pull request, keeps one comment there for each zoo, and reads the label that accepts it.

A comment's hidden first line, its marker, is all that the bot remembers between jobs.
"""

import logging
import re
from dataclasses import dataclass
from typing import Literal, cast

from fusewatch.app.github.actions import ACCEPT_LABEL, Event
from fusewatch.app.github.forge import Comment, Forge, Label, Pull, RefusedError, web_address
from fusewatch.db.document import PullRequest, Run, Verdict
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.comparison import BEST_TO_WORST
from fusewatch.db.errors import InputError, JobError

log = logging.getLogger(__name__)

# Of the label that accepts slowdowns, when the comment was written.
LabelState = Literal["absent", "accepted", "stale"]

_MARKER = re.compile(
    r"<!-- fusewatch zoo=(\w+) head=(\w+) verdict=(ok|check|regressed) label=(absent|accepted|stale) -->"
)

# A build may add to a hash, to say that its tree had changes.
_HASH = re.compile(r"[0-9a-f]{7,64}")

# The branch is all that tells which pull request was queued.
_QUEUE_BRANCH = re.compile(r"(?:refs/heads/)?gh-readonly-queue/.+/pr-(\d{1,9})-\w+")


@dataclass(frozen=True)
class Marker:
    zoo_hash: str
    head: str
    verdict: Verdict
    label: LabelState

    def __str__(self) -> str:
        fields = f"zoo={self.zoo_hash} head={self.head} verdict={self.verdict} label={self.label}"
        return f"<!-- fusewatch {fields} -->"


def zoo_hash(zoo: str | None) -> str:
    """Hashes a zoo's name, which as it is could end the marker's HTML comment."""
    return fingerprint(zoo or None)


def read_marker(body: str) -> Marker | None:
    """Reads the marker at the very start of a comment. One further down is quoted."""
    found = _MARKER.match(body)
    return Marker(found[1], found[2], cast(Verdict, found[3]), cast(LabelState, found[4])) if found else None


class OutdatedError(Exception):
    """The result came too late to be posted, which is nobody's fault."""


def _require_head(pull: Pull, commit: str) -> None:
    if not pull.head.sha.startswith(commit):
        raise OutdatedError(
            f"The result is outdated: it is for commit {commit[:10]}, and the head of pull request "
            f"{pull.number} is {pull.head.sha[:10]}. The comment was left alone."
        )


def find_pull(forge: Forge, event: Event, run: Run, number: int | None) -> Pull:
    """Finds the pull request that the result is for, and writes its number and head into the run."""
    claim = run.pull_request or PullRequest()
    if event.name == "workflow_run":
        pull = pull_of_workflow_run(forge, event, number)
        _name_commit(run, pull.head.sha)
        run.pull_request = PullRequest(number=pull.number, base=claim.base, head=pull.head.sha)
        return pull
    number = number or event.at("pull_request", "number") or claim.number
    if not isinstance(number, int) or number < 1:
        raise InputError("Neither the event nor the result names a pull request. Give --pr.")
    pull = forge.pull(number)
    if claim.head:
        if not (head := _hash(claim.head)):
            raise InputError("The result's pull_request.head is no commit hash.")
        _require_head(pull, head)
    else:
        _refuse_earlier_commit(forge, pull, run)
    run.pull_request = claim.model_copy(update={"number": number})
    return pull


def _refuse_earlier_commit(forge: Forge, pull: Pull, run: Run) -> None:
    """Raises OutdatedError if the run measured an earlier commit of the pull request than its head."""
    names = [row.new.commit for row in run.rows if row.new.commit] or [run.commit or ""]
    measured = tuple(set(filter(None, map(_hash, names))))
    if measured and not pull.head.sha.startswith(measured):
        for commit in forge.commits(pull.number):
            if commit.sha.startswith(measured):
                _require_head(pull, commit.sha)


def pull_of_workflow_run(forge: Forge, event: Event, number: int | None) -> Pull:
    """Finds the pull request by its branch, since the event's own list is empty for forks."""
    commit, branch = event.at("workflow_run", "head_sha"), event.at("workflow_run", "head_branch")
    repository = event.at("workflow_run", "head_repository", "full_name")
    if not (isinstance(commit, str) and _HASH.fullmatch(commit) and isinstance(repository, str)):
        raise InputError("The workflow_run event lacks its head commit or its head repository.")

    def is_from_there(pull: Pull) -> bool:
        if pull.head.repo is None or pull.head.repo.full_name.lower() != repository.lower():
            return False
        return bool(pull.head.ref == branch if branch else pull.head.sha == commit)

    if number is not None:
        if not is_from_there(pull := forge.pull(number)):
            raise InputError(f"--pr {number} is not the pull request that the workflow run measured.")
    else:
        head = f"{repository.partition('/')[0]}:{branch}" if branch else None
        pulls = list(filter(is_from_there, forge.open_pulls(head)))
        if not pulls:
            raise OutdatedError(f"No open pull request has the head {commit[:10]}, so nothing was posted.")
        if len(pulls) > 1:
            numbers = ", ".join(str(each.number) for each in pulls)
            raise InputError(f"Pull requests {numbers} have the same head branch. Choose one with --pr.")
        pull = pulls[0]
    _require_head(pull, commit)
    return pull


def measuring_job_page(event: Event) -> str | None:
    address = event.at("workflow_run", "html_url")
    return str(web_address(address, "The workflow run's html_url")) if address else None


def _name_commit(run: Run, commit: str) -> None:
    if run.commit != commit:
        run.commit, run.commit_title = commit, None
    for row in run.rows:
        row.new.commit = row.new.commit and commit


def _hash(name: str) -> str | None:
    found = _HASH.match(name.lower())
    return found[0] if found else None


@dataclass(frozen=True)
class _OwnComment:
    comment: Comment
    marker: Marker


class Thread:
    def __init__(self, forge: Forge, pull: Pull) -> None:
        self._forge = forge
        self._pull = pull
        self._login = forge.own_login().lower()
        self._own = self._read()

    @property
    def markers(self) -> list[Marker]:
        """The markers of our comments, for all zoos, oldest first."""
        return [own.marker for own in self._own]

    def publish(self, marker: Marker, body: str) -> Comment:
        self._require_same_head()
        earlier = self._of_zoo(marker)
        comment = None
        # An edit notifies nobody, so worse news is a fresh comment.
        if earlier and BEST_TO_WORST.index(marker.verdict) <= BEST_TO_WORST.index(earlier[-1].marker.verdict):
            comment = self._edit(earlier[-1].comment, body)
        comment = comment or self._add(marker, body)
        for own in self._of_zoo(marker):
            # A later one is that of a job beside this one, which deletes ours.
            if own.comment.id < comment.id:
                try:
                    self._forge.delete_comment(own.comment)
                except JobError as error:
                    log.warning("%s", error)
        return comment

    def _edit(self, comment: Comment, body: str) -> Comment | None:
        """Edits the comment. Returns None if somebody has just deleted it."""
        if (comment.body or "").strip() == body.strip():
            return comment
        try:
            return self._forge.edit_comment(comment, body, landed=self._require_same_head)
        except RefusedError as error:
            if error.status != 404:
                raise
            return None

    def _add(self, marker: Marker, body: str) -> Comment:
        known = {own.comment.id for own in self._own}

        def fresh() -> Comment | None:
            self._own = self._read()
            alike = [own.comment for own in self._own if own.marker == marker and own.comment.id not in known]
            return alike[-1] if alike else None

        def landed() -> Comment | None:
            if (comment := fresh()) is None:
                self._require_same_head()
            return comment

        comment = self._forge.add_comment(self._pull.number, body, landed)
        try:
            # An attempt that timed out may have landed only after the look for it.
            return fresh() or comment
        except JobError as error:
            log.warning("%s", error)
            return comment

    def _require_same_head(self) -> None:
        """Raises OutdatedError if the head has moved, as it may in the minutes before a retry."""
        _require_head(self._forge.pull(self._pull.number), self._pull.head.sha)

    def _of_zoo(self, marker: Marker) -> list[_OwnComment]:
        return [own for own in self._own if own.marker.zoo_hash == marker.zoo_hash]

    def _read(self) -> list[_OwnComment]:
        """Fetches our own comments, oldest first."""
        own = [
            _OwnComment(comment, marker)
            for comment in self._forge.comments(self._pull.number)
            if comment.user and comment.user.login.lower() == self._login
            if (marker := read_marker(comment.body or ""))
        ]
        return sorted(own, key=lambda each: each.comment.id)


def accept_slowdowns(run: Run, accepted: bool) -> None:
    for row in run.rows:
        row.accepted = accepted and row.is_worse and row.accuracy not in ("failed", "error")


def label_state(pull: Pull, claimed: bool, markers: list[Marker]) -> LabelState:
    """Judges the label. `claimed`: the result file says that it came with its head's event."""
    if _label(pull) is None:
        return "absent"
    # A label that was absent under this head has been added since, and so for this head.
    witnessed = any(marker.head == pull.head.sha and marker.label != "stale" for marker in markers)
    return "accepted" if claimed or witnessed else "stale"


def is_known_stale(pull: Pull, run: Run, markers: list[Marker]) -> bool:
    """Tells whether the label is surely stale. Without slower rows here, another zoo may still claim it."""
    seen_earlier = any(marker.head != pull.head.sha and marker.label != "absent" for marker in markers)
    return seen_earlier or any(row.is_worse for row in run.rows)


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
    """Returns the queued commit of a `merge_group` job, or of the `workflow_run` job that follows one."""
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
    """Tells whether the queued pull request's slowdown was accepted, and so may stay in the queue."""
    if entry.number is None:
        return False
    pull = forge.pull(entry.number)
    return label_state(pull, False, Thread(forge, pull).markers) == "accepted"
