"""What a reader of one format offers, and what all of them share."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from fusewatch.db.errors import InputError
from fusewatch.runner.formats.reading import Better, Reading
from fusewatch.runner.formats.units import UnusableValueError

MAX_CHARS = 64 * 2**20
MAX_ROWS = 100_000
MAX_METRICS = 100
MAX_TEXT_CHARS = 1000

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
    read: Callable[[Content, Better | None], list[Reading]]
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
    """Makes one reading of those with one name and batch: further metrics, or further repetitions."""
    groups: dict[tuple[str, int | None], list[Reading]] = {}
    for reading in readings:
        groups.setdefault((reading.name, reading.batch), []).append(reading)
    return [group[0] if len(group) == 1 else _as_one(group) for group in groups.values()]


def _as_one(group: list[Reading]) -> Reading:
    if unmeasured := [each for each in group if each.error]:
        return min(unmeasured, key=lambda each: each.is_skipped)
    return reading_of(
        group[0].name,
        ((metric, value) for each in group for metric, values in each.values.items() for value in values),
        batch=group[0].batch,
        op_times_ms={op: ms for each in group for op, ms in each.op_times_ms.items()},
        outputs=next((each.outputs for each in group if each.outputs is not None), None),
    )
