"""Prints a run in one of the four formats."""

from typing import Literal

from fusewatch.app.tables.markdown import render_markdown
from fusewatch.app.tables.output import print_document, print_text
from fusewatch.app.tables.report import build_report
from fusewatch.app.tables.spreadsheet import render_csv
from fusewatch.app.tables.terminal import render_terminal
from fusewatch.db.document import Run

Format = Literal["table", "markdown", "json", "csv"]


def print_run(run: Run, format: Format) -> None:
    match format:
        case "table":
            print_text(render_terminal(build_report(run)))
        case "markdown":
            print_document(render_markdown(build_report(run)))
        case "json":
            print_document(run.model_dump_json(indent=2) + "\n")
        case "csv":
            print_document(render_csv(run))
