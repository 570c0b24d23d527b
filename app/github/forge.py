"""What the bot asks of one repository, and the parts of the replies that GitHub and Gitea both serve."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Annotated

import httpx
from pydantic import AliasChoices, BaseModel, Field

from fusewatch.app.github.client import Client, Purpose, RefusedError, current_token, parsed, without_token
from fusewatch.app.http import web_url
from fusewatch.db.errors import InputError, JobError

log = logging.getLogger(__name__)

DEFAULT_API_URL = "https://api.github.com"
ACTIONS_LOGIN = "github-actions[bot]"
MAX_ADDRESS_CHARS = 2000


class User(BaseModel):
    login: str


class Viewer(BaseModel):
    viewer: User


class ViewerReply(BaseModel):
    data: Viewer | None = None


class Comment(BaseModel):
    id: int
    body: str | None = None
    # None once the account is deleted.
    user: User | None = None
    html_url: str | None = None


class Label(BaseModel):
    id: int | None = None
    name: str


class Repository(BaseModel):
    full_name: str


class Commit(BaseModel):
    sha: str


class Head(BaseModel):
    sha: Annotated[str, Field(pattern=r"^\w*$")]
    ref: str | None = None
    # None once the fork is deleted.
    repo: Repository | None = None


class Pull(BaseModel):
    number: int
    head: Head
    labels: list[Label] | None = None


class Status(BaseModel):
    context: str
    # Gitea takes it as `state`, and gives it back as `status`.
    state: str = Field(validation_alias=AliasChoices("state", "status"))
    description: str | None = None
    target_url: str | None = None


class CombinedStatus(BaseModel):
    """The latest status of each context."""

    statuses: list[Status] | None = None


class Forge:
    def __init__(self, client: Client, repository: str) -> None:
        self._client = client
        self._repository = repository

    def _url(self, path: str) -> httpx.URL:
        return self._client.url(f"/repos/{self._repository}{path}")

    def own_login(self) -> str:
        purpose = Purpose("find the token's account")
        try:
            return self._client.get(self._client.url("/user"), User, purpose).login
        except RefusedError as error:
            if error.status != 403:
                raise
        # The Actions token and those of Apps are no users, but GraphQL names their bot.
        api_url = self._client.api_url
        url = api_url.copy_with(path=api_url.path.rstrip("/").removesuffix("/v3") + "/graphql")
        with suppress(RefusedError):
            reply = self._client.send("POST", url, purpose, {"query": "{ viewer { login } }"})
            if data := parsed(reply, ViewerReply, purpose).data:
                return data.viewer.login.removesuffix("[bot]") + "[bot]"
        log.warning("The forge does not say whose token this is. Taking it for that of %s.", ACTIONS_LOGIN)
        return ACTIONS_LOGIN

    def pull(self, number: int) -> Pull:
        purpose = Purpose(f"read pull request {number} of {self._repository}")
        return self._client.get(self._url(f"/pulls/{number}"), Pull, purpose)

    def open_pulls(self, head: str | None) -> Iterator[Pull]:
        """`head` is OWNER:BRANCH. It only shortens the list, and Gitea ignores it."""
        url = self._url("/pulls").copy_merge_params({"state": "open"} | ({"head": head} if head else {}))
        return self._client.items(url, list[Pull], Purpose(f"list the pull requests of {self._repository}"))

    def commits(self, number: int) -> Iterator[Commit]:
        purpose = Purpose("list the pull request's commits")
        return self._client.items(self._url(f"/pulls/{number}/commits"), list[Commit], purpose)

    def comments(self, number: int) -> Iterator[Comment]:
        purpose = Purpose("read the comments")
        return self._client.items(self._url(f"/issues/{number}/comments"), list[Comment], purpose)

    def add_comment(self, number: int, body: str, landed: Callable[[], Comment | None]) -> Comment:
        return self._write_comment("POST", f"/issues/{number}/comments", body, landed)

    def edit_comment(self, comment: Comment, body: str, landed: Callable[[], Comment | None]) -> Comment:
        return self._write_comment("PATCH", f"/issues/comments/{comment.id}", body, landed)

    def _write_comment(
        self, method: str, path: str, body: str, landed: Callable[[], Comment | None]
    ) -> Comment:
        """Sends the comment until it is written, or `landed` finds that an earlier attempt arrived."""
        purpose = Purpose("post the comment")

        def write() -> Comment:
            reply = self._client.send_once(method, self._url(path), purpose, {"body": body})
            return parsed(reply, Comment, purpose)

        return self._client.retried(purpose, write, landed)

    def delete_comment(self, comment: Comment) -> None:
        purpose = Purpose("delete the earlier comment")
        try:
            self._client.send("DELETE", self._url(f"/issues/comments/{comment.id}"), purpose)
        except RefusedError as error:
            if error.status != 404:
                raise

    def remove_label(self, number: int, label: Label) -> None:
        purpose = Purpose(f"remove the label {label.name}")
        try:
            self._client.send("DELETE", self._url(f"/issues/{number}/labels/{label.name}"), purpose)
        except RefusedError as error:
            if error.status not in (404, 422):
                raise
            # Gitea knows a label only by its id.
            self._client.send("DELETE", self._url(f"/issues/{number}/labels/{label.id}"), purpose)

    def set_status(self, commit: str, status: Status) -> None:
        purpose = Purpose("set the commit status", "statuses: write")
        url, body = self._url(f"/statuses/{commit}"), status.model_dump(exclude_none=True)
        self._client.retried(
            purpose,
            lambda: self._client.send_once("POST", url, purpose, body),
            landed=lambda: status if status in self.statuses(commit) else None,
        )

    def statuses(self, commit: str) -> list[Status]:
        url = self._url(f"/commits/{commit}/status?per_page=100&limit=100")
        try:
            return self._client.get(url, CombinedStatus, Purpose("read the statuses")).statuses or []
        except JobError:
            # Only a context's latest status shows, so a second is better than none.
            return []


@contextmanager
def open_forge(sleep: Callable[[float], None]) -> Iterator[Forge]:
    repository, token = os.environ.get("GITHUB_REPOSITORY", ""), current_token()
    if not re.fullmatch(r"(?!\.+/)[\w.-]+/(?!\.+$)[\w.-]+", repository, re.ASCII):
        raise InputError("Set GITHUB_REPOSITORY to the pull request's repository, as OWNER/NAME.")
    if not token:
        raise InputError("Set GITHUB_TOKEN to a token with `pull-requests: write` and `statuses: write`.")
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError("GITHUB_TOKEN holds a space or another character that no token has.")
    api_url = web_address(os.environ.get("GITHUB_API_URL") or DEFAULT_API_URL, "GITHUB_API_URL")
    with closing(Client(api_url, token, sleep)) as client:
        yield Forge(client, repository)


def web_address(text: str, name: str) -> httpx.URL:
    """Parses the address and drops its credentials. `name` says in an error where it was given."""
    if (url := web_url(without_token(text))) and len(str(url)) <= MAX_ADDRESS_CHARS:
        return url
    raise InputError(
        f"{name} must be an http:// or https:// address of at most {MAX_ADDRESS_CHARS:,} characters."
    )
