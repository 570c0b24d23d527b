"""Random graphs cover the ways to write attention. These cover sizes that vary, and what is declined."""

import itertools

import numpy as np
import pytest

from support.fusing import (
    after,
    assert_same_results,
    compiler_for,
    fused_session,
    outline,
    parse,
    random_feed,
    session,
    usable_forms,
)

ENCODER = """g (float[b,s,96] q, float[b,s,96] k, float[b,s,96] v, float[b,1,s,s] mask) => (float[] y)
<int64[4] split = {0, 0, 4, 24}, int64[3] merged = {0, 0, 96}, float scale = {4}, float zero = {0}> {
  q4 = Reshape(q, split) queries = Transpose<perm = [0, 2, 1, 3]>(q4)
  k4 = Reshape(k, split) keys = Transpose<perm = [0, 2, 3, 1]>(k4)
  v4 = Reshape(v, split) values = Transpose<perm = [0, 2, 1, 3]>(v4)
  scores = MatMul(queries, keys) scaled = Div(scores, scale) masked = Add(scaled, mask)
  soft = Softmax(masked) weights = Identity(soft)
  context = MatMul(weights, values) tokens = Transpose<perm = [0, 2, 1, 3]>(context)
  y = Reshape(tokens, merged)
}"""
GUARDED = ENCODER.replace("weights = Identity(soft)", "bad = IsNaN(soft) weights = Where(bad, zero, soft)")
DECODER = """g (float[b,4,s,8] q, float[b,2,s,8] k, float[b,2,s,8] v, float[b,2,p,8] past_k,
  float[b,2,p,8] past_v, float[1,1,s,8] cos, float[1,1,s,8] sin, float[b,1,1,all] mask)
  => (float[] y, float[] all_k, float[] all_v)
<int64[1] two = {2}, int64[5] twice = {1, 1, 2, 1, 1}, int64[1] four = {4}> {
  low, high = Split<axis = -1, num_outputs = 2>(k) minus = Neg(high) turned = Concat<axis = -1>(minus, low)
  plain = Mul(k, cos) other = Mul(turned, sin) rotated = Add(plain, other)
  all_k = Concat<axis = 2>(past_k, rotated) all_v = Concat<axis = 2>(past_v, v)
  batch = Shape<end = 1>(q) rest = Shape<start = 2>(all_k) heads = Concat<axis = 0>(batch, four, rest)
  k5 = Unsqueeze(all_k, two) k6 = Expand(k5, twice) keys = Reshape<allowzero = 1>(k6, heads)
  v5 = Unsqueeze(all_v, two) v6 = Expand(v5, twice) values = Reshape<allowzero = 1>(v6, heads)
  flipped = Transpose<perm = [0, 1, 3, 2]>(keys) scores = MatMul(q, flipped) masked = Add(scores, mask)
  weights = Softmax(masked) y = MatMul(weights, values)
}"""
DECLINED = {
    "it does not run along the keys": "w = Softmax<axis = 1>(s) y = MatMul(w, v)",
    "its scores or weights are needed elsewhere too": "w = Softmax(s) c = MatMul(w, v) y = Add(c, w)",
    "one of its products does more than multiply": "w = Softmax(s) y = MatMul(v, w)",
    "a mask or a reshape may change the shape of its scores": "m = Add(s, z) w = Softmax(m) y = MatMul(w, v)",
}


def test_an_encoders_attention_is_one_op_whatever_the_sizes():
    assert outline(after(ENCODER)[0]) == outline(after(GUARDED)[0]) == ["FusedAttention(q, k, v, mask)"]
    sizes = [{"b": b, "s": s} for b, s in [(1, 1), (3, 7), (1, 64), (2, 301), (1, 600)]]
    assert_same_results(ENCODER, *sizes, threads=2, tolerance=1e-5)


def test_a_decoders_kernel_rotates_and_keeps_the_cache_and_shares_its_heads():
    assert [node.op_type for node in after(DECODER)[0].graph] == ["FusedAttention"]
    fused, untouched = fused_session(DECODER, threads=2), session(parse(DECODER))
    for b, s, p in itertools.product((1, 2), (1, 9), (0, 1, 700)):
        feed = random_feed(DECODER, b=b, s=s, p=p, all=s + p)
        (y, *caches), (expected, *kept) = fused.run(None, feed), untouched.run(None, feed)
        np.testing.assert_allclose(y, expected, atol=1e-5, strict=True)
        np.testing.assert_array_equal(caches, kept, strict=True)


@pytest.mark.parametrize("form", usable_forms())
@pytest.mark.parametrize("text", [ENCODER, GUARDED], ids=["plain", "guarded"])
def test_masked_rows_give_what_the_unfused_graph_gives(form, text):
    feed = random_feed(text, b=1, s=530)
    rows = feed["mask"][0, 0]
    rows[0], rows[1], rows[2, :-1], rows[3, 1:] = -np.inf, np.finfo("f").min, -np.inf, -np.inf
    rows[4, 7], rows[5, -1] = np.nan, np.inf
    (y,) = fused_session(text, compiler=compiler_for(form)).run(None, feed)
    np.testing.assert_allclose(y, session(parse(text)).run(None, feed)[0], atol=1e-5)
    np.testing.assert_array_equal(y[0, [0, 4, 5]], np.nan if text is ENCODER else 0)
    np.testing.assert_allclose(
        y[0, 1:4], [feed["v"][0].mean(0), feed["v"][0, -1], feed["v"][0, 0]], atol=1e-5
    )


def test_no_tokens_give_an_empty_result_and_sizes_that_disagree_a_message():
    fused = fused_session(ENCODER)
    for b, s in [(0, 3), (2, 0)]:
        assert fused.run(None, random_feed(ENCODER, b=b, s=s))[0].shape == (b, s, 96)
    for name in ("v", "mask"):
        feed = random_feed(ENCODER, b=2, s=5) | {name: random_feed(ENCODER, b=2, s=4)[name]}
        with pytest.raises(Exception, match="do not have the shapes that the model declares"):
            fused.run(None, feed)


@pytest.mark.parametrize(("reason", "rest"), DECLINED.items(), ids=DECLINED)
def test_what_is_declined(reason, rest):
    text = f"""g (float[2,8,8] q, float[2,8,8] k, float[2,8,8] v, float[3,1,1,8] z) => (float[] y) {{
      s = MatMul(q, k) {rest}
    }}"""
    assert after(text)[1]["attention"].declined == [f"Softmax w: {reason}"]
    assert_same_results(text, tolerance=1e-5)
