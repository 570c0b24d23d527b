"""What the bot asks of a forge and of the CI job that it runs in, in terms that all forges share."""

import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from fusewatch.runner.pull_requests.plan import Proposal

ACCEPT_LABEL = "fusewatch-accept"
COMMIT_HASH = re.compile(r"[0-9a-f]{7,64}")


@dataclass(frozen=True)
class Pull:
    """A pull request, which GitLab calls a merge request."""

    number: int
    head: str
    url: str | None
    has_accept_label: bool


@dataclass(frozen=True)
class Comment:
    id: int
    body: str
    url: str | None


@dataclass(frozen=True)
class Status:
    context: str
    # An error is a commit that could not be measured.
    state: Literal["success", "failure", "error"]
    description: str
    link: str | None


@dataclass(frozen=True)
class QueueEntry:
    """The commit that a merge queue or a merge train tries, and the pull request that it is for."""

    head: str
    number: int | None
    link: str | None


@dataclass(frozen=True)
class FailedJob:
    """A measuring job that ended without a result."""

    link: str | None
    was_cancelled: bool


@dataclass(frozen=True)
class NextSteps:
    """How to accept a slowdown and to triage an alert, in Markdown. Each forge has its own buttons."""

    accept: str = f"add the label `{ACCEPT_LABEL}`, which holds for this commit only"
    triage: str = "give its id to **Run workflow**"


class OutdatedError(Exception):
    """The result came too late to be posted, which is nobody's fault."""


def require_head(pull: Pull, commit: str) -> None:
    if not pull.head.startswith(commit):
        raise OutdatedError(
            f"The result is outdated: it is for commit {commit[:10]}, and the head of pull request "
            f"{pull.number} is {pull.head[:10]}. The comment was left alone."
        )


# Asked before a write is sent again. It returns the comment if an earlier attempt arrived after all.
Landed = Callable[[], Comment | None]


class Forge(Protocol):
    """One repository's API, as seen from one job. A request that fails raises JobError."""

    def measured_pull(self, number: int | None) -> Pull | None:
        """Returns the pull request that was measured, if the job's event tells it and not the result alone.

        Raises OutdatedError if its head has moved since, and InputError if `number` is another's.
        """

    def failed_job(self) -> FailedJob | None:
        """Returns the measuring job if it failed. Raises OutdatedError if a later one has replaced it."""

    def pull(self, number: int) -> Pull: ...

    def commits(self, pull: Pull) -> Iterable[str]: ...

    def own_comments(self, pull: Pull) -> list[Comment]:
        """Lists the comments that the token's account wrote."""

    def add_comment(self, pull: Pull, body: str, landed: Landed) -> Comment: ...

    def edit_comment(self, pull: Pull, comment: Comment, body: str, landed: Landed) -> Comment | None:
        """Replaces the text. Returns None if somebody has just deleted the comment."""

    def delete_comment(self, pull: Pull, comment: Comment) -> None: ...

    def label_came_with_head(self, pull: Pull, claimed: bool) -> bool:
        """Tells whether the accepting label was added for this head. `claimed` is the result's word."""

    def remove_accept_label(self, pull: Pull) -> None: ...

    def set_status(self, subject: Pull | QueueEntry, status: Status) -> None: ...

    def status_contexts(self, commit: str) -> Iterable[str]:
        """Lists the names of a commit's statuses, or none if they cannot be read."""


class Job(Protocol):
    """What the CI says of the job that runs this command. Outside of one, it knows nothing."""

    @property
    def next_steps(self) -> NextSteps: ...

    @property
    def summary_file(self) -> Path | None:
        """Where Markdown for the job's page goes."""

    @property
    def pull_number(self) -> int | None: ...

    @property
    def may_follow_failure(self) -> bool:
        """Whether a missing result may be that of a measuring job which failed."""

    def proposal(self) -> Proposal | None:
        """Returns the change that this job is to measure."""

    def queue_entry(self) -> QueueEntry | None: ...

    def open_forge(self, sleep: Callable[[float], None]) -> AbstractContextManager[Forge]: ...
