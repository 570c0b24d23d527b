"""The `patterns` zoo through `fuse`, and so after the runtime's own optimisation."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from fusewatch.runner import zoo
from fusewatch.runner.fusion import fuse
from support.fusing import parse, random_feed, session

pytestmark = pytest.mark.usefixtures("our_products")

PATTERNS = Path(zoo.__file__).with_name("zoos") / "patterns"
ONE_KERNEL = {"FusedPointwise": 1}
EXPECTED = {
    "dot_reshape_pointwise": {"FusedProduct": 1},
    "dot_reshape_two_users": {"FusedProduct": 2},
    "dot_shared_side_reshape": {"FusedProduct": 2},
    "pointwise_chain": ONE_KERNEL,
    "snake_activation": ONE_KERNEL,
    "masked_select": ONE_KERNEL,
    "pointwise_reshape_pointwise": ONE_KERNEL,
    "push_reshape": ONE_KERNEL,
    "push_reshape_refused": {"Reshape": 1, "Sub": 1},
    "tiled_heads_noop": ONE_KERNEL,
    "tiled_heads_moves_data": {"Reshape": 2, "Transpose": 3},
    "shape_query_blocks_fusion": ONE_KERNEL,
}


def fused_and_checked(name, folder, batches=(1,), **options):
    path = PATTERNS / f"{name}.onnxtxt"
    fused, text = fuse(path, folder, **options), path.read_text()
    for batch in batches:
        feed = random_feed(text, batch=batch)
        (ours,), (theirs,) = (
            each.run(None, feed)
            for each in (session(onnx.load(fused.model), fused.library), session(parse(text)))
        )
        np.testing.assert_allclose(
            ours, theirs, rtol=1e-5, atol=1e-5 * np.abs(theirs).max(initial=0), strict=True
        )
    return fused


@pytest.mark.parametrize("name", EXPECTED)
def test_each_pattern_gets_its_right_result(name, tmp_path):
    assert fused_and_checked(name, tmp_path).ops_after == EXPECTED[name]


@pytest.mark.parametrize(("dims", "batches"), [({"batch": 2}, [2]), ({}, [3, 1])])
def test_the_shape_query_goes_whether_the_batch_is_pinned_or_not(tmp_path, dims, batches):
    assert (
        fused_and_checked("shape_query_blocks_fusion", tmp_path, batches, dims=dims).ops_after == ONE_KERNEL
    )


def test_the_push_says_what_it_did_and_why_it_declined(tmp_path):
    pushed, refused = (
        next(
            each
            for each in fuse(PATTERNS / f"{name}.onnxtxt", tmp_path).passes
            if each.name == "push_reshapes"
        )
        for name in ("push_reshape", "push_reshape_refused")
    )
    assert [change.split()[0] for change in pushed.changes] == ["Sub", "Mul"]
    assert refused.declined == ["Sub out: column varies along only part of 112×112, which it would merge"]
