"""Our own JSON, out and in: the export of a whole database, and a single result document."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError

from fusewatch.app.transfer.source import Source
from fusewatch.app.transfer.storing import Store
from fusewatch.db.database import Snapshot
from fusewatch.db.document import Run
from fusewatch.db.document.alert import Alert
from fusewatch.db.document.base import Record
from fusewatch.db.document.edit import Edit

# Version 1 is the same without edits.
VERSION = 2
# Of one run, as a line of an export or as a document.
MAX_RUN_BYTES = 256 * 2**20


class Header(Record):
    type: Literal["header"] = "header"
    fusewatch_export: int
    # Of a pack for the history branch: the key of the nights and edits that its alerts account for.
    judged: str | None = None
    # And the commit of the branch that it goes on from.
    base: str | None = Field(default=None, pattern="^[0-9a-f]{40,64}$")


class RunLine(Record):
    type: Literal["run"] = "run"
    # Of a run that does not say when it started, and so is sorted by when it was first stored.
    stored_at: AwareDatetime | None = None
    run: Run


class AlertLine(Record):
    type: Literal["alert"] = "alert"
    alert: Alert


class EditLine(Record):
    type: Literal["edit"] = "edit"
    edit: Edit


class _End(Record):
    """Without it, a file that was cut off at the end of a line would look whole."""

    type: Literal["end"] = "end"
    runs: int
    alerts: int
    edits: int = 0


Line = Header | RunLine | EditLine | AlertLine | _End
LINE: TypeAdapter[Line] = TypeAdapter(Annotated[Line, Field(discriminator="type")])


def write_export(snapshot: Snapshot, judged: str | None = None, base: str | None = None) -> Iterator[str]:
    yield Header(fusewatch_export=VERSION, judged=judged, base=base).model_dump_json(exclude_none=True) + "\n"
    yield from (line.model_dump_json() + "\n" for line in _export_lines(snapshot))


def _export_lines(snapshot: Snapshot) -> Iterator[Line]:
    end = _End(runs=0, alerts=0)
    for run, dated_at in snapshot.runs:
        end.runs += 1
        yield RunLine(run=run, stored_at=None if run.started_at else dated_at)
    for edit in snapshot.edits:
        end.edits += 1
        yield EditLine(edit=edit)
    for alert in reversed(snapshot.alerts):
        end.alerts += 1
        yield AlertLine(alert=alert)
    yield end


def is_export(opening: str) -> bool:
    with suppress(ValidationError):
        return bool(Header.model_validate_json(opening.partition("\n")[0]))
    # One that has lost its header should be refused as such.
    return bool(re.match(r'\{\s*"type":\s*"(header|run|edit|alert|end)"', opening))


def is_document(opening: str) -> bool:
    return bool(re.match(r'\{\s*"(schema|run)"\s*:', opening))


def store_export(source: Source, store: Store) -> None:
    store_lines(source, _parsed_lines(source), store)


def store_lines(source: Source, lines: Iterable[tuple[int, Line]], store: Store) -> None:
    """Several exports may follow one another in a file."""
    counted: _End | None = None
    for number, line in lines:
        if isinstance(line, Header):
            if not 1 <= line.fusewatch_export <= VERSION:
                raise source.error(
                    f"the export has version {line.fusewatch_export}, "
                    f"and this Fusewatch reads up to {VERSION}.",
                    number,
                )
            if counted:
                raise source.error("the export before this one is cut short: it has no last line.", number)
            counted = _End(runs=0, alerts=0)
        elif counted is None:
            raise source.error("an export must start with its header.", number)
        elif isinstance(line, RunLine):
            counted.runs += 1
            _store_run(source, number, line, store)
        elif isinstance(line, AlertLine):
            counted.alerts += 1
            with source.placing_errors(number):
                store.tally.new_alerts += store.transaction.add_alert(line.alert)
        elif isinstance(line, EditLine):
            counted.edits += 1
            with source.placing_errors(number):
                store.tally.new_edits += store.transaction.add_edit(line.edit)
        elif line != counted:
            raise source.error(
                f"the export was written with {line.runs} runs, {line.edits} edits and {line.alerts} alerts, "
                f"but holds {counted.runs}, {counted.edits} and {counted.alerts}.",
                number,
            )
        else:
            counted = None
    if counted:
        raise source.error("the export is cut short: it has no last line, of the type `end`.")


def _parsed_lines(source: Source) -> Iterator[tuple[int, Line]]:
    for number, text in enumerate(source.lines(MAX_RUN_BYTES), 1):
        try:
            if not text.isspace():
                yield number, LINE.validate_json(text)
        except ValidationError as error:
            cut = not text.endswith("\n") and error.errors()[0]["type"] == "json_invalid"
            raise source.error("the export is cut short here." if cut else error, number) from error


def _store_run(source: Source, number: int, line: RunLine, store: Store) -> None:
    store.add(line.run, lambda _: source.place(number), line.stored_at)


def store_document(source: Source, store: Store) -> None:
    source.check_size(MAX_RUN_BYTES, "a result document")
    try:
        run = Run.model_validate_json(source.start(source.size))
    except ValidationError as error:
        raise source.error(error) from error
    store.add(run, lambda _: source.place())
