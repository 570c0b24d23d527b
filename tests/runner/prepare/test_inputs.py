import numpy as np
import onnx
import pytest

from fusewatch.db.errors import InputError
from support.models import HEADER, RELU

TABLE = "float[3,2] table = {1, 2, 3, 4, 5, 6}"


def passing(declaration):
    """A graph that hands its one input on, such as "int64[4] count"."""
    type_, name = declaration.rsplit(" ", 1)
    return f"g ({declaration}) => ({type_} y) {{ y = Identity({name}) }}"


def test_inputs_are_standard_normal_and_follow_the_seed(prepare):
    first, again, other = (prepare(RELU, batch=512, seed=seed).inputs["x"] for seed in (0, 0, 1))
    assert (first.shape, first.dtype) == ((512, 8), np.float32)
    assert (first.mean(), first.std()) == pytest.approx((0, 1), abs=0.05)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_filled_dimensions_are_reported(prepare):
    prepared = prepare(passing("float[batch,seq] x"), batch=2).prepared
    assert prepared.shapes == {"x": [2, 128]}
    assert prepared.notes == ["Free dimensions filled in: seq = 128. Set `dims` or --dim to change them."]
    assert prepare(passing("float[batch,seq] x"), dims={"seq": 5}).prepared.notes == []


@pytest.mark.parametrize("free", ["?", "-1", '"?"', '"None"', '"-1"'])
def test_dimensions_without_a_name_are_sized_apart(prepare, free):
    bench = prepare(passing(f"float[{free},{free}] x"), batch=2, dims={"x[1]": 7})
    assert bench.run()["y"].shape == (2, 7)


@pytest.mark.parametrize(
    ("element", "body"),
    [
        ("int64", "y = Gather(table, ids)"),
        ("int32", "wide = Cast<to=7>(ids)  flat = Flatten(wide)  y = Gather(table, flat)"),
        ("float", "whole = Cast<to=6>(ids)  y = Gather(table, whole)"),  # As Keras exports an Embedding.
        ("int64", "half = Cast<to=10>(table)  rows = Gather(half, ids)  y = Cast<to=1>(rows)"),
        ("int64", "own = Constant<value=float[3,1] {1,2,3}>()  y = Gather(own, ids)"),
        ("int64", "own = Constant<value=float[1,3] {1,2,3}>()  y = Gather<axis=1>(own, ids)"),
        ("int64", "same = Equal(ids, ids)  kept = Where(same, ids, ids)  y = Gather(table, kept)"),
        (
            "int64",
            """y = If(yes) <
              then_branch = a () => (float[] p) <float[3,1] inner = {1,2,3}> { p = Gather(inner, ids) },
              else_branch = b () => (float[] q) { q = Identity(table) }>""",
        ),
    ],
)
def test_token_ids_cover_the_embedding_table_and_stay_inside(prepare, element, body):
    bench = prepare(f"g ({element}[batch,seq] ids) => (float[] y) <{TABLE}, bool yes = {{1}}> {{ {body} }}")
    assert set(bench.inputs["ids"].flat) == {0, 1, 2}
    assert bench.run()["y"].size >= 128


@pytest.mark.parametrize(
    "body",
    ["y = GatherND(table, at)", "own = Neg(table)  y = Gather(own, at)", "y = ScatterND(table, at, x)"],
)
def test_other_indices_stay_in_bounds(prepare, body):
    bench = prepare(f"g (int64[9,2] at, float[9] x) => (float[] y) <{TABLE}> {{ {body} }}")
    assert bench.inputs["at"].max() < 2
    assert bench.run()["y"].size


@pytest.mark.parametrize(
    ("declaration", "wanted"),
    [
        ("int64[1,3] attention_mask", [[1, 1, 1]]),
        ("bool[2] pixel_mask", [True, True]),
        ("bool[2] src_key_padding_mask", [False, False]),
        ("int64[1,3] token_type_ids", [[0, 0, 0]]),
        ("int64[2,3] position_ids", [[0, 1, 2], [0, 1, 2]]),
        ("bool[1] use_cache_branch", [False]),
        ("float[1] speed", [1]),
        ("float[3] scales", [1, 1, 1]),
        ("int64 sr", 16_000),
    ],
)
def test_inputs_known_by_name(prepare, declaration, wanted):
    assert prepare(passing(declaration)).run()["y"].tolist() == wanted


@pytest.mark.parametrize("name", ["masked_image", "segmentation", "grayscale"])
def test_a_float_input_is_not_flattened_for_part_of_its_name(prepare, name):
    assert prepare(passing(f"float[64] {name}")).inputs[name].std() > 0.5


@pytest.mark.parametrize(("shape", "wanted"), [("batch,80,time", 128), ("5,batch,4", 5), ("batch,9", 9)])
def test_lengths_are_those_of_the_sequence(prepare, shape, wanted):
    graph = f"g (float[{shape}] x, int32[batch] lengths) => (float[{shape}] y) {{ y = Relu(x) }}"
    assert prepare(graph, batch=2).inputs["lengths"].tolist() == [wanted, wanted]


