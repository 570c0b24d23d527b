import pytest

from fusewatch.runner.timing.stopping import COMPILE_TIME, PEAK_MEMORY, Rule


def change(cost, figures):
    return cost.change(cost.estimate(figures), 25, Rule(3, 30, rows=1))


def test_a_doubled_compile_time_is_reported_with_its_figures():
    found = change(COMPILE_TIME, [(1.0, 2.02), (1.02, 2.0), (0.98, 1.98)])
    assert (found.cost, found.threshold_pct) == ("compile_time", 25)
    assert (found.old, found.new, found.diff_pct) == pytest.approx((1, 2, 100), rel=0.001)
    assert found.low_pct < 100 < found.high_pct


@pytest.mark.parametrize(
    ("cost", "figures"),
    [
        pytest.param(COMPILE_TIME, [(1, 3), (2, 1.5), (1, 2)], id="noise"),
        pytest.param(COMPILE_TIME, [(0.001, 0.004)] * 5, id="milliseconds"),
        pytest.param(PEAK_MEMORY, [(1000, 1200)] * 5, id="under the threshold"),
    ],
)
def test_what_is_not_reported(cost, figures):
    assert change(cost, figures) is None
