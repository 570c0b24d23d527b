"""Whole runs in which a synthetic back end or transform is worse in one metric, far beyond any noise."""

import pytest

from fusewatch import runner
from fusewatch.app.forges.comment_text import render_comment
from fusewatch.db import Database
from fusewatch.runner.measure.execution import Executor
from fusewatch.runner.measure.plan import Request
from fusewatch.runner.processes.machine import allowed_cores
from fusewatch.runner.pull_requests.plan import Proposal, plan_pull_request
from support.compilers import costly_backend
from support.models import HEADER, RELU
from support.repositories import commit, make_repository

pytestmark = pytest.mark.integration

CONFIG = """
variants = ["ours"]
threshold = 40
budget = 3
model = { source = "m.onnxtxt" }
"""
BACKEND, TRANSFORM = 'variant.ours.backend = "ours.py:Ours"\n', 'variant.ours.transform = "ours.py:rewrite"\n'
two_cores = pytest.mark.skipif(len(allowed_cores()) < 2, reason="needs two cores")


def transform(work="pass", padding=0):
    return f"""
import time
from pathlib import Path

def rewrite(source, target):
    {work}
    Path(target).write_bytes(Path(source).read_bytes() + (b"2\\x7f" + b" " * 127) * {padding})
"""


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "results.db") as opened:
        yield opened


@pytest.fixture
def pull_request(tmp_path, monkeypatch, preparer, database):
    def measure(old, new, settings=BACKEND, accepted=False):
        files = {"fusewatch.toml": CONFIG + settings, "m.onnxtxt": HEADER + RELU, "ours.py": old}
        monkeypatch.chdir(folder := make_repository(tmp_path / "repository", files))
        commit(folder, new if isinstance(new, dict) else {"ours.py": new})
        with plan_pull_request(Request(), Proposal("HEAD~1", "HEAD", accepted=accepted), None) as plan:
            return Executor(preparer, database).execute(plan)

    return measure


@pytest.mark.parametrize(
    ("metric", "fault"),
    [
        ("compile_time", {"compile": "work(400)"}),
        ("first_call", {"call": "work(1 + 300 * (self.calls == 1))"}),
        ("first_call", {"call": "work(1 + 300 * (self.calls == 2))"}),
        ("peak_memory", {"compile": "self.kept.append(np.ones(60_000_000, np.uint8))"}),
        ("memory_growth", {"call": "work(1); self.kept.append(np.ones(20_000, np.uint8))"}),
        ("tail_latency", {"call": "work(10.5 if self.calls % 20 == 0 else 0.5)"}),
    ],
)
def test_a_worse_metric_is_regressed_and_named_in_the_first_lines(pull_request, metric, fault):
    run = pull_request(costly_backend(), costly_backend(**fault))
    (row,) = run.rows
    assert (run.verdict, row.speed, row.metrics[metric].verdict) == ("regressed", "same", "worse")
    assert metric in [cost.cost for cost in row.costs]
    comment = render_comment(run, max_chars=60_000)
    assert metric.replace("_", " ") in comment.splitlines()[2]
    assert "can add the label" in comment


def test_a_stall_in_every_thousandth_call_is_found_though_no_round_gets_that_far(pull_request):
    stalls = costly_backend(call="work(1); time.sleep(2 * (self.calls % 1000 == 0))")
    (row,) = pull_request(costly_backend(), stalls).rows
    assert (row.speed, row.diff_pct) == ("slower", pytest.approx(-66, abs=8))
    assert row.reasons[0].startswith("The new side stalls in about one call of 1,")


@pytest.mark.usefixtures("short_rounds")
def test_a_back_ends_own_server_counts_as_the_back_end(pull_request):
    def with_server(megabytes, work_ms):
        server = (
            f"import time\nkept = b'1' * {megabytes} * 10**6\nwhile input():\n"
            f"    end = time.thread_time() + {work_ms} / 1e3\n"
            "    while time.thread_time() < end: pass\n    print()"
        )
        start = f"self.server = subprocess.Popen([sys.executable, '-uc', {server!r}], 0, None, -1, -1)"
        return costly_backend(start, "self.server.stdin.write(b'1\\n'); self.server.stdout.readline()")

    (row,) = pull_request(with_server(1, 5), with_server(60, 20)).rows
    assert row.rate_old < 210 and row.rate_new < 52 and row.speed == "slower"
    assert row.metrics["cpu_time"].new == pytest.approx(20, rel=0.25)
    assert "peak_memory" in row.worse_costs


@pytest.mark.parametrize(
    "call",
    [
        pytest.param("work(1.1 + 6000 * (self.calls % 900 == 0))", id="quicker but for a rare stall"),
        pytest.param("work(2 if self.calls < 600 else 8)", id="slower with age"),
    ],
)
def test_a_loss_that_takes_many_calls_is_slower(pull_request, call):
    (row,) = pull_request(costly_backend(call="work(2)"), costly_backend(call=call)).rows
    assert row.speed == "slower"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param(
            "work(1)", "work(1); self.calls < 2000 and self.kept.append(np.ones(2000, 'u1'))", id="cache"
        ),
        pytest.param(*(f"work({ms}); self.kept.append(np.ones(3000, 'u1'))" for ms in (3, 1)), id="quicker"),
    ],
)
def test_growth_that_is_no_new_leak_is_not_regressed(pull_request, old, new):
    (row,) = pull_request(costly_backend(call=old), costly_backend(call=new)).rows
    assert row.worse_costs == []


