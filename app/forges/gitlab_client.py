"""Sets python-gitlab up so that its requests are retried within a bound, and go to GitLab's own host only."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import gitlab
import httpx
import requests
from gitlab.v4.objects import Project

from fusewatch.app.forges.api import (
    RATE_LIMIT_WAIT_S,
    RefusedError,
    Retries,
    described,
    no_reply,
    quote,
    read_token,
    web_address,
)
from fusewatch.app.forges.gitlab_ci import TOKEN_VARIABLE
from fusewatch.app.http import TransientError, header_seconds
from fusewatch.db.errors import InputError, JobError

# GitLab itself gives up on a request after a minute.
TIMEOUT_S = 70.0

_NEEDS = "the scope `api` and the role Developer"
_HINTS = {
    401: f"{TOKEN_VARIABLE} is wrong or has expired. A job's own token will not do.",
    403: f"The token needs {_NEEDS}, and for a protected source branch the right to merge into that.",
    404: "Either there is no such thing, or the token's account cannot see it.",
}

T = TypeVar("T")


class _UnwantedReplyError(Exception):
    def __init__(self, reply: requests.Response) -> None:
        # Without the encoding, since the content is decoded already.
        headers = {name: value for name, value in reply.headers.items() if name.lower() != "content-encoding"}
        self.reply = httpx.Response(reply.status_code, headers=headers, content=reply.content)


class _Session(requests.Session):
    """Raises before python-gitlab sees a fault, since that would wait without bound or follow any link."""

    def __init__(self, api_url: httpx.URL) -> None:
        super().__init__()
        self._api_url = api_url

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        # A forge behind a proxy links the next page under its public name.
        own = {key: getattr(self._api_url, key) for key in ("scheme", "host", "port")}
        request.url = str(httpx.URL(request.url or "").copy_with(**own))
        reply = super().send(request, **options | {"allow_redirects": False})
        if reply.status_code >= 300:
            raise _UnwantedReplyError(reply)
        return reply


class Client:
    def __init__(self, api: gitlab.Gitlab, project: Project, sleep: Callable[[float], None]) -> None:
        self.api, self.project = api, project
        self._retries = Retries(sleep, _rate_limit_wait)

    def call(self, action: str, request: Callable[[], T], landed: Callable[[], T | None] = lambda: None) -> T:
        """Makes the request until it succeeds, or `landed` finds that an earlier attempt arrived."""
        return self._retries.call(action, lambda: self._call_once(action, request), landed)

    def _call_once(self, action: str, request: Callable[[], T]) -> T:
        try:
            return request()
        except _UnwantedReplyError as error:
            raise _fault(action, error.reply) from None
        except requests.RequestException as error:
            raise no_reply(httpx.URL(self.api.url).host, error) from None
        # python-gitlab checks little of a reply, and the models that read it raise ValueError.
        except (gitlab.GitlabError, ValueError, TypeError, KeyError) as error:
            raise JobError(
                f"Could not {action}: the reply is not in the form of GitLab's API. Check CI_API_V4_URL."
            ) from error


@contextmanager
def open_client(sleep: Callable[[float], None]) -> Iterator[Client]:
    token = read_token(
        TOKEN_VARIABLE,
        f"an access token with {_NEEDS}. A merge request's pipeline gets no protected variable",
    )
    api_url = web_address(os.environ.get("CI_API_V4_URL", ""), "CI_API_V4_URL")
    server, found, rest = str(api_url).rpartition("/api/v4")
    if not found or rest.strip("/"):
        raise InputError("CI_API_V4_URL must end in /api/v4, as https://gitlab.com/api/v4 does.")
    if not (project := os.environ.get("CI_PROJECT_ID")):
        raise InputError("Set CI_PROJECT_ID to the project's number, or to its path as GROUP/NAME.")
    with gitlab.Gitlab(
        server,
        private_token=token,
        session=_Session(api_url),
        timeout=TIMEOUT_S,
        per_page=100,
        keep_base_url=True,
        user_agent="fusewatch",
    ) as api:
        yield Client(api, api.projects.get(project, lazy=True), sleep)


def _fault(action: str, reply: httpx.Response) -> JobError:
    if reply.status_code == 429:
        return TransientError(f"{described(reply)}, a rate limit.", reply)
    # 409 is a lock that another writer of a status holds for a moment.
    if reply.is_server_error or reply.status_code == 409:
        return TransientError(f"{described(reply)}.", reply)
    if reply.has_redirect_location:
        return JobError(
            f"Could not {action}: the forge redirects to {quote(reply.headers['location'])}, "
            "and the token goes only to CI_API_V4_URL and CI_PROJECT_ID."
        )
    return RefusedError(action, reply, _HINTS)


def _rate_limit_wait(reply: httpx.Response, backoff_s: float) -> float:
    """Returns how long to wait after a reply that has no `Retry-After`."""
    if reply.status_code != 429:
        return backoff_s
    # The limit on notes sends no headers of its own, and those of the general limit then show room.
    reset = header_seconds(reply, "ratelimit-reset")
    if reply.headers.get("ratelimit-remaining") == "0" and reset is not None:
        return max(reset - time.time(), 0) + backoff_s
    return RATE_LIMIT_WAIT_S * backoff_s
