import pytest

from fusewatch.db.errors import JobError
from fusewatch.runner.processes.folders import cache_folder, scratch_folder


def test_what_a_killed_run_left_is_removed_and_what_is_in_use_is_not():
    left = cache_folder("scratch") / "left"
    left.mkdir()
    (left / "model.onnx").touch()
    with scratch_folder() as first, scratch_folder() as second:
        assert (left.exists(), first.exists(), second.exists()) == (False, True, True)
    assert not first.exists()


@pytest.mark.parametrize("name", ["file", "caf\udce9"], ids=["a file", "not UTF-8"])
def test_a_cache_that_cannot_be_used_names_the_remedy(monkeypatch, tmp_path, name):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FUSEWATCH_CACHE", str(tmp_path / name))
    with pytest.raises(JobError, match="FUSEWATCH_CACHE"):
        cache_folder("scratch")
