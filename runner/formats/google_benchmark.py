"""Reads Google Benchmark's JSON, which iree-benchmark-module writes too."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import ConfigDict

from fusewatch.db.document.metrics import CPU_TIME, METRICS, PEAK_MEMORY
from fusewatch.db.errors import InputError
from fusewatch.runner.formats.directions import Directions
from fusewatch.runner.formats.format import (
    Foreign,
    Format,
    Message,
    Stamp,
    Text,
    limit_rows,
    reading_of,
    text_at,
    validated,
)
from fusewatch.runner.formats.reading import Reading
from fusewatch.runner.formats.units import MAX_VALUE, main_value, named_value, unit_named

# Numbers that are no user's counters. The last two grow with the count of iterations.
_BOOKKEEPING = {"threads", "iterations", "total_allocated_bytes", "net_heap_growth"}
_RATE_COUNTER = re.compile(r"(per_sec(ond)?|/s(ec)?)$", re.IGNORECASE)
# Before 1.5, only its name told an aggregate.
_OLD_AGGREGATE = re.compile(r"(.+)_(mean|median|stddev|BigO|RMS)")


class _Row(Foreign):
    model_config = ConfigDict(extra="allow")

    name: Text
    run_name: Text = ""
    run_type: str = ""
    family_index: int = 0
    per_family_instance_index: int = 0
    repetitions: int = 1
    repetition_index: int | None = None
    aggregate_name: str = ""
    real_time: float | None = None
    cpu_time: float | None = None
    time_unit: Text = "ns"
    error_occurred: bool = False
    error_message: Message = ""
    skipped: bool = False
    skip_message: Message = ""
    allocs_per_iter: float | None = None
    max_bytes_used: float | None = None


def _recognises(document: Any) -> bool:
    return (
        isinstance(document, dict) and "context" in document and isinstance(document.get("benchmarks"), list)
    )


def _read(document: dict[str, Any], directions: Directions) -> list[Reading]:
    limit_rows(document["benchmarks"])
    families: dict[tuple[str, int, int], list[_Row]] = {}
    for number, content in enumerate(document["benchmarks"], 1):
        row = validated(_Row, content, f"benchmark {number}")
        if not row.run_type and (old := _OLD_AGGREGATE.fullmatch(row.name)):
            row.run_name, row.aggregate_name = old.groups()
        # A fit of complexity is about a whole family, and is no time.
        if row.aggregate_name not in ("BigO", "RMS"):
            key = row.run_name or row.name, row.family_index, row.per_family_instance_index
            families.setdefault(key, []).append(row)
    return [_reading(name, own, directions) for (name, *_), rows in families.items() for own in _apart(rows)]


def _apart(namesakes: list[_Row]) -> list[list[_Row]]:
    """Rows are one benchmark only as far as the tool calls them repetitions."""
    # Before 1.5 they had no index, and only their aggregates told.
    are_repeated = any(row.aggregate_name or row.repetitions > 1 for row in namesakes)
    seen: Counter[tuple[str, int | None]] = Counter()
    benchmarks: dict[int, list[_Row]] = {}
    for row in namesakes:
        role = row.aggregate_name, row.repetition_index
        benchmarks.setdefault(seen[role], []).append(row)
        if not (are_repeated and role == ("", None)):
            seen[role] += 1
    return list(benchmarks.values())


def _reading(name: str, rows: list[_Row], directions: Directions) -> Reading:
    if failed := next((row for row in rows if row.error_occurred), None):
        return Reading(name, error=failed.error_message or "it reported an error.")
    if skipped := next((row for row in rows if row.skipped), None):
        return Reading(name, error=skipped.skip_message or "it was skipped.", is_skipped=True)
    for aggregate in ("", "median", "mean"):
        if chosen := [row for row in rows if row.aggregate_name == aggregate]:
            return reading_of(name, (value for row in chosen for value in _values(row, directions)))
    return Reading(name, error="it has no repetition, median or mean.")


def _values(row: _Row, directions: Directions) -> Iterator[tuple[str, float]]:
    if unit_named(row.time_unit).kind != "time":
        raise InputError(f"its time_unit {row.time_unit!r} is none of ns, us, ms and s.")
    if row.real_time is None:
        raise InputError("it has no real_time.")
    # With UseManualTime, this is the benchmark's own time.
    yield main_value(row.real_time, row.time_unit)
    if row.cpu_time is not None:
        yield named_value(CPU_TIME.name, row.cpu_time, row.time_unit)
    if row.max_bytes_used:
        yield named_value(PEAK_MEMORY.name, row.max_bytes_used, "bytes")
    if row.allocs_per_iter is not None:
        yield named_value("allocations", row.allocs_per_iter, "per call", "lower")
    for label, value in (row.model_extra or {}).items():
        is_counter = type(value) in (int, float) and label not in _BOOKKEEPING and label.isprintable()
        if not (is_counter and label and 0 <= value <= MAX_VALUE):
            continue
        # One that counts per second only repeats the rate, so it is read on request.
        is_rate = _RATE_COUNTER.search(label)
        if better := directions.named([label], "") if is_rate else directions.of([label], "", label):
            # A counter has no unit, so it cannot stand for one of our metrics.
            yield named_value(f"{label} counter" if label in METRICS else label, value, "", better)


GOOGLE_BENCHMARK = Format(
    "Google Benchmark's JSON (--benchmark_format=json)",
    _recognises,
    _read,
    lambda document: Stamp(date=text_at(document, "context", "date")),
)
