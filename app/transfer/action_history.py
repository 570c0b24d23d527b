"""Imports data.js, in which github-action-benchmark keeps the history of its suites."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from fusewatch.app.transfer.cells import read_commit, read_moment
from fusewatch.app.transfer.imported_runs import Measurement, case_name, row_of, store_measurement
from fusewatch.app.transfer.source import Settings, Source, quoted
from fusewatch.app.transfer.storing import Store
from fusewatch.db.document.base import Items
from fusewatch.db.errors import InputError
from fusewatch.runner.formats.directions import Directions
from fusewatch.runner.formats.format import (
    MAX_ROWS,
    Foreign,
    Message,
    Text,
    joined,
    printable,
    reading_of,
    validated,
)
from fusewatch.runner.formats.reading import Better, Reading
from fusewatch.runner.formats.units import main_value, unit_named

OPENING = "window.BENCHMARK_DATA"
MAX_BYTES = 128 * 2**20
MAX_RESULTS = 1_000_000
MAX_TITLE_CHARS = 200
# The action's name for a suite that was given none.
_UNNAMED = "Benchmark"
_CUSTOM_TOOLS: dict[str, Better] = {"customBiggerIsBetter": "higher", "customSmallerIsBetter": "lower"}


class _Commit(Foreign):
    id: Text
    message: str = ""


class _Bench(Foreign):
    name: Text
    unit: str = ""
    value: float | None

    @property
    def own_unit(self) -> str:
        # A Go benchmark's further values follow its unit, behind tabs. Each has an entry of its own too.
        return printable(self.unit.partition("\t")[0][:MAX_TITLE_CHARS])


class _Entry(Foreign):
    commit: _Commit
    date: int
    tool: Message = ""
    benches: Annotated[Items[_Bench], Field(max_length=MAX_ROWS)]


class _Data(Foreign):
    entries: dict[Text, Items[dict[str, Any]]]


def is_action_history(opening: str) -> bool:
    return opening.startswith(OPENING) or (opening[:1] == "{" and '"lastUpdate"' in opening[:200])


def store_action_history(source: Source, settings: Settings, directions: Directions, store: Store) -> None:
    source.check_size(MAX_BYTES, "data.js")
    text = source.start(source.size)
    if text.count('"value"') > MAX_RESULTS:
        raise source.error(f"it has more than the limit of {MAX_RESULTS:,} results.")
    suites = validated(_Data, source.parsed(text[max(text.find("{"), 0) :].rstrip("; \t\n")), source.place())
    entries = [
        (suite, validated(_Entry, entry, f"{source.place()}, entry {number} of {quoted(suite)}"))
        for suite, own in suites.entries.items()
        for number, entry in enumerate(own, 1)
    ]
    if not entries:
        raise source.error("it lists no benchmark.")
    units: defaultdict[str, set[str]] = defaultdict(set)
    for suite, entry in entries:
        units[suite].update(unit_named(bench.own_unit).name for bench in entry.benches)
    for suite, entry in sorted(entries, key=lambda each: each[1].date):
        prefix, is_mixed = None if suite == _UNNAMED else suite, len(units[suite]) > 1
        with source.placing_errors():
            readings = joined(
                Reading(bench.name, error="its value is null.")
                if bench.value is None
                else reading_of(bench.name, _value(bench, bench.value, entry.tool, is_mixed, directions))
                for bench in entry.benches
            )
        store_measurement(
            _measurement(source, prefix, entry, readings, settings), settings.threshold_pct, store
        )


def _measurement(
    source: Source, suite: str | None, entry: _Entry, readings: list[Reading], settings: Settings
) -> Measurement:
    commit = read_commit(source, None, entry.commit.id)
    rows = [
        row_of(case_name(source, settings.suite, suite, each.name), each, commit, settings.threshold_pct)
        for each in readings
    ]
    title = printable(entry.commit.message.partition("\n")[0][:MAX_TITLE_CHARS])
    moment = read_moment(source, str(entry.date // 1000), None)
    return Measurement(source, commit, moment, settings.machine, rows, title or None)


def _value(
    bench: _Bench, value: float, tool: str, is_mixed: bool, directions: Directions
) -> Iterator[tuple[str, float]]:
    """The action takes one direction for a suite, so in one of several units it may not be meant for all."""
    unit, better = bench.own_unit, _CUSTOM_TOOLS.get(tool)
    by_unit = unit_named(unit).better
    if not (better and by_unit and better != by_unit):
        # Such as Go's B/op and allocs/op.
        usual: Better | None = "lower" if tool == "go" and unit.endswith("/op") else better
        better = directions.of([bench.name], unit, usual=usual)
    elif named := directions.named([bench.name], unit):
        better = named
    elif is_mixed and by_unit == "higher":
        raise InputError(
            f"its suite says that lower is better, and its unit that higher is. "
            f"Say which, as in --better {unit}=higher."
        )
    elif is_mixed:
        better = by_unit
    yield main_value(value, unit, better)
