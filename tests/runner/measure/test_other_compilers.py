import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest

from fusewatch import runner
from fusewatch.db import Database
from fusewatch.db.errors import InputError
from fusewatch.runner.builds.resolve import own_build
from fusewatch.runner.cluster.job import Sender
from fusewatch.runner.config.loading import parse_config
from fusewatch.runner.config.schema import find_variant
from fusewatch.runner.config.variants import VariantSettings
from fusewatch.runner.measure.plan import Request, Side
from fusewatch.runner.measure.planners import plan_variants
from fusewatch.runner.measure.probing import Order
from fusewatch.runner.measure.sides import Ready, attempt
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.processes.machine import timing_cores
from fusewatch.runner.worker.backend import Backend
from fusewatch.runner.worker.onnx_runtime import OnnxRuntime
from fusewatch.runner.worker.tensors import load_tensors
from fusewatch.runner.zoo.selection import Selection
from support import compilers
from support.models import HEADER, RELU, write_model

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("short_rounds")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "a project"
    write_model(folder / "relu.onnxtxt", RELU)
    (folder / "toy.py").write_text(compilers.backend())
    (folder / "rewriter.py").write_text(compilers.transform("Selu"))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="module")
def build(_own_cache_and_locks):
    return own_build()


@pytest.fixture
def try_side(preparer, build, tmp_path):
    """Runs a variant once, untimed."""
    (tmp_path / "workspace").mkdir()
    workspace = Workspace(preparer, tmp_path / "workspace", timing_cores(1), timeout=60)

    def attempted(settings, model="relu.onnxtxt"):
        variant = find_variant("ours", parse_config(f"[variant.ours]\n{settings}".encode(), "test"))
        side = attempt("new", Side(build, variant, Selection([model]).cases()[0]), workspace)
        if side.launch and isinstance(probe := workspace.probe(side.launch, Order(census=True)), ChildError):
            side.fail(probe)
        elif side.launch:
            side.ready = Ready(side.launch, probe)
        return side

    return attempted


def run(settings, variants=("fused", "ours"), **how):
    Path("fusewatch.toml").write_text(f"[variant.ours]\n{settings}")
    with Database("results.db") as database:
        return runner.run("relu.onnxtxt", database=database, variants=variants, budget=0.01, **how)


def test_a_transform_runs_once_and_is_held_to_the_untouched_graph(folder):
    (folder / "rewriter.py").write_text(compilers.transform("Selu", diary=folder / "diary"))
    [row] = run("transform = 'rewriter.py:rewrite'").rows
    assert (row.accuracy, row.ops_old, row.ops_new) == ("failed", {"Relu": 1}, {"Selu": 1})
    assert row.rounds >= 3
    assert (folder / "diary").read_text() == "ran\n"
    assert any(note.startswith("The new side's transform, rewriter 2, took") for note in row.notes)


@pytest.mark.parametrize(
    "transform",
    [
        "'rewriter:rewrite'",
        "'python rewriter.py {input} {output}'",
        "['{python}', 'rewriter.py', '{input}', '{output}']",
    ],
)
def test_a_transform_is_a_function_or_a_command_and_cannot_spoil_the_users_file(try_side, transform):
    onnx.save(onnx.parser.parse_model(HEADER + RELU.replace("batch", "1")), "fixed.onnx")
    before = Path("fixed.onnx").read_bytes()
    assert try_side(f"transform = {transform}", "fixed.onnx").ready.probe.census.ops == {"Selu": 1}
    assert Path("fixed.onnx").read_bytes() == before


def test_a_transform_of_the_graph_alone_keeps_its_external_data(try_side):
    weights = onnx.numpy_helper.from_array(np.full(1000, 7, np.float32), "w")
    model = onnx.parser.parse_model(HEADER + "add (float[1000] x) => (float[1000] y) { y = Max(x, w) }")
    model.graph.initializer.append(weights)
    onnx.save(model, "outer.onnx", save_as_external_data=True, location="outer.data")
    assert (try_side("transform = 'cp {input} {output}'", "outer.onnx").ready.probe.outputs()["y"] == 7).all()


