"""Faults that one call on the timed inputs does not show, and right changes that must pass all the same."""

import os
from unittest import mock

import numpy as np
import onnx
import onnx.parser
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from support.in_process import judging
from support.models import HEADER, write_model

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    """Judges two graphs, as text or as models."""
    with judging() as judge_files:

        def judge(old, new=None, **settings):
            folder, paths = tmp_path_factory.mktemp("models"), []
            for name, model in (("old", old), ("new", new)):
                if isinstance(model, str):
                    paths.append(write_model(folder / f"{name}.onnxtxt", model))
                elif model:
                    onnx.save(model, folder / f"{name}.onnx")
                    paths.append(folder / f"{name}.onnx")
            return judge_files(*paths, **{"variants": ("fused", "fused")} | settings)[0]

        yield judge


def failed_on(judgement):
    assert judgement.accuracy == "failed"
    return next(each.check for each in judgement.new if not each.passed)


def constant(name, value):
    return f"{name} = Constant<value = float {{{value}}}>()"


def attention(mask="attention_mask", penalty=-1e4, on=None):
    return f"""g (float[1,32,16] x, int64[1,32] {mask}) => (float[1,32,16] y) {{
      {constant("one", 1.0)} {constant("big", penalty)} {constant("zero", 0.0)}
      k = Transpose<perm = [0,2,1]>(x) s = MatMul(x, k) raw = Cast<to = 1>({mask})
      {on or "on = Min(raw, one)"} off = Sub(one, on) bias = Mul(off, big)
      m = Add(s, bias) p = Softmax(m) y = MatMul(p, x) }}"""


@pytest.mark.parametrize("mask", ["attention_mask", "valid"])
def test_an_ignored_mask_fails_whatever_its_name(judge, mask):
    assert judge(attention(mask), attention(mask, -1e9)).accuracy == "passed"
    assert judge(attention(mask), attention(mask, 0.0)).accuracy == "failed"


def test_judging_in_this_process_leaves_no_audit_hook_or_variable_for_later_tests(judge):
    before = os.environ.get("PYTHONPATH")
    with mock.patch("sys.addaudithook") as add_hook:
        judge(attention(), attention(penalty=-1e9))
    assert (add_hook.call_count, os.environ.get("PYTHONPATH")) == (0, before)


def test_a_mask_that_is_read_as_a_length_fails_on_the_left(judge):
    as_length = (
        """n = ReduceSum(raw) at = Range(zero, count, one) inside = Less(at, n) on = Cast<to = 1>(inside)"""
    )
    wrong = attention(on=f"{constant('count', 32.0)} {as_length}")
    assert failed_on(judge(attention(), wrong)) == "padding on the left"


def test_what_a_decoder_gives_in_its_left_padding_does_not_count(judge):
    def causal(combine):
        return f"""g (float[1,8,4] x, int64[1,8] attention_mask) => (float[1,8,4] y) {{
          {constant("one", 1.0)} {constant("big", -1e30)} {constant("zero", 0.0)}
          k = Transpose<perm = [0,2,1]>(x) s = MatMul(x, k) on = Cast<to = 1>(attention_mask)
          off = Sub(one, on) pad = Mul(off, big) nothing = Mul(s, zero) all = Add(nothing, big)
          next = Constant<value = int64 {{1}}>() future = Trilu(all, next) bias = {combine}(pad, future)
          m = Add(s, bias) p = Softmax(m) y = MatMul(p, x) }}"""

    judgement = judge(causal("Add"), causal("Min"))
    assert judgement.accuracy == "passed"
    assert "padding on the left" in judgement.checks


def test_lengths_that_are_ignored_fail(judge):
    def graph(length):
        return f"""g (float[1,16] x, int64[1] lengths) => (float[1,16] y) {{
          zero = Constant<value = int64 {{0}}>() one = Constant<value = int64 {{1}}>()
          all = Constant<value = int64 {{16}}>() at = Range(zero, all, one)
          inside = Less(at, {length}) on = Cast<to = 1>(inside) y = Mul(x, on) }}"""

    assert failed_on(judge(graph("lengths"), graph("all"))) == "padding on the right"


def reshaped(target):
    return f"""g (float[batch,seq,8] x) => (float[a,b,c] y) {{
      t = Constant<value_ints = {target}>() r = Relu(x) y = Reshape(r, t) }}"""


@pytest.mark.parametrize(("target", "check"), [([1, -1, 8], "batch = 3"), ([0, 128, 8], "seq = 133")])
def test_a_size_that_was_baked_in_fails_unless_the_model_is_pinned(judge, target, check):
    assert failed_on(judge(reshaped([0, 0, 8]), reshaped(target))) == check
    assert judge(reshaped([0, 0, 8]), reshaped(target), dynamic=False).accuracy == "passed"


