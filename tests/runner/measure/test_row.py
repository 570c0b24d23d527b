import pytest

from fusewatch.db import Database
from fusewatch.runner.measure.execution import Executor
from fusewatch.runner.measure.plan import Request
from fusewatch.runner.measure.planners import plan_variants
from fusewatch.runner.zoo.selection import Selection
from support.models import write_model

# The runtime computes the twenty equal products once. Constant folding alone leaves them all.
REPEATED = "repeated (float[batch,96,96] x) => (float[batch,96,96] y) {{ {} y = Sum({}) }}".format(
    " ".join(f"p{n} = MatMul(x, x)" for n in range(20)), ", ".join(f"p{n}" for n in range(20))
)


@pytest.fixture
def measure(tmp_path, preparer, short_rounds):
    def run(settings):
        write_model(tmp_path / "repeated.onnxtxt", REPEATED)
        (tmp_path / "fusewatch.toml").write_text(f'[[model]]\nsource = "repeated.onnxtxt"\n{settings}')
        request = Request(Selection(folder=tmp_path))
        with Database(tmp_path / "results.db") as database, plan_variants(request, None, "current") as plan:
            return Executor(preparer, database).execute(plan).rows[0]

    return run


def test_a_row_records_both_sides(measure):
    row = measure("batch = 4")
    assert (row.speed, row.accuracy, row.batch, row.shapes) == ("faster", "passed", 4, {"x": [4, 96, 96]})
    assert (row.ops_old["MatMul"], row.ops_new["MatMul"]) == (20, 1)
    assert row.low_pct < row.diff_pct < row.high_pct
    assert row.diff_pct == pytest.approx(100 * (row.rate_new - row.rate_old) / row.rate_old)
    for result, rate in ((row.old, row.rate_old), (row.new, row.rate_new)):
        assert len(result.round_rates) == row.rounds >= 3
        assert min(result.round_rates) <= rate <= max(result.round_rates)
        # Samples per second, which is four times the calls per second.
        assert 0.4 < rate * min(result.samples_ms) / 4000 < 1.6
        assert 0 < result.p50_ms <= result.p95_ms
        assert 0 < len(result.samples_ms) <= 100
        assert result.p95_ms <= 1.00001 * getattr(
            row.metrics["tail_latency"], "old" if result is row.old else "new"
        )
        assert result.compile_s > 0
        assert result.peak_memory_mb > 10


def test_sides_that_do_not_fit_together_alternate_and_say_so(measure, monkeypatch):
    monkeypatch.setattr("fusewatch.runner.timing.launch.free_memory_mb", lambda: 1)
    row = measure("")
    assert row.speed == "faster"
    assert any("do not fit in memory together" in note for note in row.notes)
