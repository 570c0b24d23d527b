"""Whole runs that must not be green, with synthetic back ends. The threshold is far beyond any noise."""

import onnx
import pytest

from fusewatch import runner
from fusewatch.app.forges.comment_text import render_comment
from fusewatch.db import Database
from fusewatch.runner.history.alerts import update_alerts
from fusewatch.runner.measure.execution import Executor
from fusewatch.runner.measure.plan import Request
from fusewatch.runner.nightly.night import run_night
from fusewatch.runner.pull_requests.plan import Proposal, plan_pull_request
from support.models import HEADER, RELU, write_model
from support.repositories import commit, make_repository

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("short_rounds")]

CONFIG = """
variants = ["ours"]
threshold = 95
model = { source = "m.onnxtxt" }
variant.ours.backend = "ours.py:Ours"
"""


def backend(is_wrong="False"):
    return f"""
import numpy as np

class Ours:
    def __init__(self, options, threads):
        self.calls, self.threads = 0, threads
    def version(self):
        return "ours"
    def compile(self, model):
        pass
    def run(self, inputs):
        self.calls += 1
        return {{"y": np.maximum(inputs["x"], 0) + bool({is_wrong})}}
"""


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "results.db") as opened:
        yield opened


@pytest.fixture
def repository(tmp_path, monkeypatch):
    files = {"fusewatch.toml": CONFIG, "m.onnxtxt": HEADER + RELU, "ours.py": backend()}
    monkeypatch.chdir(folder := make_repository(tmp_path / "repository", files))
    return folder


@pytest.fixture
def pull_request(repository, preparer, database):
    def measure(files):
        commit(repository, files)
        with plan_pull_request(Request(), Proposal("HEAD~1", "HEAD"), None) as plan:
            return Executor(preparer, database).execute(plan)

    return measure


@pytest.mark.parametrize(
    ("is_wrong", "check"),
    [
        ("self.calls > 1", "a later call"),
        ("self.calls > 150", "a call after the timing"),
        ("self.threads > 1 and self.calls % 50 == 0", "several threads"),
    ],
)
def test_a_fault_of_some_calls_fails_and_is_named(pull_request, is_wrong, check):
    run = pull_request({"ours.py": backend(is_wrong)})
    assert (run.verdict, run.rows[0].accuracy, run.rows[0].outputs[0].check) == ("regressed", "failed", check)
    assert f"with {check}, output y is off by up to 1" in render_comment(run, max_chars=60_000)


def test_a_race_that_only_became_rarer_is_not_fixed(repository, pull_request):
    commit(repository, {"ours.py": backend("self.threads > 1 and self.calls % 2")})
    (row,) = pull_request({"ours.py": backend("self.threads > 1 and self.calls == 700")}).rows
    assert row.accuracy == "known"
    (row,) = pull_request({"ours.py": backend("self.threads > 1 and self.calls % 2")}).rows
    assert row.accuracy == "known"
    assert pull_request({"ours.py": backend()}).rows[0].accuracy == "fixed"


def test_a_change_that_no_side_runs_is_not_measured(pull_request, database):
    run = pull_request({"compiler.py": "raise SystemExit"})
    assert (run.verdict, run.rows[0].unmeasured, run.rows[0].verdict) == ("check", "unchanged", "ok")
    assert "**Nothing of the change was measured" in render_comment(run, max_chars=60_000)
    assert list(database.runs()["verdict"]) == ["check"]
    assert pull_request({"ours.py": backend("0")}).verdict == "ok"


def test_a_run_with_no_timed_row_is_not_ok(repository, pull_request):
    commit(repository, {"ours.py": backend("1 / 0")})
    run = pull_request({"ours.py": backend("2 / 0")})
    assert (run.verdict, run.rows[0].accuracy) == ("check", "known")
    assert "**No row could be timed" in render_comment(run, max_chars=60_000)


def test_two_variants_that_are_both_wrong_are_not_ok(repository, database):
    (repository / "ours.py").write_text(backend("True"))
    run = runner.run(database=database, variants=["ours", "ours"])
    assert (run.verdict, run.rows[0].accuracy, run.rows[0].doubt) == ("check", "known", "wrong")


def test_a_variant_that_converts_pairs_two_precisions(tmp_path, database):
    path = write_model(tmp_path / "m.onnxtxt", "g (float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }")
    model = onnx.parser.parse_model(path.read_text())
    weights = [(index * 7919 % 1000) / 500 - 1 for index in range(64 * 64)]
    model.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [64, 64], weights))
    onnx.save(model, tmp_path / "m.onnx")
    (tmp_path / "c.toml").write_text('threshold = 95\n[variant.int8]\nconvert = "int8"')
    run = runner.run(
        tmp_path / "m.onnx", database=database, config=tmp_path / "c.toml", variants=["fused", "int8"]
    )
    (row,) = run.rows
    assert (run.verdict, row.accuracy, row.precision) == ("check", "changed", "int8")
    assert "MatMul" in row.ops_old and "MatMul" not in row.ops_new
    assert 0.001 < row.loss.relative_error < 0.05


def test_a_night_is_held_to_the_yardsticks_outputs(repository, preparer, database):
    config = 'variants = ["fused"]\nthreshold = 95\n[[model]]\nsource = "m.onnxtxt"'
    yardstick = f"git:{commit(repository, {'fusewatch.toml': config})}"

    def night(op, name="relu"):
        commit(repository, {"m.onnxtxt": HEADER + RELU.replace("Relu", op).replace("relu", name)})
        run, _ = run_night(Executor(preparer, database), Request(), "current", yardstick)
        return run.rows[0].accuracy, [alert.kind for alert in update_alerts(database).new]

    assert night("Relu", "renamed") == ("passed", [])
    assert night("Abs") == ("changed", ["outputs"])
    assert night("Abs", "renamed") == ("changed", [])
    assert night("Neg") == ("changed", ["outputs"])
    assert night("Relu") == ("passed", [])
    assert [alert.state for alert in database.alerts()] == ["recovered"] * 2