def test_a_size_that_the_reference_refuses_is_dropped_for_one_that_it_takes(judge):
    judgement = judge(reshaped([1, -1, 128]), reshaped([1, -1, 128]))
    assert judgement.accuracy == "passed"
    assert "seq = 160" in judgement.checks
    assert "seq = 133" not in judgement.checks


@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        (f"{constant('lo', -50.0)} y = Max(x, lo)", f"{constant('lo', -6.0)} y = Max(x, lo)", "large values"),
        (
            *(f"a = Abs(x) {constant('e', e)} b = Add(a, e) y = Div(x, b)" for e in (1e-9, 1e-5)),
            "small values",
        ),
    ],
)
def test_a_constant_that_matters_only_for_other_values_fails(judge, old, new, check):
    graphs = (f"g (float[16] x) => (float[16] y) {{ {body} }}" for body in (old, new))
    assert failed_on(judge(*graphs)) == check


@pytest.mark.parametrize("batch", ["1", "N"])
def test_a_tree_is_checked_on_its_categories(judge, batch):
    def tree(leaf):
        header = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>'
        return onnx.parser.parse_model(f"""{header} g (float[{batch},3] x) => (float[{batch},1] y) {{
          y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0,0,0,0,0],
            nodes_nodeids = [0,1,2,3,4], nodes_featureids = [1,2,0,0,0],
            nodes_values = [50000.0,7.0,0.0,0.0,0.0],
            nodes_modes = ["BRANCH_GT","BRANCH_EQ","LEAF","LEAF","LEAF"],
            nodes_truenodeids = [1,3,0,0,0], nodes_falsenodeids = [2,4,0,0,0], target_treeids = [0,0,0],
            target_nodeids = [2,3,4], target_ids = [0,0,0], target_weights = [1.0,{leaf},3.0]>(x) }}""")

    assert judge(tree(2.0), tree(2.0)).accuracy == "passed"
    assert failed_on(judge(tree(2.0), tree(3.0))).startswith("values that the graph tests for")


def test_token_types_and_special_tokens_are_exercised(judge):
    def graph(body):
        return f"""g (int64[1,32] ids, int64[1,32] token_type_ids) => (float[1,32] y) {{
          size = Constant<value_ints = [30000]>() table = ConstantOfShape<value = float[1] {{1}}>(size)
          end = Constant<value = int64 {{2}}>() is_end = Equal(ids, end) e = Cast<to = 1>(is_end)
          t = Cast<to = 1>(token_type_ids) w = Gather(words, ids) {body} }}"""

    def model(body):
        parsed = onnx.parser.parse_model(HEADER + graph(body))
        words = np.random.default_rng(0).standard_normal(30_000).astype("f")
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(words, "words"))
        return parsed

    right = model("y = Sum(w, t, e)")
    assert failed_on(judge(right, model("y = Sum(w, e)"))) == "other values"
    assert failed_on(judge(right, model("y = Sum(w, t)"))) == "values that the graph tests for"


def test_an_output_that_is_nan_on_every_input_is_unchecked(judge):
    graph = "g (float[8] x) => (float[8] y) { a = Exp(x) n = Neg(a) y = Sqrt(n) }"
    judgement = judge(graph, graph)
    assert (judgement.accuracy, judgement.doubt) == ("skipped", "unchecked")


def product(factor=1.0, rounding="k = Identity(c)", scale=1.0):
    model = onnx.parser.parse_model(f"""{HEADER} g (float[64,64] x) => (float[64,64] y) {{
      {constant("c", factor)} {rounding} p = MatMul(x, w) y = Mul(p, k) }}""")
    weights = scale * np.random.default_rng(0).standard_normal((64, 64)).astype("f")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def halved(model):
    return convert_float_to_float16(model, keep_io_types=True)


def test_large_outputs_excuse_no_wrong_sign(judge):
    assert judge(product(1e4), product(1.0, scale=1e4)).accuracy == "passed"
    assert judge(product(1e4), product(-1e4)).accuracy == "failed"
    assert judge(product(1e4), product(-1e4), precision="int8").accuracy == "failed"


def test_the_nudge_leaves_a_float_mask_alone(judge):
    def graph(factor):
        return f"""g (float[8,64] x, float[8,64] mask) => (float[8,64] y) {{
          {constant("one", 1.0)} {constant("big", -1e9)} {constant("k", factor)}
          off = Sub(one, mask) bias = Mul(off, big) s = Mul(x, k) m = Add(s, bias) y = Softmax(m) }}"""

    assert failed_on(judge(graph(1.0), graph(2.0))) == "the timed inputs"


