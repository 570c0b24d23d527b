"""A job of GitLab's CI, as its predefined variables describe it."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from fusewatch.app.forges.protocol import COMMIT_HASH, Forge, NextSteps, QueueEntry
from fusewatch.db.errors import InputError
from fusewatch.runner.pull_requests.plan import Proposal

# The job's own token can write neither a note nor a status.
TOKEN_VARIABLE = "FUSEWATCH_GITLAB_TOKEN"


class Pipeline:
    @property
    def next_steps(self) -> NextSteps:
        accept = f"{NextSteps.accept}, and run the job `fusewatch-comment` again"
        if _variable("MERGE_REQUEST_SOURCE_PROJECT_ID") != _variable("MERGE_REQUEST_PROJECT_ID"):
            accept = (
                "push it to a branch of the project and accept it there, which a fork's pipeline cannot do"
            )
        return NextSteps(accept, triage="give its id to the job `fusewatch-triage` as `FUSEWATCH_ALERT`")

    @property
    def summary_file(self) -> Path | None:
        """GitLab has no summary of its own, so the pipeline names a file that it keeps as an artifact."""
        return Path(name) if (name := os.environ.get("FUSEWATCH_SUMMARY")) else None

    @property
    def pull_number(self) -> int | None:
        return _number("MERGE_REQUEST_IID") if _variable("MERGE_REQUEST_IID") else None

    @property
    def may_follow_failure(self) -> bool:
        return self.pull_number is not None

    @property
    def id(self) -> int:
        return _number("PIPELINE_ID")

    @property
    def commit(self) -> str:
        """What the pipeline runs on: a trial merge, if it is for merged results or a merge train."""
        return _commit("COMMIT_SHA")

    @property
    def head(self) -> str:
        """The merge request's head when the pipeline began. Its variable is set only for a trial merge."""
        is_merged = _variable("MERGE_REQUEST_SOURCE_BRANCH_SHA")
        return _commit("MERGE_REQUEST_SOURCE_BRANCH_SHA") if is_merged else self.commit

    def proposal(self) -> Proposal | None:
        if (number := self.pull_number) is None:
            return None
        project = _variable("MERGE_REQUEST_PROJECT_URL")
        url = f"{project}/-/merge_requests/{number}" if project else None
        if self.queue_entry():
            return Proposal(_commit("MERGE_REQUEST_TARGET_BRANCH_SHA"), self.commit, number, url=url)
        # The merge base, which a fork has even if it lacks the target's tip. No variable dates the label.
        return Proposal(_commit("MERGE_REQUEST_DIFF_BASE_SHA"), self.head, number, url=url)

    def queue_entry(self) -> QueueEntry | None:
        if _variable("MERGE_REQUEST_EVENT_TYPE") != "merge_train":
            return None
        return QueueEntry(self.commit, self.pull_number, _variable("PIPELINE_URL") or None)

    def open_forge(self, sleep: Callable[[float], None]) -> AbstractContextManager[Forge]:
        from fusewatch.app.forges.gitlab import open_gitlab

        return open_gitlab(self, sleep)


def _variable(name: str) -> str:
    return os.environ.get(f"CI_{name}", "")


def _number(name: str) -> int:
    if not (_variable(name).isdecimal() and len(_variable(name)) < 19):
        raise InputError(f"CI_{name} must be a number, as it is in a pipeline of GitLab's.")
    return int(_variable(name))


def _commit(name: str) -> str:
    if not COMMIT_HASH.fullmatch(_variable(name)):
        raise InputError(f"CI_{name} must be a commit's hash, as it is in a merge request's pipeline.")
    return _variable(name)
