import random

import numpy as np
import onnx
import onnx.parser
import pytest
from escapes import append_record, band_of, read_records
from mutants import (
    INPUTS,
    MULTIPLE,
    QUOTAS,
    Edit,
    Examiner,
    Sample,
    Sites,
    make_mutants,
    make_samples,
    mutate,
    shuffled_edits,
)

# A synthetic attention layer.
TEXT = """
<ir_version: 8, opset_import: ["" : 17]>
tiny (float[batch, length, 4] x, int64[batch, length] attention_mask) => (float[batch, length, 4] y)
<float one = {1}, float lowest = {-10000}, float[4] bias = {0.5, -1, 2, 0.25}, int64[1] middle = {1}> {
    wide = Unsqueeze(attention_mask, middle)
    present = Cast<to = 1>(wide)
    absent = Sub(one, present)
    penalty = Mul(absent, lowest)
    keys = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(x, keys)
    masked = Add(scores, penalty)
    shares = Softmax<axis = 2>(masked)
    context = MatMul(shares, x)
    shifted = Add(context, bias)
    y = Mul(shifted, one)
}
"""
MODEL = onnx.parser.parse_model(TEXT)
NODES = {node.output[0]: position for position, node in enumerate(MODEL.graph.node)}
SAMPLES = make_samples(MODEL, "tiny", seed=0)


def mutant(result, action, *arguments):
    return mutate(MODEL, Edit("any", NODES[result], action, list(arguments)))


@pytest.fixture(scope="module")
def examiner():
    return Examiner(MODEL, MODEL, SAMPLES)


def test_the_inputs_have_many_sizes_and_both_paddings():
    masks = [sample.feed["attention_mask"] for sample in SAMPLES]
    assert len(masks) == INPUTS
    assert len({mask.shape for mask in masks}) > 30
    assert any(not mask[:, 0].all() for mask in masks)
    assert any(not mask[:, -1].all() for mask in masks)
    assert all(mask.any(axis=1).all() for mask in masks)


def test_the_edits_are_of_every_kind_and_follow_the_seed():
    first, again, other = (shuffled_edits(MODEL, "tiny", random.Random(seed)) for seed in (0, 0, 1))
    assert set(first) == {"op", "axis", "constant", "permutation", "swap", "node", "mask", "bias", "shape"}
    assert first == again != other


def test_an_edit_changes_a_copy():
    for edit in Sites(MODEL, "tiny").edits():
        assert mutate(MODEL, edit) != MODEL
    assert onnx.parser.parse_model(TEXT) == MODEL


@pytest.mark.parametrize(
    ("edit", "outcome", "first_input"),
    [
        (("shifted", "swap inputs", 0, 1), "within noise", None),
        (("y", "change input", 1, "times", 1.0005), "within noise", None),
        (("y", "change input", 1, "times", 1.01), "moves", 0),
        (("shifted", "pass on input", 0), "moves", 0),
        (("masked", "pass on input", 0), "moves", 1),
        (("context", "repeat the first along", 0), "moves", 1),
        (("y", "change input", 1, "times", float("nan")), "moves", 0),
        (("y", "becomes", "NoSuchOp"), "does not load", None),
        (("keys", "fix shape at", [1, 4, 16]), "fails on some", 1),
    ],
)
def test_grades(examiner, edit, outcome, first_input):
    grade = examiner.grade(mutant(*edit))
    assert (grade.outcome, grade.input, grade.counts) == (outcome, first_input, first_input is not None)


def test_the_distance_from_the_source_is_noise():
    rounded = Examiner(MODEL, mutant("y", "change input", 1, "times", 1.01), SAMPLES)
    assert not rounded.grade(mutant("y", "change input", 1, "times", 1.03)).counts
    assert rounded.grade(mutant("y", "change input", 1, "times", 1.1)).movement > MULTIPLE


def test_positions_that_nobody_reads_do_not_count():
    mask = np.array([[0, 1]])
    feed = {"x": np.arange(8, dtype=np.float32).reshape(1, 2, 4), "attention_mask": mask}
    first_is_wrong = onnx.parser.parse_model(
        TEXT.replace(
            "y = Mul(shifted, one)", "kept = Transpose<perm = [0, 2, 1]>(present) y = Mul(shifted, kept)"
        )
    )
    assert Examiner(MODEL, MODEL, [Sample(feed)]).grade(first_is_wrong).counts
    assert not Examiner(MODEL, MODEL, [Sample(feed, read=mask == 1)]).grade(first_is_wrong).counts


def test_making_resumes_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.setitem(QUOTAS, "tiny", 6)
    onnx.save(MODEL, tmp_path / "tiny-fp32.onnx")
    whole = list(make_mutants(tmp_path, "tiny", "fp32", 0, {}))
    assert sum(each["counts"] for each in whole) == 6
    assert all(map(band_of, whole))

    path = tmp_path / "mutants.jsonl"
    append_record(path, whole[0])
    path.write_text(path.read_text() + '{"id": "cut sho')
    append_record(path, whole[1])
    assert list(make_mutants(tmp_path, "tiny", "fp32", 0, read_records(path))) == whole[2:]
