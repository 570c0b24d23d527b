import onnx
import pytest

from fusewatch.runner.prepare.census import precision_of, take_census
from support.odd_models import FUNCTION, FUNCTIONS, parse


def graph(body, weights="float[2] w = {1, 2}", element="float"):
    return onnx.parser.parse_graph(f"g ({element}[2] x) => ({element}[2] y) <{weights}> {{ {body} }}")


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("y = Add(x, w)", "fp32"),
        ("h = Cast<to=10>(x)  y = Cast<to=1>(h)", "fp16"),
        ("h = Cast<to=16>(x)  y = Cast<to=1>(h)", "bf16"),
        ("q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)", "int8"),
        ("y = com.microsoft.MatMulNBits<bits=4>(x, w)", "int4"),
        ("y = com.microsoft.MatMulNBits<bits=8>(x, w)", "int8"),
    ],
)
def test_precision_is_the_coarsest_arithmetic(body, wanted):
    assert precision_of(graph(body)) == wanted


def test_precision_is_seen_inside_functions(prepare):
    text = f"""{FUNCTIONS} g (float[2] x) => (float[2] y) {{ y = ours.Round(x) }}
    {FUNCTION} Round (p) => (q) {{ h = Cast<to=10>(p) q = Cast<to=1>(h) }}"""
    assert prepare(parse(text)).prepared.precision == "fp16"


def test_a_graph_of_doubles():
    assert precision_of(graph("y = Add(x, w)", "double[2] w = {1, 2}", "double")) == "fp64"


def test_the_graph_id_follows_wiring_and_attributes_but_not_names_order_or_weights():
    def id_of(*parts):
        return take_census(graph(*parts)).graph_id

    body = "a = Elu(x)  b = Neg(w)  y = Sub(a, b)"
    assert id_of(body) == id_of("q = Neg(v)  p = Elu(x)  y = Sub(p, q)", "float[2] v = {8, 9}")
    assert id_of(body) != id_of(body.replace("a, b", "b, a"))
    assert id_of(body) != id_of(body.replace("Elu", "Elu<alpha=2.0>"))


def test_an_ops_id_follows_its_own_nodes_and_not_those_further_away():
    def elu_of(body):
        return take_census(graph(body)).op_ids["Elu"]

    body = "a = Abs(x)  b = Neg(a)  y = Elu(b)"
    assert elu_of(body) == elu_of(body.replace("Abs", "Sin"))
    for old, new in (("Neg", "Sin"), ("Elu", "Elu<alpha=2.0>"), ("Elu(b)", "Elu(w)"), ("Abs", "Elu")):
        assert elu_of(body) != elu_of(body.replace(old, new))
