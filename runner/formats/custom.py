"""Reads github-action-benchmark's custom JSON, with the keys that we add for users' own drivers."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from fusewatch.db.document.metrics import METRICS, custom_metric, metric_named
from fusewatch.db.errors import InputError
from fusewatch.runner.formats.directions import Directions
from fusewatch.runner.formats.format import (
    MAX_METRICS,
    Batch,
    Foreign,
    Format,
    Message,
    Text,
    limit_rows,
    reading_of,
    validated,
)
from fusewatch.runner.formats.reading import Better, Reading
from fusewatch.runner.formats.units import MAX_VALUE, UnusableValueError, main_value, named_value

# One that lacks a key should be refused as such.
_TELLING_KEYS = (
    {"name", "value"},
    {"name", "unit"},
    {"unit", "value"},
    {"name", "metrics"},
    {"name", "error"},
)


class _Quantity(Foreign):
    name: Annotated[Text, Field(min_length=1)]
    unit: Text = ""
    value: float | None
    better: Better | None = None


class _Entry(_Quantity):
    value: float | None = None
    batch: Batch | None = None
    metrics: Annotated[list[_Quantity], Field(max_length=MAX_METRICS)] = []
    op_times_ms: Annotated[
        dict[Text, Annotated[float, Field(ge=0, le=MAX_VALUE)]], BeforeValidator(limit_rows)
    ] = {}
    outputs: str | dict[str, Any] | None = None
    error: Message | None = None


def _recognises(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and any(keys <= first.keys() for keys in _TELLING_KEYS)


def _read(document: list[Any], directions: Directions) -> list[Reading]:
    limit_rows(document)
    entries = [validated(_Entry, each, f"entry {number}") for number, each in enumerate(document, 1)]
    return [
        Reading(entry.name, batch=entry.batch, error=entry.error)
        if entry.error
        else reading_of(
            entry.name,
            _numbered(_values(entry, directions)),
            batch=entry.batch,
            op_times_ms=entry.op_times_ms,
            outputs=entry.outputs,
        )
        for entry in entries
    ]


def _values(entry: _Entry, directions: Directions) -> Iterator[tuple[str, float]]:
    batch = entry.batch or 1
    if "value" in entry.model_fields_set:
        better = entry.better or directions.of([entry.name], entry.unit)
        yield main_value(_number(entry), entry.unit, better, batch)
    elif not entry.metrics:
        raise InputError("it needs a value, metrics or an error.")
    for each in entry.metrics:
        better = each.better
        if not better and each.name not in METRICS:
            better = directions.of([each.name], each.unit, each.name)
        yield named_value(each.name, _number(each), each.unit, better, batch)


def _numbered(values: Iterable[tuple[str, float]]) -> Iterator[tuple[str, float]]:
    """Keeps apart the values of a metric that one entry lists twice."""
    seen: Counter[str] = Counter()
    for name, value in values:
        seen[name] += 1
        metric = metric_named(name)
        if seen[name] > 1:
            metric = custom_metric(f"{metric.label} #{seen[name]}", metric.unit, metric.higher_is_better)
        yield metric.name, value


def _number(quantity: _Quantity) -> float:
    # JavaScript writes NaN and infinity as null.
    if quantity.value is None:
        raise UnusableValueError(f"the value of {quantity.name!r} is null.")
    return quantity.value


CUSTOM = Format('a JSON list of {"name", "unit", "value"}', _recognises, _read)
