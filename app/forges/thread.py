"""Finds a result's pull request, keeps one comment there for each zoo, and reads the label that accepts it.

A comment's hidden first line, its marker, is all that the bot remembers between jobs.
"""

import logging
import re
from dataclasses import dataclass
from typing import Literal, cast

from fusewatch.app.forges.protocol import (
    ACCEPT_LABEL,
    COMMIT_HASH,
    Comment,
    Forge,
    Job,
    Pull,
    QueueEntry,
    require_head,
)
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


def find_pull(forge: Forge, job: Job, run: Run, number: int | None) -> Pull:
    """Finds the pull request that the result is for, and writes its number, head and page into the run."""
    claim = run.pull_request or PullRequest()
    head = claim.head
    if pull := forge.measured_pull(number):
        _name_commit(run, head := pull.head)
    else:
        pull = _claimed_pull(forge, run, number or job.pull_number or claim.number, head)
    run.pull_request = PullRequest(number=pull.number, base=claim.base, head=head, url=pull.url)
    return pull


def _claimed_pull(forge: Forge, run: Run, number: int | None, head: str | None) -> Pull:
    if number is None or number < 1:
        raise InputError("Neither the event nor the result names a pull request. Give --pr.")
    pull = forge.pull(number)
    if not head:
        _refuse_earlier_commit(forge, pull, run)
    elif commit := _hash(head):
        require_head(pull, commit)
    else:
        raise InputError("The result's pull_request.head is no commit hash.")
    return pull


def _refuse_earlier_commit(forge: Forge, pull: Pull, run: Run) -> None:
    """Raises OutdatedError if the run measured an earlier commit of the pull request than its head."""
    names = [row.new.commit for row in run.rows if row.new.commit] or [run.commit or ""]
    measured = tuple(set(filter(None, map(_hash, names))))
    if measured and not pull.head.startswith(measured):
        # GitHub lists only the first 250, so a later one counts for the current head.
        for commit in forge.commits(pull):
            if commit.startswith(measured):
                require_head(pull, commit)


def _name_commit(run: Run, commit: str) -> None:
    if run.commit != commit:
        run.commit, run.commit_title = commit, None
    for row in run.rows:
        row.new.commit = row.new.commit and commit


def _hash(name: str) -> str | None:
    # A build may add to a hash, to say that its tree had changes.
    found = COMMIT_HASH.match(name.lower())
    return found[0] if found else None


@dataclass(frozen=True)
class _OwnComment:
    comment: Comment
    marker: Marker


class Thread:
    def __init__(self, forge: Forge, pull: Pull) -> None:
        self._forge = forge
        self._pull = pull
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
                    self._forge.delete_comment(self._pull, own.comment)
                except JobError as error:
                    log.warning("%s", error)
        return comment

    def _edit(self, comment: Comment, body: str) -> Comment | None:
        if comment.body.strip() == body.strip():
            return comment
        return self._forge.edit_comment(self._pull, comment, body, landed=self._require_same_head)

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

        comment = self._forge.add_comment(self._pull, body, landed)
        try:
            # An attempt that timed out may have landed only after the look for it.
            return fresh() or comment
        except JobError as error:
            log.warning("%s", error)
            return comment

    def _require_same_head(self) -> None:
        """Raises OutdatedError if the head has moved, as it may in the minutes before a retry."""
        require_head(self._forge.pull(self._pull.number), self._pull.head)

    def _of_zoo(self, marker: Marker) -> list[_OwnComment]:
        return [own for own in self._own if own.marker.zoo_hash == marker.zoo_hash]

    def _read(self) -> list[_OwnComment]:
        """Fetches our own comments, oldest first."""
        comments = sorted(self._forge.own_comments(self._pull), key=lambda comment: comment.id)
        return [_OwnComment(comment, marker) for comment in comments if (marker := read_marker(comment.body))]


def accept_slowdowns(run: Run, accepted: bool) -> None:
    for row in run.rows:
        row.accepted = accepted and row.is_worse and row.accuracy not in ("failed", "error")


def label_state(pull: Pull, came_with_head: bool, markers: list[Marker]) -> LabelState:
    """Judges the label by the forge's word on when it came, and by what our comments saw."""
    if not pull.has_accept_label:
        return "absent"
    # A label that was absent under this head has been added since, and so for this head.
    witnessed = any(marker.head == pull.head and marker.label != "stale" for marker in markers)
    return "accepted" if came_with_head or witnessed else "stale"


def is_known_stale(pull: Pull, run: Run, markers: list[Marker]) -> bool:
    """Tells whether the label is surely stale. Without slower rows here, another zoo may still claim it."""
    seen_earlier = any(marker.head != pull.head and marker.label != "absent" for marker in markers)
    return seen_earlier or any(row.is_worse for row in run.rows)


def retire_stale_label(forge: Forge, pull: Pull, run: Run) -> LabelState:
    """Removes the label if the token may, and adds a note to the run that says so."""
    stale = f"The label {ACCEPT_LABEL} is stale: it was not added for this commit, so it accepts nothing."
    try:
        forge.remove_accept_label(pull)
    except JobError as error:
        log.warning("%s", error)
        run.notes.append(f"{stale} To accept a slowdown, remove it and add it again.")
        return "stale"
    run.notes.append(f"{stale} It has been removed. To accept a slowdown, add it again.")
    return "absent"


def was_accepted(forge: Forge, entry: QueueEntry) -> bool:
    """Tells whether the queued pull request's slowdown was accepted, and so may stay in the queue."""
    if entry.number is None:
        return False
    pull = forge.pull(entry.number)
    return label_state(pull, False, Thread(forge, pull).markers) == "accepted"
