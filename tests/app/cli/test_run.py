"""`run` and `report` as users and other programs see them."""

import csv
import json
import os
import subprocess
from types import SimpleNamespace

import pytest

from fusewatch import runner
from fusewatch.app.cli.measuring import VerdictError, exit_by_verdict
from fusewatch.db import Database
from support.commands import FUSEWATCH, fusewatch, fusewatch_json
from support.models import RELU, WRONGLY_FUSED, write_model

RUN_KEYS = {"schema", "run", "verdict", "complete", "paired", "machine", "threads", "rows"}
ROW_KEYS = {
    *("id", "case", "batch", "precision", "shapes", "old", "new", "rate_old", "rate_new", "diff_pct"),
    *("low_pct", "high_pct", "threshold_pct", "speed", "accuracy", "outputs", "message", "ops_old"),
    *("ops_new", "reasons", "culprits", "reproduce"),
}
# Every Python that starts prints, in the shape of a reply. Workers also note their environment.
SITECUSTOMIZE = """
import json, os, sys
if any("boot.py" in word or "runner.prepare" in word for word in sys.orig_argv):
    print('{"value": "noise"}')
    print("noise", file=sys.stderr)
    with open(f"environment-{os.getpid()}.json", "w") as file:
        json.dump(dict(os.environ), file)
"""
ORDINARY = {"TOKENIZERS_PARALLELISM": "false", "CUDA_VISIBLE_DEVICES": "1", "LD_LIBRARY_PATH": "/opt/lib"}
SECRET = {"GITHUB_TOKEN": "made-up", "HF_TOKEN": "made-up", "FUSEWATCH_DB": "made-up.db"}


@pytest.fixture(scope="module")
def wrong_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    write_model(folder / "norm.onnxtxt", WRONGLY_FUSED)
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
    env = ORDINARY | SECRET | {"PYTHONPATH": str(folder), "FORCE_COLOR": "1"}
    done = fusewatch(
        "run", "norm.onnxtxt", "--budget", 0.01, "--format", "json", cwd=folder, env=env, status=1
    )
    return SimpleNamespace(folder=folder, document=json.loads(done.stdout), stderr=done.stderr)


def test_the_document_has_its_fixed_keys(wrong_run):
    document = wrong_run.document
    (row,) = document["rows"]
    assert document.keys() >= RUN_KEYS
    assert row.keys() >= ROW_KEYS
    assert [document[key] for key in ("schema", "verdict", "complete", "paired")] == [
        1,
        "regressed",
        True,
        True,
    ]
    assert [row[key] for key in ("case", "precision", "accuracy")] == ["norm", "fp32", "failed"]
    assert row["shapes"] == {"x": [5, 5], "gain": [5]}
    for side, variant in [("old", "unfused"), ("new", "fused")]:
        assert (row[side]["build"], row[side]["variant"], row[side]["commit"]) == ("current", variant, None)
        assert row[side]["runtime"].startswith("onnxruntime 1.")
    assert row["diff_pct"] == pytest.approx(100 * (row["rate_new"] - row["rate_old"]) / row["rate_old"])
    assert row["low_pct"] < row["diff_pct"] < row["high_pct"]
    assert (row["ops_old"]["ReduceMean"], row["ops_new"]) == (1, {"SimplifiedLayerNormalization": 1})
    assert row["outputs"][0]["rms_error"] > row["outputs"][0]["rms_limit"]


def test_a_log_gets_plain_lines_of_progress_and_nothing_that_children_print(wrong_run):
    assert "1/1 norm: loading\n1/1 norm, fused: " in wrong_run.stderr
    assert "\x1b" not in wrong_run.stderr
    assert "noise" not in wrong_run.stderr


def test_children_get_ordinary_variables_and_no_secrets(wrong_run):
    environments = [json.loads(file.read_text()) for file in wrong_run.folder.glob("environment-*.json")]
    assert len(environments) > 6
    for environment in environments:
        assert environment.items() >= ORDINARY.items()
        assert not environment.keys() & SECRET.keys()


def test_report_shows_the_stored_run_in_four_formats_and_ends_with_0(wrong_run):
    report = ("report", "--db", SECRET["FUSEWATCH_DB"])
    assert fusewatch_json(*report, wrong_run.document["run"], cwd=wrong_run.folder) == wrong_run.document
    table, markdown, spreadsheet = (
        fusewatch(*report, "--format", format, cwd=wrong_run.folder).stdout
        for format in ("table", "markdown", "csv")
    )
    for text in (table, markdown):
        assert all(word in text for word in ("Rate new", "Rate old", "norm", "FAILED"))
    assert [(row["case"], row["accuracy"]) for row in csv.DictReader(spreadsheet.splitlines())] == [
        ("norm", "failed")
    ]


def test_python_runs_variants_that_the_user_defines(tmp_path, short_rounds):
    config = tmp_path / "fusewatch.toml"
    config.write_text("""
        variant.cured.disabled_optimizers = ["SimplifiedLayerNormFusion"]
        variant.absent.provider = "AbsentExecutionProvider"
    """)
    model, variants = write_model(tmp_path / "norm.onnxtxt", WRONGLY_FUSED), ["fused", "cured", "absent"]
    with Database(tmp_path / "results.db") as database:
        run = runner.run(model, database=database, config=config, variants=variants, budget=0.01)
        assert database.run() == run
    cured, absent = run.rows
    assert (cured.new.variant, cured.accuracy, cured.ops_new["ReduceMean"]) == ("cured", "fixed", 1)
    assert (absent.speed, absent.accuracy, absent.rate_new) == ("error", "error", None)
    assert "has no AbsentExecutionProvider" in absent.message
    assert absent.rate_old > 0


@pytest.mark.parametrize(
    ("fail_on", "failing"), [("regressed", ["regressed"]), ("check", ["check", "regressed"]), ("never", [])]
)
def test_fail_on(fail_on, failing):
    failed = []
    for verdict in ("ok", "check", "regressed"):
        try:
            exit_by_verdict(SimpleNamespace(verdict=verdict), fail_on)
        except VerdictError:
            failed.append(verdict)
    assert failed == failing


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["run", "absent.onnx"], 2, "absent.onnx"),
        (["run", "relu.onnxtxt", "--fail-on", "sometimes"], 2, "sometimes"),
        (["run", "relu.onnxtxt"], 3, "FUSEWATCH_LOCK_DIR"),
    ],
)
def test_a_wrong_call_ends_with_2_and_a_job_that_cannot_be_done_with_3(tmp_path, arguments, status, said):
    model = write_model(tmp_path / "relu.onnxtxt", RELU)
    done = fusewatch(*arguments, cwd=tmp_path, env={"FUSEWATCH_LOCK_DIR": str(model)}, status=status)
    assert said in done.stderr
    assert "Traceback" not in done.stderr
    assert not done.stdout


def test_the_status_does_not_depend_on_anybody_reading_the_messages(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [FUSEWATCH, "run", "absent.onnx"]
    with os.fdopen(writer) as broken:
        assert subprocess.run(command, cwd=tmp_path, stderr=broken).returncode == 2
    closed = subprocess.run(["sh", "-c", '"$@" 2>&-', "sh", *command], cwd=tmp_path, capture_output=True)
    assert (closed.returncode, closed.stdout) == (2, b"")


def test_a_model_that_is_refused_gets_the_cause_and_no_traceback(tmp_path):
    (tmp_path / "empty.onnx").touch()
    said = fusewatch("run", "empty.onnx", cwd=tmp_path, status=1).stdout
    assert "empty.onnx is empty." in said
    assert "InputError" not in said and "side's log" not in said
