import zipfile

import numpy as np
import onnx
import pytest

from fusewatch.db.errors import InputError
from fusewatch.runner.worker.tensors import load_tensors, save_tensors, unflattened
from support.odd_models import MODELS

SUB = "g (float[batch,2] left, float[batch,2] right) => (float[batch,2] y) { y = Sub(left, right) }"
LEFT, RIGHT = np.arange(6.0).reshape(3, 2), np.ones((3, 2))
ECHO = "g (seq(float[n]) x) => (seq(float[n]) y) { y = Identity(x) }"
ITEMS = [np.float32([1, 2]), np.float32([3]), np.float32([4, 5, 6])]


def npz(path, *arrays, **named):
    np.savez(path, *arrays, **named)
    return str(path)


def write_data_set(folder, names=("", "", "")):
    folder.mkdir(parents=True)
    files = {"input_0": LEFT, "input_1": RIGHT, "output_0": LEFT - RIGHT}
    for (file, array), name in zip(files.items(), names, strict=True):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.float32(array), name), folder / f"{file}.pb")
    return folder


def assert_reproduces_its_outputs(bench):
    stored = load_tensors(bench.prepared.stored_outputs)
    np.testing.assert_array_equal(bench.run()["y"], stored["y"], strict=True)
    assert (bench.prepared.batch, bench.prepared.generated_inputs) == (3, [])


def test_npz_files_in_numpys_default_type(prepare, tmp_path):
    inputs, outputs = (
        npz(tmp_path / "in.npz", right=RIGHT, left=LEFT),
        npz(tmp_path / "out.npz", y=LEFT - RIGHT),
    )
    assert_reproduces_its_outputs(prepare(SUB, inputs=inputs, outputs=outputs))


def test_npz_files_without_names(prepare, tmp_path):
    inputs, outputs = npz(tmp_path / "in.npz", LEFT, RIGHT), npz(tmp_path / "out.npz", LEFT - RIGHT)
    assert_reproduces_its_outputs(prepare(SUB, inputs=inputs, outputs=outputs))


@pytest.mark.parametrize("names", [("", "", ""), ("left", "right", "y"), ("data_0", "data_1", "prob")])
@pytest.mark.parametrize("named", ["sets", "sets/test_data_set_0"])
def test_a_test_data_set(prepare, tmp_path, names, named):
    write_data_set(tmp_path / "sets/test_data_set_0", names)
    assert_reproduces_its_outputs(prepare(SUB, inputs=str(tmp_path / named)))


def test_of_several_data_sets_one_must_be_named(prepare, tmp_path):
    for index in range(2):
        write_data_set(tmp_path / f"sets/test_data_set_{index}")
    with pytest.raises(InputError, match=r"2 test data sets. Name one, such as .*test_data_set_0"):
        prepare(SUB, inputs=str(tmp_path / "sets"))


def write_messages(folder, **messages):
    for name, message in messages.items():
        (folder / f"{name}.pb").write_bytes(message.SerializeToString())
    return str(folder)


def assert_echoes_the_items(bench):
    np.testing.assert_equal(bench.run()["y"], ITEMS)
    stored = load_tensors(bench.prepared.stored_outputs)
    assert [(name, each.dtype) for name, each in stored.items()] == [(f"y[{n}]", "float32") for n in range(3)]


@pytest.mark.parametrize("optional", [False, True])
def test_a_data_set_with_sequences(prepare, tmp_path, optional):
    given = expected = onnx.numpy_helper.from_list(ITEMS)
    graph = ECHO
    if optional:
        given = onnx.numpy_helper.from_optional(ITEMS)
        graph = "g (optional(seq(float[n])) x) => (seq(float[n]) y) { y = OptionalGetElement(x) }"
    assert_echoes_the_items(prepare(graph, inputs=write_messages(tmp_path, input_0=given, output_0=expected)))


def test_npz_files_name_the_items_of_a_sequence(prepare, tmp_path):
    inputs, outputs = (
        npz(tmp_path / f"{name}.npz", **{f"{name}[{n}]": item.tolist() for n, item in enumerate(ITEMS)})
        for name in "xy"
    )
    assert_echoes_the_items(prepare(ECHO, inputs=inputs, outputs=outputs))
    with pytest.raises(InputError, match=r"'x' is a sequence.* name its items 'x\[0\]'"):
        prepare(ECHO, inputs=npz(tmp_path / "whole.npz", x=LEFT))


