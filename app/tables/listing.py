"""A plain list, such as a zoo's cases, in the four formats."""

import json
from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from fusewatch.app.tables.formats import Format, csv_text
from fusewatch.app.tables.terminal import print_document, print_text, printable
from fusewatch.app.tables.text import UNKNOWN, cell, one_line


def print_listing(
    key: str, columns: list[str], entries: Sequence[Mapping[str, object]], format: Format
) -> None:
    """Prints the entries' columns. `key` names the list in the JSON document."""
    values = [[entry[column] for column in columns] for entry in entries]
    heading = ["CPU" if column == "cpu" else column.replace("_", " ").capitalize() for column in columns]
    cells = [[UNKNOWN if value is None else one_line(str(value)) for value in line] for line in values]
    match format:
        case "json":
            print_document(json.dumps({key: entries}, indent=2) + "\n")
        case "csv":
            print_document(csv_text([columns, *values]))
        case "markdown":
            lines = [heading, [":--"] * len(columns), *([*map(cell, line)] for line in cells)]
            print_document(f"| {' | '.join(line)} |\n" for line in lines)
        case "table":
            print_text(aligned([heading, *cells]))


def aligned(lines: list[list[str]]) -> str:
    """Pads the cells into columns. Unlike a Rich table, it never cuts or wraps a path to be copied."""
    lines = [[*map(printable, line)] for line in lines]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    padded = (
        [text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)]
        for line in lines
    )
    return "".join("  ".join(line).rstrip() + "\n" for line in padded)
