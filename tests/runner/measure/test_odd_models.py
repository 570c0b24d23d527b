"""Every kind of model passes through every variant, or gets a message that names the cause."""

import numpy as np
import onnx
import pytest

from support.in_process import judging
from support.models import HEADER
from support.odd_models import CHAIN, MODELS, at_opset, parse

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def judge():
    with judging() as judge:
        yield judge


@pytest.fixture
def saved(tmp_path):
    def save(model, name="model.onnx"):
        path = tmp_path / "my modèles" / name
        path.parent.mkdir(exist_ok=True)
        onnx.save(model, path)
        return path

    return save


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_unfused_and_fused_plus_give_the_untouched_graphs_outputs(judge, saved, model):
    judgement, notes = judge(saved(model), variants=("unfused", "fused-plus"))
    assert (judgement.accuracy, judgement.message, notes) == ("passed", None, [])


@pytest.mark.parametrize(
    "body",
    [
        "n = RandomNormalLike(x) y = Add(x, n)",
        "n = RandomNormalLike(x) b = Relu(n) at = NonZero(b) y = Cast<to=1>(at)",
    ],
    ids=["values", "shape"],
)
def test_a_random_output_is_unstable(judge, saved, body):
    judgement, _ = judge(saved(parse(f"g (float[4096] x) => (float[] y) {{ {body} }}")))
    assert judgement.accuracy == "unstable"


def test_a_draw_between_two_tokens_is_never_failed(judge, saved):
    path = saved(parse("g (float[1,2] x) => (int32[1,1] y) { y = Multinomial(x) }"))
    verdicts = {judge(path, seed=seed)[0].accuracy for seed in range(12)}
    assert verdicts - {"passed", "fixed"} == {"unstable"}


@pytest.mark.parametrize(
    ("model", "accuracy", "message"),
    [
        (
            parse("g (float[4] x) => (bfloat16[4] y) { y = Cast<to=16>(x) }"),
            "error",
            "Output 'y' is bfloat16, which NumPy lacks",
        ),
        (parse("g (float[2] x) => (seq(float[2]) y) { y = SequenceEmpty() }"), "skipped", "empty or absent"),
        (
            parse("g (float[2] x) => (optional(float[2]) y) { y = Optional<type: type_proto = float[2]>() }"),
            "skipped",
            "empty or absent",
        ),
        (parse("g (float[0,4] x) => (float[0,4] y) { a = Neg(x) y = Abs(a) }"), "skipped", "y is empty"),
        (at_opset(6, 3, "g (float[2] x) => (float[2] y) { y = Add(x, x) }"), "error", "for Add(6) node"),
        (at_opset(999, 10, CHAIN), "error", "FAIL : ONNX Runtime only *guarantees* support"),
    ],
    ids=["bfloat16", "empty sequence", "absent optional", "empty tensor", "old opset", "new opset"],
)
def test_what_cannot_be_checked_says_why(judge, saved, model, accuracy, message):
    judgement, _ = judge(saved(model))
    assert judgement.accuracy == accuracy
    assert message in judgement.message


def test_windows_text_against_the_binary_form_with_external_data(judge, tmp_path):
    graph = f"""# A comment, déjà.
    g (float[n,512] x) => (float[n,512] y) <float[512] w = {{{", ".join(map(str, range(512)))}}}> {{
      m = Neg(w) a = Add(x, m) y = Abs(a)
    }}"""
    text, binary = tmp_path / "Modèle 1.onnxtxt", tmp_path / "modèle 2.onnx"
    text.write_text(HEADER + graph, encoding="utf-8-sig", newline="\r\n")
    model = parse(graph)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.arange(512, dtype="f"), "w"))
    onnx.save(model, binary, save_as_external_data=True, location="poids é.data")
    judgement, notes = judge(text, binary, variants=("fused-plus", "fused-plus"))
    assert (judgement.accuracy, judgement.new[0].max_abs_error, notes) == ("passed", 0, [])


def test_two_models_get_the_same_sequence_whatever_the_order_of_their_inputs(judge, saved):
    body = "=> (float[?] y) { a = ConcatFromSequence<axis=0>(x) y = Add(a, k) }"
    old, new = parse(f"g (seq(float[2]) x, float k) {body}"), parse(f"g (float k, seq(float[2]) x) {body}")
    assert judge(saved(old, "old.onnx"), saved(new, "new.onnx"))[0].accuracy == "passed"
