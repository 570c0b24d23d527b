"""What a real worker says that it used."""

import hashlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from fusewatch.runner.builds.build import Build
from fusewatch.runner.processes.machine import timing_cores
from fusewatch.runner.worker.tensors import save_tensors

BUILD = Build("current", Path(sys.executable), "")
BACKEND = """
import ctypes, pathlib, tempfile

class Ours:
    def __init__(self, options, threads): pass
    def version(self): return "ours"
    def compile(self, model):
        pathlib.Path(model).read_bytes(), pathlib.Path(model).with_name("weights.bin").read_bytes()
        pathlib.Path("tuning.json").read_text()
        ctypes.CDLL("./libkernels.so")
        for made in (pathlib.Path("made.txt"), pathlib.Path(model).with_name("made.txt")):
            made.write_text(str(made.absolute()))
            made.read_text()
    def run(self, inputs):
        import ourlib.lazy
        return inputs
"""
FILES = {
    "ours.py": BACKEND,
    "ourlib/__init__.py": "",
    "ourlib/lazy.py": "SPEED = 1",
    "ourlib/unused.py": "",
    "ourlib/__main__.py": "import ourlib.lazy",
    "tuning.json": "{}",
    "kernels.c": "int tile(void) { return 4; }",
    "main.c": "int tile(void); int main(void) { return !tile(); }",
}


def make_side(home, changes=None):
    for name, text in (FILES | (changes or {})).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (home / "model.onnx").write_text(f"{home} weights.bin")
    (home / "weights.bin").write_text(str(home))
    save_tensors(home / "inputs.npz", {"x": np.zeros(1)})
    subprocess.run(["cc", "-shared", "-o", "libkernels.so", "kernels.c"], cwd=home, check=True)
    return home


def used_by_backend(home):
    with BUILD.start_worker(60, preload=False) as worker:
        worker.call("watch_files")
        worker.call("load_backend", backend=f"{home}/ours.py:Ours", home=home)
        worker.call("set_up", options={}, cores=timing_cores(1))
        worker.call("compile", model=home / "model.onnx", profile_to=None)
        worker.call("run", inputs=home / "inputs.npz", outputs=home / "outputs.npz")
        return worker.call("files_used")


def used_by_command(home, *words):
    with BUILD.start_worker(60, preload=False) as worker:
        worker.call("load_transform", transform=[*words, "{input}", "{output}"], home=home, off_limits=None)
        worker.call("transform", source=home / "model.onnx", target=home / "out.onnx")
        return worker.call("files_used")


def differing(old, new):
    return {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}


def test_the_same_code_in_another_place_is_equal(tmp_path):
    used = used_by_backend(make_side(tmp_path / "old"))
    changes = {"ourlib/unused.py": "never = 'imported'"}
    assert used == used_by_backend(make_side(tmp_path / "elsewhere/new", changes))
    assert used["ourlib/lazy.py"] == hashlib.sha256(b"SPEED = 1").hexdigest()
    own = {key for key in used if (tmp_path / "old" / key).exists()}
    assert own == {"ours.py", "ourlib/__init__.py", "ourlib/lazy.py", "tuning.json", "libkernels.so"}
    assert not [key for key in used if key.endswith((".pyc", "tempfile.py", "commands.py"))]


def test_a_module_a_data_file_and_a_library_each_show_their_change(tmp_path):
    changes = {
        "ourlib/lazy.py": "SPEED = 2",
        "tuning.json": "[]",
        "kernels.c": "int tile(void) { return 8; }",
    }
    old, new = make_side(tmp_path / "old"), make_side(tmp_path / "new", changes)
    changed = differing(used_by_backend(old), used_by_backend(new))
    assert changed == {"ourlib/lazy.py", "tuning.json", "libkernels.so"}


@pytest.mark.parametrize("words", [("{python}", "-m", "ourlib"), ("sh", "-c", "python -m ourlib")])
def test_a_command_shows_what_its_python_imports(tmp_path, words):
    old, new = make_side(tmp_path / "old"), make_side(tmp_path / "new", {"ourlib/lazy.py": "SPEED = 2"})
    assert differing(used_by_command(old, *words), used_by_command(new, *words)) == {"ourlib/lazy.py"}


def test_a_native_command_shows_itself_its_libraries_and_the_files_that_it_names(tmp_path):
    home = make_side(tmp_path)
    subprocess.run(
        ["cc", "-o", "opt", "main.c", "-L.", "-lkernels", f"-Wl,-rpath,{home}"], cwd=home, check=True
    )
    used = used_by_command(home, "./opt", "--rules=tuning.json")
    assert {key for key in used if (home / key).exists()} == {"opt", "libkernels.so", "tuning.json"}


def test_a_childs_own_sitecustomize_still_runs(tmp_path, monkeypatch):
    home = make_side(tmp_path, {"site/sitecustomize.py": "MINE = True"})
    monkeypatch.setenv("PYTHONPATH", str(home / "site"))
    used = used_by_command(home, "{python}", "-c", "import sys; sys.modules['sitecustomize'].MINE")
    assert "sitecustomize.py" in used


def test_the_runtimes_large_library_has_the_digest_of_its_contents():
    package = Path(onnxruntime.__file__).parent
    [library] = package.glob("capi/onnxruntime_pybind11_state*.so")
    with BUILD.start_worker(60) as worker:
        used = worker.call("files_used")
    assert used[str(library.relative_to(package.parent))] == hashlib.sha256(library.read_bytes()).hexdigest()
