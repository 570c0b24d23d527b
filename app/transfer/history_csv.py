"""Makes runs of a sheet of absolute rates: a case, a rate, a commit and a date in each row."""

import logging
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from fusewatch.app.transfer.cells import (
    Convention,
    Numbers,
    date_convention,
    read_batch,
    read_commit,
    read_name,
    read_number,
    with_lost_zeros,
)
from fusewatch.app.transfer.source import Settings, Sheet, Source, quoted
from fusewatch.app.transfer.storing import Store, same_rate
from fusewatch.db.document import Comparison, Machine, Result, Run
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.comparison import NO_BUILD
from fusewatch.runner.config.schema import BUILT_IN

REQUIRED = ("case", "rate", "commit", "date")
COLUMNS = (*REQUIRED, "batch", "variant", "machine")
MAX_RUNS = 200_000
MAX_SUBJECTS = 100_000

log = logging.getLogger(__name__)

NOTE = "Imported history: it has rates, and no old side to compare them with."


class Occasion(NamedTuple):
    """The rows that share these form a run."""

    commit: str
    day: date
    machine: str | None


class Subject(NamedTuple):
    case: str
    batch: int
    variant: str


class Entry(NamedTuple):
    subject: Subject
    timestamp: float
    rate: float
    line: int


@dataclass(frozen=True)
class History:
    subjects: list[Subject]
    # Four numbers for each entry, since a million objects would take ten times the memory. Oldest first.
    packed: dict[Occasion, "array[float]"]

    def entries(self, occasion: Occasion) -> Iterator[Entry]:
        numbers = self.packed[occasion]
        for start in range(0, len(numbers), 4):
            subject, timestamp, rate, line = numbers[start : start + 4]
            yield Entry(self.subjects[int(subject)], timestamp, rate, int(line))


def read_history(sheet: Sheet, settings: Settings) -> History:
    source = sheet.source
    if missing := [name for name in REQUIRED if name not in sheet.columns]:
        raise source.error(
            f"the header lacks {' and '.join(missing)}. History needs the columns {', '.join(REQUIRED)}.",
            sheet.header_line,
        )
    rates, dates, commits = _survey(sheet, settings)
    subjects: dict[Subject, int] = {}
    subject_of: dict[tuple[str, ...], int] = {}
    packed: defaultdict[Occasion, array[float]] = defaultdict(lambda: array("d"))
    for line, cells in sheet.rows(COLUMNS):
        spelling = (cells["case"], cells.get("batch", ""), cells.get("variant", ""))
        if spelling not in subject_of:
            subject_of[spelling] = subjects.setdefault(_subject(sheet, line, *spelling), len(subjects))
        machine = read_name(source, line, "machine", text) if (text := cells.get("machine")) else None
        moment = dates.read(line, cells["date"])
        entry = (subject_of[spelling], moment.timestamp(), rates.rate(line, cells["rate"]), line)
        packed[Occasion(commits[cells["commit"]], moment.date(), machine)].extend(entry)
        if len(packed) > MAX_RUNS or len(subjects) > MAX_SUBJECTS:
            raise source.error(
                f"the limits are {MAX_RUNS:,} runs and {MAX_SUBJECTS:,} cases in a file. Split it.", line
            )
    _mention_oddities(sheet, list(subjects))
    return History(list(subjects), {occasion: packed[occasion] for occasion in _oldest_first(list(packed))})


def _survey(sheet: Sheet, settings: Settings) -> tuple[Numbers, Convention[datetime], dict[str, str]]:
    """The first reading, which learns from whole columns how their cells are meant."""
    source = sheet.source
    rates, dates = Numbers(source, "rate", settings.decimal), date_convention(source, settings.date_order)
    commits: dict[str, str] = {}
    last_date, plain = None, sheet.separator == ","
    for line, cells in sheet.rows(COLUMNS):
        rates.see(line, cells["rate"])
        plain = plain and "," not in cells["rate"] and read_number("point", cells["rate"]) is not None
        if cells["date"] != last_date:
            dates.see(line, last_date := cells["date"])
        if cells["commit"] not in commits:
            commits[cells["commit"]] = read_commit(source, line, cells["commit"])
    # Who writes decimal commas separates cells with something else, so there 1.234 is what it seems.
    if plain and not settings.decimal:
        rates = Numbers(source, "rate", "point")
    rates.settle()
    dates.settle()
    mended = with_lost_zeros(set(commits.values()))
    if mended:
        short = min(mended)
        log.warning(f"{source.place()}: leading zeros were put back, as in {mended[short]} for {short}.")
    return rates, dates, {text: mended.get(commit, commit) for text, commit in commits.items()}


