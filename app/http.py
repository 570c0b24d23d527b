"""What the HTTP clients share: the check of an address, quoting a reply, and the policy for retries."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, TypeVar, cast

import httpx

from fusewatch.app.tables.text import clipped, one_line
from fusewatch.db.errors import JobError
from fusewatch.runner.processes.redaction import redacted

if TYPE_CHECKING:
    from tenacity import RetryCallState

log = logging.getLogger(__name__)

T = TypeVar("T")


def web_url(address: str) -> httpx.URL | None:
    """Parses an http:// or https:// address. Returns None if no request could be sent there."""
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(address.strip())
        if url.scheme in ("http", "https") and url.host.encode("idna") and (url.port or 0) < 2**16:
            return url
    return None


def quoted(text: str, token: str | None, length: int) -> str:
    """Makes a server's text safe for a message: one short line, without the token."""
    return clipped(one_line(redacted(text, [token or ""])), length)


def header_seconds(reply: httpx.Response, name: str) -> float | None:
    value = reply.headers.get(name, "")
    return float(value) if value.isdecimal() else None


class TransientError(JobError):
    """A request failed in a way that may pass. `reply` is None if none came."""

    def __init__(self, cause: str, reply: httpx.Response | None = None) -> None:
        super().__init__(cause)
        self.reply = reply


class GaveUpError(JobError):
    """The last attempt failed too. `refused_wait_s` is set if attempts were left, but no time."""

    def __init__(self, cause: str, refused_wait_s: float | None) -> None:
        super().__init__(cause)
        self.refused_wait_s = refused_wait_s


@dataclass
class RetryPolicy:
    """Repeats a request that raises TransientError, after its `Retry-After` or else 1, 2, 4… seconds."""

    attempts: int
    sleep: Callable[[float], None]
    max_wait_s: float = math.inf
    # For all requests under this policy together.
    wait_left_s: float = math.inf
    # Turns the backoff into the wait, for a server with rules of its own.
    adjust_backoff: Callable[[httpx.Response, float], float] = lambda reply, backoff_s: backoff_s

    def call(self, request: Callable[[], T], failed: str, landed: Callable[[], T | None] = lambda: None) -> T:
        """Returns the result of `request`, or raises GaveUpError. `failed` opens each warning.

        A write that failed may have arrived all the same. `landed` is asked before every retry, and
        whatever it finds is the result.
        """
        # Imported here, since a command that only checks an address should not wait for it.
        import tenacity

        def attempt() -> T:
            found = landed() if retrying.statistics["attempt_number"] > 1 else None
            return request() if found is None else found

        def before_sleep(state: "RetryCallState") -> None:
            log.warning("%s: %s Trying again in %.0f s.", failed, _error(state), state.upcoming_sleep)
            self.wait_left_s -= state.upcoming_sleep

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            wait=self._wait_s,
            stop=self._should_stop,
            before_sleep=before_sleep,
            sleep=self.sleep,
            retry_error_callback=self._give_up,
        )
        return retrying(attempt)

    def _wait_s(self, state: "RetryCallState") -> float:
        reply, backoff_s = _error(state).reply, 2.0 ** (state.attempt_number - 1)
        if reply is None:
            return backoff_s
        asked = header_seconds(reply, "retry-after")
        return self.adjust_backoff(reply, backoff_s) if asked is None else asked

    def _should_stop(self, state: "RetryCallState") -> bool:
        is_too_long = state.upcoming_sleep > min(self.max_wait_s, self.wait_left_s)
        return is_too_long or state.attempt_number == self.attempts

    def _give_up(self, state: "RetryCallState") -> NoReturn:
        had_attempts_left = state.attempt_number < self.attempts
        raise GaveUpError(str(_error(state)), state.upcoming_sleep if had_attempts_left else None)


def _error(state: "RetryCallState") -> TransientError:
    assert state.outcome is not None
    return cast(TransientError, state.outcome.exception())
