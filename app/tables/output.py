"""Writes to standard output, which may be a pipe that closes early, or take no UTF-8."""

import os
import sys
from collections.abc import Iterable


def printable(text: str, encoding: str | None = None) -> str:
    """With escapes for what the terminal's encoding lacks. Columns must be measured after this."""
    encoding = encoding or (sys.stdout.encoding if sys.stdout else "utf-8")
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_text(text: str) -> None:
    """For people, so in the terminal's encoding."""
    if sys.stdout:
        _write([printable(text).encode(sys.stdout.encoding)])


def print_document(document: str | Iterable[str]) -> None:
    """For other programs, so UTF-8 whatever the locale. A long one may come in pieces."""
    if sys.stdout:
        _write(piece.encode() for piece in ([document] if isinstance(document, str) else document))


def _write(pieces: Iterable[bytes]) -> None:
    try:
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python's last flush must not fail as well, or the exit status would be 120.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A broken pipe only means that the reader, `head` say, has seen enough.
        if not isinstance(error, BrokenPipeError):
            raise OSError(f"Standard output cannot be written: {error.strerror}.") from error