def _subject(sheet: Sheet, line: int, case: str, batch: str, variant: str) -> Subject:
    variant = read_name(sheet.source, line, "variant", variant or "fused")
    return Subject(
        read_name(sheet.source, line, "case", case),
        read_batch(sheet.source, line, batch or "1"),
        variant.lower() if variant.lower() in BUILT_IN else variant,
    )


def _oldest_first(occasions: list[Occasion]) -> list[Occasion]:
    """By day. Within a day the file's order holds, which in a file that runs backwards is backwards too."""
    steps = [(later.day - earlier.day).days for earlier, later in pairwise(occasions)]
    backwards = sum(step < 0 for step in steps) > sum(step > 0 for step in steps)
    return sorted(reversed(occasions) if backwards else occasions, key=lambda occasion: occasion.day)


def _mention_oddities(sheet: Sheet, subjects: list[Subject]) -> None:
    place = sheet.source.place()
    if ignored := [name for name in sheet.columns if name and name not in COLUMNS]:
        log.warning(f"{place}: columns that were not read: {quoted(', '.join(ignored))}.")
    spellings: dict[str, str] = {}
    for case in dict.fromkeys(subject.case for subject in subjects):
        plain = unicodedata.normalize("NFKC", case).casefold().rstrip(".")
        if (other := spellings.setdefault(plain, case)) != case:
            log.warning(f"{place}: {quoted(other)} and {quoted(case)} are taken as two cases.")
            return


def store_history(source: Source, history: History, threshold_pct: float | None, store: Store) -> None:
    for occasion in history.packed:
        for attempt, entries in enumerate(_attempts(source, history.entries(occasion))):
            run = _store_run(source, occasion, attempt, entries, threshold_pct, store)
            if threshold_pct and run.run not in store.tally.new_runs:
                _set_threshold(run, threshold_pct, store)


def _set_threshold(run: Run, threshold_pct: float, store: Store) -> None:
    """Importing again with another threshold judges the rows again."""
    stored = store.transaction.stored_rows(run.run, [row.id for row in run.rows]).values()
    update = {"threshold_pct": threshold_pct}
    if rows := [row.model_copy(update=update) for row in stored if row.threshold_pct != threshold_pct]:
        store.replace(run.model_copy(update={"rows": rows}))
        store.tally.known_rows -= len(rows)


def _attempts(source: Source, entries: Iterable[Entry]) -> list[list[Entry]]:
    """A day's rows are one run whatever their times, but a case that is measured again starts another."""
    by_subject: defaultdict[Subject, dict[float, Entry]] = defaultdict(dict)
    for entry in entries:
        first = by_subject[entry.subject].setdefault(entry.timestamp, entry)
        if not same_rate(first.rate, entry.rate):
            raise source.error(
                f"{quoted(entry.subject.case)} has the rate {entry.rate}, but {first.rate} "
                f"in line {first.line}, for the same commit and date. "
                "Tell them apart by time of day, batch, variant or machine.",
                entry.line,
            )
    attempts: defaultdict[int, list[Entry]] = defaultdict(list)
    for by_time in by_subject.values():
        for attempt, timestamp in enumerate(sorted(by_time)):
            attempts[attempt].append(by_time[timestamp])
    return list(attempts.values())


def _store_run(
    source: Source,
    occasion: Occasion,
    attempt: int,
    entries: list[Entry],
    threshold_pct: float | None,
    store: Store,
) -> Run:
    day = f"{occasion.day:%Y%m%d}"
    first_line = entries[0].line
    second = datetime.fromtimestamp(min(entry.timestamp for entry in entries), UTC)
    rows = [_row(entry, occasion.commit, position) for position, entry in enumerate(entries)]
    for row in rows:
        row.threshold_pct = threshold_pct or row.threshold_pct
    lines = {row.id: entry.line for row, entry in zip(rows, entries, strict=True)}
    run = Run(
        run=f"import-{day}-{fingerprint(occasion.commit, day, occasion.machine, attempt)}",
        kind="import",
        complete=True,
        paired=False,
        machine=Machine(cpu=occasion.machine),
        started_at=store.transaction.next_moment(second),
        commit=occasion.commit,
        notes=[NOTE],
        rows=rows,
    )
    store.add(run, lambda row: source.place(lines[row.id] if row else first_line))
    return run


def _row(entry: Entry, commit: str, position: int) -> Comparison:
    case, batch, variant = entry.subject
    return Comparison(
        id=_row_id(entry.subject),
        case=case,
        batch=batch,
        old=Result(build=NO_BUILD, variant=variant),
        new=Result(build="imported", commit=commit, variant=variant),
        rate_new=entry.rate,
        speed="skipped",
        accuracy="skipped",
        position=position,
    )


@lru_cache(maxsize=2**14)
def _row_id(subject: Subject) -> str:
    return fingerprint(*subject)
