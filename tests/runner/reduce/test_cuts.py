import numpy as np
import onnx
import pytest

from fusewatch.runner.reduce.cuts import read_cut
from fusewatch.runner.reduce.search import Search
from fusewatch.runner.reduce.seeding import seed_private_values, what_is_private
from support.burying import SECRET, buried
from support.fusing import parse, session

BRANCHES = """secret (float[secret_batch,3] secret_x, bool secret_flag) => (float[secret_batch,3] secret_y) {
  secret_gain = Constant<value = float[3] secret_tensor {0.1234, 5.678, 9.1011}>()
  secret_scaled = Mul(secret_x, secret_gain)
  secret_y = If(secret_flag) <
    then_branch = secret_then () => (float[secret_batch,3] secret_a)
    <float[3] secret_bias = {1.111, 2.222, 3.333}> {
      secret_a = Add(secret_scaled, secret_bias)
    },
    else_branch = secret_else () => (float[secret_batch,3] secret_b) { secret_b = Neg(secret_x) }
  >
}"""
PAIR = "g (float[6,8] x) => (float[6,8] y) { a = Cos(x) b = Abs(a) y = Sin(b) }"


def cut_of(model, feed, folder, stored=()):
    onnx.save(model, folder / "model.onnx")
    return read_cut(folder / "model.onnx", feed, stored)[0]


def evaluate(cut):
    names = [name for step in cut.steps for name in step.writes]
    return cut.evaluated(dict(zip(names, session(cut.model(names)).run(None, cut.feed), strict=True)), {})


def ops(cut):
    return [step.node.op_type for step in cut.steps]


def test_no_name_or_weight_is_left_even_in_a_subgraph(tmp_path):
    feed = {"secret_x": np.full((2, 3), 7.654, "f"), "secret_flag": np.array(True)}
    cut = evaluate(cut_of(parse(BRANCHES), feed, tmp_path, stored=["secret_x"])).renumbered()
    np.testing.assert_array_equal(
        session(cut.model()).run(None, cut.feed), session(parse(BRANCHES)).run(None, feed)
    )
    assert sorted(what_is_private(cut)) == ["a constant of float32[3]"] * 2 + ["an input of float32[2, 3]"]
    seeded = seed_private_values(cut, lambda _: True)
    written = seeded.model().SerializeToString() + b"".join(each.tobytes() for each in seeded.feed.values())
    assert what_is_private(seeded) == [] and b"secret" not in written
    assert not any(np.float32(number).tobytes() in written for number in (0.1234, 2.222, 7.654))
    onnx.checker.check_model(seeded.model())


def test_what_is_computed_from_weights_is_private_and_stays_if_the_fault_needs_it(tmp_path):
    whole = evaluate(cut_of(buried(parse(PAIR), 30), {f"{SECRET}_input": np.ones((6, 8), "f")}, tmp_path))
    cut = whole.keeping([step for step in whole.steps if step.node.op_type == "Cos"])
    assert what_is_private(seed_private_values(cut, lambda _: False)) == ["an input of float32[6, 8]"]


def test_a_tree_ensembles_attributes_are_private(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 2]>
    g (float[1,2] x) => (float[1,1] y) { y = ai.onnx.ml.LinearRegressor<coefficients = [0.5, 1.5]>(x) }"""
    cut = cut_of(parse(text), {"x": np.ones((1, 2), "f")}, tmp_path)
    assert what_is_private(cut) == ["the attributes of LinearRegressor"]


def sine_after_cosine(cut):
    """A made-up fault, which needs three rows."""
    sines = (step for step in cut.steps if step.node.op_type == "Sin")
    is_there = any(each.node.op_type == "Cos" for step in sines for each in cut.cone(step.writes[0]))
    return True if is_there and all(each.shape[:1] >= (3,) for each in cut.feed.values()) else None


def test_the_search_cuts_both_ends_bypasses_the_middle_and_shrinks(tmp_path):
    whole = evaluate(cut_of(buried(parse(PAIR), 200), {f"{SECRET}_input": np.ones((6, 8), "f")}, tmp_path))
    search = Search(whole, True, sine_after_cosine, evaluate, lambda _: None)
    search.run(None, shrinks=True)
    assert (ops(search.best), [each.shape for each in search.best.feed.values()]) == (
        ["Cos", "Sin"],
        [(3, 1)],
    )
    assert search.trials < 80


def test_a_search_that_is_stopped_keeps_the_best_so_far(tmp_path):
    def stop_early(best):
        if len(best.steps) < 100:
            raise KeyboardInterrupt

    whole = evaluate(cut_of(buried(parse(PAIR), 200), {f"{SECRET}_input": np.ones((6, 8), "f")}, tmp_path))
    search = Search(whole, True, sine_after_cosine, evaluate, stop_early)
    with pytest.raises(KeyboardInterrupt):
        search.run(None, shrinks=True)
    assert 3 < len(search.best.steps) < 100 and sine_after_cosine(search.best)


@pytest.mark.parametrize(
    ("text", "private"),
    [
        ("<int32[4] b = {182, -77, 9, 44}, float s = {0.5}> { f = DequantizeLinear(b, s) y = Add(x, f) }", 1),
        (
            "<int64[1] a = {0}, int64[2] b = {2, 2}> { e = Unsqueeze(x, a) n = Shape<end = 1>(e) "
            "s = Concat<axis = 0>(n, b) y = Reshape(e, s) }",
            0,
        ),
        ("<float[0] past = {}> { y = Concat<axis = 0>(past, x) }", 0),
        ('<string[1] word = {"1.5"}> { f = Cast<to = 1>(word) y = Add(x, f) }', 1),
        (
            "<bool yes = {1}> { y = If(yes) <"
            "then_branch = a () => (float[2] c) { c = Constant<value_floats = [1.2345, 6.789]>() }, "
            "else_branch = b () => (float[2] w) <float[2] w = {3.456, 7.891}> {}> }",
            2,
        ),
        (
            "{ o = Optional<type: type_proto = float[secret]>() h=OptionalHasElement(o) y=Where(h, x, x) }",
            0,
        ),
    ],
)
def test_which_constants_are_private(tmp_path, text, private):
    model, feed = parse(f"g (float[4] x) => (float[] y) {text}"), {"x": np.ones(4, "f")}
    cut = cut_of(model, feed, tmp_path)
    assert len(what_is_private(cut)) == private and b"secret" not in cut.model().SerializeToString()
    np.testing.assert_array_equal(session(cut.model()).run(None, cut.feed), session(model).run(None, feed))
