import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from fusewatch.db import InputError, JobError
from fusewatch.runner.builds.build import Build
from fusewatch.runner.cluster.job import Sender
from fusewatch.runner.config.schema import Config
from support.models import HEADER, RELU


def test_a_file_arrives_in_bounded_chunks_and_only_once(tmp_path, preparer, monkeypatch):
    monkeypatch.setattr("fusewatch.runner.cluster.job.CHUNK_BYTES", 100)
    (path := tmp_path / "data.npz").write_bytes(content := bytes(range(250)))
    sender, asked = Sender(preparer), []

    def chunk(digest, offset):
        asked.append(offset)
        return sender.chunk(digest, offset)

    for _ in range(2):
        with sender.manifest(path).open(chunk) as received:
            assert (received != path, received.name, received.read_bytes()) == (True, path.name, content)
    assert asked == [0, 100, 200, 250]


def test_a_file_that_changes_on_the_way_is_refused(tmp_path, preparer):
    (path := tmp_path / "data.npz").write_text("before")
    sender = Sender(preparer)
    manifest = sender.manifest(path)
    path.write_text("after")
    with (
        pytest.raises(JobError, match="changed after the run had started"),
        manifest.open(sender.chunk),
    ):
        pass


def test_of_a_folder_only_the_stored_tensors_are_sent(tmp_path, preparer):
    (folder := tmp_path / "data/test_data_set_0").mkdir(parents=True)
    for name in ("input_0.pb", "output_0.pb", "notes.txt"):
        (folder / name).write_text(name)
    sender = Sender(preparer)
    assert set(sender.manifest(folder).digests) == {
        "test_data_set_0/input_0.pb",
        "test_data_set_0/output_0.pb",
    }
    with sender.manifest(folder / "..").open(sender.chunk) as received:
        assert (received / "test_data_set_0/output_0.pb").read_text() == "output_0.pb"


def test_external_data_is_sent_unless_it_links_out_of_the_folder(tmp_path, preparer):
    model = onnx.parser.parse_model(HEADER + RELU)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1000, "f"), "w"))
    (folder := tmp_path / "model").mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin")
    assert set(Sender(preparer).manifest(folder / "m.onnx", is_model=True).digests) == {"m.onnx", "w.bin"}
    (folder / "w.bin").symlink_to((folder / "w.bin").rename(tmp_path / "elsewhere.bin"))
    assert set(Sender(preparer).manifest(folder / "m.onnx", is_model=True).digests) == {"m.onnx"}


def test_wheels_are_sent_and_folders_refused(tmp_path, preparer):
    def portable(name):
        return Sender(preparer).portable(Build(name, Path("python"), "onnxruntime 1"), Config()).source

    zipfile.ZipFile(wheel := tmp_path / "a-1-py3-none-any.whl", "w").close()
    manifest = Sender(preparer).manifest(wheel)
    assert portable(str(wheel)) == [manifest]
    assert portable(f"pip:{wheel} numpy==2.0") == [manifest, "numpy==2.0"]
    assert portable("onnxruntime==1.23.2") == "onnxruntime==1.23.2"
    with pytest.raises(InputError, match="Build a wheel"):
        portable(f"pip:{tmp_path}")
