"""Brings a database up to date with the branch, and adds to the branch what the database has beyond it."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, groupby

from fusewatch.app.branch import layout
from fusewatch.app.branch.layout import SHARED_KINDS, AlertDecision, Item, Listing, key_of, time_of
from fusewatch.app.branch.remote import Branch, RemoteError
from fusewatch.app.tables.text import count
from fusewatch.app.transfer.json_lines import RunLine
from fusewatch.db import Database
from fusewatch.db.document.alert import Alert, Decision
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.edit import Edit
from fusewatch.db.errors import InputError
from fusewatch.db.writes.importing import Importing, StoredPart

# A push that lost to another writer is tried far more often than one that failed for no such reason.
MAX_ATTEMPTS, MAX_FAILURES = 50, 4
MAX_WAIT_S = 8


@dataclass
class Items:
    """What a database shares with the branch, or some of it."""

    parts: list[StoredPart]
    edits: list[Edit]
    alerts: list[Alert]
    decisions: list[AlertDecision]
    # The key of all of the database's nights and edits, if its alerts account for them.
    judged: str | None = None

    def __iter__(self) -> Iterator[Item]:
        return iter((*self.parts, *self.edits, *self.alerts, *self.decisions))

    def __bool__(self) -> bool:
        return bool(self.parts or self.edits or self.alerts or self.decisions or self.judged)

    def __str__(self) -> str:
        counts = {
            "run": len({part.run for part in self.parts}),
            "edit": len(self.edits),
            "alert": len({alert.id for alert in self.alerts}),
            "triage decision": len(self.decisions),
        }
        return ", ".join(count(number, noun) for noun, number in counts.items() if number) or "nothing new"

    def without(self, is_known: Callable[[str], bool]) -> "Items":
        return Items(
            [each for each in self.parts if not is_known(key_of(each))],
            [each for each in self.edits if not is_known(key_of(each))],
            [each for each in self.alerts if not is_known(key_of(each))],
            [each for each in self.decisions if not is_known(key_of(each))],
            None if self.judged and is_known(self.judged) else self.judged,
        )

    def timeline(self) -> tuple[list[StoredPart | Edit], list[str]]:
        """Returns the nights and edits in order of time, and for each a key of all of them up to it."""
        events: list[StoredPart | Edit] = [*self.parts, *self.edits]
        events.sort(key=lambda each: (time_of(each), key_of(each)))
        return events, list(accumulate(map(key_of, events), fingerprint, initial="judged"))[1:]


def decisions_of(alerts: Iterable[Alert]) -> list[AlertDecision]:
    return [AlertDecision(alert=alert.id, decision=each) for alert in alerts for each in alert.log]


def stored_items(transaction: Importing) -> Items:
    parts, alerts = transaction.stored_parts(SHARED_KINDS), transaction.stored_alerts()
    runs = {part.run for part in parts}
    edits = [edit for edit in transaction.stored_edits() if edit.action == "rename" or edit.subject in runs]
    items = Items(
        sorted(parts, key=lambda part: (part.dated_at, part.run)), edits, alerts, decisions_of(alerts)
    )
    if parts and transaction.is_judged(SHARED_KINDS):
        items.judged = items.timeline()[1][-1]
    return items


def run_lines(transaction: Importing, parts: list[StoredPart]) -> Iterator[tuple[StoredPart, RunLine]]:
    for run_id, own in groupby(parts, key=lambda part: part.run):
        run = transaction.whole_run(run_id)
        yield from ((part, layout.part_of(run, part)) for part in own)


def fetch(branch: Branch) -> Listing:
    return layout.list_files(branch, branch.fetch())


def pull(database: Database, listing: Listing) -> Items:
    """Stores what the database lacks, all of it or none, and returns that."""
    with database.importing() as transaction:
        known = set(map(key_of, stored_items(transaction)))
        try:
            for line in listing.records("runs", RunLine, known):
                transaction.add_run(line.run, line.stored_at)
            for edit in listing.records("edits", Edit, known):
                # Its author may have renamed a case that only they had measured.
                with suppress(InputError):
                    transaction.add_edit(edit)
            for alert in listing.records("alerts", Alert, known):
                transaction.add_alert(alert)
            _take_decisions(transaction, listing.records("triage", AlertDecision, known))
        except InputError as error:
            raise InputError(f"{error} Nothing was pulled.") from error
        stored = stored_items(transaction)
        news = stored.without(known.__contains__)
        events, keys = stored.timeline()
        # Judging old nights afresh could find other alerts than were found then, and announce them as new.
        judged = max((at for at, key in enumerate(keys, 1) if key in listing), default=0)
        if news.parts or news.edits or (events and judged == len(events) and not stored.judged):
            transaction.judge_only(events[judged:])
        return news


def _take_decisions(transaction: Importing, arriving: Iterable[AlertDecision]) -> None:
    """Adds each to its alert. One whose alert no night has raised yet is left for a later pull."""
    by_alert: defaultdict[str, list[Decision]] = defaultdict(list)
    for each in arriving:
        by_alert[each.alert].append(each.decision)
    for alert in transaction.stored_alerts() if by_alert else ():
        if alert.id in by_alert:
            alert.take(by_alert[alert.id])
            transaction.add_alert(alert)


def push(database: Database, branch: Branch, choose: Callable[[Items], Items] = lambda news: news) -> Items:
    """Pulls, then appends what `choose` keeps of the database's news. Returns what it appended."""
    failures = Counter[str | None]()
    while True:
        tip = None
        try:
            listing = fetch(branch)
            tip = listing.commit
            pull(database, listing)
            with database.importing() as transaction:
                chosen = choose(stored_items(transaction))
                for part in filter(listing.contradicts, chosen.parts):
                    raise InputError(
                        f"Run {part.run} is on the branch {branch.name} with other values, which are never "
                        "changed. Nothing was pushed. Pull into a new database to go on."
                    )
                news = chosen.without(listing.__contains__)
                files = _files(transaction, news)
            if files:
                first = {} if tip else layout.first_files()
                branch.append(tip, first | files, f"Add {news}\n\n[skip ci]\n")
            return news
        except RemoteError:
            failures[tip] += 1
            if failures[tip] == MAX_FAILURES or failures.total() == MAX_ATTEMPTS:
                raise
            time.sleep(random.uniform(0.5, 1) * min(2 ** (failures.total() - 1), MAX_WAIT_S))


def _files(transaction: Importing, news: Items) -> dict[str, bytes]:
    files = layout.judged_file(news.judged) if news.judged else {}
    for part, line in run_lines(transaction, news.parts):
        files |= layout.run_file(part, line)
    for item in news:
        if not isinstance(item, StoredPart):
            files |= layout.file_of(item)
    return files
