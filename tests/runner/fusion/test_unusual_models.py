"""Valid models that the passes must not misread, through `fuse` as a whole."""

import cProfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from fusewatch.runner.fusion import fuse
from support.fusing import after, assert_same_results, parse, session
from support.odd_models import CHAIN, at_opset

pytestmark = pytest.mark.usefixtures("our_products")

ROWS = np.arange(-6, 6, dtype="f").reshape(3, 4)

MODELS = {
    **{
        f"Einsum broadcasts its first operand in {equation}, and {op} follows": (
            f"""g (float[a,3,4] w, float[b,4,3] x, float[a] m) => (float[] y) {{
              e = Einsum<equation = "{equation}">(w, x)
              kept = {op}(e)
              shape = Shape<end = 1>(kept)
              wide = Expand(m, shape)
              y = Neg(wide)
            }}""",
            {"w": ROWS[None], "x": np.stack([ROWS.T] * 2), "m": ROWS[0, :1]},
        )
        for equation, op in [("bij,bjk->bik", "Neg"), ("bij,bjk->bik", "Hardmax"), ("...ij, ...jk", "Neg")]
    },
    "an empty cache of another batch size": (
        """g (float[pb,p,4] past, float[b,s,4] x, float[pb] m) => (float[] y) {
          all = Concat<axis = 1>(past, x)
          batch = Shape<end = 1>(all)
          wide = Expand(m, batch)
          y = Neg(wide)
        }""",
        {"past": ROWS[None, :0], "x": ROWS[:, None], "m": ROWS[0, :1]},
    ),
    "a stale symbol on the input of a loop's body": (
        """g (float[s,4] x, float[t,4] z) => (float[] y) <bool yes = {1}, int64 twice = {2}> {
          last, each = Loop(twice, yes, z)
            <body = step (int64 i, bool c, float[s,4] h) => (bool c2, float[s,4] h2, float[s,4] o2) {
              c2 = Identity(c) h2 = Neg(h) o2 = Relu(h)
            }>
          shape = Shape<start = 1>(each)
          wide = Expand(x, shape)
          y = Neg(wide)
        }""",
        {"x": ROWS[:1], "z": ROWS},
    ),
    "stale sizes after the batch was freed": (
        """g (float[n,4] x) => (float[1,4] y) <float[1,4] soft, float[1,4] a> {
          soft = Softmax(x)
          a = Neg(soft)
          y = Abs(a)
        }""",
        {"x": ROWS},
    ),
    "two selections that claim one symbol": (
        """g (float[3,4] x, bool[3] p, bool[3] q) => (int64[2] y) <float[k,4] a, float[k,4] b> {
          a = Compress<axis = 0>(x, p)
          b = Compress<axis = 0>(x, q)
          c = Add(a, b)
          d = Abs(c)
          y = Shape(d)
        }""",
        {"x": ROWS, "p": np.array([1, 0, 0], bool), "q": np.array([1, 1, 0], bool)},
    ),
    "an empty dimension merged with a symbolic one": (
        """g (float[0,n] x, float[m,1] z) => (float[k,1] y) {
          flat = Flatten<axis = 2>(x)
          a = Add(flat, z)
          y = Abs(a)
        }""",
        {"x": ROWS[:0], "z": ROWS[:0, :1]},
    ),
    "Shrink in fp64, which the runtime computes in fp32": (
        "g (double[3,4] x) => (double[3,4] y) { a = Shrink(x) y = Abs(a) }",
        {"x": ROWS.astype("d") / 3},
    ),
    "an attribute that is a type": (
        """g (float[3,4] x) => (float[3,4] y, optional(float[2]) nothing) {
          nothing = Optional<type: type_proto = float[2]>()
          a = Neg(x)
          y = Abs(a)
        }""",
        {"x": ROWS},
    ),
    "a clip whose bounds are computed, after a reshape": (
        """g (float[3,4] x) => (float[3,2,2] y) <int64[3] shape = {3, 2, 2}, int64[2] ones = {1, 1}> {
          mean = ReduceMean<keepdims = 0>(x)
          unit = Reshape(mean, ones)
          low = Squeeze(unit)
          wide = Reshape(x, shape)
          clipped = Clip(wide, low)
          y = Transpose<perm = [0, 2, 1]>(clipped)
        }""",
        {"x": ROWS},
    ),
    "a string constant beside a reshape": (
        """g (string[2,4] x) => (bool[2,2,2] y)
        <int64[3] shape = {2, 2, 2}, string[2,2] words = {"a", "b", "c", "d"}> {
          wide = Reshape(x, shape)
          y = Equal(wide, words)
        }""",
        {"x": np.array([*"abcdaxcx"], object).reshape(2, 4)},
    ),
}