@pytest.mark.parametrize(
    ("transform", "cause", "logged"),
    [
        ("sh -c 'echo bad pass; exit 4' {input} {output}", "ended with status 4", "bad pass"),
        ("echo idle {input} {output}", "it wrote no model", "idle"),
        ("sh -c 'echo junk | tee $1' {input} {output}", "not a binary ONNX model", "junk"),
    ],
)
def test_a_transform_that_fails_fails_its_side_with_its_log(try_side, transform, cause, logged):
    result = try_side(f'transform = "{transform}"').result()
    assert result.failure.startswith("failed while transforming the model: ")
    assert cause in result.failure
    assert logged in result.log


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("transform = 'absent-tool {input} {output}'", "there is no program absent-tool"),
        ("transform = 'rewriter.py:absent'", "rewriter.py has no absent"),
        ("custom_op_libraries = 'libabsent.so'", "there is no library"),
        ("provider = 'AbsentExecutionProvider'", "has no AbsentExecutionProvider"),
    ],
)
def test_what_neither_build_has_is_an_error_and_no_known_failure(settings, cause):
    Path("fusewatch.toml").write_text(f"[variant.ours]\n{settings}")
    with Database("results.db") as database:
        result = runner.compare(
            "relu.onnxtxt", old="current", new="current", variant="ours", database=database
        )
    assert (result.verdict, result.rows[0].accuracy) == ("regressed", "error")
    assert cause in result.rows[0].message


def test_a_back_end_is_timed_until_its_device_is_idle():
    result = run("backend = 'toy:Toy'\nbackend_options.device = 'Toy 9000'\nenvironment.TOY_SECONDS = 0.002")
    [row] = result.rows
    assert (row.speed, row.accuracy, row.ops_new) == ("slower", "passed", {"Max": 1})
    assert row.new.op_times_ms == {
        "(between ops)": pytest.approx(1e3 * row.batch / row.rate_new, 0.001),
        "Max": 0,
    }
    assert row.new.p50_ms >= 2
    assert (row.old.runtime.split()[0], row.new.runtime) == ("onnxruntime", "toy 1.0")
    assert result.machine.device == row.machine.device == "Toy 9000"


@pytest.mark.parametrize(
    ("settings", "runtime", "failure"),
    [
        (
            "'toy.py:Toy'\nbackend_options.broken = true",
            "toy 1.0",
            "failed while compiling: no kernel for Relu",
        ),
        ("'absent:Toy'", None, "failed while starting: No module named 'absent'"),
        (
            "'pathlib:Path'",
            None,
            "failed while starting: Path is no back end: it lacks version and compile and run",
        ),
    ],
)
def test_a_back_end_that_fails_says_where(try_side, settings, runtime, failure):
    result = try_side(f"backend = {settings}").result()
    assert (result.runtime, result.failure) == (runtime, failure)


@pytest.mark.parametrize("named", [True, False])
def test_a_build_with_a_back_end_needs_no_onnx_runtime(folder, monkeypatch, named):
    venv.create(folder / "env", symlinks=True)
    [packages] = folder.glob("env/lib/*/site-packages")
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / part.name).symlink_to(part)
    monkeypatch.setenv("VIRTUAL_ENV", str(folder / "env"))
    settings = "backend = 'toy:Toy'\n[variant.wrong]\nbackend = 'toy:Toy'\nbackend_options.floor = 1"
    [row] = run(settings, ["ours", "wrong"], build="python:env" if named else "current").rows
    assert (row.accuracy, row.outputs_old[0].passed) == ("failed", True)
    assert any("The build has no ONNX Runtime, so Fusewatch's onnxruntime" in note for note in row.notes)


def test_a_cluster_refuses_files_that_its_workers_would_lack(preparer):
    Path("fusewatch.toml").write_text("variant.ours.backend = 'toy:Toy'")
    with (
        plan_variants(Request(Selection(["relu.onnxtxt"])), ["fused", "ours"], "current") as plan,
        pytest.raises(InputError, match=r"variant.ours cannot run on a cluster, whose workers lack toy.py"),
    ):
        Sender(preparer).builds_of(plan)


def test_bound_inputs_and_outputs_give_the_same_answers(try_side):
    side = try_side("io_binding = true")
    assert (side.ready.probe.outputs()["y"] == np.maximum(load_tensors(side.prepared.inputs)["x"], 0)).all()


def test_a_bound_call_writes_into_one_buffer_and_hands_nothing_over():
    onnx.save(onnx.parser.parse_model(HEADER + RELU), "relu.onnx")
    backend = Backend(OnnxRuntime, VariantSettings(io_binding=True).model_dump(), threads=1)
    backend.compile("relu.onnx")
    call, buffers = backend.bind({"x": np.ones((1, 8), np.float32)}), []
    for _ in range(3):
        assert call() is None
        buffers.append(backend.own._binding.get_outputs()[0].data_ptr())
    assert len(set(buffers)) == 1


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs a C compiler")
def test_custom_op_libraries_are_registered(try_side, folder):
    source = """
        #include <stdio.h>
        void *RegisterCustomOps(void *options, void *api) { fclose(fopen("called", "w")); return 0; }
    """
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "ops.so"], input=source, text=True, check=True
    )
    assert try_side("custom_op_libraries = 'ops.so'").ready
    assert (folder / "called").exists()
    assert "absent.so" in try_side("custom_op_libraries = 'absent.so'").cause
