"""A run as Markdown or CSV, and printing it in one of the four formats."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, filterfalse
from operator import attrgetter
from typing import Literal

from fusewatch.app.tables.report import COSTS_TITLE, FIGURE_COLUMNS, Finding, Report, Row, Table, build_report
from fusewatch.app.tables.terminal import print_document, print_text, render_terminal
from fusewatch.app.tables.text import UNKNOWN, capitalised, cell, code_block, log_tail, one_line, prose
from fusewatch.db.document import Comparison, Run
from fusewatch.db.document.metrics import (
    COSTS,
    DEVICE_MEMORY,
    PEAK_MEMORY,
    RATE,
    TAIL_LATENCY,
    Metric,
    is_custom,
)

RATES_HEAD = (
    f"| Test | {' | '.join(FIGURE_COLUMNS)} | Compare |\n| :-- |{' --: |' * len(FIGURE_COLUMNS)} :-- |"
)
# Device memory shares the cell of peak memory, since a column of its own would be empty on a CPU.
_WITH_A_COLUMN = [metric for metric in COSTS if metric is not DEVICE_MEMORY]
_METRIC_COLUMNS = ["Median call, ms", *(f"{capitalised(each.label)}, {each.unit}" for each in _WITH_A_COLUMN)]
METRICS_HEAD = f"| Test | {' | '.join(_METRIC_COLUMNS)} |\n| :-- |{' --: |' * len(_METRIC_COLUMNS)}"
METRICS_KEY = "Each cell reads old → new. The median call is p50, and the tail latency p99."

RUN_FIELDS = ("run", "complete", "paired", "threads", "machine.cpu")
_SIDE_FIELDS = ("variant", "build", "runtime", "commit", "p50_ms", "p95_ms", "compile_s", "peak_memory_mb")
ROW_FIELDS = (
    *("case", "batch", "precision", "rate_new", "rate_old", "diff_pct", "low_pct", "high_pct"),
    *("threshold_pct", "speed", "accuracy", "verdict", "message"),
    *(f"{side}.{field}" for field in _SIDE_FIELDS for side in ("new", "old")),
    *("id", "reproduce", "accepted"),
)
METRIC_FIELDS = ("old", "new", "diff_pct", "low_pct", "high_pct", "threshold_pct", "verdict")
METRIC_COLUMNS = (
    "gate",
    "identical",
    *(f"{metric.name}_{key}" for metric in COSTS for key in METRIC_FIELDS),
    "benchmark",
    "custom_metrics",
)
# Text that has the guard's apostrophe of its own gets one more, so that taking one off is always right.
_FORMULA = re.compile(r"'*[=+\-@]")

Format = Literal["table", "markdown", "json", "csv"]


def render_markdown(report: Report) -> str:
    blocks = [f"## {prose(report.title)}", _bullets(report.setting)]
    blocks += [f"> {prose(caution)}" for caution in report.cautions]
    for table in report.tables:
        blocks += _table(table)
    if report.findings:
        blocks.append("### Flagged rows")
    for finding in report.findings:
        blocks += _finding(finding)
    for title, lines in (
        (COSTS_TITLE, report.costs),
        ("Notes", report.notes),
        ("Summary", report.summary),
    ):
        if lines:
            blocks += [f"### {title}", _bullets(lines)]
    blocks.append(f"**Verdict: {report.verdict}**: {report.verdict_reason}")
    return "\n\n".join(block for block in blocks if block) + "\n"


def _table(table: Table) -> list[str]:
    lines = [line for row in table.rows if (line := metrics_line(row.label, row.comparison))]
    return [
        f"### {prose(table.title)}",
        _bullets([f"new: {table.new}", f"old: {table.old}", table.units]),
        "\n".join([RATES_HEAD, *(rates_line(row.test, row) for row in table.rows)]),
        "\n".join(f"- {row.tolerance.mark} {prose(tolerance_line(row.label, row))}" for row in table.rows),
        "\n".join([METRICS_HEAD, *lines, "", METRICS_KEY]) if lines else "",
    ]


def rates_line(name: str, row: Row) -> str:
    figures = row.figures if row.comparison.main_metric == RATE.name else map(cell, row.figures)
    return f"| {' | '.join([cell(name), *figures, str(row.compare)])} |"


def metrics_line(name: str, row: Comparison) -> str | None:
    """Returns the row's line in the table of metrics, if it has more of them than its sides' results hold."""
    if not any(metric.name in row.own_metrics for metric in COSTS):
        return None
    metrics, changed = row.metrics, row.changed_costs

    def figures_of(metric: Metric) -> str:
        change = metrics.get(metric.name)
        figures = _old_to_new(metric, change.old, change.new) if change else UNKNOWN
        return f"**{figures}** {change.verdict}" if change and metric.name in changed else figures

    cells = [_old_to_new(TAIL_LATENCY, row.old.p50_ms, row.new.p50_ms)]
    for metric in _WITH_A_COLUMN:
        has_device = metric is PEAK_MEMORY and DEVICE_MEMORY.name in metrics
        cells.append(figures_of(metric) + f"; on the device {figures_of(DEVICE_MEMORY)}" * has_device)
    return f"| {' | '.join([cell(name), *cells])} |"


def _old_to_new(metric: Metric, *values: float | None) -> str:
    if values == (None, None):
        return UNKNOWN
    return " → ".join(UNKNOWN if value is None else metric.spell(value) for value in values)


def tolerance_line(name: str, row: Row) -> str:
    """Returns a row's accuracy as one line, not yet escaped."""
    return f"{name}: {row.tolerance.word}: {row.tolerance_sentence}"


