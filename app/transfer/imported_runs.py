"""Puts imported rows into runs: one for each commit, day and machine, whichever files they come from."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from statistics import median
from typing import NamedTuple

from fusewatch.app.transfer.cells import read_name
from fusewatch.app.transfer.imported_rows import NOTE, imported_row, rebuilt, values_of
from fusewatch.app.transfer.source import Source
from fusewatch.app.transfer.storing import Store, other_value
from fusewatch.db.document import Comparison, Machine, Result, Run
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.comparison import IMPORTED
from fusewatch.runner.config.fields import MAX_NAME_CHARS
from fusewatch.runner.formats.reading import Reading

MAX_ATTEMPTS = 100


class Occasion(NamedTuple):
    """The rows that share these form a run, until a case is measured again."""

    commit: str
    day: date
    machine: str | None

    def run_id(self, attempt: int) -> str:
        day = f"{self.day:%Y%m%d}"
        return f"import-{day}-{fingerprint(self.commit, day, self.machine, attempt)}"


class Measurement(NamedTuple):
    """What one tool measured of one commit."""

    source: Source
    commit: str
    moment: datetime
    machine: str | None
    rows: list[Comparison]
    commit_title: str | None = None

    @property
    def occasion(self) -> Occasion:
        return Occasion(self.commit, self.moment.date(), self.machine)


def case_name(source: Source, *parts: str | None) -> str:
    """Joins the parts that are there. A tool's names can be long, and its user cannot always shorten them."""
    name = "/".join(filter(None, parts))
    if len(name) > MAX_NAME_CHARS:
        name = f"{name[: MAX_NAME_CHARS - 20]}… {fingerprint(name)[:8]}"
    return read_name(source, None, "benchmark's name", name)


def row_of(
    case: str,
    reading: Reading,
    commit: str,
    threshold_pct: float | None,
    variant: str = "fused",
    model_id: str | None = None,
) -> Comparison:
    result = Result(
        build=IMPORTED,
        commit=commit,
        variant=variant,
        model_id=model_id,
        op_times_ms=reading.op_times_ms,
        failure=reading.error and f"failed: {reading.error}",
        failed_step="running" if reading.error else None,
    )
    values = {name: median(own) for name, own in reading.values.items()}
    return imported_row(case, reading.batch or 1, result, values, threshold_pct)


def measured(readings: Iterable[Reading], store: Store) -> list[Reading]:
    """Leaves out, and counts, those that the tool skipped."""
    everything = list(readings)
    kept = [each for each in everything if not each.is_skipped]
    store.tally.skipped_rows += len(everything) - len(kept)
    return kept


def contradicted(rows: Sequence[Comparison], run_id: str, store: Store) -> dict[str, Comparison]:
    """Returns the run's stored rows that have other values than these."""
    stored = store.transaction.stored_rows(run_id, [row.id for row in rows])
    return {row.id: stored[row.id] for row in rows if row.id in stored and other_value(row, stored[row.id])}


def store_measurement(
    measurement: Measurement, threshold_pct: float | None, store: Store, may_repeat: bool = True
) -> None:
    """With `may_repeat`, other values for stored rows are a further measurement of the commit."""
    source, occasion, rows = measurement.source, measurement.occasion, measurement.rows
    if not rows:
        return
    for attempt in range(MAX_ATTEMPTS):
        if not (may_repeat and contradicted(rows, occasion.run_id(attempt), store)):
            break
    else:
        raise source.error(f"the limit is {MAX_ATTEMPTS} measurements of a commit in a day.")
    run = new_run(occasion, attempt, measurement.moment, rows, store)
    run.commit_title = measurement.commit_title
    store_run(run, threshold_pct, lambda _: source.place(), store)


def new_run(occasion: Occasion, attempt: int, second: datetime, rows: list[Comparison], store: Store) -> Run:
    run_id = occasion.run_id(attempt)
    for position, row in enumerate(rows, store.transaction.row_count(run_id)):
        row.position = position
    return Run(
        run=run_id,
        kind="import",
        complete=True,
        paired=False,
        machine=Machine(cpu=occasion.machine),
        started_at=store.transaction.next_moment(second),
        commit=occasion.commit,
        notes=[NOTE],
        rows=rows,
    )


def store_run(
    run: Run, threshold_pct: float | None, place_of: Callable[[Comparison | None], str], store: Store
) -> None:
    """Importing again with another threshold judges the rows again."""
    store.add(run, place_of)
    if threshold_pct and run.run not in store.tally.new_runs:
        stored = store.transaction.stored_rows(run.run, [row.id for row in run.rows]).values()
        rows = [
            rebuilt(row, values_of(row), threshold_pct)
            for row in stored
            if row.threshold_pct != threshold_pct
        ]
        if rows:
            store.replace(run.model_copy(update={"rows": rows}))
            store.tally.known_rows = max(store.tally.known_rows - len(rows), 0)
