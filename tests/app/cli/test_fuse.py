"""`fusewatch fuse`, and the variants that use the same passes."""

import platform
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

from fusewatch.runner.config.variants import OWN_PASSES
from fusewatch.runner.fusion.pipeline import PASSES, TIDYING, fuse
from support.commands import fusewatch, fusewatch_json
from support.models import write_model

CHAIN = """
chain (float[batch,64,1024] x, float[1024] gain) => (float[batch,64,1024] y) {
  a = Mul(x, gain)
  b = Sin(a)
  c = Mul(b, b)
  y = Add(c, x)
}"""
DENSE = """
dense (float[16,64] x, float[64,64] w, float[64] gain) => (float[16,64] y) {
  a = MatMul(x, w)
  b = Mul(a, gain)
  c = Softmax(b)
  d = MatMul(c, w)
  y = LayerNormalization(d, gain)
}"""
QUICKLY = ["--budget", "0.1", "--threshold", "50", "--fail-on", "never"]


@pytest.fixture
def folder(tmp_path):
    write_model(tmp_path / "chain.onnxtxt", CHAIN)
    return tmp_path


@pytest.mark.integration
def test_the_printed_lines_load_the_model_in_plain_onnxruntime(folder):
    printed = fusewatch("fuse", "chain.onnxtxt", "-o", "my café", cwd=folder).stdout
    assert re.search(r"Sin +1 +0", printed) and re.search(r"FusedPointwise +0 +1", printed)
    assert re.findall(r"^chain +(\d+) +[-+]\S+% .* PASSED$", printed, re.MULTILINE) == ["1", "4"]
    names = {}
    exec(printed[printed.index("import onnxruntime") :], names)
    x, gain = np.full((3, 64, 1024), 0.5, "f"), np.linspace(-2, 2, 1024, dtype="f")
    (y,) = names["session"].run(None, {"x": x, "gain": gain})
    np.testing.assert_allclose(y, np.sin(x * gain) ** 2 + x, rtol=1e-6)


def test_a_dimension_that_is_not_there_is_named(folder):
    refused = fusewatch("fuse", "chain.onnxtxt", "-o", "out", "--dim", "bach=1", cwd=folder, status=2)
    assert "Did you mean 'batch'" in refused.stderr


@pytest.mark.integration
def test_a_model_that_cannot_be_checked_is_written_only_when_asked(tmp_path):
    write_model(
        tmp_path / "picky.onnxtxt",
        "picky (float[n,7] x, float[m,7] y) => (float[?,?] z) <int64[2] shape = {5, 5}> "
        "{ a = Sin(x)\n b = Mul(a, a)\n z = Reshape(b, shape) }",
    )
    refused = fusewatch("fuse", "picky.onnxtxt", "-o", "out", cwd=tmp_path, status=2)
    assert "could not be checked" in refused.stderr
    assert not (tmp_path / "out").exists()
    assert (
        "Not checked" in fusewatch("fuse", "picky.onnxtxt", "-o", "out", "--unchecked", cwd=tmp_path).stdout
    )


def test_the_configuration_knows_every_pass():
    assert tuple(each.name for each in (*PASSES, *TIDYING)) == OWN_PASSES


@pytest.mark.integration
def test_a_variant_switches_a_pass_off(folder):
    (folder / "fusewatch.toml").write_text(
        'variant.less = { own_passes = true, disabled_passes = "pointwise" }'
    )
    variants = ["--variants", "fused,fused-plus,less"]
    whole, less = fusewatch_json("run", "chain.onnxtxt", *variants, *QUICKLY, cwd=folder)["rows"]
    assert (whole["ops_new"], whole["accuracy"]) == ({"FusedPointwise": 1}, "passed")
    assert less["ops_new"] == less["ops_old"] == {"Mul": 2, "Sin": 1, "Add": 1}


@pytest.mark.integration
def test_without_a_compiler_the_other_variants_still_run(folder):
    arguments = ["run", "chain.onnxtxt", "--variants", "unfused,fused-plus,fused", *QUICKLY]
    ours, theirs = fusewatch_json(*arguments, cwd=folder, env={"CC": "no-such-cc"})["rows"]
    assert ours["speed"] == "error" and "Install gcc or clang" in ours["message"]
    assert theirs["accuracy"] == "passed"


@pytest.fixture
def wrong_compiler(folder):
    """The environment of a compiler that gets the sine wrong."""
    (folder / "cc").write_text(
        '#!/bin/sh\nfor f; do case "$f" in *.c) sed -i "s/= FW_SINf/= FW_COSf/" "$f";; esac; done\n'
        'exec cc "$@"'
    )
    (folder / "cc").chmod(0o755)
    return {"CC": str(folder / "cc")}


