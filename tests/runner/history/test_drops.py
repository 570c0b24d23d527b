import pytest

from fusewatch.runner.history.alerts import Drop, drops_tonight
from support.nights import nightly_row as row


def drops(nights, *rows, **about):
    return drops_tonight(nights.database, nights.store(*rows, **about))


def test_only_a_fall_from_the_recent_level_is_a_drop(nights):
    assert drops(nights, row(), row(case="bert")) == []
    assert drops(nights, row(0.99), row(1.01, case="bert")) == []
    assert drops(nights, row(0.95), row(1.2, case="bert")) == [Drop("resnet/fused", "night-1", ("rate",))]


def test_a_confirmed_drop_alerts_that_night_and_never_again(nights):
    nights.play(8, row())
    assert drops(nights, row(0.9))
    nights.confirm(0.91, "slower")
    (alert,) = nights.update().new
    assert alert.confirmed and alert.diff_pct == pytest.approx(-9)
    assert drops_tonight(nights.database, nights.latest) == []
    for _ in range(8):
        assert drops(nights, row(0.9)) == []
        nights.update()
    assert (nights.found(), nights.alarms) == ([("rate", "c7", "c8", "open")], [8])


def test_a_further_drop_is_another_alert(nights):
    nights.play(8, row())
    for last_good, ratio in [("night-7", 0.9), ("night-8", 0.8)]:
        assert drops(nights, row(ratio)) == [Drop("resnet/fused", last_good, ("rate",))]
        nights.confirm(0.9, "slower")
        nights.update()
    nights.play(8, row(0.8))
    assert nights.found() == [("rate", "c7", "c8", "open"), ("rate", "c8", "c9", "open")]


def test_a_drop_that_was_unsure_is_blamed_on_its_first_night(nights):
    nights.play(8, row())
    for speed in ("unsure", "slower"):
        assert drops(nights, row(0.9)) == [Drop("resnet/fused", "night-7", ("rate",))]
        nights.confirm(0.9, speed)
        nights.update()
    assert (nights.found(), nights.alarms) == ([("rate", "c7", "c8", "open")], [9])


def test_nights_that_measure_the_same_again_are_noise(nights):
    nights.play(8, row(yardstick=None))
    for _ in range(8):
        assert drops(nights, row(0.8, yardstick=None)) == [Drop("resnet/fused", "night-7", ("rate",))]
        nights.confirm(1, "same")
        nights.update()
    assert nights.found() == []


def test_a_new_kind_of_machine_borrows_ratios_but_no_absolute_rates(nights):
    nights.play(4, row(), row(case="bert", yardstick=None))
    tonight = row(0.9), row(0.5, case="bert", yardstick=None)
    assert drops(nights, *tonight, cpu="Y") == [Drop("resnet/fused", "night-3", ("rate",))]
    nights.confirm(0.9, "slower")
    nights.update()
    assert nights.found() == [("rate", "c3", "c4", "open")]
    nights.play(3, row(), row(case="bert", yardstick=None), cpus="Y")
    assert nights.found() == [("rate", "c3", "c4", "recovered")]


def test_a_confirmation_counts_though_the_alerts_were_updated_before_it_came(nights):
    nights.play(10, row())
    nights.play(1, row(0.9))
    nights.confirm(0.9, "slower")
    assert [alert.confirmed for alert in nights.update().new] == [True]
