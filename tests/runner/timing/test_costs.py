import random

import pytest

from fusewatch.db.document.metrics import METRICS
from fusewatch.runner.timing.calls import observation
from fusewatch.runner.timing.stopping import Rule, Tally


def rule(name, gate=True):
    return Rule(3, 30, rows=1, cost_thresholds={name: 25}, gate=["rate", name] if gate else ["rate"])


def rounds(name, values):
    return [observation(name, *pair) for pair in values]


def change(name, values):
    return rule(name).change(name, rounds(name, values))


def test_a_doubled_compile_time_is_worse_with_its_figures():
    found = change("compile_time", [(1.0, 2.02), (1.02, 2.0), (0.98, 1.98), (1, 2)])
    assert (found.verdict, found.unit, found.threshold_pct) == ("worse", "s", 25)
    assert (found.old, found.new, found.diff_pct) == pytest.approx((1, 2, 100), rel=0.001)
    assert found.low_pct < 100 < found.high_pct


@pytest.mark.parametrize(
    ("name", "values", "verdict"),
    [
        pytest.param("compile_time", [(1, 3), (2, 1.5), (1, 2)], "unsure", id="noise"),
        pytest.param("compile_time", [(0.001, 0.004)] * 5, "same", id="milliseconds"),
        pytest.param("compile_time", [(1, 1)] * 4 + [(1, 9)], "same", id="one hiccup"),
        pytest.param("peak_memory", [(1000, 1200)] * 5, "same", id="under the threshold"),
        pytest.param("peak_memory", [(1000, 500)] * 5, "better", id="halved"),
        pytest.param("memory_growth", [(0, 0.5)] * 5, "same", id="a trickle"),
    ],
)
def test_what_is_not_worse(name, values, verdict):
    assert change(name, values).verdict == verdict


def test_a_leak_where_there_was_none_is_worse_and_the_old_side_reads_zero():
    found = change("memory_growth", [(0, 10), (0, 9.9), (0.01, 10.1)])
    assert (found.verdict, found.old, found.new) == ("worse", 0, pytest.approx(10, rel=0.01))


@pytest.mark.parametrize(("gate", "wanted"), [(True, True), (False, False)])
def test_only_a_gating_metric_is_timed_until_it_is_known_to_be_fine(gate, wanted):
    seen = rounds("compile_time", [(1, 1.2), (1, 0.85), (1, 1.1)])
    assert rule("compile_time", gate).wants_another_round("compile_time", seen, has_time=True) == wanted


def test_a_red_row_spends_no_round_on_proving_another_metric_fine():
    tally = Tally(rule("compile_time"))
    for seconds in (1.2, 0.85, 1.1):
        tally.add(
            {"rate": observation("rate", 100, 50), "compile_time": observation("compile_time", 1, seconds)}
        )
    assert tally.change("compile_time").verdict == "unsure"
    assert tally.is_regressed and not tally.wants_another_round(has_time=True)


@pytest.mark.parametrize("name", ["rate", "compile_time"])
def test_no_verdict_disagrees_with_its_interval(name):
    chance, seen = random.Random(0), set()
    for _ in range(2000):
        shift, noise = chance.gauss(0, 0.2), chance.choice([0.003, 0.03, 0.2])
        values = [(10, 10 * chance.lognormvariate(shift, noise)) for _ in range(chance.randint(3, 12))]
        found = change(name, values) if name != "rate" else Rule(3, 30, 34).change(name, rounds(name, values))
        low, high, limit = found.low_pct, found.high_pct, found.threshold_pct
        seen.add(found.verdict)
        assert (found.verdict == "same") == (-limit <= low and high <= limit)
        if low > limit or high < -limit:
            assert found.verdict == ("worse" if METRICS[name].is_worse(low) else "better")
        if found.verdict in ("worse", "better"):
            assert low * high > 0 and abs(found.diff_pct) > limit
    assert len(seen) == 4
