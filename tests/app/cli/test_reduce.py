"""`fusewatch reduce`. Most faults here are those of a transform or back end of the test's own."""

import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

from support.burying import SECRET, buried
from support.commands import FUSEWATCH, fusewatch
from support.models import HEADER, RELU, WRONGLY_FUSED, write_model

WAVE = "wave (float[batch,8] x) => (float[batch,8] y) { a = Sin(x) y = Exp(a) }"
COMPILER = """
import os, time
import numpy as np, onnx, onnxruntime

def has_sine(model):
    return any(node.op_type == "Sin" for node in onnx.load(model).graph.node)

def confuse(source, target):
    model = onnx.load(source)
    # At the second small graph, it waits to be interrupted.
    if (tally := os.environ.get("TALLY")) and len(model.graph.node) < 100:
        with open(tally, "a") as file:
            file.write(".")
        time.sleep(300 * (os.path.getsize(tally) == 2))
    for node in model.graph.node:
        if node.op_type == "Sin" and not os.environ.get("MENDED"):
            node.op_type = "Cos"
    onnx.save(model, target)

class Backend:
    def __init__(self, options, threads):
        self.fault = None if os.environ.get("MENDED") else options["fault"]

    def version(self):
        return "toy 1.0"

    def compile(self, model):
        self.session, self.fault = onnxruntime.InferenceSession(model), has_sine(model) and self.fault
        if self.fault == "crash":
            os.abort()
        self.ballast = np.ones(100_000_000 * (self.fault == "memory"), "u1")

    def run(self, inputs):
        if self.fault == "slow":
            time.sleep(0.02)
        outputs = self.session.run(None, inputs)
        if self.fault == "picky" and any((each == np.float32(0.123456)).any() for each in inputs.values()):
            outputs = [each + 1 for each in outputs]
        return dict(zip([each.name for each in self.session.get_outputs()], outputs))
"""
CONFIG = f"""
variant.confused.transform = "{SECRET}_tools/compiler.py:confuse"
variant.confused.environment = {{ DATA = "/home/{SECRET}/data", LEVEL = "2" }}
""" + "".join(
    f'[variant.{fault}]\nbackend = "{SECRET}_tools/compiler.py:Backend"\nbackend_options.fault = "{fault}"\n'
    for fault in ("well", "crash", "memory", "slow", "picky")
)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / f"{SECRET}_tools").mkdir()
    (tmp_path / f"{SECRET}_tools/compiler.py").write_text(COMPILER)
    (tmp_path / "fusewatch.toml").write_text(CONFIG)
    return tmp_path


def bury(graph, folder, nodes=24):
    onnx.save(buried(onnx.parser.parse_model(HEADER + graph), nodes), folder / f"{SECRET}.onnx")
    return f"{SECRET}.onnx"


def ops(folder):
    onnx.checker.check_model(model := onnx.load(folder / "out/model.onnx"))
    return [node.op_type for node in model.graph.node]


def repro(folder, *flags, **variables):
    own = ["--own", folder / f"{SECRET}_tools"] if "--own" in (folder / "out/repro.py").read_text() else []
    command = [sys.executable, "-I", "-B", folder / "out/repro.py", *own, *flags]
    return subprocess.run(
        command, env={"PATH": "", "DATA": "", **variables}, capture_output=True, text=True, check=False
    )


def assert_nothing_private(folder):
    for file in (folder / "out").iterdir():
        assert SECRET.encode() not in file.read_bytes() and str(folder).encode() not in file.read_bytes(), (
            file
        )


@pytest.mark.integration
def test_a_transforms_wrong_rewrite_comes_back_as_one_node_with_nothing_private(folder):
    fusewatch("reduce", bury(WAVE, folder, 14), "--variants", "fused,confused", "-o", "out", cwd=folder)
    assert ops(folder) == ["Sin"]
    assert_nothing_private(folder)
    shown = repro(folder)
    assert (shown.returncode, repro(folder, MENDED="1").returncode) == (1, 0)
    assert "expected" in shown.stdout and "got" in shown.stdout
    (folder / "out/model.onnx").unlink()
    assert repro(folder).returncode == 2
    report = (folder / "out/report.md").read_text()
    assert report.startswith("# A graph of Sin gives wrong results after the transform\n")
    assert "y1 = Sin (x1)" in report and "not attached: DATA." in report


@pytest.mark.integration
def test_a_sound_model_and_a_folder_with_other_files_are_refused(tmp_path):
    write_model(tmp_path / "relu.onnxtxt", RELU)
    arguments = [
        "reduce",
        "relu.onnxtxt",
        "--variants",
        "fused,fused",
        "--threshold",
        "90",
        "--budget",
        "1",
        "-o",
    ]
    assert "nothing to reduce" in fusewatch(*arguments, "out", cwd=tmp_path, status=2).stderr
    (tmp_path / "model.onnx").write_text("mine")
    assert (
        "holds model.onnx, which would be replaced"
        in fusewatch(*arguments, ".", cwd=tmp_path, status=2).stderr
    )
    assert not (tmp_path / "out").exists() and (tmp_path / "model.onnx").read_text() == "mine"


