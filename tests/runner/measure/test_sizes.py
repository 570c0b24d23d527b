"""Free dimensions: left free or pinned, given several sizes, and those of a decoder."""

import shlex

import pytest

from fusewatch.db import Database
from fusewatch.db.errors import InputError
from fusewatch.runner.measure.execution import Executor
from fusewatch.runner.measure.plan import Request, parse_dims
from fusewatch.runner.measure.planners import plan_variants, sized_rows
from fusewatch.runner.worker.tensors import load_tensors
from fusewatch.runner.zoo.selection import Selection
from support.models import RELU, write_model

pytestmark = pytest.mark.integration

MODELS = {
    "relu": RELU,
    "query": """g (float[batch,seq,8] x) => (float[batch,seq,8] y) {
      s = Shape(x) z = ConstantOfShape(s) c = Cos(z) y = Add(x, c) }""",
    "decoder": """g (float[batch,seq,4] inputs_embeds, int64[batch,total_sequence_length] attention_mask,
      int64[batch,seq] position_ids, float[batch,past_sequence_length,4] past_key, bool[1] use_cache_branch)
      => (float[batch,n,4] y) {
        last = Constant<value_ints = [2]>() on = Cast<to = 1>(attention_mask) m = Unsqueeze(on, last)
        all = Concat<axis = 1>(past_key, inputs_embeds) y = Mul(all, m) }""",
}


@pytest.fixture
def planned(tmp_path):
    def plan(config, *flags, models=(), variants=None):
        for name, graph in MODELS.items():
            write_model(tmp_path / f"{name}.onnxtxt", graph)
        (tmp_path / "fusewatch.toml").write_text(config)
        request = Request(Selection(models, folder=tmp_path), threshold=90, dims=parse_dims(flags))
        return plan_variants(request, variants, "current")

    return plan


@pytest.fixture
def cases(planned, preparer):
    def sized(*arguments, **how):
        with planned(*arguments, **how) as plan:
            return [row.case for row in sized_rows(plan.rows, plan.dims, preparer)]

    return sized


@pytest.fixture
def measure(planned, preparer, tmp_path, short_rounds):
    def rows(*arguments, **how):
        with Database(tmp_path / "results.db") as database, planned(*arguments, **how) as plan:
            return Executor(preparer, database).execute(plan).rows

    return rows


def model(name, settings=""):
    return f'[[model]]\nsource = "{name}.onnxtxt"\n{settings}\n'


def test_dimensions_stay_free_unless_a_variant_pins_them(measure):
    (row,) = measure("[variant.pinned]\ndynamic = false\n" + model("query"), variants=["fused", "pinned"])
    assert ("Cos" in row.ops_old, "Cos" in row.ops_new, row.accuracy) == (True, False, "passed")
    assert (row.old.free_dims, row.new.free_dims, row.new.pinned_dims) == (
        ["batch", "seq"],
        [],
        ["batch", "seq"],
    )
    assert "The new side's free dimensions are pinned to the timed sizes: batch, seq." in row.notes


def test_a_pinned_case_continues_the_series_of_the_last_release_and_a_free_one_starts_its_own(measure):
    pinned, free = measure(model("query", 'name = "pinned"\ndynamic = false') + model("query"))
    assert (pinned.new.variant_id, "Cos" in pinned.ops_new) == (None, False)
    assert free.new.variant_id is not None


def test_a_list_of_sizes_makes_a_case_of_each(cases):
    config = model("query", "batch = [1, 2]\ndims = { seq = [8, 16] }")
    found = [(case.name, case.batch, case.settings.dims["seq"]) for case in cases(config)]
    assert found == [(f"query[seq={size}]", batch, size) for size in (8, 16) for batch in (1, 2)]
    assert len(cases(config, models=["query"])) == 4
    assert [case.name for case in cases(config, models=["query[seq=16]"])] == ["query[seq=16]"] * 2


def test_the_flag_applies_to_the_models_that_have_the_dimension_and_wins(cases):
    config = model("relu") + model("query", "dims = { seq = [8, 16] }")
    assert [case.name for case in cases(config, "seq=4,5")] == ["relu", "query[seq=4]", "query[seq=5]"]
    found = [(case.name, case.batch, case.settings.dims) for case in cases(config, "seq = 4", "batch=2, 3")]
    assert found == [("relu", 2, {}), ("relu", 3, {}), ("query", 2, {"seq": 4}), ("query", 3, {"seq": 4})]


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("sqe=4", "Did you mean 'seq'"),
        ("seq", "NAME=SIZE"),
        ("seq=4,batch=2", "once for each"),
        ("batch=0", "of 0"),
    ],
)
def test_a_wrong_flag_is_refused(cases, flag, words):
    with pytest.raises(InputError, match=words):
        cases(model("query"), flag)


@pytest.mark.parametrize(
    ("dims", "prefill", "decode"),
    [
        ("", (128, 0), (1, 128)),
        ("seq = 32", (32, 0), (1, 32)),
        ("past_sequence_length = 500", (128, 0), (1, 500)),
    ],
)
def test_a_decoder_gets_a_prefill_and_a_decode_case(cases, preparer, tmp_path, dims, prefill, decode):
    found = cases(model("decoder", f"dims = {{ {dims} }}"))
    assert [(case.name, case.phase) for case in found] == [
        ("decoder", "prefill"),
        ("decoder-decode", "decode"),
    ]
    for case, (tokens, past) in zip(found, (prefill, decode), strict=True):
        (tmp_path / case.name).mkdir()
        inputs = load_tensors(preparer.prepare(case, tmp_path / case.name).inputs)
        assert [inputs[name].shape[1] for name in ("inputs_embeds", "past_key")] == [tokens, past]
        assert inputs["attention_mask"].shape[1] == tokens + past
        assert (inputs["position_ids"][0, 0], inputs["use_cache_branch"][0]) == (past, past > 0)


@pytest.mark.parametrize("dims", ["seq = 1", "seq = 4, past_sequence_length = 9"])
def test_a_decoder_whose_step_the_user_chose_has_one_case(cases, dims):
    assert [case.phase for case in cases(model("decoder", f"dims = {{ {dims} }}"))] == [None]


def test_a_decoders_rows_are_measured_and_reproduced_with_their_sizes(measure):
    rows = measure(model("decoder"), "seq=16")
    assert [(row.phase, row.accuracy, row.shapes["past_key"][1]) for row in rows] == [
        ("prefill", "passed", 0),
        ("decode", "passed", 16),
    ]
    assert "past_sequence_length = 21" in rows[1].checks
    assert shlex.split(rows[1].reproduce)[-2:] == ["--dim", "seq=16"]
