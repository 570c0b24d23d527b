import logging
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fusewatch.runner.cache import DAY_S, LABEL, Recipe, list_cached, open_cached, prune
from fusewatch.runner.fusion.kernels.library import build_library, find_compiler
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.processes.machine import machine_to_ourselves
from fusewatch.runner.zoo.fetching import stored_model


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWATCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write_files(folder):
    (folder / "files").mkdir()
    (folder / "files" / "one").write_text("one")


def recipe(fill=write_files):
    return Recipe("thing", "release", "identity", fill, lambda folder: folder)


def test_a_folder_stays_until_its_last_user_leaves():
    with open_cached(recipe()) as first:
        with open_cached(recipe()) as second:
            assert second == first
        removed, in_use = prune(None)
        assert (removed, [cached.folder for cached in in_use]) == ([], [first])
    assert [cached.folder for cached in prune(None)[0]] == [first]
    assert not first.exists()


def test_a_damaged_folder_is_replaced_but_not_taken_from_its_user():
    with open_cached(recipe()) as first:
        (first / "files" / "one").write_text("")
        with open_cached(recipe()) as second:
            assert (second / "files" / "one").read_text() == "one"
            assert first.exists()


def test_two_that_need_the_same_folder_fill_it_once(caplog):
    caplog.set_level(logging.INFO)
    filling, fills = threading.Event(), []

    def fill_once_the_other_waits(folder):
        fills.append(folder)
        filling.set()
        deadline = time.monotonic() + 60
        while "waiting" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)
        assert prune(None)[0] == []
        write_files(folder)

    def use():
        with open_cached(recipe(fill_once_the_other_waits)) as folder:
            return folder

    with ThreadPoolExecutor() as pool:
        first = pool.submit(use)
        filling.wait(60)
        assert [use()] == [first.result()] == fills
    assert "Another run is making thing: waiting for it." in caplog.text


def test_an_interrupted_fill_leaves_nothing():
    def interrupt(folder):
        write_files(folder)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), open_cached(recipe(interrupt)):
        pass
    assert list_cached() == []


def model(name, shelf="converted"):
    return stored_model(shelf, name, name, lambda path: path.write_text("whole"))


def library():
    return build_library("int answer = 42;", find_compiler())


def unused_for(days, entry):
    os.utime(entry / LABEL, (time.time() - days * DAY_S,) * 2)


def test_every_shelf_and_what_a_killed_run_left_is_listed_or_pruned(cache):
    with open_cached(recipe()), machine_to_ourselves():
        model("a", "exported"), model("b"), library()
    assert {entry.kind for entry in list_cached()} == {"release", "exported", "converted", "kernels"}
    (cache / "scratch/left").mkdir()
    (cache / "scratch/left/model.onnx").touch()
    assert len(prune(None)[0]) == 4
    assert not [path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_a_model_stays_while_the_case_that_took_it_is_measured():
    unused_for(1, model("earlier").parents[1])
    with scratch_folder():
        taken = model("taken")
        removed, in_use = prune(None)
        assert ([entry.name for entry in removed], [entry.name for entry in in_use]) == (
            ["earlier"],
            ["taken"],
        )
    prune(None)
    assert not taken.exists()


def test_a_new_conversion_removes_those_unused_for_a_week_and_no_export():
    for name, days, shelf in [("old", 8, "converted"), ("recent", 6, "converted"), ("export", 8, "exported")]:
        unused_for(days, model(name, shelf).parents[1])
    model("new")
    assert [entry.name for entry in list_cached()] == ["new", "recent", "export"]


@pytest.mark.parametrize("take", [lambda: model("m"), lambda: model("m", "exported"), library])
def test_a_truncated_file_is_named_and_made_again(take, caplog):
    whole = take().read_bytes()
    os.truncate(take(), len(whole) // 2)
    assert take().read_bytes() == whole
    assert "is damaged, so it is made again" in caplog.text
    assert len(list_cached()) == 1


def test_an_export_may_be_copied_to_another_cache(cache, tmp_path, monkeypatch):
    model("m", "exported")
    shutil.copytree(cache, tmp_path / "elsewhere")
    monkeypatch.setenv("FUSEWATCH_CACHE", str(tmp_path / "elsewhere"))
    assert stored_model("exported", "m", "m", make=None).read_text() == "whole"
