import errno
import hashlib
import os
import subprocess

import pytest

from fusewatch.db.errors import JobError
from fusewatch.runner.zoo.fetching import DownloadError, download_file

COMMIT = "c0ffee00" * 5
CONTENT = b"a synthetic model"


def in_lfs():
    return hashlib.sha256(CONTENT).hexdigest()


def in_git():
    return subprocess.check_output(["git", "hash-object", "--stdin"], input=CONTENT).decode().strip()


@pytest.fixture(params=[in_lfs, in_git])
def blob(request, tmp_path, monkeypatch):
    """In a cache as the hub's client lays it out, with no network behind it."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    blob = tmp_path / "models--org--repo/blobs" / request.param()
    link = tmp_path / "models--org--repo/snapshots" / COMMIT / "m.onnx"
    for path in (blob, link):
        path.parent.mkdir(parents=True)
    blob.write_bytes(CONTENT)
    link.symlink_to(f"../../blobs/{blob.name}")
    return blob


def test_a_sound_file_needs_no_network_and_a_truncated_one_is_never_given_out(blob, caplog):
    assert download_file("org/repo", "m.onnx", COMMIT).read_bytes() == CONTENT
    os.truncate(blob, 5)
    with pytest.raises(DownloadError, match="Could not download"):
        download_file("org/repo", "m.onnx", COMMIT)
    assert "m.onnx from org/repo is damaged" in caplog.text


def test_a_full_disk_ends_the_run_and_is_no_fault_of_the_model(monkeypatch):
    def download(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(JobError, match=r"has no room.*HF_HUB_CACHE") as fault:
        download_file("org/repo", "m.onnx", None)
    assert not isinstance(fault.value, DownloadError)


@pytest.mark.integration
def test_a_truncated_download_is_downloaded_again(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    address = ("Xenova/all-MiniLM-L6-v2", "config.json", None)
    whole = download_file(*address).read_bytes()
    os.truncate(download_file(*address), 5)
    assert download_file(*address).read_bytes() == whole
