"""Files from ONNX Runtime's own converter, as models and as sides."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.tools.convert_onnx_models_to_ort import OptimizationStyle, convert_onnx_models_to_ort

from fusewatch.db import Database
from fusewatch.db.errors import InputError
from fusewatch.runner.config.loading import parse_config
from fusewatch.runner.config.schema import BenchmarkSettings
from fusewatch.runner.measure.execution import Executor
from fusewatch.runner.measure.plan import Request
from fusewatch.runner.measure.planners import plan_variants
from fusewatch.runner.models.files import inspect_model, read_model
from fusewatch.runner.prepare.nudging import Nudge
from fusewatch.runner.zoo.cases import benchmark_case, cases_of, require_onnx
from fusewatch.runner.zoo.selection import Selection
from support.commands import fusewatch_json
from support.in_process import judging
from support.models import HEADER, WRONGLY_FUSED

WEIGHTS = ", ".join(f"{value:.3f}" for value in np.random.default_rng(0).normal(size=20))
GRAPHS = {
    # Only ids below 5 are inside the table, and the converter fuses the last two nodes.
    "lookup": f"""lookup (int64[batch] ids) => (float[batch,5] y) <float[5,4] table = {{{WEIGHTS}}}> {{
        rows = Gather(table, ids)
        scores = Gemm<transB=1>(rows, table)
        y = Relu(scores)
    }}""",
    "norm": WRONGLY_FUSED,
    "branch": """branch (seq(float[?,3]) items, bool flag) => (float[?,3] y) {
        x = ConcatFromSequence<axis=0>(items)
        y = If(flag) <
            then_branch = yes () => (float[?,3] a) { a = Neg(x) },
            else_branch = no () => (float[?,3] b) { b = Abs(x) }
        >
    }""",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ort")
    for name, graph in GRAPHS.items():
        onnx.save(onnx.parser.parse_model(HEADER + graph), folder / f"{name}.onnx")
    convert_onnx_models_to_ort(folder, optimization_styles=[OptimizationStyle.Fixed])
    return folder


@pytest.fixture
def run(folder, preparer, tmp_path, short_rounds):
    def measure(settings="", variants=None):
        (config := tmp_path / "fusewatch.toml").write_text(f"threshold = 99\n{settings}")
        request = Request(Selection([str(folder / "lookup.ort")], config_file=config), budget=0.01)
        with (
            Database(tmp_path / "results.db") as database,
            plan_variants(request, variants, "current") as plan,
        ):
            return Executor(preparer, database).execute(plan)

    return measure


def test_it_is_timed_but_unfused_against_fused_shows_nothing(run):
    (row,) = (done := run()).rows
    assert (row.accuracy, row.shapes) == ("passed", {"ids": [1]})
    assert row.rate_old and row.rate_new
    assert row.ops_old == row.ops_new == {"Gather": 1, "FusedGemm": 1}
    assert (done.verdict, row.unmeasured) == ("check", "unchanged")
    assert any("has no unfused form" in note for note in row.notes)
    assert "device_memory" not in row.metrics


@pytest.mark.parametrize(
    ("name", "accuracy"), [("lookup", "passed"), ("branch", "passed"), ("norm", "failed")]
)
def test_against_its_source_the_conversion_is_judged(folder, name, accuracy):
    with judging() as judge:
        judgement, _ = judge(folder / f"{name}.onnx", folder / f"{name}.ort", ("unfused", "unfused"))
    assert judgement.accuracy == accuracy, judgement.message


@pytest.mark.parametrize("name", GRAPHS)
def test_it_declares_the_inputs_of_its_source(folder, name):
    ours, source = (inspect_model(folder / f"{name}{suffix}").graph for suffix in (".ort", ".onnx"))
    assert list(ours.input) == list(source.input)


def test_its_weights_can_be_nudged(folder, tmp_path):
    Nudge("fp32", seed=0, boost=16).model(folder / "lookup.ort", tmp_path / "nudged.ort")
    before, after = (
        onnxruntime.InferenceSession(path).run(None, {"ids": np.arange(5)})[0]
        for path in (folder / "lookup.ort", tmp_path / "nudged.ort")
    )
    assert 0 < np.abs(after - before).max() < 1e-4


@pytest.mark.parametrize(
    "setting", ["transform = 'onnxslim'", "own_passes = true", "convert = 'fp16'", "backend = 'openvino'"]
)
def test_a_variant_that_needs_an_onnx_file_is_refused(run, setting):
    with pytest.raises(InputError, match=f"needs an ONNX file, as it sets `{setting.split()[0]}`"):
        run(f"variant.ours.{setting}", ["fused", "ours"])


@pytest.mark.parametrize("setting", ["convert = 'int8'", "dynamic = false"])
def test_a_model_cannot_ask_for_rewriting(folder, setting):
    (model,) = parse_config(f"[[model]]\nsource = 'hf:a/b/m.ort'\n{setting}".encode(), "test").model
    with pytest.raises(InputError, match=f"`{setting.split()[0]}` rewrites the model"):
        cases_of(model, folder, ())


def test_commands_that_rewrite_refuse_it_and_benchmarks(folder):
    cases = Selection([str(folder / "lookup.ort")]).cases()
    require_onnx(cases, "explain", takes_ort=True)
    with pytest.raises(InputError, match=r"`reduce` works on ONNX graphs, and lookup is a \.ort file"):
        require_onnx(cases, "reduce")
    with pytest.raises(InputError, match="cannot be pinned, converted or rewritten"):
        read_model(folder / "lookup.ort")
    with pytest.raises(InputError, match="and gemm is a benchmark"):
        require_onnx([benchmark_case(BenchmarkSettings(name="gemm", command="true"), folder)], "fuse")


def test_a_damaged_or_misnamed_file_is_named(folder, tmp_path):
    whole = (folder / "lookup.ort").read_bytes()
    for name, content, cause in [
        *(("m.ort", whole[:size], "damaged or cut short") for size in (8, len(whole) // 2, len(whole) - 8)),
        ("m.ort", whole.replace(b"Gather", b"Gath\xffr"), "damaged"),
        ("m.ort", b"abc", "not in ONNX Runtime's format"),
        ("m.ort", (folder / "lookup.onnx").read_bytes(), "not in ONNX Runtime's format"),
        ("m.onnx", whole, r"must end in \.ort"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=cause):
            inspect_model(tmp_path / name)


@pytest.mark.integration
def test_a_repository_of_them_is_guarded(folder, tmp_path):
    def commit(content):
        (tmp_path / "m.ort").write_bytes(content)
        git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
        for words in (["add", "m.ort", "fusewatch.toml"], ["commit", "-qm", "model"]):
            subprocess.run([*git, *words], cwd=tmp_path, check=True)

    subprocess.run(["git", "init", "-qb", "main"], cwd=tmp_path, check=True)
    settings = "variants = 'fused'\nbudget = 0.01\nthreshold = 99\nmodel.source = 'm.ort'"
    (tmp_path / "fusewatch.toml").write_text(settings)
    commit((folder / "lookup.ort").read_bytes())
    (row,) = fusewatch_json("nightly", cwd=tmp_path)["rows"]
    assert (row["accuracy"], row["new"]["model_id"]) == ("passed", "path:m.ort")

    subprocess.run(["git", "checkout", "-qb", "change"], cwd=tmp_path, check=True)
    Nudge("fp32", seed=0, boost=1e6).model(folder / "lookup.ort", tmp_path / "other.ort")
    commit((tmp_path / "other.ort").read_bytes())
    (row,) = fusewatch_json("pr", "--base", "main", cwd=tmp_path, status=1)["rows"]
    assert row["accuracy"] == "failed"
