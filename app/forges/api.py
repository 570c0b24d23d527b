"""What the forges' clients share: their settings, the bound on retries, and how a fault is told."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import httpx

from fusewatch.app.http import GaveUpError, RetryPolicy, TransientError, quoted, web_url
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.processes.redaction import redacted

MAX_ATTEMPTS = 5
# For all requests of one command together.
MAX_WAIT_S = 600
# After a rate limit that does not say when it ends. Both forges count requests by the minute.
RATE_LIMIT_WAIT_S = 60
MAX_QUOTED_CHARS = 300
MAX_ADDRESS_CHARS = 2000

_TOKEN_VARIABLES = ("GITHUB_TOKEN", "FUSEWATCH_GITLAB_TOKEN")

T = TypeVar("T")


class RefusedError(JobError):
    """The forge understood and said no, so nothing was written."""

    def __init__(self, action: str, reply: httpx.Response, hints: dict[int, str]) -> None:
        self.status = reply.status_code
        super().__init__(f"Could not {action}: {described(reply)}. {hints.get(self.status, '')}".rstrip())


@contextmanager
def unless_gone() -> Iterator[None]:
    """Suppresses the refusal that says that there is no such thing."""
    try:
        yield
    except RefusedError as error:
        if error.status != 404:
            raise


class Retries:
    def __init__(
        self, sleep: Callable[[float], None], adjust_backoff: Callable[[httpx.Response, float], float]
    ) -> None:
        self._policy = RetryPolicy(MAX_ATTEMPTS, sleep, wait_left_s=MAX_WAIT_S, adjust_backoff=adjust_backoff)

    def call(self, action: str, request: Callable[[], T], landed: Callable[[], T | None] = lambda: None) -> T:
        """Repeats `request` while it raises TransientError, unless `landed` finds that it arrived."""
        failed = f"Could not {action}"
        try:
            return self._policy.call(request, failed, landed)
        except GaveUpError as error:
            if (wait_s := error.refused_wait_s) is None:
                raise JobError(f"{failed} in {MAX_ATTEMPTS} attempts: {error}") from None
            raise JobError(
                f"{failed}: {error} Waiting {wait_s:,.0f} s more would pass the limit of {MAX_WAIT_S} s."
            ) from None


def no_reply(host: str, error: Exception) -> TransientError:
    return TransientError(quote(f"no reply from {host} ({type(error).__name__}: {error})") + ".")


def described(reply: httpx.Response) -> str:
    try:
        document = reply.json()
        parts = [document.get(key) for key in ("message", "errors", "error", "error_description")]
    except (ValueError, AttributeError):
        parts = []
    message = " ".join(str(part) for part in parts if part) or reply.reason_phrase
    return f"the forge answered {reply.status_code} ({quote(message)})"


def quote(text: str) -> str:
    """Makes the forge's text safe for a message."""
    return quoted(without_token(text), None, MAX_QUOTED_CHARS)


def without_token(text: str) -> str:
    # Not every variable with a secret's name: a CACHE_KEY may equal a commit or a case in the result.
    return redacted(text, [os.environ.get(name, "").strip() for name in _TOKEN_VARIABLES])


def read_token(variable: str, needs: str) -> str:
    token = os.environ.get(variable, "").strip()
    if not token:
        raise InputError(f"Set {variable} to {needs}.")
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"{variable} holds a space or another character that no token has.")
    return token


def web_address(text: str, name: str) -> httpx.URL:
    """Parses the address and drops its credentials. `name` says in an error where it was given."""
    if (url := web_url(without_token(text))) and len(str(url)) <= MAX_ADDRESS_CHARS:
        return url
    raise InputError(
        f"{name} must be an http:// or https:// address of at most {MAX_ADDRESS_CHARS:,} characters."
    )
