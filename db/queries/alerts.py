"""Reads alerts, one by one or a page of whole groups."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, select

from fusewatch.db.columns import from_json
from fusewatch.db.document.alert import Alert, AlertState
from fusewatch.db.errors import InputError
from fusewatch.db.schema import alert_progress, alerts


def read_alerts(connection: Connection, *conditions: ColumnElement[bool]) -> list[Alert]:
    """By their first bad night, newest first."""
    found = [
        from_json(Alert, document)
        for document in connection.scalars(select(alerts.c.document).where(*conditions))
    ]
    # Not in SQL, where the two engines order text differently.
    found.sort(key=lambda alert: (alert.case, alert.batch or 0, alert.variant, alert.kind, alert.id))
    return sorted(found, key=lambda alert: alert.first_bad.at, reverse=True)


def read_progress(connection: Connection) -> tuple[int, int]:
    """The revision of the alerts, and the id of the last comparison that they account for."""
    found = connection.execute(select(alert_progress)).first()
    return (found.revision, found.judged_up_to) if found else (0, 0)


@dataclass(frozen=True)
class OpenAlerts:
    count: int
    group_count: int
    # The alerts of the newest groups.
    newest: list[Alert]


class AlertGroups:
    """Serves one transaction. A group is in a state if any of its alerts is, and None means any state."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def alerts_by_state(self) -> Counter[str]:
        query = select(alerts.c.state, func.count()).group_by(alerts.c.state)
        return Counter(dict(self._connection.execute(query).all()))

    def count(self, state: AlertState | None) -> int:
        query = select(func.count(alerts.c.group.distinct())).where(*_in_state(state))
        return self._connection.execute(query).scalar_one()

    def newest(self, state: AlertState | None, limit: int, offset: int) -> list[Alert]:
        """Group after group."""
        query = select(alerts.c.group).where(*_in_state(state)).group_by(alerts.c.group)
        query = query.order_by(func.max(alerts.c.dated_at).desc(), func.max(alerts.c.id))
        groups = self._connection.scalars(query.limit(limit).offset(offset)).all()
        found = read_alerts(self._connection, alerts.c.group.in_(groups))
        return sorted(found, key=lambda alert: groups.index(alert.group))

    def newest_open(self, groups: int) -> OpenAlerts:
        newest = [alert for alert in self.newest("open", groups, 0) if alert.state == "open"]
        return OpenAlerts(self.alerts_by_state()["open"], self.count("open"), newest)

    def named(self, key: str) -> list[Alert]:
        """The alerts of a group, or one alert."""
        if found := read_alerts(self._connection, (alerts.c.group == key) | (alerts.c.fingerprint == key)):
            return found
        raise InputError(f"No alert or group has the id {key!r}.")


def _in_state(state: AlertState | None) -> list[ColumnElement[bool]]:
    return [alerts.c.state == state] if state else []
