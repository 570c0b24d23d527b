"""What a reader of one format offers, and what all of them share."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from fusewatch.db.errors import InputError
from fusewatch.runner.formats.directions import Directions
from fusewatch.runner.formats.reading import Reading
from fusewatch.runner.formats.units import UnusableValueError

MAX_CHARS = 64 * 2**20
MAX_ROWS = 100_000
MAX_METRICS = 100
MAX_TEXT_CHARS = 1000
# Stands for every metric, and is the name of none.
_ALL = ""

Content = TypeVar("Content")
Model = TypeVar("Model", bound=BaseModel)


def printable(text: str) -> str:
    # JSON can spell half a character, which no database or terminal takes.
    return " ".join(text.encode(errors="replace").decode().replace("\0", " ").split())


Text = Annotated[str, AfterValidator(printable), Field(max_length=MAX_TEXT_CHARS)]
Message = Annotated[str, AfterValidator(lambda text: printable(text[:MAX_TEXT_CHARS]))]
Batch = Annotated[int, Field(ge=1, le=10**9)]


class Foreign(BaseModel):
    """Part of another tool's document, whose other keys do not concern us."""

    model_config = ConfigDict(defer_build=True)


class Stamp(NamedTuple):
    """What a file says of when it was measured, as it spells it."""

    commit: str | None = None
    date: str | None = None


@dataclass(frozen=True)
class Format(Generic[Content]):
    name: str
    recognises: Callable[[Content], bool]
    read: Callable[[Content, Directions], list[Reading]]
    stamp: Callable[[Content], Stamp] = lambda _: Stamp()


def text_at(content: Any, *keys: str) -> str | None:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return printable(content) if isinstance(content, str) else None


def validated(model: type[Model], content: Any, place: str) -> Model:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part)[:40] for part in first["loc"][:4])
        cause = "it must be an object" if first["type"] == "model_type" else first["msg"]
        raise InputError(f"{place}: {f'{key}: ' if key else ''}{cause}.") from None


def limit_rows(rows: Content) -> Content:
    if isinstance(rows, Sized) and len(rows) > MAX_ROWS:
        raise InputError(f"it has more than the limit of {MAX_ROWS:,} rows.")
    return rows


@contextmanager
def about(name: str) -> Iterator[None]:
    """Puts the benchmark's name in front of an error."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name[:80]!r}: {error}" if name else str(error)) from None


def reading_of(name: str, values: Iterable[tuple[str, float]], **more: Any) -> Reading:
    """Collects values by metric. If working one out shows it to be unusable, the benchmark has failed."""
    by_metric: dict[str, list[float]] = {}
    with about(name):
        try:
            for metric, value in values:
                by_metric.setdefault(metric, []).append(value)
        except UnusableValueError as error:
            return Reading(name, batch=more.get("batch"), error=str(error))
        if len(by_metric) > MAX_METRICS:
            raise InputError(f"it has {len(by_metric):,} metrics, and the limit is {MAX_METRICS}.")
    return Reading(name, by_metric, **more)


def joined(readings: Iterable[Reading]) -> list[Reading]:
    """Makes one reading of namesakes with different metrics, and numbers those that repeat a metric."""
    groups: dict[tuple[str, int, int], list[Reading]] = {}
    # By name and batch, how many benchmarks have each metric.
    counts: dict[tuple[str, int], Counter[str]] = {}
    for reading in readings:
        key = unicodedata.normalize("NFC", reading.name), reading.batch or 1
        taken = counts.setdefault(key, Counter())
        # One that failed has no metrics to go by. It takes a whole place, so that later ones keep theirs.
        place = max(taken[each] for each in [*(reading.values or taken), _ALL])
        for metric in reading.values or [_ALL]:
            taken[metric] = place + 1
        if len(taken) > MAX_METRICS + 1:
            raise InputError(f"{reading.name[:80]!r}: it has more than the limit of {MAX_METRICS} metrics.")
        groups.setdefault((*key, place), []).append(reading)
    numbers: Counter[tuple[str, int]] = Counter()
    whole = []
    for (name, batch, place), group in groups.items():
        reading = group[0] if len(group) == 1 else _as_one(group)
        # The tool may have such a name too.
        while place and (reading.name == group[0].name or (reading.name, batch) in counts):
            numbers[name, batch] += 1
            reading = replace(reading, name=f"{name} #{numbers[name, batch] + 1}")
        whole.append(reading)
    return whole


def _as_one(group: list[Reading]) -> Reading:
    return replace(
        group[0],
        values={metric: values for each in group for metric, values in each.values.items()},
        op_times_ms={op: ms for each in group for op, ms in each.op_times_ms.items()},
        outputs=_all_outputs(group),
    )


def _all_outputs(group: list[Reading]) -> str | dict[str, Any] | None:
    given = [each.outputs for each in group if each.outputs]
    if all(each == given[0] for each in given[1:]):
        return given[0] if given else None
    outputs: dict[str, Any] = {}
    for number, own in enumerate(given, 1):
        if isinstance(own, str):
            raise InputError(
                f"{group[0].name[:80]!r}: its entries have a file of outputs and further outputs. "
                "Put all in one file, or give the entries different names."
            )
        outputs |= {f"{name} #{number}" if name in outputs else name: each for name, each in own.items()}
    return outputs
