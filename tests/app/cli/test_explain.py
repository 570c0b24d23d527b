import numpy as np
import onnx.parser
import onnxruntime
import pytest

from support.commands import fusewatch, fusewatch_json
from support.models import RELU, WRONGLY_FUSED, write_model

# With the first fusion off, a second one takes the inner half of the pattern and makes the same mistake.
FUSED_WRONGLY_TWICE = """
norm (float[7,7] raw, float[7] gain, float[7] bias) => (float[7,7] y)
<float two = {2.0}, float tiny = {0.001}> {
  x = Tanh(raw)
  mean = ReduceMean<axes=[-1], keepdims=0>(x)
  centred = Sub(x, mean)
  squares = Pow(centred, two)
  variance = ReduceMean<axes=[-1], keepdims=0>(squares)
  padded = Add(variance, tiny)
  spread = Sqrt(padded)
  unit = Div(centred, spread)
  scaled = Mul(unit, gain)
  normed = Add(scaled, bias)
  waved = Sin(normed)
  y = Abs(waved)
}"""

# Two rules inside one rule-based transformer leave a node that reads a tensor which is gone.
UNLOADABLE = """
ratio (float[3,5] below, float[3,5] above) => (float[3,5] y) <float one = {1.0}> {
  copy = Identity(above)
  inverse = Div(one, below)
  ratio = Mul(copy, inverse)
  y = Abs(ratio)
}"""

SLOW_FUSION = """
residual (float[1,128,512] x, float[1,128,512] skip, float[512] g, float[512] b) => (float[1,128,512] y) {
  total = Add(x, skip)
  y = LayerNormalization(total, g, b)
}"""

# The faults are those of this release, so it is installed whatever the current one is.
RELEASE = ["--build", "onnxruntime==1.32.0"]


def explain(folder, graph, *flags):
    write_model(folder / "model.onnxtxt", graph)
    return fusewatch_json("explain", "model.onnxtxt", "--budget", "1", *flags, cwd=folder)["rows"][0]


@pytest.mark.integration
def test_the_wrong_fusion_is_named_and_the_printed_lines_cure_it(tmp_path):
    row = explain(tmp_path, WRONGLY_FUSED)
    assert (row["accuracy"], row["culprits"]) == ("failed", ["SimplifiedLayerNormFusion"])
    scope = {"onnxruntime": onnxruntime}
    scope["model"] = onnx.parser.parse_model((tmp_path / "model.onnxtxt").read_text()).SerializeToString()
    exec(row["workaround"], scope)
    x = np.arange(25, dtype="f").reshape(5, 5)
    (y,) = scope["session"].run(None, {"x": x, "gain": np.ones(5, "f")})
    assert y == pytest.approx(x / np.sqrt((x**2).mean(axis=-1) + 1e-4), rel=1e-4)
    assert 'disabled_optimizers=["SimplifiedLayerNormFusion"]' in fusewatch("report", cwd=tmp_path).stdout


@pytest.mark.integration
def test_a_fusion_that_takes_over_is_named_too_with_the_first_wrong_tensor(tmp_path):
    row = explain(tmp_path, FUSED_WRONGLY_TWICE, *RELEASE)
    assert row["culprits"] == ["LayerNormFusionL1", "SimplifiedLayerNormFusion"]
    assert "first tensor out of tolerance is normed, computed by LayerNormalization" in row["reasons"][-1]


@pytest.mark.integration
def test_a_rule_inside_a_transformer_is_named_for_a_load_failure(tmp_path):
    row = explain(tmp_path, UNLOADABLE, *RELEASE)
    assert row["accuracy"] == "error"
    assert row["culprits"] in (["DivMulFusion"], ["EliminateIdentity"])


@pytest.mark.integration
def test_a_slow_fusion_is_named(tmp_path):
    row = explain(tmp_path, SLOW_FUSION, *RELEASE)
    assert (row["speed"], row["culprits"]) == ("slower", ["SkipLayerNormFusion"])
    assert row["reasons"][0].startswith("SkipLayerNormalization replaced")


@pytest.mark.integration
def test_a_model_that_is_wrong_itself_is_blamed_on_no_optimizer(tmp_path):
    steps = "x2 = Add(x, x) inner = {}(x2) y = Neg(inner)"
    for side, op in (("old", "Relu"), ("new", "Abs")):
        write_model(tmp_path / f"{side}.onnxtxt", RELU.replace("y = Relu(x)", steps.format(op)))
    flags = ["--old", "old.onnxtxt", "--new", "new.onnxtxt", "--budget", "0.1", *RELEASE]
    (row,) = fusewatch_json("explain", *flags, cwd=tmp_path)["rows"]
    assert (row["accuracy"], row["culprits"], row["workaround"]) == ("failed", [], None)
    assert row["reasons"][-2].startswith("No optimizer is to blame")
    assert "is inner, computed by Abs" in row["reasons"][-1]