@pytest.mark.integration
def test_a_wrong_fusion_keeps_its_culprit_and_its_first_release_is_found(folder):
    model = bury(
        "g (float[1,3,8,8] x) => (float[1,3,8,8] y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {"
        " wide = Pad(x, pads) y = AveragePool<kernel_shape = [3, 3]>(wide) }",
        folder,
        200,
    )
    sides = ["--old", "onnxruntime==1.19.2", "--new", "onnxruntime==1.20.1"]
    fusewatch("reduce", model, *sides, "-o", "out", "--bisect", cwd=folder)
    assert ops(folder) == ["Pad", "AveragePool"]
    assert_nothing_private(folder)
    report = (folder / "out/report.md").read_text()
    assert (
        'disabled_optimizers=["Pad_Fusion"]' in report
        and "The first bad release is onnxruntime 1.20." in report
    )
    # The release that runs the tests is mended.
    assert repro(folder).returncode == 0


@pytest.mark.integration
@pytest.mark.parametrize(
    ("variant", "flags"), [("crash", []), ("slow", []), ("memory", ["--metric", "peak_memory"])]
)
def test_a_back_ends_fault(folder, variant, flags):
    fusewatch(
        "reduce",
        bury(WAVE, folder, 14),
        "--variants",
        f"well,{variant}",
        *flags,
        "--budget",
        "120",
        "-o",
        "out",
        cwd=folder,
    )
    assert ops(folder) == ["Sin"]
    assert_nothing_private(folder)
    assert (repro(folder).returncode, repro(folder, MENDED="1").returncode) == (1, 0)


@pytest.mark.integration
def test_stored_inputs_leave_only_when_allowed(folder):
    write_model(folder / "wave.onnxtxt", WAVE)
    np.savez(folder / "real.npz", x=np.linspace(0.123456, 1, 8, dtype="f")[None])
    with (folder / "fusewatch.toml").open("a") as config:
        config.write('[[model]]\nsource = "wave.onnxtxt"\ninputs = "real.npz"\n')
    arguments = ["reduce", "wave", "--variants", "well,picky", "-o", "out"]
    assert "--real-values allows them" in fusewatch(*arguments, cwd=folder, status=2).stderr
    assert not (folder / "out").exists()
    assert "It holds real weights or inputs" in fusewatch(*arguments, "--real-values", cwd=folder).stdout
    assert np.load(folder / "out/inputs.npz")["x1"].tolist() == [[np.float32(0.123456)]]


@pytest.mark.integration
def test_ctrl_c_and_the_budget_keep_the_best_so_far(folder):
    arguments = ["reduce", bury(WAVE, folder, 100), "--variants", "fused,confused", "-o", "out"]
    assert "when the budget stopped the search" in fusewatch(*arguments, "--budget", "1", cwd=folder).stdout
    assert (len(ops(folder)), repro(folder).returncode) == (100, 1)
    assert_nothing_private(folder)
    (tally := folder / "tally").touch()
    variables = os.environ | {"TALLY": str(tally)}
    with subprocess.Popen(
        [FUSEWATCH, *arguments], cwd=folder, env=variables, stdout=subprocess.PIPE, text=True
    ) as running:
        while tally.stat().st_size < 2 and running.poll() is None:
            time.sleep(0.1)
        running.send_signal(signal.SIGINT)
        printed, _ = running.communicate(timeout=120)
    assert running.returncode == 130 and "when Ctrl-C stopped the search" in printed
    assert len(ops(folder)) < 100 and repro(folder).returncode == 1
    assert_nothing_private(folder)


@pytest.mark.integration
def test_a_red_row_leads_to_explain_and_then_to_reduce(folder):
    def command_after(purpose, printed):
        return printed.partition(f"{purpose}:\n")[2].splitlines()[0].split()[1:]

    write_model(folder / "norm.onnxtxt", WRONGLY_FUSED)
    flags = ["--build", "onnxruntime==1.32.0", "--budget", "0.1"]
    printed = fusewatch("run", "norm.onnxtxt", *flags, cwd=folder, status=1).stdout
    assert re.search(r"- t\d = Pow\(t1, .*\+ t\d = SimplifiedLayerNormalization", printed, re.DOTALL)
    printed = fusewatch(
        *command_after("Find the cause", printed), "--save-graphs", "graphs", cwd=folder
    ).stdout
    saved = [
        [node.op_type for node in onnx.load(path).graph.node]
        for path in sorted(folder.glob("graphs/*/graph.onnx"))
    ]
    assert [len(each) for each in saved] == [1, 6]
    printed = fusewatch(*command_after("Make a bug report", printed), cwd=folder).stdout
    assert "through SimplifiedLayerNormFusion" in printed and any(folder.glob("reduced-*/repro.py"))
