"""Alerts and stored comparisons of the metrics other than the rate, on synthetic nights."""

import pytest

from fusewatch.app.dashboard.pages.latest import read_latest
from fusewatch.db.document.metrics import COSTS, METRICS, MetricChange
from fusewatch.runner.config.schema import Config
from fusewatch.runner.history.alerts import Drop, drops_tonight
from fusewatch.runner.history.compare import compare_runs
from fusewatch.runner.history.frame import History
from support.nights import nightly_row


def row(ratio=1.0, speed="same", **costs):
    """Each cost is the yardstick's value and tonight's."""
    made = nightly_row(ratio, speed=speed, gate=Config().gate_for("builds"))
    changes = {}
    for name, (old, new) in costs.items():
        metric = METRICS[name]
        diff = 100 * (metric.floored(new) / metric.floored(old) - 1)
        figures = {
            "diff_pct": diff,
            "low_pct": diff - 2,
            "high_pct": diff + 2,
            "threshold_pct": metric.threshold_pct,
        }
        verdict = "worse" if diff > metric.threshold_pct else "same"
        changes[name] = MetricChange(old=old, new=new, unit=metric.unit, verdict=verdict, **figures)
    made.add_costs(changes)
    return made


@pytest.mark.parametrize("name", [metric.name for metric in COSTS])
def test_each_metric_alerts_and_recovers(nights, name):
    old = 0 if name == "memory_growth" else 100
    for count, new in ((8, old), (6, 300), (6, old)):
        nights.play(count, row(**{name: (old, new)}))
    assert nights.found() == [(name, "c7", "c8", "recovered")]


@pytest.mark.parametrize("bad_nights", [2, 3, 8])
def test_times_that_only_follow_the_rate_raise_no_alert_of_their_own(nights, bad_nights):
    for count, longer in ((4, 100), (bad_nights, 400), (6, 100)):
        costs = dict.fromkeys(("tail_latency", "first_call", "cpu_time"), (100, longer))
        nights.play(count, row(100 / longer, **costs))
    assert nights.found() == [("rate", "c3", "c4", "recovered")]


@pytest.mark.parametrize(("again", "alerts"), [(10, [("memory_growth", "c7", "c8", "open")]), (0, [])])
def test_a_leak_is_measured_again_that_night_and_the_rate_is_not_refuted_by_it(nights, again, alerts):
    nights.play(8, row(memory_growth=(0, 0)))
    night = nights.store(row(memory_growth=(0, 10)))
    assert drops_tonight(nights.database, night) == [Drop("resnet/fused", "night-7", ("memory_growth",))]
    nights.confirm_row(row(memory_growth=(0, again)), confirms_metrics=["memory_growth"])
    nights.update()
    assert nights.found() == alerts
    assert compare_runs(nights.database, night, nights.database.run("night-7"), False).rows[0].speed == "same"


def test_the_overview_and_a_comparison_of_two_nights_show_it_before_any_alert(nights):
    nights.play(8, row(compile_time=(1, 1), peak_memory=(100, 100)))
    # The machine is half as fast tonight, which is no change in the compile time.
    nights.play(1, row(compile_time=(2, 2), peak_memory=(100, 300)))
    with nights.database.reading_history() as reader:
        (found,) = read_latest(History(reader), "synthetic").costlier
    assert (found.metric, found.diff_pct) == ("peak memory", pytest.approx(200))
    compared = compare_runs(nights.database, nights.latest, nights.database.run("night-7"), False)
    assert (compared.verdict, list(compared.rows[0].changed_costs)) == ("regressed", ["peak_memory"])
    nights.play(20, row(compile_time=(1, 1), peak_memory=(100, 300)))
    with nights.database.reading_history() as reader:
        assert read_latest(History(reader), "synthetic").costlier == []


def test_a_tail_that_is_confirmed_only_as_far_as_the_rate_fell_raises_no_alert_of_its_own(nights):
    nights.play(8, row(tail_latency=(10, 10)))
    nights.store(row(0.5, tail_latency=(10, 40)))
    nights.confirm_row(row(0.5, "slower", tail_latency=(10, 20)), confirms_metrics=["rate", "tail_latency"])
    assert [alert.kind for alert in nights.update().new] == ["rate"]
