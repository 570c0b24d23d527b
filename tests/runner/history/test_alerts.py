import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fusewatch.db import Database, InputError
from fusewatch.db.document import Shard
from fusewatch.db.queries.history import HistoryReader
from fusewatch.runner.history import alerts as updating
from fusewatch.runner.history.alerts import News, update_alerts
from fusewatch.runner.history.steps import Change
from support.nights import Nights
from support.nights import nightly_row as row
from support.runs import make_run


def triage(database, key, state="acknowledged", note="mine", link="https://example.com/1"):
    with database.writing_alerts() as writer:
        return writer.triage(key, state, note, link)


def add_alerts(database, alerts):
    with database.writing_alerts() as writer:
        return writer.add(alerts)


def test_alerts_from_one_commit_range_form_one_group(nights):
    nights.play(10, row(), row(case="bert"), row(case="vit"))
    nights.play(2, row(0.9), row(case="bert", accuracy="failed"), row(case="vit"))
    nights.play(6, row(0.9), row(case="bert", accuracy="failed"), row(0.9, case="vit"))
    groups = {alert.case: alert.group for alert in nights.database.alerts()}
    assert groups["resnet"] == groups["bert"] != groups["vit"]
    assert {alert.case for alert in triage(nights.database, groups["bert"][:8])} == {"resnet", "bert"}


def test_a_regression_on_two_kinds_of_machine_is_one_group_and_news_once(nights):
    nights.play(20, row(), cpus="XY")
    nights.play(7, row(0.9), cpus="XY")
    triage(nights.database, nights.database.alerts()[0].id)
    nights.play(7, row(0.9), cpus="XY")
    one, other = nights.database.alerts()
    assert (one.cpu, other.cpu, one.group, one.note) == ("Y", "X", other.group, "mine")
    assert nights.alarms == [26]


def test_imported_history_that_has_recovered_is_no_news(nights):
    for ratio in (1, 0.8, 1):
        for _ in range(30):
            nights.store(row(ratio, yardstick=None, accuracy="skipped"), kind="import")
    assert nights.update() == News([], [], [])
    assert nights.found() == [("rate", "c29", "c30", "recovered")]


def test_history_imported_late_is_judged_too(nights):
    nights.count = 400
    nights.play(3, row())
    nights.count = 0
    for night in range(30):
        nights.store(row(1 if night < 15 else 0.8, yardstick=None), kind="import")
    assert [alert.first_bad.commit for alert in nights.update().new] == ["c15"]


def test_other_kinds_of_run_are_not_history(nights):
    nights.play(8, row())
    nights.play(8, row(0.5, accuracy="failed"), kind="pr")
    assert nights.found() == []


@pytest.mark.parametrize("seed_nights", range(14, 20))
def test_a_small_noisy_step_is_raised_once_while_the_window_slides(tmp_path, monkeypatch, seed_nights):
    monkeypatch.setattr("fusewatch.runner.history.alerts.LOOKBACK", 30)
    with Database(tmp_path / "results.db") as database:
        nights = Nights(database, noise=0.01)
        nights.play(seed_nights, row())
        nights.play(40, row(0.955))
        assert [(alert.kind, alert.state) for alert in database.alerts()] == [("rate", "open")]


@pytest.mark.parametrize("moved", [-2, -1, 1, 2])
def test_a_step_that_is_fitted_to_another_night_is_the_same_alert(nights, monkeypatch, moved):
    nights.play(10, row())
    nights.play(6, row(0.95))
    change = Change("step", 9 + moved, 10 + moved, 1, 0.952, -4.8)
    monkeypatch.setattr("fusewatch.runner.history.regressions.changes_and_hops", lambda *_: [change])
    nights.play(1, row(0.95))
    assert nights.found() == [("rate", "c9", "c10", "open")]


def test_an_update_reads_only_as_far_back_as_it_needs(nights, monkeypatch):
    monkeypatch.setattr("fusewatch.runner.history.alerts.LOOKBACK", 5)
    nights.play(20, row())
    read, points = [], HistoryReader.points

    def recorded(*arguments, **parameters):
        read.extend((frame := points(*arguments, **parameters))["id"])
        return frame

    monkeypatch.setattr(HistoryReader, "points", recorded)
    nights.update()
    assert len(read) == 0
    nights.play(1, row())
    assert len(read) == 6


def test_a_shard_is_judged_when_it_has_ended(nights):
    run = make_run(kind="nightly", shards=[])
    with nights.database.recording(run, Shard(state="running", planned_rows=1)) as recorder:
        recorder.add(row(accuracy="failed"))
        nights.count = 5
        nights.store(row(case="bert", accuracy="failed"), zoo="another")
        assert [alert.case for alert in nights.update().new] == ["bert"]
    assert [alert.case for alert in nights.update().new] == ["resnet"]


def test_of_updates_at_once_only_one_raises_the_alert(nights, monkeypatch):
    nights.store(row(accuracy="failed"))
    all_have_read, judge = threading.Barrier(4, timeout=60), updating._judge
    monkeypatch.setattr(updating, "_judge", lambda *given: (all_have_read.wait(), judge(*given))[1])
    with ThreadPoolExecutor(4) as pool:
        news = list(pool.map(update_alerts, [nights.database] * 4))
    assert sorted(len(each.new) for each in news) == [0, 0, 0, 1]
    assert len(nights.found()) == 1


def test_triage_during_an_update_is_kept(nights, monkeypatch):
    nights.play(1, row(accuracy="failed"))
    key, judge = nights.database.alerts()[0].id, updating._judge
    monkeypatch.setattr(updating, "_judge", lambda *given: (triage(nights.database, key), judge(*given))[1])
    nights.play(1, row())
    (alert,) = nights.database.alerts()
    assert (alert.state, alert.triage, alert.note) == ("recovered", "acknowledged", "mine")


def test_a_dismissed_alert_stays_dismissed(nights):
    nights.play(1, row(accuracy="failed"))
    triage(nights.database, nights.database.alerts()[0].id, "dismissed")
    nights.play(2, row(accuracy="failed"))
    nights.play(1, row())
    assert nights.found() == [("tolerance", None, "c0", "dismissed")]


def test_alerts_move_to_another_database_with_their_triage(nights, tmp_path):
    nights.play(8, row())
    nights.play(6, row(0.9, accuracy="failed"))
    triage(nights.database, nights.database.alerts()[0].id, note="nul \0 and ü")
    alerts = nights.database.alerts()
    with Database(tmp_path / "other.db") as other:
        with pytest.raises(InputError, match="is not stored"):
            add_alerts(other, alerts)
        other.add_runs(nights.database.run(f"night-{number}") for number in reversed(range(14)))
        with pytest.raises(InputError, match="A link must be"):
            add_alerts(other, [alerts[0], alerts[1].model_copy(update={"link": "javascript:0"})])
        assert (add_alerts(other, alerts), add_alerts(other, alerts)) == (2, 0)
        assert update_alerts(other) == News([], [], [])
        assert other.alerts() == alerts
        triage(other, alerts[0].id, "dismissed")
        assert add_alerts(other, alerts) == 0
        assert add_alerts(nights.database, other.alerts()) == 1
        assert nights.database.alerts() == other.alerts()
