"""What is said to a request that is refused, and reading a body within its limit."""

import logging
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from flask import Response, request
from werkzeug.exceptions import (
    BadRequest,
    HTTPException,
    RequestEntityTooLarge,
    ServiceUnavailable,
    UnsupportedMediaType,
)

from fusewatch.app.server.protocol import Refusal
from fusewatch.db.errors import InputError, JobError

log = logging.getLogger(__name__)

# Of every request but an upload.
MAX_SMALL_BYTES = 2**20
_GZIP = 16 + zlib.MAX_WBITS


def refusal(error: HTTPException | InputError | JobError) -> Response:
    if isinstance(error, InputError):
        error = BadRequest(str(error))
    elif isinstance(error, JobError):
        error = ServiceUnavailable(for_visitors(error))
    body = Refusal(error=error.description or error.name).model_dump_json()
    return Response(body, error.code, error.get_headers(), content_type="application/json")


def for_visitors(error: JobError) -> str:
    """Logs the error, which names the database, and returns a message that any visitor may see."""
    log.error("%s", error)
    return "The server cannot use its database. Its log says why."


@contextmanager
def refused_as(kind: type[HTTPException]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise kind(str(error)) from error


def json_body(limit: int) -> bytes:
    """Reads the request's body. The limit holds both as it is sent and once it is inflated."""
    encoding = (request.content_encoding or "identity").lower()
    if not request.is_json or encoding not in ("identity", "gzip"):
        raise UnsupportedMediaType("Send `Content-Type: application/json`, plain or with gzip encoding.")
    data = request.stream.read(limit + 1)
    if encoding == "gzip" and len(data) <= limit:
        data = _inflated(data, limit + 1)
    if len(data) > limit:
        raise RequestEntityTooLarge(too_large(limit))
    return data


def too_large(limit: int) -> str:
    return f"The body is larger than the limit of {limit // 2**20} MiB."


def _inflated(data: bytes, at_most: int) -> bytes:
    inflater = zlib.decompressobj(_GZIP)
    try:
        inflated = inflater.decompress(data, at_most)
    except zlib.error as error:
        raise BadRequest(f"The body is not gzip ({error}).") from error
    if len(inflated) < at_most and (inflater.unused_data or not inflater.eof):
        raise BadRequest("The body is not one whole gzip stream.")
    return inflated
