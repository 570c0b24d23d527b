"""Compiled graphs are written out here, with made-up times."""

import pytest

from fusewatch.app.tables.regions import region_lines, top_region
from fusewatch.app.tables.report import build_report
from fusewatch.runner.prepare.census import take_census
from fusewatch.runner.prepare.regions import Compiled, NodeTime, match_regions
from fusewatch.runner.reasons import reasons_for, region_sentence
from support.fusing import parse
from support.runs import make_result, make_row, make_run

UNFUSED = """p{n} = MatMul(x{n}, w) q{n} = Add(p{n}, b) r{n} = Relu(q{n}) m{n} = Mul(r{n}, mask)
  s{n} = Add(m{n}, x{n}) x{next} = LayerNormalization(s{n}, b, b)"""
FUSED = """q{n} = Gemm(x{n}, w, b) r{n} = Relu(q{n}) m{n} = Mul(r{n}, renamed)
  x{next} = com.microsoft.SkipLayerNormalization(m{n}, x{n}, b, b)"""
MS = {"MatMul": 1, "Add": 0.01, "Gemm": 1.05, "LayerNormalization": 0.02, "SkipLayerNormalization": 0.1}


def graph(body):
    weights = "float[2,2] w = {1, 2, 3, 4}, float[2] b = {1, 2}"
    return parse(f"g (float[3,2] x0) => (float[3,2] y) <{weights}> {{ {body} }}").graph


def layers(layer, mask):
    stack = " ".join(layer.format(n=n, next=n + 1) for n in range(4))
    return f"{mask} = Sign(x0) {stack} y = Neg(x4)"


def regions(old, new, slower=None, wrong=None):
    sides = []
    for side, own in enumerate(map(graph, (old, new))):
        ms = MS | (slower or {}) if side else MS
        times = [
            NodeTime(f"{node.op_type}_{at}", node.op_type, ms.get(node.op_type, 0.005), [[3, 2]])
            for at, node in enumerate(own.node)
        ]
        sides.append(Compiled(side, own, times, {"x0": [3, 2]}))
    return match_regions(*sides, 1, wrong)


def test_a_new_op_is_netted_against_those_that_it_replaced_and_layers_stand_once():
    found = regions(layers(UNFUSED, "mask"), layers(FUSED, "renamed"))
    profiled = {side: make_result(op_times_ms={"MatMul": 4}) for side in ("old", "new")}
    row = make_row(**profiled, regions=found, rate_old=1e3 / 4.2, rate_new=1e3 / 4.64, speed="slower")
    assert reasons_for(row) == [
        "SkipLayerNormalization replaced LayerNormalization and Add in 4 places, "
        "and takes 280 µs more (120 µs → 400 µs).",
        "Gemm replaced MatMul and Add in 4 places, and takes 160 µs more (4.04 ms → 4.20 ms).",
        "In all, a call takes 440 µs more.",
    ]
    assert region_lines(top_region(row)) == [
        "@@ x1, one of 4 places @@",
        "- t3 = Add(t1, t2)  # 3×2, 10.0 µs",
        "- t4 = LayerNormalization(t3, [2], [2])  # 3×2, 20.0 µs",
        "+ t4 = SkipLayerNormalization(t1, t2, [2], [2])  # 3×2, 100 µs",
    ]


@pytest.mark.parametrize(
    ("speed", "accuracy", "is_drawn"),
    [("slower", "passed", True), ("unsure", "passed", False), ("unsure", "failed", True)],
)
def test_a_row_that_is_only_unsure_gets_no_diff_of_its_graph(speed, accuracy, is_drawn):
    found = regions(layers(UNFUSED, "mask"), layers(FUSED, "renamed"), wrong="q2")
    (finding,) = build_report(make_run([make_row(regions=found, speed=speed, accuracy=accuracy)])).findings
    assert bool(finding.region) == is_drawn


def test_a_slower_kernel_in_the_same_graph_leads_before_the_noise_of_a_large_op():
    body = layers(FUSED, "renamed")
    first, second = regions(body, body, {"SkipLayerNormalization": 0.14, "Gemm": 1.1})
    assert region_sentence(first) == "SkipLayerNormalization takes 160 µs more in 4 places (400 µs → 560 µs)."
    assert [*second.new.ops] == ["Gemm"] and not first.is_rewritten


def test_the_region_of_a_wrong_tensor_comes_first_and_no_other_is_shown_for_a_wrong_row():
    sides = layers(UNFUSED, "mask"), layers(FUSED, "renamed")
    assert top_region(make_row(accuracy="failed", regions=regions(*sides))) is None
    shown = top_region(make_row(accuracy="failed", regions=regions(*sides, wrong="q2")))
    assert (shown.at, [*shown.new.ops]) == ("q2", ["Gemm"])


@pytest.mark.parametrize(
    ("old", "new", "sentence"),
    [
        ("y = Neg(x0)", "a = Abs(x0) b2 = Abs(a) y = Neg(b2)", "Abs × 2 came in, which takes 10.0 µs more"),
        ("a = Abs(x0) y = Neg(a)", "y = Neg(x0)", "Abs went away, which takes 5.00 µs less"),
        ("y = Elu(x0)", "y = Elu<alpha = 2.0>(x0)", "Elu got other attributes or inputs, and takes as long"),
    ],
)
def test_other_kinds_of_change(old, new, sentence):
    assert region_sentence(regions(old, new)[0]).startswith(sentence)


def test_an_attribute_at_its_default_is_no_change():
    old, new = "y = com.microsoft.FusedMatMul(x0, w)", "y = com.microsoft.FusedMatMul<transBatchA = 0>(x0, w)"
    assert regions(old, new) == []
    ids = [take_census(graph(body)).graph_id for body in (old, new, new.replace("= 0", "= 1"))]
    assert ids[0] == ids[1] != ids[2]
