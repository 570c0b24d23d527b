"""Writes everything that is stored, to a file or to standard output."""

import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, Literal

from fusewatch.app.tables.output import print_document
from fusewatch.app.transfer.json_lines import write_export
from fusewatch.app.transfer.own_csv import write_csv
from fusewatch.db import Database
from fusewatch.db.errors import InputError, JobError

SQLITE_OPENING = b"SQLite format 3\0"


def export(database: Database, format: Literal["jsonl", "csv"], path: Path | None) -> None:
    with database.snapshot() as snapshot:
        pieces = write_csv(snapshot) if format == "csv" else write_export(snapshot)
        if path is None:
            print_document(pieces)
        elif path.is_dir() or not path.parent.is_dir():
            raise InputError(f"-o needs a file in a folder that exists, which {path} is not.")
        else:
            _save(pieces, path)


def _save(pieces: Iterable[str], path: Path) -> None:
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as device:
                _write(pieces, device)
        else:
            _replace_file(pieces, path.resolve())
    except OSError as error:
        raise JobError(f"{path} cannot be written: {error.strerror}.") from error


def _replace_file(pieces: Iterable[str], path: Path) -> None:
    """An export that fails leaves the one before it as it was."""
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(SQLITE_OPENING)) == SQLITE_OPENING:
                raise InputError(f"{path} is a database, and was not overwritten. Give -o another file.")
    partial = path.with_name(f".fusewatch-export-{secrets.token_hex(4)}")
    try:
        with partial.open("xb") as output:
            _write(pieces, output)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write(pieces: Iterable[str], output: BinaryIO) -> None:
    output.writelines(piece.encode() for piece in pieces)