def _finding(finding: Finding) -> list[str]:
    heading = f"#### {finding.status.mark} {prose(f'{finding.label}: {finding.status.word}')}"
    return [heading, _bullets(finding.reasons), *evidence(finding)]


def evidence(finding: Finding) -> list[str]:
    """Returns the blocks below a finding's reasons."""
    blocks = [code_block(finding.region, "diff")] if finding.region else []
    for log in finding.logs:
        blocks += [f"End of the {log.side} side's log:", code_block(log_tail(log.content), "text")]
    if finding.workaround:
        blocks += ["Work around it:", code_block(finding.workaround, "python")]
    if finding.reproduce:
        blocks += ["Reproduce:", code_block([finding.reproduce], "sh")]
    for purpose, command in finding.next_steps.items():
        blocks += [f"{purpose}:", code_block([command], "sh")]
    return blocks


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {prose(line)}" for line in lines)


def render_csv(run: Run) -> str:
    heading = [field.replace(".", "_") for field in ROW_FIELDS + RUN_FIELDS]
    return csv_text([[*heading, *METRIC_COLUMNS], *row_values(run, ROW_FIELDS, RUN_FIELDS)])


def row_values(run: Run, row_fields: Sequence[str], run_fields: Sequence[str]) -> Iterator[Sequence[object]]:
    """Yields each row's fields, its run's as they were for that row, and then `METRIC_COLUMNS`."""
    of_row, of_run, of_change = (attrgetter(*each) for each in (row_fields, run_fields, METRIC_FIELDS))
    for row, machine in run.rows_with_machines():
        own = run.model_copy(update={"machine": machine, "threads": row.threads or run.threads})
        known = row.metrics if row.own_metrics or row.costs else {}
        changes = (known.get(metric.name) for metric in COSTS)
        metrics = chain.from_iterable(
            of_change(each) if each else [None] * len(METRIC_FIELDS) for each in changes
        )
        # Their names differ from row to row, and hold spaces.
        custom = {
            name: each.model_dump() | {"gates": name in row.gate}
            for name, each in known.items()
            if is_custom(name)
        }
        gate = " ".join(filterfalse(is_custom, row.gate))
        yield (
            *of_row(row),
            *of_run(own),
            gate,
            row.identical,
            *metrics,
            row.benchmark,
            json.dumps(custom) if custom else None,
        )


def csv_text(lines: Iterable[Iterable[object]]) -> str:
    sheet = io.StringIO()
    csv.writer(sheet, lineterminator="\n").writerows(
        [_no_formula(value) if isinstance(value, str) else value for value in line] for line in lines
    )
    return sheet.getvalue()


def _no_formula(value: str) -> str:
    line = one_line(value)
    return f"'{line}" if _FORMULA.match(line) else line


def without_formula_guard(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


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
