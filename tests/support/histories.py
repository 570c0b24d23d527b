"""Small synthetic histories, and what people do to them."""

from datetime import UTC, datetime

from fusewatch.db.document.edit import Edit
from fusewatch.runner.history.alerts import update_alerts
from support.nights import Nights, nightly_row

BROKEN = {"speed": "error", "accuracy": "error"}


def contents(database):
    with database.snapshot() as snapshot:
        return list(snapshot.runs), sorted(snapshot.edits, key=lambda edit: edit.at), snapshot.alerts


def triage(database, state, note=None):
    with database.writing_alerts() as writer:
        writer.triage(database.alerts()[-1].id, state, note, None)


def repair(database, action, subject, new_name=None):
    database.edit_history([Edit(action=action, subject=subject, new_name=new_name, at=datetime.now(UTC))])
    update_alerts(database)


def with_an_alert(database):
    nights = Nights(database)
    nights.play(2, nightly_row())
    nights.play(1, nightly_row(None, **BROKEN))
    return nights
