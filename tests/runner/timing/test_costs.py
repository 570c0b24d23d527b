import pytest

from fusewatch.db.document.metrics import METRICS
from fusewatch.runner.timing.stopping import Rule


def change(name, values):
    return Rule(3, 30, rows=1, cost_thresholds={name: 25}).change(METRICS[name], values)


def test_a_doubled_compile_time_is_worse_with_its_figures():
    found = change("compile_time", [(1.0, 2.02), (1.02, 2.0), (0.98, 1.98)])
    assert (found.verdict, found.unit, found.threshold_pct) == ("worse", "s", 25)
    assert (found.old, found.new, found.diff_pct) == pytest.approx((1, 2, 100), rel=0.001)
    assert found.low_pct < 100 < found.high_pct


@pytest.mark.parametrize(
    ("name", "values", "verdict"),
    [
        pytest.param("compile_time", [(1, 3), (2, 1.5), (1, 2)], "unsure", id="noise"),
        pytest.param("compile_time", [(0.001, 0.004)] * 5, "same", id="milliseconds"),
        pytest.param("peak_memory", [(1000, 1200)] * 5, "same", id="under the threshold"),
        pytest.param("peak_memory", [(1000, 500)] * 5, "better", id="halved"),
    ],
)
def test_what_is_not_worse(name, values, verdict):
    assert change(name, values).verdict == verdict
