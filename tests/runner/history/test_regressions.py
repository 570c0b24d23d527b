import random

import pytest

from fusewatch.db import Database
from fusewatch.runner.history.steps import find_changes
from support.nights import Nights
from support.nights import nightly_row as row


def test_a_step_is_raised_once_and_recovers(nights):
    nights.play(10, row())
    nights.play(8, row(0.9))
    assert nights.found() == [("rate", "c9", "c10", "open")]
    nights.play(1, row())
    assert nights.found() == [("rate", "c9", "c10", "open")]
    nights.store(row())
    (alert,) = nights.update().recovered
    nights.play(8, row())
    assert (alert.recovered.commit, alert.diff_pct) == ("c18", pytest.approx(-10, abs=1))
    assert nights.found() == [("rate", "c9", "c10", "recovered")]
    assert nights.alarms == [13]


def test_the_same_regression_coming_back_is_a_new_alert(nights):
    for ratio in (1, 0.9, 1, 0.9):
        nights.play(14, row(ratio))
    assert nights.found() == [("rate", "c13", "c14", "recovered"), ("rate", "c41", "c42", "open")]


def test_two_lucky_nights_are_no_lasting_recovery(nights):
    for count, ratio in [(10, 1), (10, 0.9), (2, 1), (10, 0.9)]:
        nights.play(count, row(ratio))
    assert nights.found() == [("rate", "c9", "c10", "open")]


def test_each_step_of_a_staircase_recovers_by_itself(nights):
    for ratio in (1, 0.9, 0.8, 0.9):
        nights.play(9, row(ratio))
    assert nights.found() == [("rate", "c8", "c9", "open"), ("rate", "c17", "c18", "recovered")]


def test_an_improvement_or_a_slow_machine_raises_nothing(nights):
    nights.play(10, row())
    nights.play(10, row(1.2))
    nights.play(10, row(0.6, rate_old=50))
    assert nights.found() == []


def test_a_rows_own_threshold_decides(nights):
    nights.play(10, row(threshold_pct=15), row(case="bert"))
    nights.play(10, row(0.9, threshold_pct=15), row(0.9, case="bert"))
    assert [alert.case for alert in nights.database.alerts()] == ["bert"]


def test_creep_is_one_alert_however_long_it_goes_on(nights):
    nights.play(20, row())
    for night in range(60):
        nights.play(1, row(1 - 0.0015 * night))
    (alert,) = nights.database.alerts()
    assert (alert.kind, alert.levels.metric, alert.state) == ("creep", "rate", "open")
    assert alert.diff_pct < -5


@pytest.mark.parametrize("later", [{"yardstick": "y2"}, {"yardstick": None}])
def test_no_step_is_sought_between_figures_that_nothing_ties(nights, later):
    nights.play(10, row(1000))
    nights.play(10, row(0.5, **later))
    assert nights.found() == []


@pytest.mark.parametrize(
    ("tie", "cpu", "found"),
    [(2, "X", []), (1.8, "X", [("rate", "c9", "c10", "open")]), (1.8, "Y", [])],
)
def test_a_tie_carries_a_series_across_a_move_on_its_kind_of_machine(nights, tie, cpu, found):
    nights.play(10, row())
    nights.tie("y1", "y2", tie, cpu)
    nights.play(10, row(0.5, yardstick="y2"))
    assert nights.found() == found


def test_an_alert_recovers_against_a_later_yardstick(nights, monkeypatch):
    monkeypatch.setattr("fusewatch.runner.history.alerts.LOOKBACK", 12)
    nights.play(10, row())
    nights.play(6, row(0.8))
    nights.tie("y1", "y2", 0.8)
    nights.play(15, row(1, yardstick="y2"))
    assert nights.found() == [("rate", "c9", "c10", "open")]
    nights.play(3, row(1.25, yardstick="y2"))
    assert nights.found() == [("rate", "c9", "c10", "recovered")]


def test_nights_without_the_yardstick_do_not_cut_the_series(nights):
    nights.play(10, row())
    nights.play(2, row(0.9, yardstick=None))
    nights.play(6, row(0.9))
    assert nights.found() == [("rate", "c9", "c12", "open")]


def test_a_step_seen_in_absolute_rates_and_then_in_ratios_is_one_alert(nights):
    for count, ratio, yardstick in [
        (10, 1, "y1"),
        (8, 1, None),
        (8, 0.9, None),
        (8, 0.9, "y1"),
        (3, 1, "y1"),
    ]:
        nights.play(count, row(ratio, yardstick=yardstick))
    assert nights.found() == [("rate", "c17", "c18", "recovered")]


