"""Sends requests to GitHub or Gitea. They are retried within a bound, and go to the forge's own host only."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from fusewatch.app.forges.api import RATE_LIMIT_WAIT_S, RefusedError, Retries, described, no_reply, quote
from fusewatch.app.http import TransientError, header_seconds
from fusewatch.db.errors import JobError

# GitHub itself gives up on a request after ten seconds.
TIMEOUT_S = 20.0
MAX_REDIRECTS = 5
MAX_PAGES = 200

T = TypeVar("T")


@dataclass(frozen=True)
class Purpose:
    """What a request is to do, and the permission that it takes, for messages."""

    action: str
    permission: str = "pull-requests: write"

    @property
    def hints(self) -> dict[int, str]:
        needs = f"the permission `{self.permission}`"
        return {
            401: "GITHUB_TOKEN is wrong or has expired.",
            403: f"The token needs {needs}. A fork's is read-only, so post from a `workflow_run` job.",
            404: f"Either there is no such thing, or the token lacks {needs}.",
        }


class Client:
    def __init__(self, api_url: httpx.URL, token: str, sleep: Callable[[float], None]) -> None:
        self.api_url = api_url
        self.retries = Retries(sleep, _rate_limit_wait)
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
        return parsed(self.send("GET", url, purpose), shape, purpose)

    def items(self, url: httpx.URL, shape: type[list[T]], purpose: Purpose) -> Iterator[T]:
        # Gitea calls it `limit`.
        url = url.copy_merge_params({"per_page": 100, "limit": 100})
        for _ in range(MAX_PAGES):
            reply = self.send("GET", url, purpose)
            yield from parsed(reply, shape, purpose)
            if "next" not in reply.links:
                return
            link = _joined(url, reply.links["next"]["url"], purpose)
            # A forge behind a proxy links to its public name. Only the page is taken from such a link.
            url = link if self._is_own(link) else url.copy_with(query=link.query)
        raise JobError(f"Could not {purpose.action}: the list has more than {MAX_PAGES} pages.")

    def send(self, method: str, url: httpx.URL, purpose: Purpose, body: Any = None) -> httpx.Response:
        """Sends a request that does no harm if it arrives twice."""
        return self.retries.call(purpose.action, lambda: self.send_once(method, url, purpose, body))

    def send_once(self, method: str, url: httpx.URL, purpose: Purpose, body: Any) -> httpx.Response:
        try:
            reply = self._exchange(method, url, purpose, body)
        except httpx.RequestError as error:
            raise no_reply(url.host, error) from None
        if _is_rate_limit(reply):
            raise TransientError(f"{described(reply)}, a rate limit.", reply)
        if reply.is_server_error:
            raise TransientError(f"{described(reply)}.", reply)
        if not reply.is_success:
            raise RefusedError(purpose.action, reply, purpose.hints)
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
                    f"Could not {purpose.action}: the forge redirects to {quote(str(url))}, "
                    "and the token goes only to GITHUB_API_URL."
                )
        raise JobError(f"Could not {purpose.action}: the forge redirects without end.")

    def _is_own(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self.api_url.scheme, self.api_url.netloc)


def parsed(reply: httpx.Response, shape: type[T], purpose: Purpose) -> T:
    try:
        return TypeAdapter(shape).validate_json(reply.content)
    except ValidationError as error:
        raise JobError(
            f"Could not {purpose.action}: the reply is not in the form of GitHub's API. Check GITHUB_API_URL."
        ) from error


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
    return RATE_LIMIT_WAIT_S * backoff_s


def _joined(url: httpx.URL, link: str, purpose: Purpose) -> httpx.URL:
    try:
        return url.join(link)
    except (httpx.InvalidURL, ValueError) as error:
        raise JobError(f"Could not {purpose.action}: the reply links to an invalid address.") from error
