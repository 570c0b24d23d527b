"""How values go into columns and come back, alike on SQLite and PostgreSQL."""

import zlib
from collections.abc import Iterator, Sequence
from datetime import MAXYEAR, MINYEAR, UTC, datetime
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError
from sqlalchemy import BigInteger, DateTime, Dialect, LargeBinary, Text, TypeDecorator
from sqlalchemy.exc import DontWrapMixin

from fusewatch.db.document.base import Record
from fusewatch.db.errors import InputError, JobError
from fusewatch.db.packing import pack, unpack

R = TypeVar("R", bound=Record)

# Bounds the memory of one statement, and stays under both engines' limits on parameters.
BATCH_SIZE = 500

T = TypeVar("T")


class OutOfRangeError(InputError, DontWrapMixin):
    """SQLAlchemy lets it through as it is."""


class Label(TypeDecorator[str]):
    """Text to list and filter by. PostgreSQL holds no NUL; the document keeps the exact text."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else value.replace("\0", "\ufffd")


def escape(name: str) -> str:
    return name.encode("unicode_escape").decode("ascii")


class Name(TypeDecorator[str]):
    """Text that identifies, so it is escaped in a way that can be undone and that keeps prefixes."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else escape(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else value.encode("ascii").decode("unicode_escape")


class Number(TypeDecorator[int]):
    """An integer that comes from a document, where it has no bound."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: int | None, dialect: Dialect) -> int | None:
        if value is not None and value.bit_length() > 63:
            raise OutOfRangeError(f"The number {value} is too large to store: the limit is 63 bits.")
        return value


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite would drop an offset, and then sort by the local time."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        # In the outermost years, a change of time zone can leave the calendar.
        if not MINYEAR < value.year < MAXYEAR:
            raise OutOfRangeError(f"The time {value} cannot be stored: its year must be from 2 to 9998.")
        return value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class Packed(TypeDecorator[str]):
    """JSON, compressed."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else pack(value)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> str | None:
        try:
            return None if value is None else unpack(value)
        except zlib.error as error:
            raise JobError(f"A stored run cannot be read, as the database is damaged: {error}") from error


def to_json(record: Record, *, exclude: set[str] | None = None) -> str:
    try:
        # Defaults are written too, so that changing one does not change what was stored. Computed keys are
        # left out, except the `metrics` of a row that has some of its own.
        return record.model_dump_json(exclude=exclude, round_trip=not getattr(record, "own_metrics", None))
    except PydanticSerializationError as error:
        raise InputError(f"The run cannot be stored as JSON: {error}") from error


def from_json(record_type: type[R], document: str) -> R:
    try:
        return record_type.model_validate_json(document)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, (record_type.__name__, *fault["loc"])))
        raise JobError(
            f"A stored run cannot be read ({place}: {fault['msg']}). A newer Fusewatch may have written it."
        ) from error


def in_batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH_SIZE] for start in range(0, len(items), BATCH_SIZE))
