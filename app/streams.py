"""Writes to standard output and standard error, which may be closed, full, or left by their reader."""

import os
import sys
from collections.abc import Iterable
from typing import TextIO


def buffer_output() -> None:
    """Buffers standard output. Under PYTHONUNBUFFERED, a full disk would drop text without an error."""
    if sys.stdout is sys.__stdout__ and (given := sys.__stdout__) is not None:
        sys.stdout = os.fdopen(given.fileno(), "w", 1, given.encoding, "backslashreplace", closefd=False)


def write_output(pieces: Iterable[bytes] = ()) -> None:
    """Writes to standard output and flushes it. Raises OSError, unless the reader has merely left."""
    if sys.stdout is None:
        return
    try:
        sys.stdout.flush()
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.buffer.flush()
    except OSError as error:
        _discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise OSError(f"Standard output cannot be written: {error.strerror}.") from error


def write_error(text: str) -> None:
    """Writes a line to standard error. A failure neither stops the run nor changes its exit status."""
    if sys.stderr is None:  # It was closed, and print would fall back on standard output.
        return
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Sends the rest to /dev/null. Were Python's last flush to fail as well, the exit status would be 120."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
