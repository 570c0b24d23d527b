"""What the bot asks of a repository on GitHub or Gitea, and the client that asks it.

Requests are retried within a bound, go to the forge's own host only, and never show the token.
"""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import httpx
from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, ValidationError

from fusewatch.app.http import GaveUpError, RetryPolicy, TransientError, header_seconds, quoted, web_url
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.processes.redaction import redacted

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 5
# For all requests of one command together.
MAX_WAIT_S = 600
SECONDARY_LIMIT_WAIT_S = 60

# GitHub itself gives up on a request after ten seconds.
TIMEOUT_S = 20.0
MAX_REDIRECTS = 5
MAX_PAGES = 200
MAX_QUOTED_CHARS = 300

T = TypeVar("T")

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


@dataclass(frozen=True)
class Purpose:
    """What a request is to do, and the permission that it takes, for messages."""

    action: str
    permission: str = "pull-requests: write"


class RefusedError(JobError):
    """The forge understood and said no, so nothing was written."""

    def __init__(self, purpose: Purpose, reply: httpx.Response) -> None:
        self.status = reply.status_code
        needs = f"the permission `{purpose.permission}`"
        hint = {
            401: " GITHUB_TOKEN is wrong or has expired.",
            403: f" The token needs {needs}. A fork's is read-only, so post from a `workflow_run` job.",
            404: f" Either there is no such thing, or the token lacks {needs}.",
        }.get(self.status, "")
        super().__init__(f"Could not {purpose.action}: {_described(reply)}.{hint}")


class Client:
    def __init__(self, api_url: httpx.URL, token: str, sleep: Callable[[float], None]) -> None:
        self.api_url = api_url
        self._retries = RetryPolicy(
            MAX_ATTEMPTS, sleep, wait_left_s=MAX_WAIT_S, adjust_backoff=_rate_limit_wait
        )
        headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
            "User-Agent": "fusewatch",
        }
        self._http = httpx.Client(headers=headers, timeout=TIMEOUT_S)

    def close(self) -> None:
        self._http.close()

    def url(self, path: str) -> httpx.URL:
        return httpx.URL(str(self.api_url).rstrip("/") + path)

    def get(self, url: httpx.URL, shape: type[T], purpose: Purpose) -> T:
        return _parsed(self.send("GET", url, purpose), shape, purpose)

    def items(self, url: httpx.URL, shape: type[list[T]], purpose: Purpose) -> Iterator[T]:
        # Gitea calls it `limit`.
        url = url.copy_merge_params({"per_page": 100, "limit": 100})
        for _ in range(MAX_PAGES):
            reply = self.send("GET", url, purpose)
            yield from _parsed(reply, shape, purpose)
            if "next" not in reply.links:
                return
            link = _joined(url, reply.links["next"]["url"], purpose)
            # A forge behind a proxy links to its public name. Only the page is taken from such a link.
            url = link if self._is_own(link) else url.copy_with(query=link.query)
        raise JobError(f"Could not {purpose.action}: the list has more than {MAX_PAGES} pages.")

    def send(self, method: str, url: httpx.URL, purpose: Purpose, body: Any = None) -> httpx.Response:
        """Sends a request that does no harm if it arrives twice."""
        return self.retried(purpose, lambda: self.send_once(method, url, purpose, body))

    def retried(
        self, purpose: Purpose, request: Callable[[], T], landed: Callable[[], T | None] = lambda: None
    ) -> T:
        failed = f"Could not {purpose.action}"
        try:
            return self._retries.call(request, failed, landed)
        except GaveUpError as error:
            if (wait_s := error.refused_wait_s) is None:
                raise JobError(f"{failed} in {MAX_ATTEMPTS} attempts: {error}") from None
            raise JobError(
                f"{failed}: {error} Waiting {wait_s:,.0f} s more would pass the limit of {MAX_WAIT_S} s."
            ) from None

    def send_once(self, method: str, url: httpx.URL, purpose: Purpose, body: Any) -> httpx.Response:
        try:
            reply = self._exchange(method, url, purpose, body)
        except httpx.RequestError as error:
            cause = _quoted(f"no reply from {url.host} ({type(error).__name__}: {error})")
            raise TransientError(f"{cause}.") from None
        if _is_rate_limit(reply):
            raise TransientError(f"{_described(reply)}, a rate limit.", reply)
        if reply.is_server_error:
            raise TransientError(f"{_described(reply)}.", reply)
        if not reply.is_success:
            raise RefusedError(purpose, reply)
        return reply

    def _exchange(self, method: str, url: httpx.URL, purpose: Purpose, body: Any) -> httpx.Response:
        """Follows a renamed repository's redirects. httpx would go to any host, and turn POST into GET."""
        for _ in range(MAX_REDIRECTS):
            reply = self._http.request(method, url, json=body)
            if not reply.has_redirect_location:
                return reply
            url = _joined(url, reply.headers["location"], purpose)
            if not self._is_own(url):
                raise JobError(
                    f"Could not {purpose.action}: the forge redirects to {_quoted(str(url))}, "
                    "and the token goes only to GITHUB_API_URL."
                )
        raise JobError(f"Could not {purpose.action}: the forge redirects without end.")

    def _is_own(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self.api_url.scheme, self.api_url.netloc)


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
            if data := _parsed(reply, ViewerReply, purpose).data:
                return data.viewer.login.removesuffix("[bot]") + "[bot]"
        log.warning("The forge does not say whose token this is. Taking it for that of %s.", ACTIONS_LOGIN)
        return ACTIONS_LOGIN

    def pull(self, number: int) -> Pull:
        purpose = Purpose(f"read pull request {number} of {self._repository}")
        return self._client.get(self._url(f"/pulls/{number}"), Pull, purpose)

    def open_pulls(self, head: str | None) -> Iterator[Pull]:
        """Lists the open pull requests. `head`, OWNER:BRANCH, shortens the list. Gitea ignores it."""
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
            return _parsed(reply, Comment, purpose)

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
    repository, token = os.environ.get("GITHUB_REPOSITORY", ""), _current_token()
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