@pytest.mark.parametrize(
    ("column", "before", "after", "kinds"),
    [
        ("compile_s", 1, 1.4, ["compile_time"]),
        ("compile_s", 1, 1.2, []),
        ("compile_s", 1, 0.5, []),
        ("compile_s", 0.01, 0.03, []),
        ("peak_memory_mb", 200, 230, ["peak_memory"]),
        ("peak_memory_mb", 40, 48, []),
    ],
)
def test_costs_have_thresholds_and_least_changes_of_their_own(nights, column, before, after, kinds):
    nights.play(10, row(old={column: before}, new={column: before}))
    nights.play(6, row(old={column: before}, new={column: after}))
    assert [alert.kind for alert in nights.database.alerts()] == kinds


@pytest.mark.parametrize(
    ("levels", "alerts"),
    [
        ([(1.2, 1)], [("fusion_gain", "fused")]),
        ([(1, 0.8)], [("rate", "fused")]),
        ([(0.8, 1), (1, 1)], [("rate", "unfused")]),
        ([(1, 1.2)], []),
    ],
)
def test_the_gain_from_fusion_alerts_only_where_no_rate_says_the_same(nights, levels, alerts):
    for unfused, fused in [(1, 1), *levels]:
        nights.play(10, row(unfused, variant="unfused"), row(fused))
    assert [(alert.kind, alert.variant) for alert in nights.database.alerts()] == alerts


def test_repairing_outputs_that_were_quick_and_wrong_is_no_slowdown(nights):
    nights.play(10, row())
    nights.play(10, row(2, accuracy="failed"))
    nights.play(10, row())
    assert nights.found() == [("tolerance", "c9", "c10", "recovered")]


def test_an_alert_expires_while_its_machine_is_gone(nights):
    nights.play(10, row())
    nights.play(6, row(0.9))
    nights.play(13, row(), cpus="Y")
    assert nights.found() == [("rate", "c9", "c10", "open")]
    nights.play(1, row(), cpus="Y")
    assert nights.found() == [("rate", "c9", "c10", "expired")]
    nights.play(1, row(0.9))
    assert nights.found() == [("rate", "c9", "c10", "open")]


@pytest.mark.parametrize(("loss", "first", "last"), [(0.00015, 200, 290), (0, None, None)])
def test_creep_too_slow_for_the_lookback_alerts_once_it_passes_the_threshold(tmp_path, loss, first, last):
    with Database(tmp_path / "results.db") as database:
        nights = Nights(database, noise=0.005)
        for night in range(600):
            nights.store(row(1 - loss * night))
            if night % 10 == 9:
                nights.update()
        alerts = database.alerts()
    assert [(alert.kind, alert.state) for alert in alerts] == [("creep", "open")] * bool(loss)
    assert all(first <= night <= last for night in nights.alarms)
    assert all(alert.diff_pct == pytest.approx(-8.7, abs=0.7) for alert in alerts)


@pytest.mark.parametrize(("later", "steps"), [(1, 0), (0.4, 1)])
def test_unnamed_machines_of_two_speeds_make_no_step_and_hide_none(later, steps):
    found = []
    for chance in map(random.Random, range(60)):
        rates = [chance.gauss(1, 0.01) * (2 if chance.random() < 0.25 else 1) for _ in range(160)]
        rates[120:] = [later * rate for rate in rates[120:]]
        found.append(sum(change.diff_pct < 0 for change in find_changes(rates, 3)))
    assert found.count(steps) >= 58


def test_a_step_that_turns_out_to_be_a_hop_is_withdrawn(nights):
    for speed in "FFsssssFsFsFFssFsssFss":
        nights.play(1, row(1 if speed == "F" else 0.6, yardstick=None))
    assert nights.found() == [("rate", "c1", "c2", "withdrawn")]


def test_a_creep_that_outlasts_the_lookback_stays_one_alert(tmp_path):
    with Database(tmp_path / "results.db") as database:
        nights = Nights(database, noise=0.01)
        for night in range(330):
            nights.store(row(0.9997**night, yardstick=None))
            if night % 15 == 14:
                nights.update()
        [alert] = database.alerts()
    assert (alert.kind, alert.diff_pct) == ("creep", pytest.approx(-9, abs=1.5))
