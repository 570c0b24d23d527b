"""Makes runs of imported history."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache

from fusewatch.app.transfer.history_csv import Entry, History, Occasion, Subject
from fusewatch.app.transfer.source import Source, quoted
from fusewatch.app.transfer.storing import Store, same_rate
from fusewatch.db.document import Comparison, Machine, Result, Run
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.comparison import NO_BUILD

NOTE = "Imported history: it has rates, and no old side to compare them with."


def store_history(source: Source, history: History, store: Store) -> None:
    for occasion in history.packed:
        for attempt, entries in enumerate(_attempts(source, history.entries(occasion))):
            _store_run(source, occasion, attempt, entries, store)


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


def _store_run(source: Source, occasion: Occasion, attempt: int, entries: list[Entry], store: Store) -> None:
    day = f"{occasion.day:%Y%m%d}"
    first_line = entries[0].line
    second = datetime.fromtimestamp(min(entry.timestamp for entry in entries), UTC)
    rows = [_row(entry, occasion.commit, position) for position, entry in enumerate(entries)]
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
