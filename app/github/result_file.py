"""Reads a result file, which a stranger's pull request may have written."""

import os
from pathlib import Path

from fusewatch.app.github.token import without_token
from fusewatch.app.transfer.untrusted import MAX_BYTES, parse_result
from fusewatch.db.document import Run
from fusewatch.db.errors import InputError


def read_result(path: Path) -> Run:
    """Its text is redacted, and its verdict follows from its rows whatever the file says."""
    try:
        return parse_result(_contents(path), without_token)
    except OSError as error:
        raise InputError(without_token(f"{path} cannot be read: {error.strerror}")) from error
    except ValueError as error:
        raise InputError(without_token(f"{path} cannot be posted: {error}.")) from error


def _contents(path: Path) -> bytes:
    with path.open("rb") as file:
        # A pipe has no size, so the read is bounded as well.
        if os.fstat(file.fileno()).st_size > MAX_BYTES or len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")
    return data
