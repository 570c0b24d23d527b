"""Imports data.js, in which github-action-benchmark keeps the history of its suites."""

from typing import Annotated, Any

from pydantic import Field

from fusewatch.app.transfer.cells import read_commit, read_moment
from fusewatch.app.transfer.imported_runs import Measurement, case_name, row_of, store_measurement
from fusewatch.app.transfer.source import Settings, Source, quoted
from fusewatch.app.transfer.storing import Store
from fusewatch.db.document.base import Items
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
# Such as Go's B/op and allocs/op. The action holds all of Go's units to be so, its rates too.
_LOWER_BY_DEFAULT = {"go"}


class _Commit(Foreign):
    id: Text
    message: str = ""


class _Bench(Foreign):
    name: Text
    unit: str = ""
    value: float | None


class _Entry(Foreign):
    commit: _Commit
    date: int
    tool: Message = ""
    benches: Annotated[Items[_Bench], Field(max_length=MAX_ROWS)]


class _Data(Foreign):
    entries: dict[Text, Items[dict[str, Any]]]


def is_action_history(opening: str) -> bool:
    return opening.startswith(OPENING) or (opening[:1] == "{" and '"lastUpdate"' in opening[:200])


def store_action_history(source: Source, settings: Settings, store: Store) -> None:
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
    for suite, entry in sorted(entries, key=lambda each: each[1].date):
        store_measurement(_measurement(source, suite, entry, settings), settings.threshold_pct, store)


def _measurement(source: Source, suite: str, entry: _Entry, settings: Settings) -> Measurement:
    commit = read_commit(source, None, entry.commit.id)
    prefix = settings.suite, None if suite == _UNNAMED else suite
    names = [case_name(source, *prefix, bench.name) for bench in entry.benches]
    with source.placing_errors():
        readings = joined(
            _reading(name, bench, entry.tool, settings.better)
            for name, bench in zip(names, entry.benches, strict=True)
        )
    rows = [row_of(each.name, each, commit, settings.threshold_pct) for each in readings]
    title = printable(entry.commit.message.partition("\n")[0][:MAX_TITLE_CHARS])
    moment = read_moment(source, str(entry.date // 1000), None)
    return Measurement(source, commit, moment, settings.machine, rows, title or None)


def _reading(name: str, bench: _Bench, tool: str, better: Better | None) -> Reading:
    if bench.value is None:
        return Reading(name, error="its value is null.")
    # A Go benchmark's further values follow its unit, behind tabs. Each has an entry of its own too.
    unit = printable(bench.unit.partition("\t")[0][:MAX_TITLE_CHARS])
    direction = _CUSTOM_TOOLS.get(tool) or unit_named(unit).better or better
    direction = direction or ("lower" if tool in _LOWER_BY_DEFAULT else None)
    return reading_of(name, map(main_value, [bench.value], [unit], [direction]))
