import dataclasses

import pytest

from fusewatch.runner.fusion.ops import OPS
from fusewatch.runner.fusion.pipeline import PASSES
from support.fusing import parse, random_feed
from support.graph_oracle import mismatches
from support.random_graphs import Sample, draw_samples


def test_random_graphs_give_the_unoptimised_runtimes_results():
    failed, changes = mismatches(draw_samples(300, seed=0))
    assert not failed, "\n".join(failed)
    assert [each.name for each in PASSES if not changes[each.name]] == []


@pytest.mark.parametrize(
    ("op", "wrong"), [("Tanh", "1.0001f * fw_tanh{f}({0})"), ("Floor", "ceil{f}({0})"), ("Neg", "NAN")]
)
def test_the_oracle_notices_a_wrong_kernel(monkeypatch, op, wrong):
    text = """g (float[64] x) => (float[64] y, float[64] z) <float[64] a, float[64] b, float[64] c> {
      a = Tanh(x) y = Neg(a) b = Sigmoid(x) c = Add(b, x) z = Floor(c)
    }"""
    monkeypatch.setitem(OPS, op, dataclasses.replace(OPS[op], real=wrong))
    assert len(mismatches([Sample(parse(text), random_feed(text))])[0]) == 1
