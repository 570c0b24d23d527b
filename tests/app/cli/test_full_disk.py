"""On a real file system, of 1 MiB."""

import subprocess

import pytest

from support.commands import fusewatch, fusewatch_json
from support.models import RELU, write_model

pytestmark = pytest.mark.integration
QUICK = ["--budget", "0.01", "--fail-on", "never"]


@pytest.fixture
def small(tmp_path):
    write_model(tmp_path / "relu.onnxtxt", RELU)
    (tmp_path / "bad.onnxtxt").write_text("unreadable")
    (folder := tmp_path / "small").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder]).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield folder
    subprocess.run(["umount", folder], check=True)


def leave_free(folder, kib):
    (folder / "filler").write_bytes(bytes((1024 - kib) << 10))


def test_a_database_that_could_not_be_made_is_made_once_there_is_room(small):
    command = ["run", "bad.onnxtxt", *QUICK, "--db", small / "results.db"]
    leave_free(small, 40)
    assert "results.db: its disk is full" in fusewatch(*command, cwd=small.parent, status=3).stderr
    (small / "filler").unlink()
    assert fusewatch_json(*command, cwd=small.parent)["complete"]


def test_a_full_cache_is_not_blamed_on_the_model_and_keeps_nothing_half_made(small):
    command = ["run", "relu.onnxtxt", "--variants", "fused,fused-plus", *QUICK]
    how = {"cwd": small.parent, "env": {"FUSEWATCH_CACHE": str(small)}}
    leave_free(small, 24)
    assert f"the cache, {small}, is full" in fusewatch(*command, **how, status=3).stderr
    assert fusewatch_json("report", **how)["rows"] == []
    assert fusewatch_json("cache", "list", **how) == {"entries": []}
    (small / "filler").unlink()
    assert [row["accuracy"] for row in fusewatch_json(*command, **how)["rows"]] == ["passed"]
    assert [entry["kind"] for entry in fusewatch_json("cache", "list", **how)["entries"]] == ["kernels"]
