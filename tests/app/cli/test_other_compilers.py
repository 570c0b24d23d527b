"""Transforms and back ends in every command: synthetic ones from a repository, and those that ship."""

import subprocess
import sys

import pytest

from support import compilers
from support.commands import fusewatch, fusewatch_json
from support.models import HEADER, RELU, write_model
from support.repositories import commit, git, make_repository

pytestmark = pytest.mark.integration

CONFIG = """
variants = ["toy", "rewritten"]
threshold = 30
budget = 1
model.source = "relu.onnxtxt"
variant.toy.backend = "tools.toy:Toy"
variant.rewritten.transform = "python tools/rewriter.py {input} {output}"
"""
# In bf16 its outputs are out of tolerance.
DENSE = """
dense (float[batch,256] x, float[256,256] w) => (float[batch,256] y) {
  same = Identity(x)
  product = MatMul(same, w)
  gate = Sigmoid(product)
  y = Mul(product, gate)
}"""


def tools(version, seconds, op):
    return {"tools/toy.py": compilers.backend(version, seconds), "tools/rewriter.py": compilers.transform(op)}


@pytest.fixture
def repository(tmp_path):
    files = {"fusewatch.toml": CONFIG, "relu.onnxtxt": HEADER + RELU, ".gitignore": "__pycache__\n"}
    return make_repository(tmp_path / "repository", files | tools("1.0", 0.0002, "Relu"))


def assert_both_changes_are_seen(result):
    toy, rewritten = result["rows"]
    assert (toy["old"]["runtime"], toy["new"]["runtime"], toy["speed"]) == ("toy 1.0", "toy 2.0", "slower")
    assert (rewritten["ops_old"], rewritten["ops_new"]) == ({"Relu": 1}, {"Selu": 1})
    assert rewritten["accuracy"] == "failed"


def test_each_side_of_a_pull_request_uses_its_own_code(repository):
    git(repository, "switch", "--create", "change")
    commit(repository, tools("2.0", 0.003, "Selu"))
    (repository / "tools/toy.py").write_text("raise SystemExit('never committed')")
    fusewatch("pr", "--base", "main", "--head", "change", cwd=repository, status=1)
    assert_both_changes_are_seen(fusewatch_json("report", cwd=repository))
    assert "toy 2.0" in fusewatch("report", cwd=repository).stdout


def test_a_commit_never_borrows_a_module_from_the_working_tree(repository):
    arguments = ["compare", "--old", "git:main", "--new", "git:main", "--variant", "toy"]
    commit(repository, {"tools/__init__.py": ""})
    [row] = fusewatch_json(*arguments, cwd=repository, env={"PYTHONPATH": str(repository)}, status=1)["rows"]
    assert "comes from the working tree" in row["message"]


def test_a_yardstick_keeps_its_own_code(repository):
    first = git(repository, "rev-parse", "HEAD")
    commit(repository, tools("2.0", 0.003, "Selu"))
    night = fusewatch_json("nightly", "--yardstick", f"git:{first}", cwd=repository, status=None)
    assert_both_changes_are_seen(night)


def night_after_a_back_end_is_added(tmp_path, yardstick):
    model = write_model(tmp_path / "relu.onnxtxt", RELU)
    config = f"variants = ['toy']\nmodel.source = '{model}'\nvariant.toy.backend = 'toy.py:Toy'"
    repository = make_repository(tmp_path / "repository", {"fusewatch.toml": config})
    head = commit(repository, {"toy.py": compilers.backend()})
    flags = ("--yardstick", yardstick, "--budget", 0.1)
    [row] = fusewatch_json("nightly", *flags, cwd=repository)["rows"]
    return row, head


def test_a_yardstick_without_code_of_its_own_leaves_absolute_rates(tmp_path):
    row, _ = night_after_a_back_end_is_added(tmp_path, "git:HEAD~")
    assert (row["speed"], row["accuracy"], row["rate_old"]) == ("skipped", "passed", None)
    assert row["rate_new"] > 0


def test_an_interpreter_as_yardstick_runs_the_code_of_its_first_night(tmp_path):
    row, head = night_after_a_back_end_is_added(tmp_path, f"python:{sys.executable}")
    assert (row["old"]["commit"], row["accuracy"]) == (head, "passed")
    assert row["rate_old"] > 0


def test_explain_says_what_it_cannot_search(repository):
    commit(repository, tools("2.0", 0.003, "Selu"))
    toy, rewritten = fusewatch_json("explain", "relu", "--variants", "fused,toy,rewritten", cwd=repository)[
        "rows"
    ]
    assert toy["culprits"] == rewritten["culprits"] == []
    assert "can be searched, not those of toy 2.0" in toy["reasons"][-1]
    assert "Verified: without the transform, the fault is gone." in rewritten["reasons"]
    assert "The transform's own passes cannot be" in rewritten["reasons"][-1]


def test_onnxslim_and_openvino_really_run(tmp_path):
    write_model(tmp_path / "dense.onnxtxt", DENSE)
    (tmp_path / "fusewatch.toml").write_text("""
        variants = ["unfused", "slimmed", "openvino", "misspelt"]
        budget = 0.1
        model = { source = "dense.onnxtxt", batch = 64, tolerance = { rms = 1e-5 } }
        variant.slimmed = { transform = "onnxslim", optimization = "off" }
        variant.openvino.backend = "openvino"
        variant.misspelt = { backend = "openvino", backend_options.fusoin = false }
    """)
    slimmed, openvino, misspelt = fusewatch_json("run", cwd=tmp_path, status=1)["rows"]
    assert (slimmed["accuracy"], openvino["accuracy"]) == ("passed", "passed")
    assert slimmed["ops_new"] == {"MatMul": 1, "Sigmoid": 1, "Mul": 1}
    assert any("transform, onnxslim 0." in note for note in slimmed["notes"])
    assert openvino["new"]["runtime"].startswith("openvino 20")
    assert openvino["rate_new"] > 0 and openvino["ops_new"]
    assert "backend_options has no key 'fusoin'" in misspelt["message"]


def test_openvino_keeps_to_its_threads_and_fp32_and_never_loads_its_telemetry(tmp_path):
    script = f"""
import sys, onnx, onnx.parser
from fusewatch.runner.worker.shipped.open_vino import OpenVino
onnx.save(onnx.parser.parse_model({HEADER + DENSE!r}), "dense.onnx")
backend = OpenVino({{}}, 1)
backend.compile("dense.onnx")
get = backend._compiled.get_property
print(get("INFERENCE_NUM_THREADS"), get("INFERENCE_PRECISION_HINT").get_type_name(), end=" ")
print([name for name in sys.modules if "telemetry" in name])
"""
    environment = {"OPENVINO_TELEMETRY_OPTOUT": "1", "HOME": str(tmp_path)}
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
        == b"1 f32 []\n"
    )
