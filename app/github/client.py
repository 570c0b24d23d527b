"""Requests to the forge: retried within a bound, sent to its own host only, and never showing the token."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from fusewatch.app.tables.text import clipped, one_line
from fusewatch.db.errors import JobError
from fusewatch.runner.processes.redaction import redacted

MAX_ATTEMPTS = 5
# For all requests of one command together.
MAX_WAIT_S = 600
SECONDARY_LIMIT_WAIT_S = 60

log = logging.getLogger(__name__)

# GitHub itself gives up on a request after ten seconds.
TIMEOUT_S = 20.0
MAX_REDIRECTS = 5
MAX_PAGES = 200
MAX_QUOTED_CHARS = 300

T = TypeVar("T")


def current_token() -> str:
    return os.environ.get("GITHUB_TOKEN", "").strip()


def without_token(text: str) -> str:
    # Not every variable with a secret's name: a CACHE_KEY may equal a commit or a case in the result.
    return redacted(text, [current_token()])


def is_rate_limit(reply: httpx.Response) -> bool:
    """A missing permission answers 403 too."""
    return reply.status_code == 429 or (
        reply.status_code == 403
        and (
            "retry-after" in reply.headers
            or reply.headers.get("x-ratelimit-remaining") == "0"
            or "rate limit" in reply.text.lower()
        )
    )


def seconds_to_wait(reply: httpx.Response | None, earlier_attempts: int) -> float:
    """`reply` is None if none came."""
    backoff = 2.0**earlier_attempts
    if reply is None:
        return backoff
    if (asked := _seconds(reply, "retry-after")) is not None:
        return asked
    if not is_rate_limit(reply):
        return backoff
    reset = _seconds(reply, "x-ratelimit-reset")
    if reply.headers.get("x-ratelimit-remaining") == "0" and reset is not None:
        return max(reset - time.time(), 0) + backoff
    return SECONDARY_LIMIT_WAIT_S * backoff


def _seconds(reply: httpx.Response, header: str) -> float | None:
    value = reply.headers.get(header, "")
    return float(value) if value.isdecimal() else None


@dataclass(frozen=True)
class Purpose:
    """For messages: what a request is to do, and the permission that it takes."""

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
        self._sleep = sleep
        self._waited_s = 0.0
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
        """For requests that do no harm if they arrive twice."""
        return next(reply for reply in self.attempts(method, url, purpose, body) if reply is not None)

    def attempts(
        self, method: str, url: httpx.URL, purpose: Purpose, body: Any
    ) -> Iterator[httpx.Response | None]:
        """Yields the good reply, or None after each failure and its wait.

        A failed write may have landed all the same, so the caller can look before the next attempt.
        """
        for earlier in count():
            reply = None
            try:
                reply = self._exchange(method, url, purpose, body)
            except httpx.RequestError as error:
                cause = _quoted(f"no reply from {url.host} ({type(error).__name__}: {error})")
            else:
                if reply.is_success:
                    yield reply
                    return
                if not (reply.is_server_error or is_rate_limit(reply)):
                    raise RefusedError(purpose, reply)
                cause = _described(reply) + (", a rate limit" if reply.is_client_error else "")
            wait_s = seconds_to_wait(reply, earlier)
            if earlier + 1 == MAX_ATTEMPTS:
                raise JobError(f"Could not {purpose.action} in {MAX_ATTEMPTS} attempts: {cause}.")
            if self._waited_s + wait_s > MAX_WAIT_S:
                raise JobError(
                    f"Could not {purpose.action}: {cause}. "
                    f"Waiting {wait_s:,.0f} s more would pass the limit of {MAX_WAIT_S} s."
                )
            log.warning("Could not %s: %s. Trying again in %.0f s.", purpose.action, cause, wait_s)
            self._waited_s += wait_s
            self._sleep(wait_s)
            yield None

    def _exchange(self, method: str, url: httpx.URL, purpose: Purpose, body: Any) -> httpx.Response:
        """A renamed repository redirects. httpx would follow to any host, and turn a POST into a GET."""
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


def parsed(reply: httpx.Response, shape: type[T], purpose: Purpose) -> T:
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
    return clipped(one_line(without_token(text)), MAX_QUOTED_CHARS)