def test_a_model_without_inputs_may_have_expected_outputs(prepare, tmp_path):
    folder = write_messages(tmp_path, output_0=onnx.numpy_helper.from_array(ITEMS[0]))
    bench = prepare(MODELS["no inputs"], inputs=folder)
    np.testing.assert_equal(load_tensors(bench.prepared.stored_outputs), bench.run())


def test_an_empty_sequence_and_a_map_cannot_be_stored(prepare, tmp_path):
    with pytest.raises(InputError, match="holds no tensor for 'x'"):
        prepare(ECHO, inputs=write_messages(tmp_path, input_0=onnx.SequenceProto()))
    inputs, outputs = npz(tmp_path / "in.npz", x=LEFT), npz(tmp_path / "out.npz", y=LEFT)
    with pytest.raises(InputError, match="holds 'y', but maps cannot be stored"):
        prepare(MODELS["ZipMap by number"], inputs=inputs, outputs=outputs)


def test_text_may_be_stored_as_bytes_and_bools_as_numbers(prepare, tmp_path):
    graph = "g (string[1] x, bool p) => (string[1] y, bool q) { y = Identity(x) q = Not(p) }"
    word = np.array(["thé".encode()])
    bench = prepare(
        graph, inputs=npz(tmp_path / "in.npz", word, 1), outputs=npz(tmp_path / "out.npz", word, 0)
    )
    stored = load_tensors(bench.prepared.stored_outputs)
    assert bench.run()["y"].tolist() == stored["y"].tolist() == ["thé"]
    assert stored["q"].dtype == bool


def test_inputs_that_the_file_lacks_are_made_up_to_match(prepare, tmp_path):
    prepared = prepare(SUB, inputs=npz(tmp_path / "in.npz", left=LEFT)).prepared
    assert (prepared.shapes["right"], prepared.generated_inputs) == ([3, 2], ["right"])
    assert prepared.stored_outputs is None


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ({"lft": LEFT}, None, "holds 'lft', which is no input.*Did you mean 'left'"),
        ({"left": LEFT.T}, None, r"'left' is given the shape \[2, 3\]"),
        ({"left": np.array([{}])}, None, r"not a .npz file of plain arrays.*astype\(str\)"),
        ({"left": LEFT * 1j}, None, "neither real numbers nor text"),
        ({}, None, "holds no inputs"),
        ({"left": LEFT, "right": RIGHT}, {}, "holds no outputs"),
        ({"left": LEFT, "right": RIGHT}, {"z": LEFT}, "holds 'z', which is no output"),
        ({"left": LEFT}, {"y": LEFT}, "Expected outputs .* 'right'"),
    ],
)
def test_refusals(prepare, tmp_path, inputs, outputs, message):
    stored = None if outputs is None else npz(tmp_path / "out.npz", **outputs)
    with pytest.raises(InputError, match=message):
        prepare(SUB, inputs=npz(tmp_path / "in.npz", **inputs), outputs=stored)


def test_other_files_than_npz(prepare, tmp_path):
    np.save(tmp_path / "one.npy", LEFT)
    with zipfile.ZipFile(tmp_path / "notes.zip", "w") as archive:
        archive.writestr("left", "no array")
    for name in ("one.npy", "notes.zip"):
        with pytest.raises(InputError, match=f"{name} is not a .npz file"):
            prepare(SUB, inputs=str(tmp_path / name))


def test_any_name_and_any_output_passes_between_processes(tmp_path):
    values = {
        "file": np.float32(2),
        "names": np.array(["é", ""], dtype=object),
        "/a/b:0": [LEFT, RIGHT],
        "scores": [{"cat": 0.5}],
        "absent": None,
    }
    save_tensors(tmp_path / "t.npz", values)
    loaded = load_tensors(tmp_path / "t.npz")
    assert list(loaded) == ["file", "names", "/a/b:0[0]", "/a/b:0[1]", "scores[0].keys", "scores[0].values"]
    assert (loaded["file"].tolist(), loaded["names"].tolist()) == (2, ["é", ""])
    np.testing.assert_equal(unflattened(loaded, {"/a/b:0": "seq(tensor(double))"})["/a/b:0"], [LEFT, RIGHT])


def test_a_tensor_of_no_known_type_is_refused(prepare, tmp_path):
    folder = write_data_set(tmp_path / "test_data_set_0")
    (folder / "input_0.pb").write_bytes(onnx.TensorProto(data_type=99).SerializeToString())
    with pytest.raises(InputError, match="type 99"):
        prepare(SUB, inputs=str(folder))
