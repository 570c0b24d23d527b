"""Our own CSV, out and in: the columns of `report --format csv`, and those that place a row in history."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fusewatch.app.tables.formats import (
    METRIC_COLUMNS,
    METRIC_FIELDS,
    ROW_FIELDS,
    RUN_FIELDS,
    csv_text,
    row_values,
    without_formula_guard,
)
from fusewatch.app.transfer.cells import Numbers, refuse_rounded
from fusewatch.app.transfer.source import Settings, Sheet, Source
from fusewatch.app.transfer.storing import Store, difference
from fusewatch.db.database import Snapshot
from fusewatch.db.document import Comparison, Run
from fusewatch.db.document.comparison import IMPORTED
from fusewatch.db.document.metrics import COSTS, MetricChange

REQUIRED = ("run", "id", "case", "rate_new", "rate_old", "speed", "accuracy")
_ROW_FIELDS = (
    *ROW_FIELDS,
    *("between", "position", "shapes", "phase", "doubt", "unmeasured", "excused"),
    *(f"{side}.{field}" for field in ("model_id", "variant_id") for side in ("new", "old")),
)
_RUN_FIELDS = (
    *RUN_FIELDS,
    "machine.device",
    "machine.instruction_sets",
    "kind",
    "started_at",
    "commit",
    "zoo",
    "filter",
)
_COLUMNS = {field.replace(".", "_"): field for field in _ROW_FIELDS + _RUN_FIELDS} | dict(
    zip(METRIC_COLUMNS, METRIC_COLUMNS, strict=True)
)
_JSON_COLUMNS = ("shapes", "machine_instruction_sets", "custom_metrics")
_HASH_COLUMNS = ("id", "commit", "new_commit", "old_commit", "new_build", "old_build")
_DECIMAL_COLUMNS = [
    column
    for column in _COLUMNS
    if column.startswith("rate_") or column.endswith(("_pct", "_ms", "_s", "_mb", "_old", "_new"))
]
ROWS_HELD = 10_000

# By the ids of run and row, the line that first had them, and its row.
_Lines = dict[tuple[str, str], tuple[int, Comparison]]


class _CustomChange(MetricChange):
    gates: bool = False


_CUSTOM = TypeAdapter(dict[str, _CustomChange])


def write_csv(snapshot: Snapshot) -> Iterator[str]:
    yield csv_text([_COLUMNS])
    for run, _ in snapshot.runs:
        yield csv_text(map(_cell, values) for values in row_values(run, _ROW_FIELDS, _RUN_FIELDS))


def _cell(value: Any) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value) if value else None
    # With its T and its offset, a spreadsheet keeps a time as text and does not round it.
    return value.isoformat() if hasattr(value, "isoformat") else value


def store_csv(sheet: Sheet, settings: Settings, store: Store) -> None:
    source = sheet.source
    # We write commas and points, and a spreadsheet that changes the one changes the other.
    numbers = Numbers(source, "number", settings.decimal or ("point" if sheet.separator == "," else None))
    if sheet.separator != ",":
        for line, cells in sheet.rows(_DECIMAL_COLUMNS):
            for cell in filter(None, cells.values()):
                numbers.see(line, cell)
        numbers.settle()
    held: dict[str, Run] = {}
    lines: _Lines = {}
    for line, cells in sheet.rows(_COLUMNS):
        run, row = _read_row(source, line, cells, numbers)
        first_line, first = lines.setdefault((run.run, row.id), (line, row))
        if first is row:
            row.machine = run.machine
            row.threads = run.threads
            held.setdefault(run.run, run).rows.append(row)
        elif difference(row, first):
            raise source.error(f"line {first_line} has the same run and id, with other values.", line)
        if len(lines) == ROWS_HELD:
            _store_held(source, held, lines, store)
            held, lines = {}, {}
    _store_held(source, held, lines, store)


def _read_row(source: Source, line: int, cells: dict[str, str], numbers: Numbers) -> tuple[Run, Comparison]:
    of_run: dict[str, Any] = {}
    of_row: dict[str, Any] = {"position": line}
    for column, cell in cells.items():
        if cell:
            *parents, name = (field := _COLUMNS[column]).split(".")
            record = of_run if field in _RUN_FIELDS else of_row
            record = record.setdefault(parents[0], {}) if parents else record
            record[name] = _value(source, line, column, cell, numbers)
    if "gate" in cells:
        of_row["gate"] = cells["gate"].split()
    try:
        row = Comparison.model_validate(of_row)
        changes = {
            metric.name: MetricChange(unit=metric.unit, **own)
            for metric in COSTS
            if (
                own := {
                    key: of_row[name] for key in METRIC_FIELDS if (name := f"{metric.name}_{key}") in of_row
                }
            )
        }
        for name, custom in _CUSTOM.validate_python(of_row.get("custom_metrics", {})).items():
            changes[name] = MetricChange(**custom.model_dump(exclude={"gates"}))
            row.gate += [name] * custom.gates
        if changes:
            row.add_costs(changes)
        return Run.model_validate(of_run), row
    except ValidationError as error:
        raise source.error(error, line) from error


def _value(source: Source, line: int, column: str, cell: str, numbers: Numbers) -> object:
    if column in _DECIMAL_COLUMNS:
        return numbers.read(line, cell)
    if column in _HASH_COLUMNS:
        refuse_rounded(source, line, column, cell)
    try:
        return json.loads(cell) if column in _JSON_COLUMNS else without_formula_guard(cell)
    except (ValueError, RecursionError) as error:
        raise source.error(f"{column} is not JSON.", line) from error


def _store_held(source: Source, held: dict[str, Run], lines: _Lines, store: Store) -> None:
    for read in held.values():
        # The stored run knows more of itself than a sheet can say.
        stored = store.transaction.stored_run(read.run)
        run = stored.model_copy(update={"rows": read.rows, "paired": read.paired}) if stored else read
        if not stored and run.kind != "import" and any(row.new.build == IMPORTED for row in run.rows):
            raise source.error(
                "it is the report of an imported run, and lacks the date that would place it in history. "
                "Import `report --format json` or an export."
            )
        if not stored:
            run.threads = min((row.threads for row in run.rows if row.threads), default=None)
        for row in run.rows:
            row.threads = None if row.threads == run.threads else row.threads
            row.machine = None if row.machine and row.machine.kind == run.machine.kind else row.machine
        _store_run(source, run, lines, store)


def _store_run(source: Source, run: Run, lines: _Lines, store: Store) -> None:
    store.add(run, lambda row: source.place(lines[run.run, (row or run.rows[0]).id][0]))
