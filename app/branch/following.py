"""Keeps a dashboard's database up with the branch, and sends the triage that is done there back."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fusewatch.app.branch import sync
from fusewatch.app.branch.layout import key_of
from fusewatch.app.branch.remote import Branch
from fusewatch.app.branch.sync import Items
from fusewatch.db import Database
from fusewatch.db.errors import InputError, JobError

log = logging.getLogger(__name__)

FETCH_EVERY_S = 60.0
# How soon triage is noticed. Looking asks only the database.
LOOK_EVERY_S = 2.0


class Follower:
    def __init__(self, database: Database, branch: Branch) -> None:
        self._database, self._branch = database, branch
        self._listing = sync.fetch(branch)
        if self._listing.commit is None:
            log.warning("There is no branch %s yet. It is followed once a night has made it.", branch.name)
        sync.pull(database, self._listing)
        self._fetched_at = time.monotonic()
        # The keys of the decisions that could not be pushed, which wait for the next fetch.
        self._refused: set[str] = set()
        self._last_fault: str | None = None

    def step(self, is_last: bool = False) -> None:
        """Pushes new triage, and pulls if that is due. A fault is a warning, once."""
        is_due = time.monotonic() - self._fetched_at >= FETCH_EVERY_S and not is_last
        unsent: set[str] = set()
        try:
            keys = map(key_of, sync.decisions_of(self._database.alerts()))
            unsent = {key for key in keys if key not in self._listing}
            if not (is_due or unsent - self._refused):
                return
            self._fetched_at, self._refused = time.monotonic(), unsent
            self._exchange(bool(unsent))
            self._last_fault = None
        except (InputError, JobError, OSError) as error:
            if str(error) != self._last_fault:
                kept = "\nTriage stays in this database, and is pushed when that works." if unsent else ""
                log.warning("%s%s", error, kept)
            self._last_fault = str(error)

    def _exchange(self, has_triage: bool) -> None:
        listing = sync.fetch(self._branch)
        if listing.commit != self._listing.commit:
            sync.pull(self._database, listing)
            self._listing = listing
        # A dashboard neither starts a history nor brings a deleted one back.
        if has_triage and listing.commit:
            sent = sync.push(self._database, self._branch, lambda stored: Items([], [], [], stored.decisions))
            log.info("Pushed %s to the branch %s.", sent, self._branch.name)
            self._exchange(has_triage=False)


@contextmanager
def following(database: Database, branch: Branch) -> Iterator[None]:
    """Pulls at once, and then follows in a thread. The last triage is pushed on the way out."""
    follower, stopped = Follower(database, branch), threading.Event()

    def follow() -> None:
        while not stopped.wait(LOOK_EVERY_S):
            follower.step()
        follower.step(is_last=True)

    thread = threading.Thread(target=follow, name="fusewatch-follow", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