@pytest.mark.parametrize(
    "rounding",
    [
        "h = Cast<to = 10>(c) k = Cast<to = 1>(h)",
        f"{constant('s', 0.01)} q = QuantizeLinear(c, s) k = DequantizeLinear(q, s)",
    ],
)
def test_rounding_a_constant_loosens_no_limit(judge, rounding):
    assert judge(product(), product(1.01, rounding)).accuracy == "failed"


def test_a_change_of_precision_is_changed_and_shows_its_loss_unless_it_is_also_wrong(judge):
    judgement = judge(product(), halved(product()))
    assert (judgement.accuracy, judgement.doubt, judgement.loss.against) == ("changed", "changed", "old")
    assert 1e-4 < judgement.loss.relative_error < 1e-3
    assert judge(product(), halved(product(1.03))).accuracy == "failed"
    assert judge(product(), halved(product()), reference="own").accuracy == "changed"
    assert judge(product(), halved(product()), precision="fp16").accuracy == "passed"


def test_a_converted_case_shows_its_loss_against_its_source(judge):
    judgement = judge(product(), convert="int8")
    assert (judgement.accuracy, judgement.loss.against) == ("passed", "source")
    assert 0.999 < judgement.loss.cosine < 1


def test_int8_keeps_the_small_columns_of_its_weights(judge):
    columns = np.r_[1000, np.ones(63)].astype("f")
    model = product(scale=columns)
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(1 / columns))
    assert judge(model, convert="int8").loss.cosine > 0.999


def test_a_wrong_node_fails_even_where_a_fusion_hides_it(judge):
    def norm(power):
        return f"""g (float[4,16] x, float[16] gain) => (float[4,16] y)
          <float n = {{{power}}}, float e = {{1e-5}}> {{
          p = Pow(x, n) m = ReduceMean<axes = [-1]>(p) a = Add(m, e)
          s = Sqrt(a) d = Div(x, s) y = Mul(d, gain) }}"""

    assert judge(norm(2.0), norm(4.0)).accuracy == "failed"


def test_two_groups_of_checks_that_come_to_the_same_size_share_it(judge):
    judgement = judge(reshaped([0, 0, 8]), reshaped([0, -1, 8]), dims={"seq": 13})
    assert (judgement.accuracy, judgement.checks.count("seq = 7")) == ("passed", 1)


def test_the_sign_of_a_bin_that_is_zero_but_for_rounding_is_unstable(judge):
    def sign(tiny):
        return f"""g (float[1,64,1] x) => (float[1,64,2] y) {{
          {constant("e", tiny)} bins = DFT(x) moved = Add(bins, e) y = Sign(moved) }}"""

    assert judge(sign(1e-12), sign(-1e-12)).accuracy == "unstable"


def test_an_output_that_small_values_cancel_may_keep_the_rounding_of_its_terms(judge):
    def centred(body):
        return f"""g (float[16,64] x) => (float[16,64] y) {{
          {constant("one", 1.0)} s = Mul(x, x) c = Mul(s, s) {body} }}"""

    assert judge(centred("a = Add(c, one) y = Sub(a, one)"), centred("y = Identity(c)")).accuracy == "passed"


def test_a_wrong_last_row_of_a_large_table_fails(judge):
    def look_up(last):
        model = model_of("g (int64[4] ids) => (float[4] y) { y = Gather(table, ids) }")
        table = np.append(np.linspace(1, 2, 49_999), last).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
        return model

    assert failed_on(judge(look_up(2), look_up(0))) == "the ends of tables"


def test_in_half_precision_a_compiler_is_held_to_the_accuracy_that_it_had(judge):
    assert judge(halved(product()), halved(product(1.001))).accuracy == "passed"
    assert judge(halved(product()), halved(product(1.006))).accuracy == "failed"


def model_of(graph, **weights):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]>' + graph)
    for name, value in weights.items():
        tensor = np.asarray(value, "f" if isinstance(value, float) else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(tensor, name))
    return model


def pair(template, old, new, **weights):
    return [model_of(template.replace("@", body), **weights) for body in (old, new)]


WEIGHTS = np.random.default_rng(0).standard_normal((64, 64)).astype("f") / 8
TREE = """y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0,0,0],
  nodes_nodeids = [0,1,2],
  nodes_featureids = [1,0,0], nodes_modes = ["BRANCH_LEQ","LEAF","LEAF"], nodes_truenodeids = [1,0,0],
  nodes_falsenodeids = [2,0,0], target_treeids = [0,0], target_nodeids = [1,2], target_ids = [0,0], @>(s)"""
SCALED_TREE = f"""g (float[N,2] x) => (float[N,1] y) {{
  s = ai.onnx.ml.Scaler<offset = [45.0, 50000.0], scale = [0.1, 0.001]>(x) {TREE} }}"""
