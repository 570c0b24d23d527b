"""Synthetic nights of a benchmark whose two sides run one installed driver."""

import random
from datetime import timedelta

import pytest

from fusewatch.app.dashboard.pages import alerts, case
from fusewatch.app.dashboard.pages import overview as overview_page
from fusewatch.app.dashboard.pages.latest import read_latest
from fusewatch.app.tables.alerts import sentence
from fusewatch.runner.history.compare import compare_runs
from fusewatch.runner.history.frame import History
from support.nights import benchmark_row
from support.trees import drawn, words


def row(speed=1.0, driver="a", own=1.0, yardstick="y1", values=None, **others):
    """`speed` is that of the driver and the machine, and `own` that of tonight's code."""
    made = benchmark_row({"cpu_time": (100 / speed, 100 / speed / own), **(values or {})}, speed * own)
    made.rate_old, made.old.build = 100 * speed, yardstick
    made.installed = {"driver": [f"driver {driver}"], "bash": ["bash b"], **others}
    return made


def overview(nights):
    with nights.database.reading_history() as reader:
        latest = read_latest(History(reader), nights.latest.zoo)
    return [(each.metric, round(each.diff_pct)) for each in latest.installed]


def test_a_slower_driver_shows_at_once_then_alerts_by_name_and_recovers(nights):
    nights.play(10, row())
    good = nights.latest
    nights.play(1, row(0.5, "b"))
    assert overview(nights) == [("", -50)]
    [compared] = compare_runs(nights.database, nights.latest, good, any_machine=False).rows
    assert (compared.speed, round(compared.diff_pct)) == ("slower", -50)
    assert "the installed driver changed" in compared.notes[0]
    assert compared.reproduce is None

    nights.play(8, row(0.5, "b"))
    assert (nights.found(), nights.alarms) == ([("installed", "c9", "c10", "open")], [11])
    [alert] = nights.database.alerts()
    assert sentence(alert) == "b/t, fused: rate -50.00% on both sides, with a change in the installed driver"
    assert overview(nights) == []

    nights.play(4, row(1, "c"))
    assert nights.found() == [("installed", "c9", "c10", "recovered")]


@pytest.mark.parametrize(
    "later",
    [row(0.5), row(1, "b"), row(1.5, "b"), row(0.5, sed=["sed s"])],
    ids=["the machine", "as fast", "faster", "a process that was not seen before"],
)
def test_nothing_else_is_blamed_on_it(nights, later):
    nights.play(10, row())
    nights.play(1, later)
    assert overview(nights) == []
    nights.play(8, later)
    assert nights.found() == []


def test_the_machine_still_cancels_between_nights_with_one_driver(nights):
    before, after = nights.store(row()), nights.store(row(0.5))
    assert compare_runs(nights.database, after, before, any_machine=False).rows[0].speed == "same"


def test_a_driver_that_changed_the_night_before_the_machine_is_not_blamed(nights):
    for count, made in ((8, row()), (1, row(1, "b")), (8, row(0.5, "b"))):
        nights.play(count, made)
    assert nights.found() == []


def test_a_new_driver_every_night_on_a_noisy_machine_hides_no_small_loss_of_ones_own(nights):
    chance = random.Random(1)
    for night in range(50):
        nights.play(1, row(chance.gauss(1, 0.06), str(night), own=0.95 if night >= 30 else 1))
    assert nights.found() == [("rate", "c29", "c30", "open")]


def test_a_loss_of_ones_own_and_the_drivers_on_one_night_are_both_told(nights):
    nights.play(10, row())
    nights.play(8, row(0.5, "b", own=0.8))
    assert sorted((each.kind, round(each.diff_pct)) for each in nights.database.alerts()) == [
        ("installed", -50),
        ("rate", -20),
    ]


def test_any_metric_counts(nights):
    nights.play(10, row(values={"size (MB, lower)": (100, 100)}))
    nights.play(1, larger := row(driver="b", values={"size (MB, lower)": (150, 150)}))
    assert overview(nights) == [("size", 50)]
    nights.play(3, larger)
    assert [(each.kind, each.levels.metric) for each in nights.database.alerts()] == [
        ("installed", "size (MB, lower)")
    ]


def test_a_faster_yardstick_is_no_recovery(nights):
    nights.play(10, row())
    nights.play(5, row(0.5, "b"))
    move = row(0.5, "b", own=2)
    move.new.build = "y2"
    nights._add([move], "X", timedelta(days=nights.count, hours=-1), {"run": "move", "kind": "yardstick"})
    nights.play(8, row(1, "b", own=0.5, yardstick="y2"))
    assert nights.found() == [("installed", "c9", "c10", "open")]


def test_pinning_the_earlier_driver_in_the_repository_ends_it(nights):
    nights.play(10, row())
    nights.play(5, row(0.5, "b"))
    nights.play(5, row(0.5, "b", own=2))
    assert nights.found() == [("installed", "c9", "c10", "recovered")]


def test_a_faster_driver_hides_no_loss_of_ones_own_between_two_nights(nights):
    before, after = nights.store(row()), nights.store(row(2, "b", own=0.7))
    [compared] = compare_runs(nights.database, after, before, any_machine=False).rows
    assert (compared.speed, round(compared.diff_pct)) == ("slower", -30)


def test_the_pages_show_the_loss_and_blame_no_commit(nights):
    nights._noise = 0
    nights.play(10, row())
    nights.play(5, row(0.5, "b"))
    assert "worse, down 50.0%" in words(drawn(case, nights.database, name="b/t"))
    assert "the mean rate fell by 50.0%" in words(drawn(overview_page, nights.database))
    listed = words(drawn(alerts, nights.database))
    assert ("Installed code, from" in listed, "c10" in listed) == (True, False)
    nights.play(5, row(1, "c"))
    assert "the mean rate did not move" in words(drawn(overview_page, nights.database))
