"""Imports the results of airspeed velocity: a file for each machine, commit and environment."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from fusewatch.app.transfer.cells import read_commit, read_moment, read_name
from fusewatch.app.transfer.imported_runs import Measurement, case_name, measured, row_of, store_measurement
from fusewatch.app.transfer.source import Settings, Source, quoted
from fusewatch.app.transfer.storing import Store
from fusewatch.db.document import Comparison
from fusewatch.db.document.base import Items
from fusewatch.db.document.metrics import PEAK_MEMORY
from fusewatch.db.errors import InputError
from fusewatch.runner.formats.directions import Directions
from fusewatch.runner.formats.format import (
    MAX_CHARS,
    MAX_ROWS,
    Foreign,
    Text,
    joined,
    limit_rows,
    reading_of,
    text_at,
    validated,
)
from fusewatch.runner.formats.reading import Reading
from fusewatch.runner.formats.units import main_value, named_value

BENCHMARKS, MACHINE = "benchmarks.json", "machine.json"
MAX_PARAMETERS = 100
# How asv tells the kind of a benchmark, by the name of its function.
_KIND = re.compile(r"(?:^|\.)_?(timeraw|time|peakmem|mem|track)[^.]*$", re.IGNORECASE)
_UNITS = {"timeraw": "seconds", "time": "seconds", "peakmem": "bytes", "mem": "bytes"}
# What asv writes for a benchmark that states none.
_NO_UNIT = "unit"


class _File(Foreign):
    version: Literal[2]
    commit_hash: Text
    env_name: Text
    # The commit's, in milliseconds.
    date: int
    result_columns: Items[str]
    results: dict[Text, list[Any]]


class _Result(Foreign):
    # One for each combination of the parameters. Null is a failure, and NaN a skip.
    result: Items[float | None] = []
    params: Annotated[Items[Items[Text]], Field(max_length=MAX_PARAMETERS)] = []
    # A hash of the benchmark's code.
    version: Text | None = None


def result_files(folder: Path) -> list[Path]:
    """Of asv's results folder, or of one machine's folder in it."""
    pattern = "*.json" if (folder / MACHINE).is_file() else "*/*.json"
    files = [path for path in folder.glob(pattern) if (path.parent / MACHINE).is_file()]
    return sorted(path for path in files if path.name != MACHINE)


def is_description(path: Path) -> bool:
    """Whether it is one of the two files without results, which a shell's pattern takes along."""
    if path.name == MACHINE:
        return (path.parent.parent / BENCHMARKS).is_file()
    return path.name == BENCHMARKS and any(path.parent.glob(f"*/{MACHINE}"))


def is_asv(opening: str) -> bool:
    return opening[:1] == "{" and '"commit_hash"' in opening and '"env_name"' in opening


def store_asv(source: Source, settings: Settings, directions: Directions, store: Store) -> None:
    source.check_size(MAX_CHARS, "asv's results")
    document = source.parsed(source.start(source.size))
    if document.get("version") == 1:
        raise source.error("it is from asv 0.4 or earlier. Run `asv update` first.")
    with source.placing_errors():
        limit_rows(document.get("results"))
    file = validated(_File, document, source.place())
    commit, environment = (
        read_commit(source, None, file.commit_hash),
        read_name(source, None, "env_name", file.env_name),
    )
    described = _descriptions(source.path.resolve().parent.parent / BENCHMARKS)
    rows: list[Comparison] = []
    for name, cells in file.results.items():
        content = {
            key: cell for key, cell in zip(file.result_columns, cells, strict=False) if cell is not None
        }
        result = validated(_Result, content, f"{source.place()}: {quoted(name)}")
        if len(rows) + math.prod(map(len, result.params)) > MAX_ROWS:
            raise source.error(f"it has more than the limit of {MAX_ROWS:,} rows.")
        with source.placing_errors():
            readings = measured(
                joined(_readings(name, result, text_at(described, name, "unit"), directions)), store
            )
        # As in asv, results of other code are not compared.
        model_id = result.version and f"asv:{result.version[:16]}"
        for each in readings:
            case = case_name(source, settings.suite, each.name)
            rows.append(row_of(case, each, commit, settings.threshold_pct, environment, model_id))
    machine = settings.machine or text_at(document, "params", "machine")
    machine = machine and read_name(source, None, "machine", machine)
    moment = read_moment(source, str(file.date // 1000), None)
    store_measurement(Measurement(source, commit, moment, machine, rows), settings.threshold_pct, store)


def _descriptions(path: Path) -> Any:
    return _parsed(path, path.stat().st_mtime_ns) if path.is_file() else None


@lru_cache(maxsize=1)
def _parsed(path: Path, _modified: int) -> Any:
    (source := Source(path)).check_size(MAX_CHARS, "asv's list of benchmarks")
    return source.parsed(source.start(source.size))


def _readings(name: str, result: _Result, unit: str | None, directions: Directions) -> Iterator[Reading]:
    names = [f"{name}({', '.join(each)})" if each else name for each in product(*result.params)]
    if result.result and len(result.result) != len(names):
        raise InputError(
            f"{quoted(name)} has {len(result.result):,} results for {len(names):,} sets of parameters."
        )
    kind = found[1].lower() if (found := _KIND.search(name)) else "track"
    unit = unit if unit and unit != _NO_UNIT else _UNITS.get(kind, "")
    for own, value in zip(names, result.result or [None] * len(names), strict=True):
        if value is None:
            yield Reading(own, error="asv has no result for it.")
        elif math.isnan(value):
            yield Reading(own, error="asv skipped it.", is_skipped=True)
        else:
            yield reading_of(own, _value(kind, [own, name], value, unit, directions))


def _value(
    kind: str, names: list[str], value: float, unit: str, directions: Directions
) -> Iterator[tuple[str, float]]:
    """`names` are the benchmark's with its parameters and without."""
    if kind == "peakmem":
        yield named_value(PEAK_MEMORY.name, value, unit)
    else:
        yield main_value(
            value, unit, directions.of(names, unit, names[-1], "lower" if kind == "mem" else None)
        )
