"""Makes runs of a sheet of history: a case, a rate or a time, a commit and a date in each row."""

import logging
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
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
from fusewatch.app.transfer.imported_rows import imported_row
from fusewatch.app.transfer.imported_runs import Occasion, case_name, new_run, store_run
from fusewatch.app.transfer.source import Settings, Sheet, Source, find_sheet, quoted
from fusewatch.app.transfer.storing import Store, same_rate
from fusewatch.app.transfer.value_column import ValueColumn, value_column
from fusewatch.db.document import Result
from fusewatch.db.document.comparison import IMPORTED
from fusewatch.db.document.metrics import metric_named
from fusewatch.runner.config.variants import BUILT_IN
from fusewatch.runner.formats.directions import Directions

REQUIRED = ("case", "rate", "commit", "date")
COLUMNS = ("case", "commit", "date", "batch", "variant", "machine", "unit", "better")
MAX_RUNS = 200_000
MAX_SUBJECTS = 100_000

log = logging.getLogger(__name__)


class Subject(NamedTuple):
    case: str
    batch: int
    variant: str
    metric: str


class Entry(NamedTuple):
    subject: Subject
    timestamp: float
    value: float
    line: int


@dataclass(frozen=True)
class History:
    subjects: list[Subject]
    # Four numbers for each entry, since a million objects would take ten times the memory. Oldest first.
    packed: dict[Occasion, "array[float]"]

    def entries(self, occasion: Occasion) -> Iterator[Entry]:
        numbers = self.packed[occasion]
        for start in range(0, len(numbers), 4):
            subject, timestamp, value, line = numbers[start : start + 4]
            yield Entry(self.subjects[int(subject)], timestamp, value, int(line))


def find_history(source: Source, settings: Settings) -> Sheet | None:
    # A sheet of one commit may have no other of these columns than the case.
    sheet = find_sheet(source, REQUIRED, least=1 if settings.commit and settings.date else 2)
    if sheet and len(set(REQUIRED).intersection(sheet.columns)) < 2:
        return sheet if "case" in sheet.columns and len(sheet.columns) > 1 else None
    return sheet


def read_history(sheet: Sheet, settings: Settings, directions: Directions) -> History:
    source = sheet.source
    given = {"commit": settings.commit, "date": settings.date, "machine": settings.machine}
    given = {name: text for name, text in given.items() if name not in sheet.columns}
    if missing := [
        name for name in ("case", "commit", "date") if name not in sheet.columns and not given.get(name)
    ]:
        raise source.error(
            f"the header lacks {' and '.join(missing)}. History needs the columns case, commit and date, "
            "or --commit and --date for the last two.",
            sheet.header_line,
        )
    column = value_column(sheet)
    wanted, fillers = (*COLUMNS, column.name), {name: text or "" for name, text in given.items()}

    def rows() -> Iterator[tuple[int, dict[str, str]]]:
        return ((line, fillers | cells) for line, cells in sheet.rows(wanted))

    numbers, dates, commits = _survey(sheet, rows(), column, settings)
    subjects: dict[Subject, int] = {}
    named: dict[tuple[str, ...], tuple[str, int, str]] = {}
    packed: defaultdict[Occasion, array[float]] = defaultdict(lambda: array("d"))
    for line, cells in rows():
        spelling = (cells["case"], cells.get("batch", ""), cells.get("variant", ""))
        if spelling not in named:
            named[spelling] = _named(sheet, line, settings.suite, *spelling)
        metric, value = column.read(numbers, line, cells, named[spelling][1], directions)
        subject = subjects.setdefault(Subject(*named[spelling], metric), len(subjects))
        machine = read_name(source, line, "machine", text) if (text := cells.get("machine")) else None
        moment = dates.read(line, cells["date"])
        entry = (subject, moment.timestamp(), value, line)
        packed[Occasion(commits[cells["commit"]], moment.date(), machine)].extend(entry)
        if len(packed) > MAX_RUNS or len(subjects) > MAX_SUBJECTS:
            raise source.error(
                f"the limits are {MAX_RUNS:,} runs and {MAX_SUBJECTS:,} cases in a file. Split it.", line
            )
    _mention_oddities(sheet, wanted, list(subjects))
    return History(list(subjects), {occasion: packed[occasion] for occasion in _oldest_first(list(packed))})


