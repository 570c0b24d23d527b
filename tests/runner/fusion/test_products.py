"""In an outline, {sum A B} is a product with the steps A and B."""

import itertools

import numpy as np
import onnx
import pytest

from fusewatch.runner.fusion.inference import read
from fusewatch.runner.fusion.pipeline import run_passes
from support.fusing import (
    after,
    always_ours,
    assert_same_results,
    compiled,
    compiler_for,
    fused_session,
    outline,
    parse,
    random_feed,
    session,
    usable_forms,
)

REWRITES = {
    "reshapes on the product and on the other input": (
        """g (float[8,16] a, float[16,32] w, float[256] side) => (float[8,2,16] y)
        <int64[3] heads = {8, 2, 16}> {
          product = MatMul(a, w)
          b = Reshape(product, heads)
          c = Reshape(side, heads)
          d = Add(b, c)
          y = Relu(d)
        }""",
        ["{sum Add Relu}(a, w, side)"],
    ),
    "a second user, which comes first": (
        """g (float[8,16] a, float[16,32] w, float[32] v) => (float[8,32] y, float[8,32] z) {
          product = MatMul(a, w)
          z = Softmax(product)
          late = Softmax(v)
          y = Mul(product, late)
        }""",
        ["Softmax(v)", "{sum Mul}(a, w, <32>)", "Softmax(<8×32>)"],
    ),
    "the product is an output too": (
        """g (float[8,16] a, float[16,32] w) => (float[8,32] product, bool[8,32] y) <float zero = {0}> {
          product = MatMul(a, w)
          y = Less(product, zero)
        }""",
        ["{sum Less}(a, w)"],
    ),
    "a reshape of the other input stays for its other user": (
        """g (float[8,16] a, float[16,32] w, float[256] side) => (float[8,32] y, float[8,32] z)
        <int64[2] shape = {8, 32}> {
          product = MatMul(a, w)
          square = Reshape(side, shape)
          y = Add(product, square)
          z = Softmax(square)
        }""",
        ["Reshape(side, [8, 32])", "{sum Add}(a, w, side)", "Softmax(<8×32>)"],
    ),
    "a transposed result, and more work after it": (
        """g (float[9,16] a, float[16,32] w, float[9] v) => (float[32,9] y) {
          product = MatMul(a, w)
          flipped = Transpose(product)
          y = Sub(flipped, v)
        }""",
        ["{sum Sub}(a, w, v)"],
    ),
    "the runtime's Gemm with an activation": (
        """g (float[16,7] a, float[32,16] w, float[7,1] c) => (float[7,32] y) {
          y = com.microsoft.FusedGemm<transA = 1, transB = 1, alpha = 0.5, beta = 2.0,
            activation = "LeakyRelu", activation_alpha = 0.3>(a, w, c)
        }""",
        ["{sum Mul Mul Add LeakyRelu}(a, w, c)"],
    ),
    "the runtime's transposed batches": (
        """g (float[5,2,3,16] a, float[32,2,3,16] w) => (float[2,3,5,32] y) {
          y = com.microsoft.FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>(a, w)
        }""",
        ["{sum}(a, w)"],
    ),
}
PLAIN = "g ({0}[{1}] a, {0}[{2}] w) => ({0}[] y) {{ y = MatMul(a, w) }}"
LEFT_TO_THE_RUNTIME = {
    ("double", "8,16", "16,32"): "products have a kernel in fp32 only",
    ("float", "m,8,16", "n,16,32"): "a factor may be broadcast when the model runs",
    ("float", "8,m", "n,32"): "its factors are not known to fit each other",
}
USERS_THAT_STAY = {
    "another input of its user may depend on it": "b = Softmax(p) y = Add(p, b)",
    "its user broadcasts it": "y = Add(p, stack)",
    "its user works on whole rows": "y = LayerNormalization(p, v)",
    "its result and its user have no common dimensions": "b = Transpose(p) c = Reshape(b, odd) y = Add(c, v)",
    "its user would cut its rows into runs of 2": "b = Reshape(p, pairs) y = Add(b, pair)",
}


@pytest.mark.parametrize(("before", "expected"), REWRITES.values(), ids=REWRITES)
def test_rewrites(before, expected):
    assert sorted(outline(after(before)[0])) == sorted(expected)
    assert_same_results(before, tolerance=1e-5)


@pytest.mark.parametrize(("types", "reason"), LEFT_TO_THE_RUNTIME.items())
def test_what_is_left_to_the_runtime(types, reason):
    model, reports = after(PLAIN.format(*types))
    assert (outline(model), reports["products"].declined) == (["MatMul(a, w)"], [f"MatMul y: {reason}"])


@pytest.mark.parametrize(("reason", "users"), USERS_THAT_STAY.items(), ids=USERS_THAT_STAY)
def test_a_user_that_cannot_join(reason, users):
    text = f"""
    g (float[6,16] a, float[16,32] w, float[32] v, float[2] pair, float[3,6,32] stack) => (float[] y)
    <int64[2] odd = {{6, 32}}, int64[2] pairs = {{96, 2}}> {{ p = MatMul(a, w) {users} }}"""
    model, reports = after(text)
    assert len(model.graph) > 1 and reports["products"].declined == [
        f"FusedProduct {model.graph[0].outputs[0].name}: {reason}"
    ]
    assert_same_results(text, tolerance=1e-5)