@pytest.mark.parametrize("shape", ["", "[0]", "[batch,3]"])
@pytest.mark.parametrize(
    "element", ["float", "double", "float16", "int8", "uint8", "int32", "uint64", "bool", "string"]
)
def test_the_runtime_takes_every_type(prepare, element, shape):
    bench = prepare(passing(f"{element}{shape} x"))
    assert bench.run()["y"].tolist() == bench.inputs["x"].tolist()
    assert bench.inputs["x"].shape == {"": (), "[0]": (0,), "[batch,3]": (1, 3)}[shape]


def test_a_sequence_gets_two_tensors(prepare):
    bench = prepare("g (seq(float[batch,3]) x) => (float[?,3] y) { y = ConcatFromSequence<axis=0>(x) }", 2)
    assert bench.run()["y"].shape == (4, 3)


def test_an_optional_input_is_present(prepare):
    bench = prepare("g (optional(float[batch,3]) x) => (float[batch,3] y) { y = OptionalGetElement(x) }", 2)
    assert np.array_equal(bench.run()["y"], bench.inputs["x"])


def test_a_model_without_inputs(prepare):
    bench = prepare(f"g () => (float[3,2] y) <{TABLE}> {{ y = Neg(table) }}")
    assert (bench.prepared.batch, bench.inputs) == (1, {})
    assert bench.run(bench.fold())["y"][0].tolist() == [-1, -2]


def test_ranges_and_values(prepare):
    graph = "g (float[99] a, int32[99] b, int64[n] c, float[2] d, float e) => (float[99] y) { y = Relu(a) }"
    bench = prepare(graph, ranges={"a": [5, 6], "b": [-1, 1], "e": [2, 2]}, values={"c": [7, 8], "d": 3})
    a, b, c, d, e = bench.inputs.values()
    assert 5 <= a.min() < a.max() <= 6
    assert (set(b), c.tolist(), d.tolist(), e.tolist()) == ({-1, 0, 1}, [7, 8], [3, 3], 2)
    assert bench.prepared.generated_inputs == ["a", "b", "e"]


def test_a_shape_cannot_be_made_up_and_the_setting_that_is_named_works(prepare):
    graph = "g (float[6] x, int64[2] to) => (float[?,?] y) { y = Reshape(x, to) }"
    with pytest.raises(InputError, match=r"'to' gives Reshape a shape.*`values = \{ \"to\" = "):
        prepare(graph)
    assert prepare(graph, values={"to": [2, 3]}).run()["y"].shape == (2, 3)


@pytest.mark.parametrize(
    ("declaration", "feeding", "message"),
    [
        ("float[2] pixels", {"ranges": {"pixel": [0, 1]}}, "`ranges` names 'pixel'.*Did you mean 'pixels'"),
        ("float[1,seq] x", {"dims": {"sq": 3}}, "`dims` names 'sq'.*Did you mean 'seq'"),
        ("int64[2] x", {"ranges": {"x": [0.2, 0.8]}}, "'x' is int64.*range"),
        ("uint8[2] x", {"ranges": {"x": [0, 256]}}, "'x' is uint8.*range"),
        ("float16[2] x", {"ranges": {"x": [0, 1e9]}}, "'x' is float16.*range"),
        ("string[2] x", {"ranges": {"x": [0, 1]}}, "'x' is text.*range"),
        ("int64[2] x", {"values": {"x": 1.5}}, "'x' is int64, which cannot hold"),
        ("float16[2] x", {"values": {"x": 1e9}}, "'x' is float16, which cannot hold"),
        ("float[2] x", {"values": {"x": "one"}}, "'x' is float32, but is given text"),
        ("float[2,2] x", {"values": {"x": [[1, 2], [3]]}}, "'x'.*rows of equal length"),
        ("float[2] x", {"values": {"x": 1}, "ranges": {"x": [0, 1]}}, "'x' is set by both"),
        ("float[n] x", {"values": {"x": [1, 2]}, "shapes": {"x": [3]}}, "'x' is set by both"),
        ("bfloat16[2] x", {}, "'x' is bfloat16"),
        ("seq(map(int64, float)) x", {}, "'x' cannot be fed"),
        ("seq(seq(float[1])) x", {}, "'x' cannot be fed"),
        ("seq(float[40000,40000]) x", {}, "limit of 8 GiB"),
        ("float[100000,100000] x", {}, "limit of 8 GiB"),
        ("string[1000000,1000000] x", {}, "limit of 8 GiB"),
    ],
)
def test_refusals_name_the_input(prepare, declaration, feeding, message):
    with pytest.raises(InputError, match=message):
        prepare(passing(declaration), **feeding)


def test_the_other_side_gets_the_same_inputs_in_its_own_type(prepare):
    old = prepare("g (float[b,4] x, int64[b] k) => (float[b,4] y) { y = Relu(x) }", seed=5)
    graph = "g (int32[b] k, double[b,4] x) => (double[b,4] y) { y = Relu(x) }"
    new = prepare(graph, other_side=old)
    assert new.inputs["x"].dtype == np.float64
    assert all(np.array_equal(new.inputs[name], old.inputs[name]) for name in "xk")


def test_pinning_leaves_the_source_untouched(prepare):
    model = onnx.parser.parse_model(HEADER + RELU)
    bench = prepare(model, batch=3)
    assert onnx.load(bench.pinned).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 3
    assert onnx.load(bench.prepared.source) == model
    assert (bench.prepared.shapes, bench.prepared.free_dims) == ({"x": [3, 8]}, ["batch"])
