import numpy as np
import onnx
import pytest

from fusewatch.runner.prepare.commands import Preparation
from support.models import HEADER

SHAPE_QUERY = """
g (float[batch,2,3] x) => (float[?,?] y) <int64[1] first = {0}, int64[1] rest = {6}> {
  r = Relu(x)
  shape = Shape(r)
  rows = Gather(shape, first)
  to = Concat<axis=0>(rows, rest)
  y = Reshape(r, to)
}"""


def folded_ops(bench):
    """Also checks that folding changes no output."""
    folded = bench.fold()
    np.testing.assert_allclose(bench.run(folded)["y"], bench.run(bench.prepared.source)["y"], rtol=1e-5)
    return Preparation().census(str(folded))["ops"]


def test_arithmetic_on_large_weights_is_folded(prepare):
    graph = """
    g (float[1,256] x) => (float[1,256] y) <int64[2] size = {256, 256}> {
      w = ConstantOfShape<value=float[1] {0.5}>(size)
      turned = Transpose(w)
      doubled = Add(turned, turned)
      y = MatMul(x, doubled)
    }"""
    assert folded_ops(prepare(graph)) == {"MatMul": 1}


def test_shape_queries_fold_only_when_pinned(prepare):
    assert folded_ops(prepare(SHAPE_QUERY, batch=2, dynamic=False)) == {"Relu": 1, "Reshape": 1}
    assert "Shape" in folded_ops(prepare(SHAPE_QUERY, batch=2, dynamic=True))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("recorded", ["-1", "1"])
def test_shapes_that_the_exporter_recorded_are_not_taken_for_constants(prepare, recorded, dynamic):
    graph = f"""
    g (float[-1,3] x) => (int64[2] a, int64[2] b) <float[{recorded},3] r> {{
      r = Relu(x)  a = Shape(x)  b = Shape(r)
    }}"""
    bench = prepare(graph, batch=4, dynamic=dynamic)
    assert [shape.tolist() for shape in bench.run(bench.fold()).values()] == [[4, 3], [4, 3]]


def test_nothing_is_fused_and_a_tiny_addend_stays(prepare):
    graph = """
    g (float[1,1,2,2] x) => (float[1,1,2,2] y)
    <float[1,1,1,1] w = {2}, float[1] one = {1}, float[1] zero = {0}, float tiny = {1e-9},
     float[2,2] m = {1, 2, 3, 4}> {
      c = Conv(x, w)
      n = BatchNormalization(c, one, zero, zero, one)
      r = Relu(n)
      p = MatMul(r, m)
      y = Add(p, tiny)
    }"""
    assert folded_ops(prepare(graph)) == {
        "Conv": 1,
        "BatchNormalization": 1,
        "Relu": 1,
        "MatMul": 1,
        "Add": 1,
    }


def test_quantise_and_dequantise_nodes_are_kept(prepare):
    graph = """
    g (float[2] x) => (float[2] y) <float[2] w = {1, 2}, float step = {0.1}, int8 zero = {0}> {
      q = QuantizeLinear(w, step, zero)
      d = DequantizeLinear(q, step, zero)
      y = Mul(x, d)
    }"""
    assert folded_ops(prepare(graph)) == {"QuantizeLinear": 1, "DequantizeLinear": 1, "Mul": 1}


def test_weights_listed_as_inputs_in_ir_3_are_folded_and_not_fed(prepare):
    model = onnx.parser.parse_model("""<ir_version: 3, opset_import: ["" : 8]>
    g (float[N,2] x, float[2] w = {1, 2}) => (float[N,2] y) { minus = Neg(w)  y = Add(x, minus) }""")
    bench = prepare(model)
    assert list(bench.inputs) == ["x"]
    assert folded_ops(bench) == {"Add": 1}


def test_constants_fold_inside_control_flow(prepare):
    graph = """
    g (float[batch,2] x, bool go) => (float[batch,2] y) <float[2] w = {1, 2}, int64 n = {3}, bool on = {1}> {
      z = If(go) <
        then_branch = a () => (float[batch,2] p) { minus = Neg(w)  p = Add(x, minus) },
        else_branch = b () => (float[batch,2] q) { q = Mul(x, w) }>
      y = Loop(n, on, z) <body = c (int64 i, bool more, float[batch,2] s) => (bool next, float[batch,2] t) {
        next = And(more, more)  square = Mul(w, w)  t = Sub(s, square)
      }>
    }"""
    assert folded_ops(prepare(graph, 2)) == {"If": 1, "Add": 1, "Mul": 1, "Loop": 1, "And": 1, "Sub": 1}


def test_sparse_weights_are_not_dropped(prepare):
    model = onnx.parser.parse_model(HEADER + "g (float[3] x) => (float[3] y) { y = Add(x, w) }")
    values, places = (
        onnx.numpy_helper.from_array(np.float32([5]), "w"),
        onnx.numpy_helper.from_array(np.int64([1])),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [3]))
    bench = prepare(model)
    np.testing.assert_array_equal(bench.run(bench.fold())["y"], bench.inputs["x"] + np.float32([0, 5, 0]))