@pytest.mark.integration
def test_a_pinned_model_is_checked_and_a_wrong_one_does_not_replace_it(folder, wrong_compiler):
    write_model(folder / "chain.onnxtxt", CHAIN.replace("batch,64", "batch,length"))
    arguments = ["fuse", "chain.onnxtxt", "-o", "out", "--dim", "batch=2", "--dim", "length=5"]
    assert re.search(r"^chain +2 .* PASSED$", fusewatch(*arguments, cwd=folder).stdout, re.MULTILINE)
    refused = fusewatch(*arguments, cwd=folder, env=wrong_compiler, status=3)
    assert "The fused model is wrong, so nothing was written" in refused.stderr

    def measured():
        sides = ["--old", "chain.onnxtxt", "--new", "out/chain.fused.onnx"]
        return fusewatch_json("compare", *sides, *QUICKLY, cwd=folder)["rows"][0]

    write_model(folder / "chain.onnxtxt", CHAIN.replace("batch,64", "2,5"))
    row = measured()
    assert (row["accuracy"], row["ops_new"]) == ("passed", {"FusedPointwise": 1})
    (folder / "out/chain.fused.so").unlink()
    assert "chain.fused.so is not beside it" in measured()["message"]


@pytest.mark.integration
def test_explain_names_the_pass_whose_kernel_is_wrong(folder, wrong_compiler):
    arguments = ["explain", "chain.onnxtxt", "--variants", "fused,fused-plus", "--budget", "0.1"]
    (row,) = fusewatch_json(*arguments, cwd=folder, env=wrong_compiler)["rows"]
    assert (row["accuracy"], row["culprits"]) == ("failed", ["pointwise"])


@pytest.mark.integration
@pytest.mark.parametrize("release", ["1.17.3", "1.23.2"])
def test_the_kernels_run_on_earlier_releases(tmp_path, release):
    write_model(tmp_path / "dense.onnxtxt", DENSE)
    arguments = ["--variants", "fused,fused-plus", "--build", f"onnxruntime=={release}", "--threads", "2"]
    (row,) = fusewatch_json("run", "dense.onnxtxt", *arguments, *QUICKLY, cwd=tmp_path)["rows"]
    assert (row["accuracy"], row["ops_new"]) == ("passed", {"FusedAttention": 1, "FusedPointwise": 1})


# Prints the largest error of the fused model, against the model as given.
CHECK = """
import os; os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.register_custom_ops_library("./net.fused.so")
feed = {"x": np.random.default_rng(0).standard_normal((1, 16, 8, 8), "f")}
ours = onnxruntime.InferenceSession("net.fused.onnx", options).run(None, feed)[0]
print(abs(ours - onnxruntime.InferenceSession("net.onnx").run(None, feed)[0]).max())
"""
NET = """<ir_version: 8, opset_import: ["" : 17]>
net (float[1,16,8,8] x) => (float[16,64] y) <int64[2] flat = {16, 64}> {
  a = Conv<pads = [1, 1, 1, 1]>(x, w)
  b = Relu(a)
  c = Conv<pads = [1, 1, 1, 1]>(b, w)
  d = Add(c, b)
  e = Relu(d)
  f = Reshape(e, flat)
  g = MatMul(f, v)
  h = Sin(g)
  i = Mul(h, h)
  j = Transpose(f)
  k = MatMul(i, j)
  l = Softmax(k)
  y = MatMul(l, f)
}"""


@pytest.fixture
def net(tmp_path, our_products):
    """Convolutions with a residual sum, a product, and attention."""
    model, random = onnx.parser.parse_model(NET), np.random.default_rng(0)
    for name, shape in (("w", (16, 16, 3, 3)), ("v", (64, 64))):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.standard_normal(shape, "f") / 12, name)
        )
    onnx.save(model, tmp_path / "net.onnx")
    return tmp_path


def largest_error(folder, *python):
    done = subprocess.run([*python, "-c", CHECK], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return float(done.stdout)


def test_the_graph_holds_no_layout_and_leaves_the_runtime_what_it_joins_to_a_convolution(net):
    fused = fuse(net / "net.onnx", net)
    ops = ("FusedConv", "Conv", "Add", "Relu", "FusedProduct", "FusedAttention")
    assert fused.ops_after == dict.fromkeys(ops, 1)
    assert largest_error(net, sys.executable) < 1e-4


@pytest.mark.integration
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the forms are those of x86-64")
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_one_fused_model_is_right_on_other_cpus(net, compiler, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    fuse(net / "net.onnx", net)
    for emulator in ([], ["qemu-x86_64", "-cpu", "Haswell"], ["qemu-x86_64", "-cpu", "SandyBridge"]):
        assert largest_error(net, *emulator, sys.executable) < 1e-4, emulator


@pytest.mark.integration
def test_a_fused_model_loads_in_the_first_release_that_is_promised(net):
    fuse(net / "net.onnx", net)
    subprocess.run([sys.executable, "-m", "venv", "old"], cwd=net, check=True)
    python = str(net / "old/bin/python")
    subprocess.run([python, "-m", "pip", "install", "-q", "onnxruntime==1.17.3", "numpy<2"], check=True)
    assert largest_error(net, python) < 1e-4
