import time

import pytest

from fusewatch.app.branch import following
from fusewatch.app.branch.following import Follower
from fusewatch.db import Database
from support.gitea import wait_until
from support.histories import triage, with_an_alert
from support.nights import nightly_row
from support.runs import make_run
from support.serving import served

pytestmark = pytest.mark.integration


@pytest.fixture
def nights(forge):
    made = with_an_alert(forge.database())
    forge.push(made.database)
    return made


def test_triage_that_cannot_be_pushed_outlives_pulls_and_is_pushed_later(forge, nights, monkeypatch, caplog):
    monkeypatch.setattr(following, "FETCH_EVERY_S", 0)
    follower = Follower(database := forge.database(), forge.branch)
    triage(database, "acknowledged", "Mine.")
    nights.play(1, nightly_row())
    forge.push(nights.database)
    forge.hook("exit 1")
    follower.step()
    follower.step()
    assert [(alert.state, alert.note) for alert in database.alerts()] == [("recovered", "Mine.")]
    assert caplog.text.count("Triage stays in this database") == 1
    assert forge.pull().alerts()[0].note is None
    forge.hook("exit 0")
    follower.step()
    assert forge.pull().alerts()[0].note == "Mine."


def test_the_remote_is_left_alone_between_fetches_and_gets_only_triage(forge, nights, monkeypatch):
    follower = Follower(database := forge.database(), forge.branch)
    nights.play(1, nightly_row())
    forge.push(nights.database)
    follower.step()
    assert database.run_count() == 3
    database.add_runs([make_run([nightly_row()], run="a trial", kind="nightly")])
    triage(database, "dismissed")
    follower.step()
    assert (database.run_count(), (pulled := forge.pull()).run_count()) == (5, 4)
    assert pulled.alerts()[0].state == "dismissed"
    nights.play(1, nightly_row())
    forge.push(nights.database)
    later = time.monotonic() + following.FETCH_EVERY_S
    monkeypatch.setattr(time, "monotonic", lambda: later + 1)
    follower.step()
    assert database.run_count() == 6


def test_serve_follows_and_pushes_the_last_triage_as_it_ends(forge, nights):
    path = forge.folder / "served.db"
    with served(path, "--follow", "--remote", forge.remote), Database(path) as database:
        triage(database, "acknowledged", "First.")
        wait_until(lambda: forge.pull().alerts()[0].note == "First.")
        triage(database, "dismissed", "Last.")
    assert forge.pull().alerts()[0].note == "Last."