def without_token(text: str) -> str:
    # Not every variable with a secret's name: a CACHE_KEY may equal a commit or a case in the result.
    return redacted(text, [_current_token()])


def _current_token() -> str:
    return os.environ.get("GITHUB_TOKEN", "").strip()


def _is_rate_limit(reply: httpx.Response) -> bool:
    """Tells a rate limit from a missing permission, which answers 403 too."""
    return reply.status_code == 429 or (
        reply.status_code == 403
        and (
            "retry-after" in reply.headers
            or reply.headers.get("x-ratelimit-remaining") == "0"
            or "rate limit" in reply.text.lower()
        )
    )


def _rate_limit_wait(reply: httpx.Response, backoff_s: float) -> float:
    """Returns how long GitHub asks a client to wait after a reply that has no `retry-after`."""
    if not _is_rate_limit(reply):
        return backoff_s
    reset = header_seconds(reply, "x-ratelimit-reset")
    if reply.headers.get("x-ratelimit-remaining") == "0" and reset is not None:
        return max(reset - time.time(), 0) + backoff_s
    return SECONDARY_LIMIT_WAIT_S * backoff_s


def _parsed(reply: httpx.Response, shape: type[T], purpose: Purpose) -> T:
    try:
        return TypeAdapter(shape).validate_json(reply.content)
    except ValidationError as error:
        raise JobError(
            f"Could not {purpose.action}: the reply is not in the form of GitHub's API. Check GITHUB_API_URL."
        ) from error


def _joined(url: httpx.URL, link: str, purpose: Purpose) -> httpx.URL:
    try:
        return url.join(link)
    except (httpx.InvalidURL, ValueError) as error:
        raise JobError(f"Could not {purpose.action}: the reply links to an invalid address.") from error


def _described(reply: httpx.Response) -> str:
    try:
        document = reply.json()
        message = " ".join(str(part) for part in (document["message"], document.get("errors")) if part)
    except (ValueError, KeyError, TypeError):
        message = reply.reason_phrase
    return f"the forge answered {reply.status_code} ({_quoted(message)})"


def _quoted(text: str) -> str:
    return quoted(text, _current_token(), MAX_QUOTED_CHARS)