def test_a_side_that_tunes_itself_is_timed_once_it_has(pull_request):
    tunes = costly_backend(call="work(20 if self.calls <= 40 else 5)")
    (row,) = pull_request(costly_backend(call="work(10)"), tunes).rows
    assert (row.speed, row.diff_pct) == ("faster", pytest.approx(100, abs=10))


@pytest.mark.usefixtures("short_rounds")
class TestGate:
    SLOW = costly_backend(compile="work(400)")

    def test_a_metric_outside_the_gate_is_only_listed(self, pull_request):
        run = pull_request(costly_backend(), self.SLOW, BACKEND + 'gate = ["Rate", "peak-memory"]')
        assert (run.verdict, [cost.cost for cost in run.rows[0].costs]) == ("ok", ["compile_time"])

    def test_the_label_accepts_it(self, pull_request):
        run = pull_request(costly_backend(), self.SLOW, accepted=True)
        assert (run.verdict, run.rows[0].accepted) == ("check", True)
        assert "worse compile time but accepted" in render_comment(run, max_chars=60_000)

    @pytest.mark.parametrize(("gate", "verdict"), [("", "ok"), ('gate = "compile_time"', "regressed")])
    def test_between_variants_it_takes_a_gate(self, tmp_path, monkeypatch, database, gate, verdict):
        monkeypatch.chdir(tmp_path)
        settings = f'{CONFIG}{gate}\n{BACKEND}variant.slow.backend = "slow.py:Ours"'
        files = {"fusewatch.toml": settings, "m.onnxtxt": HEADER + RELU}
        for name, text in (files | {"ours.py": costly_backend(), "slow.py": self.SLOW}).items():
            (tmp_path / name).write_text(text)
        run = runner.run(database=database, variants=["ours", "slow"])
        assert (run.verdict, run.rows[0].metrics["compile_time"].verdict) == (verdict, "worse")


@pytest.mark.usefixtures("short_rounds")
class TestTransforms:
    def test_a_slower_one_that_makes_the_same_bytes_is_regressed_with_no_call_timed(self, pull_request):
        run = pull_request(transform("time.sleep(0.1)"), transform("time.sleep(0.5)"), TRANSFORM)
        (row,) = run.rows
        assert (run.verdict, row.worse_costs, row.identical, row.rounds) == (
            "regressed",
            ["transform_time"],
            True,
            0,
        )

    @pytest.mark.parametrize("padding", [0, 1], ids=["the same output", "another output"])
    def test_one_that_is_slower_only_while_its_cache_is_cold_is_not_ok(self, pull_request, tmp_path, padding):
        def once(seconds, padding=0):
            return transform(
                f"(done := Path('{tmp_path}/{seconds}')).exists() or (time.sleep({seconds}), done.touch())",
                padding,
            )

        run = pull_request(once(0.2), once(1, padding), TRANSFORM)
        assert (run.verdict, run.rows[0].unsure_costs) == ("check", ["transform_time"])

    def test_a_slower_script_that_only_a_shell_reads_is_regressed(self, pull_request):
        command = 'variant.ours.transform = ["sh", "-c", ". ./ours.py; cp $0 $1", "{input}", "{output}"]'
        assert pull_request("sleep 0.1", "sleep 0.6", command).rows[0].worse_costs == ["transform_time"]

    def test_a_larger_output_is_listed_and_timed(self, pull_request):
        (row,) = pull_request(transform(), transform(padding=1000), TRANSFORM).rows
        size = row.metrics["model_size"]
        assert (size.verdict, size.new - size.old) == ("worse", pytest.approx(0.129))
        assert not row.identical and not row.worse_costs and row.rate_new

    def test_a_harmless_change_is_ok_and_says_that_it_was_not_timed(self, pull_request):
        run = pull_request(transform(), transform("print()"), TRANSFORM)
        assert (run.verdict, run.rows[0].identical, run.rows[0].accuracy) == ("ok", True, "passed")
        assert "Not timed: in every row" in render_comment(run, max_chars=60_000)


@pytest.mark.usefixtures("short_rounds")
def test_a_back_end_is_timed_though_it_opened_no_changed_file(pull_request):
    looks = costly_backend(call="work(20 if os.path.exists('marker') else 1)")
    (row,) = pull_request(looks, {"marker": "here"}).rows
    assert (row.speed, row.identical) == ("slower", False)


@two_cores
@pytest.mark.usefixtures("short_rounds")
def test_each_count_of_threads_is_a_case_with_a_series_of_its_own(pull_request, database):
    old, new = (costly_backend(call=f"time.sleep(0.02 / {threads})") for threads in ("self.threads**2", "1"))
    run = pull_request(old, new, BACKEND + 'threads = ["all", 1]')
    cores = len(allowed_cores())
    assert [(row.case, row.speed) for row in run.rows] == [("m", "same"), ("m[threads=all]", "slower")]
    with database.reading_history() as reader:
        assert {(each.case, each.workload.threads) for each in reader.series.values()} == {
            ("m", 1),
            ("m[threads=all]", cores),
        }


@pytest.mark.usefixtures("short_rounds")
def test_times_by_op_add_up_to_the_call(tmp_path, database):
    products = " ".join(f"p{n} = MatMul(x, x)" for n in range(20))
    names = ", ".join(f"p{n}" for n in range(20))
    model = f"g (float[96,96] x) => (float[96,96] y) {{ {products} y = Sum({names}) }}"
    (tmp_path / "m.onnxtxt").write_text(HEADER + model)
    (row,) = runner.run(tmp_path / "m.onnxtxt", database=database).rows
    for side, rate in ((row.old, row.rate_old), (row.new, row.rate_new)):
        assert sum(side.op_times_ms.values()) == pytest.approx(1e3 * row.batch / rate, rel=0.001)
