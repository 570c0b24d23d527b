"""Adds what was read to what is stored, and keeps count."""

import logging
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from fusewatch.app.tables.text import count, one_line
from fusewatch.app.transfer.imported_rows import is_imported, rebuilt, values_of, without_old_sides
from fusewatch.app.transfer.source import quoted
from fusewatch.db.document import Comparison, Run
from fusewatch.db.document.comparison import NO_BUILD
from fusewatch.db.document.metrics import RATE
from fusewatch.db.errors import InputError
from fusewatch.db.writes.importing import Importing

# A spreadsheet writes back fewer digits than it read.
SAME_RATE_WITHIN = 1e-6
CONFLICTS_NAMED = 10
_HOW_TO_IMPORT = (
    "Pass --keep-stored to import the rest without such rows, or --suite if they are other benchmarks."
)
# A sheet numbers its rows by their lines, and knows only part of a machine.
_WHEREABOUTS = {"position", "machine", "metrics"}

log = logging.getLogger(__name__)


@dataclass
class Tally:
    new_runs: dict[str, None] = field(default_factory=dict)
    extended_runs: dict[str, None] = field(default_factory=dict)
    # All that the files hold, stored before or not.
    runs: dict[str, None] = field(default_factory=dict)
    new_rows: int = 0
    updated_rows: int = 0
    known_rows: int = 0
    conflicts: int = 0
    skipped_rows: int = 0
    new_alerts: int = 0
    new_edits: int = 0

    def __str__(self) -> str:
        runs = [
            _runs(ids, noun)
            for ids, noun in ((self.new_runs, "new run"), (self.extended_runs, "stored run"))
            if ids
        ]
        sentences = [
            runs and f"Added {count(self.new_rows, 'row')}, in {' and '.join(runs)}.",
            self.updated_rows and f"Updated {count(self.updated_rows, 'row')}.",
            self.new_alerts and f"Added or updated {count(self.new_alerts, 'alert')}.",
            self.new_edits and f"Added {count(self.new_edits, 'edit')} of history.",
            not (runs or self.updated_rows or self.new_alerts or self.new_edits) and "Added nothing.",
            self.known_rows and f"Already stored: {count(self.known_rows, 'row')}.",
            self.conflicts and f"Left out, since another value is stored: {count(self.conflicts, 'row')}.",
            self.skipped_rows
            and f"Left out, since the tool skipped them: {count(self.skipped_rows, 'row')}.",
        ]
        return " ".join(sentence for sentence in sentences if isinstance(sentence, str))


def _runs(ids: Collection[str], noun: str) -> str:
    return count(len(ids), noun) + (f" ({next(iter(ids))})" if len(ids) == 1 else "")


class Store:
    def __init__(self, transaction: Importing, keep_stored: bool, remedy: str = _HOW_TO_IMPORT) -> None:
        """A row that contradicts a stored one is refused with `remedy`, or with `keep_stored` left out."""
        self.transaction = transaction
        self.tally = Tally()
        self._keep_stored, self._remedy = keep_stored, remedy

    def add(
        self,
        run: Run,
        place_of: Callable[[Comparison | None], str],
        first_stored_at: datetime | None = None,
    ) -> None:
        """`place_of` says where in its file a row is, or the run itself."""
        run = without_old_sides(run)
        self.tally.runs[run.run] = None
        stored = self.transaction.stored_run(run.run)
        if stored and stored.paired != run.paired:
            raise InputError(
                f"{place_of(None)}: another table is stored as run {quoted(run.run)}. "
                "What `report --against` prints is no run of its own."
            )
        known = self.transaction.stored_rows(run.run, [row.id for row in run.rows]) if stored else {}
        grown = []
        for row in run.rows:
            if (same := known.get(row.id)) is None:
                self.tally.new_rows += 1
            elif cause := (other_value if is_imported(run, row) else _other_result)(row, same):
                self._conflict(f"{place_of(row)}: {quoted(row.case)} has {cause} in run {run.run}.")
            elif is_imported(run, row) and values_of(row).keys() - values_of(same).keys():
                # One tool may give a benchmark's time, and another its memory.
                grown.append(rebuilt(same, values_of(row) | values_of(same)))
            else:
                self.tally.known_rows += 1
        try:
            changed = self.transaction.add_run(run, first_stored_at)
        except InputError as error:
            raise InputError(f"{place_of(None)}: {error}") from error
        if grown:
            self.replace(run.model_copy(update={"rows": grown}))
        if changed and run.run not in self.tally.new_runs:
            (self.tally.extended_runs if stored else self.tally.new_runs)[run.run] = None

    def replace(self, run: Run) -> None:
        """Puts these rows in the place of the stored ones of the same ids."""
        self.tally.runs[run.run] = None
        self.transaction.remove_rows(run.run, [row.id for row in run.rows])
        self.transaction.add_run(run)
        self.tally.updated_rows += len(run.rows)

    def _conflict(self, message: str) -> None:
        if not self._keep_stored:
            raise InputError(f"{message} {self._remedy}")
        self.tally.conflicts += 1
        if self.tally.conflicts <= CONFLICTS_NAMED:
            log.warning(message)


def same_rate(first: float | None, second: float | None) -> bool:
    if first is None or second is None:
        return first is second
    return math.isclose(first, second, rel_tol=SAME_RATE_WITHIN)


def difference(row: Comparison, stored: Comparison) -> str | None:
    for name in ("rate_new", "rate_old", "speed", "accuracy"):
        here, there = getattr(row, name), getattr(stored, name)
        if not (same_rate(here, there) if name.startswith("rate") else here == there):
            return f"{name} {here or 'none'}, but {there or 'none'} is stored"
    return None


def other_value(row: Comparison, stored: Comparison) -> str | None:
    """Names what two imported rows both give, with different values."""
    if (row.speed, row.accuracy) != (stored.speed, stored.accuracy):
        return difference(row, stored)
    there = values_of(stored)
    for name, value in values_of(row).items():
        if not same_rate(value, there.get(name, value)):
            return f"{'rate_new' if name == RATE.name else name} {value}, but {there[name]} is stored"
    return None


def _other_result(row: Comparison, stored: Comparison) -> str | None:
    return difference(row, stored) or _other_detail(row, stored)


def _other_detail(row: Comparison, stored: Comparison) -> str | None:
    """Names a field that both give, with different values. A sheet leaves most of them out."""
    if row == stored:
        return None
    # An imported rate has no verdict that rests on its threshold.
    ignored = _WHEREABOUTS | ({"threshold_pct"} if row.old.build == NO_BUILD else set())
    here, there = (each.model_dump(exclude_defaults=True, exclude=ignored) for each in (row, stored))
    return next(
        (f"another {name} than is stored" for name in here if _clash(here[name], there.get(name))), None
    )


def _clash(here: Any, there: Any) -> bool:
    match here, there:
        case _, None:
            return False
        case dict(), dict():
            return any(_clash(value, there.get(key)) for key, value in here.items())
        case float(), float():
            return not same_rate(here, there)
        case str(), str():
            return one_line(here) != one_line(there)
    return bool(here != there)
