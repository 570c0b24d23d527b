"""Imports files, whose forms are told apart by their content, and exports all that is stored."""

import fcntl
import logging
import re
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

from fusewatch.app.tables.terminal import print_document
from fusewatch.app.transfer import asv_results, bot_comments, history_csv, json_lines, own_csv
from fusewatch.app.transfer.action_history import is_action_history, store_action_history
from fusewatch.app.transfer.bot_comments import AccuracyTable, RateTable, store_tables
from fusewatch.app.transfer.history_csv import store_history
from fusewatch.app.transfer.json_lines import write_export
from fusewatch.app.transfer.own_csv import write_csv
from fusewatch.app.transfer.source import HEADER_WITHIN_LINES, Settings, Source, find_sheet, quoted
from fusewatch.app.transfer.storing import Store, Tally
from fusewatch.app.transfer.tool_results import store_results
from fusewatch.db import Database
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.metrics import RATE
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.formats.directions import Directions
from fusewatch.runner.formats.format import MAX_CHARS
from fusewatch.runner.formats.results import accepted_formats, advice_on
from fusewatch.runner.processes.folders import locked

log = logging.getLogger(__name__)

OPENING_LENGTH = 4096

SQLITE_OPENING = b"SQLite format 3\0"


def import_files(database: Database, paths: Sequence[Path], settings: Settings) -> Tally:
    directions = Directions(settings.better)
    try:
        sources = [Source(file) for path in paths for file in _files_at(path)]
        with database.importing() as transaction:
            store = Store(transaction, settings.keep_stored)
            tables = [
                table for source in sources for table in _import_file(source, settings, directions, store)
            ]
            directions.settle()
            store_tables(tables, settings.threshold_pct or RATE.threshold_pct, store)
    except InputError as error:
        raise InputError(f"{error} Nothing was imported.") from error
    if unknown := directions.unknown_names:
        log.warning(f"--better names nothing that needed a direction: {quoted(', '.join(unknown))}.")
    return store.tally


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [] if asv_results.is_description(path) else [path]
    if not (files := asv_results.result_files(path)):
        raise InputError(f"{path}: it is a folder, and holds no results of asv. Name the files in it.")
    return files


def _import_file(
    source: Source, settings: Settings, directions: Directions, store: Store
) -> list[RateTable | AccuracyTable]:
    """Returns a bot's tables instead of storing them, since their other half may be in the next file."""
    opening = source.start(OPENING_LENGTH).lstrip()
    if not opening and source.size < OPENING_LENGTH:
        raise source.error("it is empty.")
    if json_lines.is_export(opening):
        json_lines.store_export(source, store)
    elif json_lines.is_document(opening):
        json_lines.store_document(source, store)
    elif is_action_history(opening):
        store_action_history(source, settings, directions, store)
    elif asv_results.is_asv(opening):
        asv_results.store_asv(source, settings, directions, store)
    elif re.match(r"\{|\[\s*[{\]]", opening):
        _import_json(source, settings, directions, store)
    elif (sheet := find_sheet(source, own_csv.REQUIRED)) and set(own_csv.REQUIRED) <= set(sheet.columns):
        own_csv.store_csv(sheet, settings, store)
    elif sheet := history_csv.find_history(source, settings):
        store_history(
            source, history_csv.read_history(sheet, settings, directions), settings.threshold_pct, store
        )
    elif not store_results(source, settings, directions, store):
        if source.size <= bot_comments.MAX_BYTES and (tables := bot_comments.read_comment(source, settings)):
            return tables
        raise _unknown(source)
    return []


def _import_json(source: Source, settings: Settings, directions: Directions, store: Store) -> None:
    # A result document whose keys were sorted or written by hand.
    if source.size <= MAX_CHARS and store_results(source, settings, directions, store):
        return
    if not source.start(OPENING_LENGTH).lstrip().startswith("{") or not any(
        re.search(r'"(rows|paired)"\s*:', line) for line in source.lines(json_lines.MAX_RUN_BYTES)
    ):
        source.check_size(MAX_CHARS, "a tool's results")
        raise _unknown(source)
    json_lines.store_document(source, store)


def _unknown(source: Source) -> InputError:
    return source.error(
        f"it is in no form that can be imported. {advice_on(source.start(MAX_CHARS))}These are:\n"
        f"  Results of one commit: {accepted_formats()}.\n"
        "  Histories: github-action-benchmark's data.js; asv's results; CSV with a rate or a time and the "
        f"columns case, commit and date, named within {HEADER_WITHIN_LINES} lines.\n"
        "  An export or JSON result as Fusewatch wrote it, "
        f"or up to {bot_comments.MAX_BYTES // 2**20} MiB of comments by MIGraphX's bot."
    )


def export(database: Database, format: Literal["jsonl", "csv"], path: Path | None) -> None:
    with database.snapshot() as snapshot:
        pieces = write_csv(snapshot) if format == "csv" else write_export(snapshot)
        if path is None:
            print_document(pieces)
        else:
            save(pieces, path)


def save(pieces: Iterable[str], path: Path) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"-o needs a file in a folder that exists, which {path} is not.")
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
    stem = f".fusewatch-export-{fingerprint(path.name)}"
    for left in path.parent.glob(f"{stem}-*"):
        # One that nobody holds is from an export that was killed.
        with suppress(OSError), locked(left, fcntl.LOCK_SH | fcntl.LOCK_NB):
            left.unlink()
    partial = path.with_name(f"{stem}-{secrets.token_hex(4)}")
    try:
        with partial.open("xb") as output:
            fcntl.flock(output, fcntl.LOCK_EX)
            _write(pieces, output)
            output.flush()
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write(pieces: Iterable[str], output: BinaryIO) -> None:
    output.writelines(piece.encode() for piece in pieces)
