"""The forge protocol on GitHub, and on Gitea, whose API is nearly the same."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Annotated

import httpx
from pydantic import AliasChoices, AliasPath, BaseModel, Field

from fusewatch.app.forges.api import RefusedError, read_token, unless_gone, web_address
from fusewatch.app.forges.github_actions import FAILED_CONCLUSIONS, Event
from fusewatch.app.forges.github_client import Client, Purpose, parsed
from fusewatch.app.forges.protocol import (
    ACCEPT_LABEL,
    COMMIT_HASH,
    Comment,
    FailedJob,
    Landed,
    OutdatedError,
    Pull,
    QueueEntry,
    Status,
    require_head,
)
from fusewatch.db.errors import InputError, JobError

log = logging.getLogger(__name__)

DEFAULT_API_URL = "https://api.github.com"
ACTIONS_LOGIN = "github-actions[bot]"
# The conclusions of a run that is posted once it has ended, which it has not while there is none.
_POSTED = (None, "success", *FAILED_CONCLUSIONS)


class _User(BaseModel):
    login: str


class _ViewerReply(BaseModel):
    login: str | None = Field(None, validation_alias=AliasPath("data", "viewer", "login"))


class _Comment(BaseModel):
    id: int
    body: str | None = None
    # None once the account is deleted.
    user: _User | None = None
    html_url: str | None = None

    @property
    def comment(self) -> Comment:
        return Comment(self.id, self.body or "", self.html_url)


class _Label(BaseModel):
    id: int | None = None
    name: str


class _Commit(BaseModel):
    sha: Annotated[str, Field(pattern=r"^\w*$")]


class _Head(_Commit):
    ref: str | None = None
    # None once the fork is deleted.
    repository: str | None = Field(None, validation_alias=AliasPath("repo", "full_name"))


class _Pull(BaseModel):
    number: int
    head: _Head
    html_url: str | None = None
    labels: list[_Label] | None = None

    @property
    def accept_label(self) -> _Label | None:
        return next((label for label in self.labels or [] if label.name == ACCEPT_LABEL), None)

    @property
    def pull(self) -> Pull:
        return Pull(self.number, self.head.sha, self.html_url, self.accept_label is not None)


class _Status(BaseModel):
    context: str
    # Gitea takes it as `state`, and gives it back as `status`.
    state: str = Field(validation_alias=AliasChoices("state", "status"))
    description: str | None = None
    target_url: str | None = None


class _CombinedStatus(BaseModel):
    """The latest status of each context."""

    statuses: list[_Status] | None = None


class _WorkflowRun(BaseModel):
    id: int
    # None until it has ended.
    conclusion: str | None = None
    head_branch: str | None = None
    repository: str | None = Field(None, validation_alias=AliasPath("head_repository", "full_name"))


class _WorkflowRuns(BaseModel):
    workflow_runs: list[_WorkflowRun]


class GitHub:
    def __init__(self, client: Client, repository: str, event: Event) -> None:
        self._client, self._repository, self._event = client, repository, event

    def measured_pull(self, number: int | None) -> Pull | None:
        """Finds a `workflow_run`'s pull request by its branch, as the event's own list is empty for forks."""
        if (event := self._event).name != "workflow_run":
            return None
        commit, branch = event.at("workflow_run", "head_sha"), event.at("workflow_run", "head_branch")
        repository = event.at("workflow_run", "head_repository", "full_name")
        if not (isinstance(commit, str) and COMMIT_HASH.fullmatch(commit) and isinstance(repository, str)):
            raise InputError("The workflow_run event lacks its head commit or its head repository.")

        def is_from_there(pull: _Pull) -> bool:
            is_there = pull.head.ref == branch if branch else pull.head.sha == commit
            return is_there and (pull.head.repository or "").lower() == repository.lower()

        if number is None:
            head = f"{repository.partition('/')[0]}:{branch}" if branch else None
            pulls = list(filter(is_from_there, self._open_pulls(head)))
        elif not (pulls := list(filter(is_from_there, [self._pull(number)]))):
            raise InputError(f"--pr {number} is not the pull request that the workflow run measured.")
        if not pulls:
            raise OutdatedError(f"No open pull request has the head {commit[:10]}, so nothing was posted.")
        if len(pulls) > 1:
            numbers = ", ".join(str(each.number) for each in pulls)
            raise InputError(f"Pull requests {numbers} have the same head branch. Choose one with --pr.")
        require_head(pulls[0].pull, commit)
        return pulls[0].pull

    def failed_job(self) -> FailedJob:
        was_cancelled = self._event.at("workflow_run", "conclusion") == "cancelled"
        if was_cancelled and self._is_measured_again():
            raise OutdatedError("The measuring job was cancelled for a later one, so nothing was posted.")
        return FailedJob(self._event.measuring_job_page, was_cancelled)

    def _is_measured_again(self) -> bool:
        """Looks for a later run on the same commit, which the accepting label or a re-run starts."""
        purpose = Purpose("list the measuring workflow's runs", "actions: read")
        about = self._event.at("workflow_run")
        url = self._url(f"/actions/workflows/{about.get('workflow_id')}/runs")
        url = url.copy_merge_params({"head_sha": about.get("head_sha"), "per_page": 100})
        try:
            runs = self._client.get(url, _WorkflowRuns, purpose).workflow_runs
        except JobError as error:
            # A later result replaces a needless error, whereas nothing ends a needless wait.
            log.warning("%s", error)
            return False
        origin = about.get("head_branch"), self._event.at("workflow_run", "head_repository", "full_name")
        # Any other label starts a run too, which is skipped.
        return any(
            run.conclusion is None if run.id == about["id"] else run.conclusion in _POSTED
            for run in runs
            if run.id >= about["id"] and (run.head_branch, run.repository) == origin
        )

    def pull(self, number: int) -> Pull:
        return self._pull(number).pull

    def commits(self, pull: Pull) -> Iterator[str]:
        url, purpose = self._url(f"/pulls/{pull.number}/commits"), Purpose("list the pull request's commits")
        return (commit.sha for commit in self._client.items(url, list[_Commit], purpose))

    def own_comments(self, pull: Pull) -> list[Comment]:
        login, url = self._login.lower(), self._url(f"/issues/{pull.number}/comments")
        comments = self._client.items(url, list[_Comment], Purpose("read the comments"))
        return [each.comment for each in comments if each.user and each.user.login.lower() == login]

    def add_comment(self, pull: Pull, body: str, landed: Landed) -> Comment:
        return self._write_comment("POST", f"/issues/{pull.number}/comments", body, landed)

    def edit_comment(self, pull: Pull, comment: Comment, body: str, landed: Landed) -> Comment | None:
        with unless_gone():
            return self._write_comment("PATCH", f"/issues/comments/{comment.id}", body, landed)
        return None

    def _write_comment(self, method: str, path: str, body: str, landed: Landed) -> Comment:
        purpose = Purpose("post the comment")

        def write() -> Comment:
            reply = self._client.send_once(method, self._url(path), purpose, {"body": body})
            return parsed(reply, _Comment, purpose).comment

        return self._client.retries.call(purpose.action, write, landed)

    def delete_comment(self, pull: Pull, comment: Comment) -> None:
        purpose = Purpose("delete the earlier comment")
        with unless_gone():
            self._client.send("DELETE", self._url(f"/issues/comments/{comment.id}"), purpose)

    def label_came_with_head(self, pull: Pull, claimed: bool) -> bool:
        # The label's own event starts a measuring job, which is the one to know.
        return claimed

    def remove_accept_label(self, pull: Pull) -> None:
        labels, purpose = f"/issues/{pull.number}/labels", Purpose(f"remove the label {ACCEPT_LABEL}")
        try:
            self._client.send("DELETE", self._url(f"{labels}/{ACCEPT_LABEL}"), purpose)
        except RefusedError as error:
            if error.status not in (404, 422):
                raise
            # Gitea knows a label only by its id.
            if label := self._pull(pull.number).accept_label:
                self._client.send("DELETE", self._url(f"{labels}/{label.id}"), purpose)

    def set_status(self, subject: Pull | QueueEntry, status: Status) -> None:
        commit = subject.head
        url, purpose = self._url(f"/statuses/{commit}"), Purpose("set the commit status", "statuses: write")
        wanted = _Status(
            context=status.context, state=status.state, description=status.description, target_url=status.link
        )
        self._client.retries.call(
            purpose.action,
            lambda: self._client.send_once("POST", url, purpose, wanted.model_dump(exclude_none=True)),
            landed=lambda: wanted if wanted in self._statuses(commit) else None,
        )

    def status_contexts(self, commit: str) -> list[str]:
        return [status.context for status in self._statuses(commit)]

    def _statuses(self, commit: str) -> list[_Status]:
        url = self._url(f"/commits/{commit}/status?per_page=100&limit=100")
        try:
            return self._client.get(url, _CombinedStatus, Purpose("read the statuses")).statuses or []
        except JobError:
            # Only a context's latest status shows, so a second is better than none.
            return []

    def _url(self, path: str) -> httpx.URL:
        return self._client.url(f"/repos/{self._repository}{path}")

    def _pull(self, number: int) -> _Pull:
        purpose = Purpose(f"read pull request {number} of {self._repository}")
        return self._client.get(self._url(f"/pulls/{number}"), _Pull, purpose)

    def _open_pulls(self, head: str | None) -> Iterator[_Pull]:
        """Lists the open pull requests. `head`, OWNER:BRANCH, shortens the list. Gitea ignores it."""
        url = self._url("/pulls").copy_merge_params({"state": "open"} | ({"head": head} if head else {}))
        return self._client.items(url, list[_Pull], Purpose(f"list the pull requests of {self._repository}"))

    @cached_property
    def _login(self) -> str:
        purpose = Purpose("find the token's account")
        try:
            return self._client.get(self._client.url("/user"), _User, purpose).login
        except RefusedError as error:
            if error.status != 403:
                raise
        # The Actions token and those of Apps are no users, but GraphQL names their bot.
        api_url = self._client.api_url
        url = api_url.copy_with(path=api_url.path.rstrip("/").removesuffix("/v3") + "/graphql")
        with suppress(RefusedError):
            reply = self._client.send("POST", url, purpose, {"query": "{ viewer { login } }"})
            if login := parsed(reply, _ViewerReply, purpose).login:
                return login.removesuffix("[bot]") + "[bot]"
        log.warning("The forge does not say whose token this is. Taking it for that of %s.", ACTIONS_LOGIN)
        return ACTIONS_LOGIN


@contextmanager
def open_github(event: Event, sleep: Callable[[float], None]) -> Iterator[GitHub]:
    repository = os.environ.get("GITHUB_REPOSITORY", "")
    if not re.fullmatch(r"(?!\.+/)[\w.-]+/(?!\.+$)[\w.-]+", repository, re.ASCII):
        raise InputError(
            "Set GITHUB_REPOSITORY to the pull request's repository, as OWNER/NAME. "
            "For GitLab, set FUSEWATCH_GITLAB_TOKEN instead."
        )
    token = read_token("GITHUB_TOKEN", "a token with `pull-requests: write` and `statuses: write`")
    api_url = web_address(os.environ.get("GITHUB_API_URL") or DEFAULT_API_URL, "GITHUB_API_URL")
    with closing(Client(api_url, token, sleep)) as client:
        yield GitHub(client, repository, event)
