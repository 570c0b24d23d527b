"""What is said to a request that is refused."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from flask import Response
from werkzeug.exceptions import BadRequest, HTTPException, ServiceUnavailable

from fusewatch.app.api.replies import Refusal
from fusewatch.db.errors import InputError, JobError

log = logging.getLogger(__name__)


def refusal(error: HTTPException | InputError | JobError) -> Response:
    if isinstance(error, InputError):
        error = BadRequest(str(error))
    elif isinstance(error, JobError):
        error = ServiceUnavailable(for_visitors(error))
    body = Refusal(error=error.description or error.name).model_dump_json()
    return Response(body, error.code, error.get_headers(), content_type="application/json")


def for_visitors(error: JobError) -> str:
    """The error names the database, which is not for every visitor to know, so it goes to the log."""
    log.error("%s", error)
    return "The server cannot use its database. Its log says why."


@contextmanager
def refused_as(kind: type[HTTPException]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise kind(str(error)) from error
