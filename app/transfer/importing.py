"""Tells the forms apart by their content, and imports the files of one call together."""

from collections.abc import Sequence
from pathlib import Path

from fusewatch.app.transfer import bot_comment, history_csv, json_lines, own_csv
from fusewatch.app.transfer.bot_comment import AccuracyTable, RateTable
from fusewatch.app.transfer.bot_runs import store_tables
from fusewatch.app.transfer.history_runs import store_history
from fusewatch.app.transfer.sheet import HEADER_WITHIN_LINES, find_sheet
from fusewatch.app.transfer.source import Settings, Source
from fusewatch.app.transfer.storing import Store, Tally
from fusewatch.db import Database
from fusewatch.db.errors import InputError

OPENING_LENGTH = 4096


def import_files(database: Database, paths: Sequence[Path], settings: Settings) -> Tally:
    try:
        sources = [Source(path) for path in paths]
        with database.importing() as transaction:
            store = Store(transaction, settings.keep_stored)
            tables = [table for source in sources for table in _import_file(source, settings, store)]
            store_tables(tables, settings.threshold_pct, store)
    except InputError as error:
        raise InputError(f"{error} Nothing was imported.") from error
    return store.tally


def _import_file(source: Source, settings: Settings, store: Store) -> list[RateTable | AccuracyTable]:
    """Returns a bot's tables instead of storing them, since their other half may be in the next file."""
    opening = source.start(OPENING_LENGTH).lstrip()
    if not opening and source.size < OPENING_LENGTH:
        raise source.error("it is empty.")
    if json_lines.is_export(opening):
        json_lines.store_export(source, store)
    elif opening.startswith("{"):
        json_lines.store_document(source, store)
    elif (sheet := find_sheet(source, own_csv.REQUIRED)) and set(own_csv.REQUIRED) <= set(sheet.columns):
        own_csv.store_csv(sheet, settings, store)
    elif sheet := find_sheet(source, history_csv.REQUIRED):
        store_history(source, history_csv.read_history(sheet, settings), store)
    elif source.size <= bot_comment.MAX_BYTES and (tables := bot_comment.read_comment(source, settings)):
        return tables
    else:
        raise source.error(
            "it is in no form that can be imported: an export or JSON result as Fusewatch wrote it, "
            f"CSV with the columns {', '.join(history_csv.REQUIRED)} "
            f"named within {HEADER_WITHIN_LINES} lines, "
            f"or up to {bot_comment.MAX_BYTES // 2**20} MiB of comments by MIGraphX's bot."
        )
    return []