def assert_fuses_rightly(model, feed, folder):
    onnx.save(model, folder / "model.onnx")
    fused = fuse(folder / "model.onnx", folder)
    written = onnx.load(fused.model)
    outputs = session(written, fused.library).run(None, feed)
    np.testing.assert_equal(outputs, session(model).run(None, feed))
    return written


@pytest.mark.parametrize(("text", "feed"), MODELS.values(), ids=MODELS)
def test_results_are_those_of_the_runtime(text, feed, tmp_path):
    assert_fuses_rightly(parse(text), feed, tmp_path)


def test_outputs_stay_declared_as_they_were(tmp_path):
    model = parse("g (float[n,4] x) => (float[n,4] y) { a = Neg(x) y = Abs(a) }")
    written = assert_fuses_rightly(model, {"x": ROWS}, tmp_path)
    assert [node.op_type for node in written.graph.node] == ["FusedPointwise"]
    assert written.graph.output[0].type == model.graph.output[0].type


@pytest.mark.parametrize("places", [[1, 11], [[0, 1], [2, 3]]], ids=["flat", "coordinates"])
def test_sparse_weights_are_kept(places, tmp_path):
    model = parse("g (float[3,4] x) => (float[3,4] y) { a = Mul(x, w) y = Abs(a) }")
    values, indices = (
        numpy_helper.from_array(np.float32([2, 3]), "w"),
        numpy_helper.from_array(np.int64(places)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3, 4]))
    assert_fuses_rightly(model, {"x": ROWS}, tmp_path)


def test_nodes_that_become_equal_may_differ_in_their_symbols():
    text = """g (float[n] x, float[m] z) => (float[] p, float[] q) {
      added = Add(x, x)
      summed = Sum(x, x)
      first = Neg(added)
      second = Neg(summed)
      a = Concat<axis = 0>(first, z)
      b = Concat<axis = 0>(second, z)
      p = Softmax(a)
      c = Neg(b)
      q = Abs(c)
    }"""
    assert_same_results(text, {"n": 3, "m": 2})


def test_the_passes_decline_an_opset_that_broadcasts_by_other_rules(tmp_path):
    onnx.save(at_opset(6, 3, CHAIN), tmp_path / "model.onnx")
    fused = fuse(tmp_path / "model.onnx", tmp_path)
    assert fused.ops_after == fused.ops_before
    assert all("its opset is 6" in report.declined[0] for report in fused.passes)


def test_the_passes_work_in_proportion_to_the_number_of_outputs():
    def calls(count):
        outputs = ", ".join(f"float[8] y{n + 1}" for n in range(count))
        body = " ".join(f"a{n} = Neg(y{n}) y{n + 1} = Abs(a{n})" for n in range(count))
        with cProfile.Profile() as profile:
            after(f"g (float[8] y0) => ({outputs}) {{ {body} }}", "pointwise")
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(150) < 10.5 * calls(15)


def test_a_symbol_with_two_sizes_is_refused_although_no_kernel_would_notice(tmp_path):
    text = """g (float[n] unused, float[n] x, int64[1,n] mask) => (float[] y) {
      all = Shape<start = 1>(mask) new = Shape(x) past = Sub(all, new) shift = Cast<to = 1>(past)
      y = Add(x, shift)
    }"""
    onnx.save(parse(text), tmp_path / "g.onnx")
    fused = fuse(tmp_path / "g.onnx", tmp_path)
    runner, feed = session(onnx.load(fused.model), fused.library), {"unused": ROWS[0], "x": ROWS[0, :2]}
    assert runner.run(None, feed | {"mask": np.ones((1, 2), int)})[0].tolist() == [-6, -5]
    with pytest.raises(Exception, match=r"axis 0 of input 1 and axis 1 of input 2.*sizes are 2 and 5"):
        runner.run(None, feed | {"mask": np.ones((1, 5), int)})