def _survey(
    sheet: Sheet, rows: Iterable[tuple[int, dict[str, str]]], column: ValueColumn, settings: Settings
) -> tuple[Numbers, Convention[datetime], dict[str, str]]:
    """The first reading, which learns from whole columns how their cells are meant."""
    source = sheet.source
    numbers, dates = (
        Numbers(source, column.noun, settings.decimal),
        date_convention(source, settings.date_order),
    )
    commits: dict[str, str] = {}
    last_date, plain = None, sheet.separator == ","
    for line, cells in rows:
        numbers.see(line, number := column.split(cells)[0])
        plain = plain and "," not in number and read_number("point", number) is not None
        if cells["date"] != last_date:
            dates.see(line, last_date := cells["date"])
        if cells["commit"] not in commits:
            commits[cells["commit"]] = read_commit(source, line, cells["commit"])
    # Who writes decimal commas separates cells with something else, so there 1.234 is what it seems.
    if plain and not settings.decimal:
        numbers = Numbers(source, column.noun, "point")
    numbers.settle()
    dates.settle()
    mended = with_lost_zeros(set(commits.values()))
    if mended:
        short = min(mended)
        log.warning(f"{source.place()}: leading zeros were put back, as in {mended[short]} for {short}.")
    return numbers, dates, {text: mended.get(commit, commit) for text, commit in commits.items()}


def _named(
    sheet: Sheet, line: int, suite: str | None, case: str, batch: str, variant: str
) -> tuple[str, int, str]:
    variant = read_name(sheet.source, line, "variant", variant or "fused")
    case = read_name(sheet.source, line, "case", case)
    return (
        case_name(sheet.source, suite, case),
        read_batch(sheet.source, line, batch or "1"),
        variant.lower() if variant.lower() in BUILT_IN else variant,
    )


def _oldest_first(occasions: list[Occasion]) -> list[Occasion]:
    """By day. Within a day the file's order holds, which in a file that runs backwards is backwards too."""
    steps = [(later.day - earlier.day).days for earlier, later in pairwise(occasions)]
    backwards = sum(step < 0 for step in steps) > sum(step > 0 for step in steps)
    return sorted(reversed(occasions) if backwards else occasions, key=lambda occasion: occasion.day)


def _mention_oddities(sheet: Sheet, read: Collection[str], subjects: list[Subject]) -> None:
    place = sheet.source.place()
    if ignored := [name for name in sheet.columns if name and name not in read]:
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
            _store_run(source, occasion, attempt, entries, threshold_pct, store)


def _attempts(source: Source, entries: Iterable[Entry]) -> list[list[Entry]]:
    """A day's rows are one run whatever their times, but a case that is measured again starts another."""
    by_subject: defaultdict[Subject, dict[float, Entry]] = defaultdict(dict)
    for entry in entries:
        first = by_subject[entry.subject].setdefault(entry.timestamp, entry)
        if not same_rate(first.value, entry.value):
            raise source.error(
                f"{quoted(entry.subject.case)} has the {metric_named(entry.subject.metric).label} "
                f"{entry.value}, but {first.value} "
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
) -> None:
    by_row: defaultdict[tuple[str, int, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        by_row[entry.subject[:3]].append(entry)
    rows, lines = [], {}
    for (case, batch, variant), own in by_row.items():
        result = Result(build=IMPORTED, commit=occasion.commit, variant=variant)
        values = {entry.subject.metric: entry.value for entry in own}
        rows.append(imported_row(case, batch, result, values, threshold_pct))
        lines[rows[-1].id] = own[0].line
    second = datetime.fromtimestamp(min(entry.timestamp for entry in entries), UTC)
    run = new_run(occasion, attempt, second, rows, store)
    store_run(run, threshold_pct, lambda row: source.place(lines[row.id] if row else entries[0].line), store)
