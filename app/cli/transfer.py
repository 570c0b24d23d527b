"""The commands that move data in and out."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from fusewatch.app.cli import options


def import_files(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            help="An export, a result document, comments of MIGraphX's bot, or CSV with the columns "
            "case, rate, commit and date.",
            show_default=False,
        ),
    ],
    threshold: Annotated[
        str, Option("--threshold", metavar="PERCENT", help="The smallest diff that matters in a bot's table.")
    ] = "3",
    decimal: Annotated[
        Literal["point", "comma"] | None,
        Option("--decimal", case_sensitive=False, help="The decimal mark, where a column leaves it open."),
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None,
        Option(
            "--date-order", case_sensitive=False, help="How to read 01/02/24, where a column leaves it open."
        ),
    ] = None,
    keep_stored: Annotated[
        bool, Option("--keep-stored", help="Leave out rows that contradict stored ones, and import the rest.")
    ] = False,
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Store results and history from files: all of them, or nothing."""
    from fusewatch.app.tables.output import print_text
    from fusewatch.app.tables.text import inert
    from fusewatch.app.transfer import importing
    from fusewatch.app.transfer.source import Settings
    from fusewatch.db import Database
    from fusewatch.runner.config.loading import validate_config

    threshold_pct = validate_config({"threshold": threshold}, "The command line").threshold
    with Database(db) as database:
        tally = importing.import_files(
            database, files, Settings(threshold_pct, decimal, date_order, keep_stored)
        )
    print_text(inert(str(tally)) + "\n")


def export(
    format: Annotated[
        Literal["jsonl", "json", "csv"] | None,
        Option(
            "--format",
            case_sensitive=False,
            help="JSON Lines, which json means too, loses nothing.",
            show_default="csv for a FILE that ends so, else jsonl",
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", show_default="standard output")
    ] = None,
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Write out everything that is stored."""
    from fusewatch.app.transfer import exporting
    from fusewatch.db import Database

    as_csv = format == "csv" if format else output is not None and output.suffix.lower() == ".csv"
    with Database(db, create=False) as database:
        exporting.export(database, "csv" if as_csv else "jsonl", None if output == Path("-") else output)
