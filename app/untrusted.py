"""Checks a result document that anyone may have written: a pull request's file, or an upload."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from fusewatch.app.transfer.cells import MAX_RATE, MIN_RATE
from fusewatch.db.document import Comparison, Run

MAX_BYTES = 32 * 2**20
# Of the rows, and of every other list or object.
MAX_ITEMS = 10_000
MAX_CONTAINERS = 500_000
MAX_DEPTH = 16
# Figures beyond these overflow when they are divided, or fill a comment when they are written out.
MAX_INTEGER = 2**63
MAX_FIGURE = 1e18
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"

M = TypeVar("M", bound=BaseModel)


def parse_result(data: bytes, each_text: Callable[[str], str] = str) -> Run:
    """Raises ValueError with the cause. The verdict follows from the rows, whatever the document says."""
    return checked_run(parse_json(data, each_text))


def parse_json(data: bytes, each_text: Callable[[str], str] = str) -> Any:
    """Parses JSON that is within the limits, or raises ValueError with the cause."""
    # Counted before parsing, since two bytes of brackets become a hundred in memory.
    if data.count(b"[") + data.count(b"{") > MAX_CONTAINERS:
        raise ValueError(f"it has more than the limit of {MAX_CONTAINERS:,} opening brackets")
    try:
        document = from_json(data.decode("utf-8-sig"), allow_inf_nan=False)
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8, which JSON requires") from error
    except ValueError as error:
        cause = _TOO_DEEP if "recursion limit" in str(error) else f"it is not JSON ({error})"
        raise ValueError(cause) from error
    return _checked(document, each_text)


def _checked(value: Any, each_text: Callable[[str], str], depth: int = 1) -> Any:
    if isinstance(value, str):
        return each_text(value)
    if not isinstance(value, list | dict):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if len(value) > MAX_ITEMS:
        raise ValueError(f"it has {len(value):,} rows or items in one place, and the limit is {MAX_ITEMS:,}")
    if isinstance(value, list):
        return [_checked(item, each_text, depth + 1) for item in value]
    # Null means unknown, as a missing key does.
    return {
        each_text(key): _checked(item, each_text, depth + 1)
        for key, item in value.items()
        if item is not None
    }


def checked_run(document: Any) -> Run:
    if not isinstance(document, dict) or not isinstance(document.get("rows"), list):
        raise ValueError("it is no result document, since it has no list of `rows`")
    run = validated(Run, document | {"rows": []})
    for time in (run.started_at, run.finished_at):
        if time and not 1970 <= time.year < 9999:
            raise ValueError(f"its date in the year {time.year} is out of range")
    number = run.pull_request.number if run.pull_request else None
    planned = (shard.planned_rows for shard in run.shards)
    _check_sizes("the run", MAX_INTEGER, run.threads, run.shard_count, number, *planned)
    _check_thresholds("the run", run.compile_time_threshold_pct, run.peak_memory_threshold_pct)
    # One by one, so that the first fault ends the work.
    run.rows = [_row(fields, index) for index, fields in enumerate(document["rows"])]
    return run


def _row(fields: Any, index: int) -> Comparison:
    row, place = validated(Comparison, fields, "rows", index), f"rows.{index}"
    if any(rate and not MIN_RATE <= rate <= MAX_RATE for rate in (row.rate_old, row.rate_new)):
        raise ValueError(f"{place} has a rate outside {MIN_RATE:g} to {MAX_RATE:g}")
    _check_sizes(place, MAX_FIGURE, row.diff_pct, row.low_pct, row.high_pct)
    _check_thresholds(place, row.threshold_pct)
    for cost in row.costs:
        _check_sizes(place, MAX_FIGURE, cost.old, cost.new, cost.diff_pct, cost.low_pct, cost.high_pct)
    for each in row.own_metrics.values():
        _check_sizes(place, MAX_FIGURE, each.old, each.new, each.diff_pct, each.low_pct, each.high_pct)
        _check_thresholds(place, each.threshold_pct or 0)
    for region in row.regions:
        sides = (region.old, region.new)
        _check_sizes(
            place,
            MAX_FIGURE,
            region.old.ms,
            region.new.ms,
            *(node.ms for side in sides for node in side.nodes),
        )
        _check_sizes(place, MAX_INTEGER, region.places, *(side.left_out for side in sides))
    _check_sizes(place, MAX_INTEGER, *(each.places for each in row.declined))
    sizes = (size for shape in row.shapes.values() for size in shape)
    counts = (count for ops in (row.ops_old, row.ops_new) for count in (ops or {}).values())
    _check_sizes(place, MAX_INTEGER, row.batch, row.rounds, row.threads, *sizes, *counts)
    return row


def _check_sizes(place: str, limit: float, *numbers: float | None) -> None:
    if any(number and abs(number) > limit for number in numbers):
        raise ValueError(f"{place} has a number beyond the limit of {limit:.3g}")


def _check_thresholds(place: str, *thresholds: float) -> None:
    if not all(0 <= threshold <= MAX_FIGURE for threshold in thresholds):
        raise ValueError(f"{place} has a threshold outside 0 to {MAX_FIGURE:g}")


def validated(model: type[M], fields: Any, *within: str | int) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise ValueError(describe_fault(error, *within)) from error


def describe_fault(error: Exception, *within: str | int) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    fault = error.errors(include_input=False)[0]
    # Keys are the file's own text, and Actions obeys commands that it finds in a log.
    place = re.sub(r"[^\w.]", "?", ".".join(map(str, (*within, *fault["loc"])))[:100])
    cause = "it is of no known type" if fault["type"] == "union_tag_invalid" else fault["msg"]
    return f"{place}: {cause}" if place else cause
