"""Reads github-action-benchmark's custom JSON, with the keys that we add for users' own drivers."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from fusewatch.db.document.metrics import METRICS
from fusewatch.db.errors import InputError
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
from fusewatch.runner.formats.units import MAX_VALUE, UnusableValueError, main_value, named_value, unit_named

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


def _read(document: list[Any], better: Better | None) -> list[Reading]:
    limit_rows(document)
    entries = [validated(_Entry, each, f"entry {number}") for number, each in enumerate(document, 1)]
    return [
        Reading(entry.name, batch=entry.batch, error=entry.error)
        if entry.error
        else reading_of(
            entry.name,
            _values(entry, better),
            batch=entry.batch,
            op_times_ms=entry.op_times_ms,
            outputs=entry.outputs,
        )
        for entry in entries
    ]


def _values(entry: _Entry, better: Better | None) -> Iterator[tuple[str, float]]:
    batch = entry.batch or 1
    if "value" in entry.model_fields_set:
        yield main_value(_number(entry), entry.unit, entry.better or better, batch)
    elif not entry.metrics:
        raise InputError("it needs a value, metrics or an error.")
    for each in entry.metrics:
        # What is said of the whole file is about its main values, so here it only fills a gap.
        is_open = each.name not in METRICS and not unit_named(each.unit).better
        own = each.better or (better if is_open else None)
        yield named_value(each.name, _number(each), each.unit, own, batch)


def _number(quantity: _Quantity) -> float:
    # JavaScript writes NaN and infinity as null.
    if quantity.value is None:
        raise UnusableValueError(f"the value of {quantity.name!r} is null.")
    return quantity.value


CUSTOM = Format('a JSON list of {"name", "unit", "value"}', _recognises, _read)
