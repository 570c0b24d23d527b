"""A plain list, such as a zoo's cases, in the four formats, and the account of what `fuse` did."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len

from fusewatch.app.tables.formats import Format, csv_text
from fusewatch.app.tables.terminal import print_document, print_text, printable
from fusewatch.app.tables.text import UNKNOWN, cell, one_line

if TYPE_CHECKING:
    from fusewatch.runner.fusion import FusedModel, PassReport

MAX_REASONS = 3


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
            print_text(_aligned([heading, *cells]))


def _aligned(lines: list[list[str]]) -> str:
    """Pads the cells into columns. Unlike a Rich table, it never cuts or wraps a path to be copied."""
    lines = [[*map(printable, line)] for line in lines]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    padded = (
        [text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)]
        for line in lines
    )
    return "".join("  ".join(line).rstrip() + "\n" for line in padded)


def describe_fused(fused: "FusedModel", verbose: bool) -> str:
    before, after = fused.ops_before, fused.ops_after
    counts = [[one_line(op), str(before.get(op, 0)), str(after.get(op, 0))] for op in before | after]
    totals = ["All", str(sum(before.values())), str(sum(after.values()))]
    passes = [line for report in fused.passes for line in _pass_lines(report, verbose)]
    loading = [
        "import onnxruntime",
        "options = onnxruntime.SessionOptions()",
        "options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL",
        f"options.register_custom_ops_library({str(fused.library.absolute())!r})",
        f"session = onnxruntime.InferenceSession({str(fused.model.absolute())!r}, options)",
    ]
    table = _aligned([["Op", "fused", "fused-plus"], *counts, totals])
    return "\n".join([table, *passes, "", "Load it, on this kind of CPU, with:", "", *loading, ""])


def _pass_lines(report: "PassReport", verbose: bool) -> list[str]:
    if verbose:
        details = [*report.changes, *(f"declined {entry}" for entry in report.declined)]
    else:
        details = [f"declined {count}: {reason}" for reason, count in report.reasons.most_common(MAX_REASONS)]
    heading = f"{report.name}: {len(report.changes)} changed, {len(report.declined)} declined"
    return [heading, *(f"  {one_line(detail)}" for detail in details)]
