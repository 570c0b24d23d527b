"""A job of GitHub Actions or Gitea's, as the event that started it describes it."""

import json
import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fusewatch.app.forges.api import web_address
from fusewatch.app.forges.protocol import ACCEPT_LABEL, Forge, NextSteps, QueueEntry
from fusewatch.db.errors import InputError
from fusewatch.runner.pull_requests.plan import Proposal

# GitHub sends no payload over 25 MB.
MAX_EVENT_BYTES = 32 * 2**20
# A job that times out ends as `cancelled`.
FAILED_CONCLUSIONS = ("failure", "cancelled", "timed_out", "startup_failure")

# The branch is all that tells which pull request was queued.
_QUEUE_BRANCH = re.compile(r"(?:refs/heads/)?gh-readonly-queue/.+/pr-(\d{1,9})-\w+")


@dataclass(frozen=True)
class Event:
    name: str | None
    payload: dict[str, Any]

    next_steps = NextSteps()

    def at(self, *keys: str) -> Any:
        """Returns the value under these keys, or None."""
        value: Any = self.payload
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def summary_file(self) -> Path | None:
        return Path(name) if (name := os.environ.get("GITHUB_STEP_SUMMARY")) else None

    @property
    def pull_number(self) -> int | None:
        number = self.at("pull_request", "number")
        return number if isinstance(number, int) else None

    @property
    def may_follow_failure(self) -> bool:
        return self.name == "workflow_run" and self.at("workflow_run", "conclusion") in FAILED_CONCLUSIONS

    @property
    def measuring_job_page(self) -> str | None:
        address = self.at("workflow_run", "html_url")
        return str(web_address(address, "The workflow run's html_url")) if address else None

    @property
    def accepts_its_head(self) -> bool:
        """Whether the accepting label came with this event, and is not left from an earlier commit."""
        if self.at("action") == "labeled":
            return bool(self.at("label", "name") == ACCEPT_LABEL)
        labels = self.at("pull_request", "labels") or []
        return self.at("action") == "opened" and any(label.get("name") == ACCEPT_LABEL for label in labels)

    def proposal(self) -> Proposal | None:
        if self.name == "pull_request_target":
            raise InputError(
                "`fusewatch pr` runs the pull request's code, which under pull_request_target would get your "
                "secrets. Measure on `pull_request` and post on `workflow_run`: `fusewatch init` writes both."
            )
        base = self.at("pull_request", "base", "sha") or self.at("merge_group", "base_sha")
        head = self.at("pull_request", "head", "sha") or self.at("merge_group", "head_sha")
        url = self.at("pull_request", "html_url")
        return Proposal(base, head, self.pull_number, self.accepts_its_head, url) if base and head else None

    def queue_entry(self) -> QueueEntry | None:
        """Returns the queued commit of a `merge_group` job, or of the `workflow_run` job that follows one."""
        if self.name == "merge_group":
            commit, branch = self.at("merge_group", "head_sha"), self.at("merge_group", "head_ref")
        elif self.name == "workflow_run" and self.at("workflow_run", "event") == "merge_group":
            commit, branch = self.at("workflow_run", "head_sha"), self.at("workflow_run", "head_branch")
        else:
            return None
        if not re.fullmatch("[0-9a-f]{40,64}", str(commit)):
            raise InputError("The merge queue's event lacks its head commit.")
        found = _QUEUE_BRANCH.fullmatch(str(branch))
        return QueueEntry(commit, int(found[1]) if found else None, self.measuring_job_page)

    def open_forge(self, sleep: Callable[[float], None]) -> AbstractContextManager[Forge]:
        from fusewatch.app.forges.github import open_github

        return open_github(self, sleep)


def current_event() -> Event:
    """Reads the job's event. Outside GitHub Actions it has no name and is empty."""
    name, path = os.environ.get("GITHUB_EVENT_NAME"), os.environ.get("GITHUB_EVENT_PATH")
    if not path:
        return Event(name, {})
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_EVENT_BYTES + 1)
        if len(content) > MAX_EVENT_BYTES:
            raise InputError(f"GITHUB_EVENT_PATH is larger than the limit of {MAX_EVENT_BYTES >> 20} MiB.")
        return Event(name, json.loads(content))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"GITHUB_EVENT_PATH names no JSON file: {error}") from error