def with_weights(text, feed, name):
    proto = parse(text)
    del proto.graph.input[[value.name for value in proto.graph.input].index(name)]
    proto.graph.initializer.append(onnx.numpy_helper.from_array(feed.pop(name), name))
    return proto


@pytest.mark.parametrize("form", usable_forms())
def test_edge_tiles_chunks_and_blocks_on_two_threads(form):
    sizes = [(1, 1, 1), (7, 17, 65), (295, 33, 48), (11, 785, 150)]
    models, feeds, expected = [], [], []
    for (rows, depth, columns), flipped, constant in itertools.product(sizes, (0, 1), (False, True)):
        right = (columns, depth) if flipped else (depth, columns)
        text = f"""g (float[2,{rows},{depth}] a, float[2,{right[0]},{right[1]}] w) => (float[] y) {{
          y = com.microsoft.FusedMatMul<transB = {flipped}, alpha = {1.0 + flipped}>(a, w)
        }}"""
        feeds.append(feed := random_feed(text))
        feed["a"][1, -1, -1], feed["w"][0, 0, 0] = np.nan, np.inf
        with np.errstate(invalid="ignore"):
            expected.append(feed["a"].astype(float) @ (2 * feed["w"].mT if flipped else feed["w"]))
        models.append(read(with_weights(text, feed, "w") if constant else parse(text)))
        run_passes(models[-1], always_ours)
    protos, library = compiled(models, compiler_for(form))
    for proto, feed, exact in zip(protos, feeds, expected, strict=True):
        assert [node.op_type for node in proto.graph.node] == ["FusedProduct"]
        (result,) = session(proto, library, threads=2).run(None, feed)
        np.testing.assert_allclose(result, exact, atol=2e-4, rtol=1e-5)


def test_weights_that_two_products_share_are_packed_once():
    text = """g (float[4,16] a, float[9,16] b, float[16,70] w) => (float[4,70] y, float[9,70] z) {
      y = MatMul(a, w)
      z = MatMul(b, w)
    }"""
    model = read(with_weights(text, random_feed(text), "w"))
    run_passes(model, always_ours)
    (proto,), _ = compiled([model])
    assert [tensor.dims for tensor in proto.graph.initializer] == [[80, 16]]


HEADS = """g (float[b,s,16] x, float[16,48] w, float[48] bias, float[b,s,48] side) => (float[] y)
<int64 first = {0}, int64 second = {1}, int64[1] front = {0}, int64[2] heads = {3, 16}> {
  p = MatMul(x, w) biased = Add(p, bias) summed = Add(biased, side)
  shape = Shape(p) batch = Gather(shape, first) length = Gather(shape, second)
  b1 = Unsqueeze(batch, front) s1 = Unsqueeze(length, front) target = Concat<axis = 0>(b1, s1, heads)
  split = Reshape<allowzero = 1>(summed, target) y = Transpose<perm = [0, 2, 1, 3]>(split)
}"""


def test_one_kernel_serves_every_batch_and_length():
    assert outline(after(HEADS)[0]) == ["{sum Add Add}(x, w, bias, side)"]
    sizes = [{"b": b, "s": s} for b in (0, 1, 3) for s in (*range(14), 300)]
    assert_same_results(HEADS, *sizes, threads=2, tolerance=1e-5)


def test_every_size_may_be_free_and_an_empty_depth_sums_to_zero():
    text = "g (float[b,m,k] a, float[b,k,n] w) => (float[] y) { y = MatMul(a, w) }"
    assert outline(after(text)[0]) == ["{sum}(a, w)"]
    sizes = itertools.product((1, 2), (1, 8), (0, 1, 401), (0, 5, 16, 33, 130))
    assert_same_results(text, *(dict(zip("bmkn", each, strict=True)) for each in sizes), tolerance=1e-4)


def test_sizes_that_disagree_give_a_message():
    feed = random_feed(HEADS, b=2, s=3) | {"side": np.zeros((3, 2, 48), "f")}
    with pytest.raises(Exception, match="do not have the shapes that the model declares"):
        fused_session(HEADS).run(None, feed)


def test_three_products_of_one_tensor_with_weights_are_one_op():
    text = """g (float[n,2] x) => (float[] a, float[] b, float[] c, float[] d)
    <float[2,1] u = {1, 2}, float[2,2] v = {3, 4, 5, 6}, float[2,1] w = {7, 8}, float[2,1] z = {9, 0}> {
      a = MatMul(x, u) p = MatMul(x, v) b = Relu(p) c = MatMul(x, w) d = MatMul(x, z)
    }"""
    assert [line.partition("(")[0] for line in outline(after(text)[0])] == ["{sum}{sum Relu}{sum}", "{sum}"]
    assert_same_results(text, {"n": 1}, {"n": 40_000}, threads=2, tolerance=1e-5)
