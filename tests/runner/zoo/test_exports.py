import dataclasses
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest

from fusewatch.db import Database
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner import run
from fusewatch.runner.prepare.client import fetch_cases
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.zoo.exports import RECIPES, Export
from fusewatch.runner.zoo.fetching import exported_model, stored_model
from fusewatch.runner.zoo.selection import Selection
from support.models import HEADER, RELU

TINY = Export("org/tiny", "c0ffee", "support.tiny_export:export", files=("order.txt",), needs=("onnx",))


@pytest.fixture
def weights(tmp_path, monkeypatch):
    folder = tmp_path / "weights"
    folder.mkdir()
    (folder / "order.txt").write_text("Neg")
    for op in ("Neg", "Abs"):
        model = onnx.parser.parse_model(HEADER + RELU.replace("Relu", op))
        (folder / f"{op}.bin").write_bytes(model.SerializeToString())
    monkeypatch.setenv("FUSEWATCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repository, file, **_: folder / file)
    monkeypatch.setitem(RECIPES, "tiny", TINY)
    return folder


def calls(weights):
    return (weights / "calls.txt").read_text().count("called")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_cached_export_needs_neither_the_network_nor_the_extra(weights, monkeypatch):
    path = exported_model("tiny")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    monkeypatch.setitem(RECIPES, "tiny", dataclasses.replace(TINY, needs=("not_installed",)))
    assert (exported_model("tiny"), calls(weights)) == (path, 1)


def test_a_new_revision_or_recipe_is_exported_again_and_known_by_its_contents(
    weights, monkeypatch, preparer, tmp_path
):
    def digest(**changes):
        monkeypatch.setitem(RECIPES, "tiny", dataclasses.replace(TINY, **changes))
        return preparer.prepare(Selection(["exported:tiny"]).cases()[0], tmp_path).digest

    first = digest()
    assert digest(version=2) == first
    (weights / "order.txt").write_text("Abs")
    assert digest(revision="decade") != first
    assert calls(weights) == 3


def test_a_crash_or_damage_leaves_nothing_that_passes_for_a_model(weights, caplog):
    (weights / "order.txt").write_text("crash")
    with pytest.raises(ChildError, match="Could not export tiny: crashed with SIGSEGV"):
        exported_model("tiny")
    assert not list(weights.parent.rglob("*.onnx"))
    (weights / "order.txt").write_text("Neg")
    whole = exported_model("tiny").read_bytes()
    exported_model("tiny").write_bytes(whole[:10])
    assert exported_model("tiny").read_bytes() == whole
    assert "is damaged" in caplog.text


def test_what_a_killed_run_left_is_replaced(weights):
    code = """
import os
from fusewatch.runner.zoo.fetching import stored_model
stored_model("exported", "m", 1, lambda path: (path.with_name("part").touch(), path.touch(), os._exit(9)))
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    path = stored_model("exported", "m", 1, lambda path: path.write_text("whole"))
    assert [file.read_text() for file in path.parent.iterdir()] == ["whole"]
    assert not list(weights.parent.rglob("part"))


def test_two_runs_at_once_export_once(weights, caplog):
    caplog.set_level("INFO", "fusewatch")
    (weights / "hold").touch()
    with ThreadPoolExecutor() as pool:
        try:
            both = [pool.submit(exported_model, "tiny") for _ in range(2)]
            wait_until(lambda: "waiting for it" in caplog.text)
        finally:
            (weights / "hold").unlink()
    assert (both[0].result(), calls(weights)) == (both[1].result(), 1)


def test_a_missing_extra_costs_its_own_row_and_says_what_to_install(weights, monkeypatch, short_rounds):
    monkeypatch.setitem(RECIPES, "large", dataclasses.replace(TINY, needs=("onnx", "not_installed")))
    advice = "needs not_installed. Install Fusewatch with its `export` extra"
    models = ["exported:large", "exported:tiny"]
    with pytest.raises(JobError, match=f"large: Exporting large {advice}"):
        fetch_cases(Selection(models).cases())
    assert calls(weights) == 1
    with Database(str(weights / "results.db")) as database:
        large, tiny = run(*models, database=database, budget=0.01).rows
    assert (large.accuracy, tiny.accuracy) == ("error", "passed")
    assert advice in large.message


def test_an_unknown_export_is_refused():
    with pytest.raises(InputError, match=r"no export named 'resnet5'.*resnet50"):
        Selection(["exported:resnet5"]).cases()


def test_recipes_are_pinned_and_name_functions_that_exist():
    source = Path(sys.modules[Export.__module__].__file__).with_name("pretrained.py").read_text()
    for recipe in RECIPES.values():
        assert re.fullmatch("[0-9a-f]{40}", recipe.revision)
        assert f"def {recipe.function.partition(':')[2]}(weights" in source
