"""Stores alerts, their triage and their announcements."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from fusewatch.db.columns import to_json
from fusewatch.db.document.alert import Alert, Decision, Triage
from fusewatch.db.errors import InputError
from fusewatch.db.queries.alerts import read_alerts, read_progress
from fusewatch.db.queries.runs import run_named
from fusewatch.db.schema import alert_progress, alerts, comparisons, series

MAX_KEY_LENGTH = 200
MAX_NOTE_LENGTH = 10_000
# Pages show it as a link, where another scheme could run a script.
LINK = re.compile(r"https?://\S+", re.IGNORECASE)
# After this, a process that set out to announce a group is taken to have died.
CLAIM_LASTS = timedelta(minutes=10)


class AlertWriter:
    """Serves one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, arriving: Iterable[Alert]) -> int:
        """Merges each into its stored copy: the later findings, and the decisions of both."""
        added = 0
        for alert in arriving:
            _check_triage(alert.note, alert.link)
            for decision in alert.log:
                _check_triage(decision.note, decision.link)
            stored = self._stored(alert.id)
            merged = _merged(stored, alert) if stored else alert
            if merged != stored:
                self._series_id(merged)
                self._write(merged, is_new=stored is None)
                added += 1
        if added:
            set_progress(self._connection, read_progress(self._connection)[1])
        return added

    def store_update(self, found: Iterable[Alert], revision: int, judged_up_to: int) -> bool:
        """Stores nothing, and says so, if the alerts have moved on from the `revision` that was read."""
        if read_progress(self._connection)[0] != revision:
            return False
        for alert in found:
            stored = self._stored(alert.id)
            if stored:
                alert = _with_handling_of(stored, alert)
                alert.revised_at = _now_after([_revision_time(stored)])
            self._write(alert, is_new=stored is None)
        set_progress(self._connection, judged_up_to)
        return True

    def triage(self, id_or_prefix: str, triage: Triage, note: str | None, link: str | None) -> list[Alert]:
        """Of one alert or a whole group. A note or link that is not given stays, and an empty one goes."""
        _check_triage(note, link)
        return self.decide(self.find(id_or_prefix), triage, note, link)

    def decide(
        self, chosen: list[Alert], triage: Triage | None, note: str | None, link: str | None
    ) -> list[Alert]:
        """Adds one decision to the logs of alerts that this transaction has read."""
        _check_triage(note, link)
        at = _now_after(alert.log[-1].at for alert in chosen if alert.log)
        decision = Decision(at=at, triage=triage, note=note, link=link)
        for alert in chosen:
            alert.take([decision])
            self._write(alert)
        return chosen

    def claim_announcement(self, group: str) -> bool:
        """Whether the caller is the one to announce the group."""
        now, in_group = datetime.now(UTC), alerts.c.group == group
        claimed = select(alerts.c.id).where(in_group, alerts.c.claimed_at > now - CLAIM_LASTS)
        members = read_alerts(self._connection, in_group)
        if not members or any(alert.announced_at for alert in members) or self._connection.scalar(claimed):
            return False
        self._connection.execute(update(alerts).where(in_group).values(claimed_at=now))
        return True

    def end_announcement(self, group: str, sent: bool) -> None:
        in_group = alerts.c.group == group
        self._connection.execute(update(alerts).where(in_group).values(claimed_at=None))
        if sent:
            for alert in read_alerts(self._connection, in_group):
                self._write(alert.model_copy(update={"announced_at": datetime.now(UTC)}))

    def find(self, id_or_prefix: str) -> list[Alert]:
        keys = self._connection.execute(select(alerts.c.fingerprint, alerts.c.group))
        matches = {key for pair in keys for key in pair if id_or_prefix and key.startswith(id_or_prefix)}
        if not matches:
            raise InputError(f"No alert or group has an id that starts with {id_or_prefix!r}.")
        if len(matches) > 1 and id_or_prefix not in matches:
            raise InputError(f"{len(matches)} ids start with {id_or_prefix!r}. Give more of the id.")
        key = min(matches, key=len)
        return read_alerts(self._connection, (alerts.c.fingerprint == key) | (alerts.c.group == key))

    def _stored(self, alert_id: str) -> Alert | None:
        return next(iter(read_alerts(self._connection, alerts.c.fingerprint == alert_id)), None)

    def _write(self, alert: Alert, *, is_new: bool = False) -> None:
        values = {
            "group": alert.group,
            "kind": alert.kind,
            "state": alert.state,
            "dated_at": alert.first_bad.at,
            "document": to_json(alert),
        }
        if is_new:
            values |= {"fingerprint": alert.id, "series_id": self._series_id(alert)}
            self._connection.execute(insert(alerts), values)
        else:
            self._connection.execute(update(alerts).where(alerts.c.fingerprint == alert.id), values)

    def _series_id(self, alert: Alert) -> int:
        """Also checks the rest of what the alert refers to."""
        if not all(0 < len(key) <= MAX_KEY_LENGTH and key.isascii() for key in (alert.id, alert.group)):
            raise InputError(f"An alert's id and group must have 1 to {MAX_KEY_LENGTH} ASCII characters.")
        for night in filter(None, (alert.last_good, alert.first_bad, alert.recovered)):
            if run_named(self._connection, night.run) is None:
                raise InputError(f"Alert {alert.id!r} is about run {night.run!r}, which is not stored.")
        query = select(series.c.id).where(series.c.fingerprint == alert.series)
        found: int | None = self._connection.scalar(query) if alert.series.isalnum() else None
        if found is None:
            raise InputError(f"Alert {alert.id!r} is about series {alert.series!r}, which is not stored.")
        return found


def set_progress(connection: Connection, judged_up_to: int) -> None:
    revision = read_progress(connection)[0] + 1
    connection.execute(delete(alert_progress))
    connection.execute(insert(alert_progress), {"revision": revision, "judged_up_to": judged_up_to})


def judge_again(connection: Connection, rows: ColumnElement[bool]) -> None:
    """Has the next update of the alerts start from the first of these comparisons, if not earlier."""
    first = connection.scalar(select(func.min(comparisons.c.id)).where(rows))
    judged_up_to = read_progress(connection)[1]
    set_progress(connection, judged_up_to if first is None else min(first - 1, judged_up_to))


def _check_triage(note: str | None, link: str | None) -> None:
    if len(note or "") > MAX_NOTE_LENGTH or len(link or "") > MAX_NOTE_LENGTH:
        raise InputError(f"A note or link can have at most {MAX_NOTE_LENGTH:,} characters.")
    if link and not LINK.fullmatch(link):
        raise InputError(f"A link must be an http:// or https:// URL, not {link!r}.")


def _now_after(earlier: Iterable[datetime]) -> datetime:
    """Returns the time, but after those that a change was made in view of, in case a clock is ahead."""
    return max([datetime.now(UTC), *(at + timedelta(microseconds=1) for at in earlier)])


def _revision_time(alert: Alert) -> datetime:
    return alert.revised_at or alert.raised_at


def _merged(stored: Alert, arriving: Alert) -> Alert:
    if _revision_time(arriving) <= _revision_time(stored):
        return _with_handling_of(arriving, stored)
    if arriving.series != stored.series:
        raise InputError(f"Alert {arriving.id!r} is stored for another series.")
    return _with_handling_of(stored, arriving)


def _with_handling_of(other: Alert, alert: Alert) -> Alert:
    """`alert`, with the announcement and the decisions of `other`."""
    announced_at = min(filter(None, (alert.announced_at, other.announced_at)), default=None)
    merged = alert.model_copy(update={"announced_at": announced_at})
    merged.take(other.log)
    return merged
