from pathlib import Path

import numpy as np
import onnx
import pytest

from fusewatch.db.errors import InputError
from fusewatch.runner.prepare.commands import Preparation
from support.models import HEADER, RELU
from support.odd_models import renamed


def write_external(folder, weight=1, location="model.data"):
    model = onnx.parser.parse_model(
        HEADER + "g (float[batch,512] x) => (float[batch,512] y) { minus = Neg(w)  y = Add(x, minus) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(512, weight, np.float32), "w"))
    (folder / location).parent.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location=location)
    return folder / "model.onnx"


def assert_every_form_runs(bench):
    for model in (bench.prepared.source, bench.pinned, bench.fold()):
        assert np.array_equal(bench.run(model)["y"], bench.inputs["x"] - 1)


@pytest.mark.parametrize("location", ["model.data", "weights/all.bin"])
def test_external_data_from_a_relative_path(prepare, tmp_path, monkeypatch, location):
    write_external(tmp_path / "models", location=location)
    monkeypatch.chdir(tmp_path)
    assert Preparation().external_files("models/model.onnx") == [location]
    assert_every_form_runs(prepare(Path("models/model.onnx")))


@pytest.mark.parametrize("shared", [(), ("model.data",), ("model.onnx", "model.data")])
def test_external_data_in_a_hugging_face_cache(prepare, tmp_path, shared):
    """The hub's client keeps large files in a store that all repositories share, one link further on."""
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/c0ffee/onnx"
    write_external(blobs)
    snapshot.mkdir(parents=True)
    for name in ("model.onnx", "model.data"):
        (snapshot / name).symlink_to(f"../../../blobs/{name}")
    for index, name in enumerate(shared):
        (tmp_path / f"blobs/0{index}").mkdir(parents=True)
        (blobs / name).symlink_to((blobs / name).rename(tmp_path / f"blobs/0{index}/hash"))
    assert_every_form_runs(prepare(snapshot / "model.onnx"))


@pytest.mark.parametrize("how", ["dots", "absolute", "link"])
def test_external_data_may_not_leave_the_models_folder(prepare, tmp_path, how):
    path = write_external(tmp_path / "models")
    outside = path.with_name("model.data").rename(tmp_path / "outside")
    path.with_name("link").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    location = {"dots": "../outside", "absolute": str(outside), "link": "link"}[how]
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside the model's folder"):
        prepare(path)


def test_missing_external_data_is_named(prepare, tmp_path):
    path = write_external(tmp_path / "models")
    path.with_name("model.data").unlink()
    with pytest.raises(InputError, match=r"'model\.data' is missing"):
        prepare(path)


def test_external_data_that_is_cut_short_is_named(prepare, tmp_path):
    path = write_external(tmp_path / "models")
    path.with_name("model.data").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match=r"'model\.data' has 42 bytes, and the model needs 2,048"):
        prepare(path)


def test_the_digest_follows_the_weights_and_not_the_place(prepare, tmp_path):
    a, b, c = (write_external(tmp_path / name, weight) for name, weight in {"a": 1, "b": 1, "c": 2}.items())
    assert prepare(a).prepared.digest == prepare(b, batch=4).prepared.digest != prepare(c).prepared.digest


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_text_as_other_systems_save_it(prepare, tmp_path, line_end):
    path = tmp_path / "MODEL.ONNXTXT"
    path.write_text(
        f"# A comment ends with its line.\n{HEADER}{RELU}", encoding="utf-8-sig", newline=line_end
    )
    assert prepare(path).prepared.digest == prepare(RELU).prepared.digest


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", b"", "m.onnx is empty"),
        ("m.onnxtxt", b"", "m.onnxtxt is empty"),
        ("m.onnx", b"<!DOCTYPE html>", "m.onnx is corrupt"),
        ("m.onnx", (HEADER + RELU).encode(), "ONNX text ends in .onnxtxt"),
        ("m.onnx", renamed("é", *"aby").SerializeToString().replace(b"\xc3", b"\xe9"), "name .* not UTF-8"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.onnxtxt", (HEADER + "g (float[2] x) => {").encode(), r"m.onnxtxt is .*: \[ParseError.*line: 2"),
        ("m.onnxtxt", (HEADER + RELU).encode("utf-16"), "m.onnxtxt is not UTF-8 text"),
    ],
)
def test_files_that_are_no_model(prepare, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        prepare(tmp_path / name)
