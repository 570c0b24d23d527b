"""Reads what pytest-benchmark writes with --benchmark-json or --benchmark-save."""

from typing import Any

from fusewatch.runner.formats.format import (
    Foreign,
    Format,
    Stamp,
    Text,
    limit_rows,
    reading_of,
    text_at,
    validated,
)
from fusewatch.runner.formats.reading import Reading
from fusewatch.runner.formats.units import main_value


class _Stats(Foreign):
    median: float


class _Benchmark(Foreign):
    fullname: Text
    stats: _Stats


def _recognises(document: Any) -> bool:
    return (
        isinstance(document, dict)
        and "machine_info" in document
        and isinstance(document.get("benchmarks"), list)
    )


def _read(document: dict[str, Any], _: object) -> list[Reading]:
    limit_rows(document["benchmarks"])
    numbered = enumerate(document["benchmarks"], 1)
    benchmarks = (validated(_Benchmark, each, f"benchmark {number}") for number, each in numbered)
    # Its times are seconds whatever unit its table shows. The mean would follow one interrupted round.
    return [reading_of(each.fullname, map(main_value, [each.stats.median], ["s"])) for each in benchmarks]


def _stamp(document: dict[str, Any]) -> Stamp:
    commit = text_at(document, "commit_info", "id")
    return Stamp(None if commit in ("unversioned", "unknown") else commit, text_at(document, "datetime"))


PYTEST_BENCHMARK = Format("pytest-benchmark's JSON (--benchmark-json)", _recognises, _read, _stamp)