SPLIT = "nodes_values = [{},0.0,0.0], target_weights = [1.0,{}], nodes_missing_value_tracks_true = [{},0,0]"
WRONG_PAIRS = {
    "a leaf behind a scaler": pair(SCALED_TREE, SPLIT.format(2.0, 2.0, 0), SPLIT.format(2.0, 3.0, 0)),
    "a threshold moved a little": pair(SCALED_TREE, SPLIT.format(2.0, 2.0, 0), SPLIT.format(2.01, 2.0, 0)),
    "missing values": pair(SCALED_TREE, SPLIT.format(2.0, 2.0, 0), SPLIT.format(2.0, 2.0, 1)),
    "a bound that only the new graph has": pair(
        "g (float[B,64] x) => (float[B,64] y) { y = @ }", "Relu(x)", "Clip(x, lo, hi)", lo=0.0, hi=50.0
    ),
    "a mask with a trailing axis": pair(
        "g (float[B,S,4] x, float[B,S,1] mask) => (float[B,S,4] y) { y = @ }", "Mul(x, mask)", "Identity(x)"
    ),
    "one mask for another": pair(
        "g (float[1,16] x, float[1,16] mask, float[1,16] global_mask) => (float[1,16] y) { y = Mul(x, @) }",
        "global_mask",
        "mask",
    ),
    "one scale for another": pair(
        "g (float[16] x, float[1] noise_scale, float[1] length_scale) => (float[16] y) { y = Mul(x, @) }",
        "noise_scale",
        "length_scale",
    ),
    "the first row's positions for all": pair(
        """g (float[B,8] x, int64[B,8] position_ids) => (float[B,8] y) {
          p = @ c = Cast<to=1>(p) y = Add(x, c) }""",
        "Identity(position_ids)",
        "Gather(position_ids, first)",
        first=0,
    ),
    "the far rows of a table behind an offset": pair(
        "g (int64[1,64] ids) => (float[1,64] y) { at = Add(ids, two) y = Gather(@, at) }",
        "right",
        "wrong",
        two=2,
        right=WEIGHTS.ravel()[:200],
        wrong=WEIGHTS.ravel()[:200] * (np.arange(200) < 20),
    ),
    "an fp32 head beside an int8 one": pair(
        """g (float[B,64] x) => (float[B,64] a, float[B,64] y) {
          d = DequantizeLinear(q, s) a = MatMul(x, d) h = MatMul(x, w) y = @ }""",
        "Identity(h)",
        "Mul(h, k)",
        q=(200 * WEIGHTS).astype("i1"),
        s=0.01,
        w=WEIGHTS,
        k=1.04,
    ),
}


@pytest.mark.parametrize("models", WRONG_PAIRS.values(), ids=WRONG_PAIRS)
def test_a_fault_that_the_timed_inputs_hide_or_a_coarse_limit_would_fails(judge, models):
    assert judge(models[0], models[0]).accuracy == "passed"
    assert judge(*models).accuracy == "failed"


def test_a_real_row_is_not_merely_repeated_to_fill_a_batch(judge, tmp_path):
    np.savez(tmp_path / "real.npz", x=WEIGHTS[:1, :8])
    first_for_all = "f = Gather(x, first) s = Shape(x) y = Expand(f, s)"
    models = pair("g (float[B,8] x) => (float[B,8] y) { @ }", "y = Identity(x)", first_for_all, first=0)
    assert failed_on(judge(*models, inputs=str(tmp_path / "real.npz"))) == "B = 3"


@pytest.mark.parametrize(
    ("outputs", "body", "words"),
    [
        ("int64[1,n] y, float[8] z", "on = Greater(e, big) y = NonZero(on) z = Neg(x)", "y is empty"),
        ("bool[8] y", "y = Less(e, e)", "the same outputs"),
    ],
)
def test_a_model_that_says_nothing_on_made_up_inputs_is_unchecked(judge, outputs, body, words):
    model = model_of(f"g (float[8] x) => ({outputs}) {{ e = Tanh(x) {body} }}", big=2.0)
    judgement = judge(model, model)
    assert (judgement.accuracy, judgement.doubt) == ("skipped", "unchecked")
    assert words in judgement.message


def test_an_export_may_rename_an_input_or_gain_a_mask(judge):
    old = model_of("g (float[B,S] x) => (float[B,S] y) { y = Neg(x) }")
    renamed = model_of("g (float[batch,seq] input) => (float[batch,seq] y) { y = Neg(input) }")
    masked = model_of("g (float[B,S] x, float[B,S] mask) => (float[B,S] y) { n = Neg(x) y = Mul(n, mask) }")
    assert judge(old, renamed).accuracy == judge(old, masked).accuracy == "passed"


def test_a_conversion_that_changes_the_types_of_inputs_and_outputs_is_changed(judge):
    assert judge(product(), convert_float_to_float16(product(), keep_io_types=False)).accuracy == "changed"
