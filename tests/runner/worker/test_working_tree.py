"""A side that stands for a commit may run no code of the working tree, however it gets there."""

import dataclasses
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

from fusewatch.runner.builds.build import Build, StandingBuild, files_named_by, whereabouts
from fusewatch.runner.builds.commits import open_checkout
from fusewatch.runner.config.variants import VariantSettings
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.processes.machine import timing_cores
from fusewatch.runner.worker.tensors import save_tensors
from support.commands import fusewatch_json
from support.models import HEADER, RELU
from support.repositories import commit, make_repository

pytestmark = pytest.mark.integration

BACKEND = """
import ctypes, os, subprocess, sys

class Ours:
    def __init__(self, options, threads): self.options = options
    def version(self): return "ours"
    def compile(self, model): exec(self.options.get("compile", ""))
    def run(self, inputs):
        exec(self.options.get("run", ""))
        return {"y": inputs["x"].clip(0)}

def rewrite(source, target): import ourlib
"""
FILES = {
    "ours.py": BACKEND,
    "src/ourlib/__init__.py": "SPEED = 1",
    "src/ourlib/__main__.py": "",
    "csrc/tiles.c": "int tile(void) { return 4; }",
    "tuning.json": "{}",
    "relu.onnxtxt": HEADER + RELU,
}
REFUSED = "src/ourlib/__init__.py comes from the working tree"


@pytest.fixture
def tree(tmp_path, monkeypatch):
    tree = make_repository(tmp_path / "repository", FILES)
    monkeypatch.chdir(tree)
    monkeypatch.setenv("PYTHONPATH", str(tree / "src"))
    monkeypatch.setenv("FUSEWATCH_CACHE", str(tree / "cache"))
    return tree


@pytest.fixture
def build(tree):
    with open_checkout("HEAD") as checkout:
        yield Build("git:HEAD", Path(sys.executable), "", checkout.commit, checkout.folder)


def run_backend(build, **options):
    folder = Path.cwd().parent
    save_tensors(folder / "inputs.npz", {"x": np.zeros(1)})
    with build.start_worker(60, preload=False) as worker:
        worker.call("watch_files")
        worker.call("load_backend", backend="ours:Ours", **whereabouts(build))
        worker.call("set_up", options=options, cores=timing_cores(1))
        worker.call("compile", model=folder / "model.onnx", profile_to=None)
        worker.call("run", inputs=folder / "inputs.npz", outputs=folder / "outputs.npz")


def run_transform(build, transform):
    with build.start_worker(60, preload=False) as worker:
        worker.call("load_transform", transform=transform, **whereabouts(build))
        worker.call("transform", source="/absent/in.onnx", target="/absent/out.onnx")


def compile_library(source, library):
    library.parent.mkdir(exist_ok=True)
    subprocess.run(["cc", "-shared", "-o", library, source], check=True)
    return f"ctypes.CDLL({str(library)!r})"


@pytest.mark.parametrize(
    "options",
    [
        {"compile": "import ourlib"},
        {"run": "import ourlib"},
        {"run": "import ourlib; del sys.modules['ourlib']"},
        {"run": "import ourlib; 1 / 0"},
        {"compile": "subprocess.run([sys.executable, '-c', 'import ourlib, os; os._exit(0)'])"},
    ],
)
def test_a_lazy_import_is_refused(build, options):
    with pytest.raises(ChildError, match=REFUSED) as refusal:
        run_backend(build, **options)
    assert refusal.value.command == next(iter(options))
    assert "CannotStartError" in refusal.value.log


@pytest.mark.parametrize("transform", ["ours:rewrite", ["python", "-m", "ourlib"], ["our-opt"]])
def test_a_transform_is_refused(build, tmp_path, monkeypatch, transform):
    (tmp_path / "our-opt").write_text(f"#!{sys.executable}\nimport ourlib")
    (tmp_path / "our-opt").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(ChildError, match=REFUSED):
        run_transform(build, transform)


def test_an_environment_in_the_repository_is_fine_until_it_points_at_the_sources(build, tree, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    venv.create(tree / "env", symlinks=True)
    [packages] = tree.glob("env/lib/*/site-packages")
    (packages / "paths.pth").write_text(f"{Path(np.__file__).parents[1]}\n{tree / 'src'}")
    (packages / "installed.py").touch()
    build = dataclasses.replace(build, python=tree / "env/bin/python")
    run_backend(build, compile="import installed")
    with pytest.raises(ChildError, match=REFUSED):
        run_backend(build, compile="import ourlib")


def test_a_library_is_refused_once_its_tracked_source_differs_and_a_download_never(build, tree, tmp_path):
    (tmp_path / "vendor.c").write_text("int gemm(void) { return 0; }")
    downloaded = compile_library(tmp_path / "vendor.c", tree / "downloads/libblas.so")
    built = compile_library(tree / "csrc/tiles.c", tree / "build/libkernels.so")
    run_backend(build, compile=built)
    commit(tree, {"csrc/tiles.c": "int tile(void) { return 8; }"})
    run_backend(build, compile=downloaded)
    with pytest.raises(ChildError, match=r"build/libkernels\.so was built from csrc/tiles\.c"):
        run_backend(build, compile=built)


def test_a_built_copy_of_a_changed_module_is_refused(build, tree, monkeypatch):
    commit(tree, {"src/ourlib/__init__.py": "SPEED = 2"})
    (tree / "build/lib/ourlib").mkdir(parents=True)
    (tree / "build/lib/ourlib/__init__.py").write_text("SPEED = 2")
    (tree / "build/lib/untracked.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tree / "build/lib"))
    run_backend(build, compile="import untracked")
    with pytest.raises(ChildError, match=r"was built from src/ourlib/__init__\.py"):
        run_backend(build, compile="import ourlib")


def test_tracked_data_is_refused_once_it_differs(build, tree):
    reading = f"open({str(tree / 'tuning.json')!r}).read()"
    run_backend(build, compile=reading)
    commit(tree, {"tuning.json": "[]"})
    with pytest.raises(ChildError, match=r"tuning\.json comes from the working tree"):
        run_backend(build, compile=reading)


def test_a_prebuilt_side_may_be_the_working_tree_of_its_own_commit(build, tree):
    prebuilt = dataclasses.replace(build, name=f"python:{sys.executable}")
    run_backend(prebuilt, compile="import ourlib")
    commit(tree, {"src/ourlib/__init__.py": "SPEED = 2"})
    with pytest.raises(ChildError, match=REFUSED):
        run_backend(prebuilt, compile="import ourlib")


def test_the_current_build_is_the_working_tree_and_a_yardstick_is_not(tree):
    run_backend(Build("current", Path(sys.executable), ""), compile="import ourlib")
    with pytest.raises(ChildError, match="comes from the working tree"):
        run_backend(StandingBuild("python:yardstick", Path(sys.executable), ""), compile="import ourlib")


def test_a_module_that_a_command_runs_is_among_its_files(tree):
    settings = VariantSettings(transform="python -m ours {input} {output}")
    assert files_named_by(settings) == ["ours.py"]


def test_the_runtime_itself_may_not_come_from_the_working_tree(tree):
    relay = "import sys; sys.path.remove(__file__.rpartition('/')[0]); del sys.modules[__name__]\n"
    commit(tree, {"src/onnxruntime.py": f"{relay}import onnxruntime"})
    commit(tree, {"src/onnxruntime.py": f"import ourlib\n{relay}import onnxruntime"})
    sides = ("--old", "git:HEAD~", "--new", "git:HEAD")
    [row] = fusewatch_json("compare", "relu.onnxtxt", *sides, cwd=tree, status=1)["rows"]
    assert row["accuracy"] == "error" and REFUSED in row["message"]


def test_an_interpreter_as_yardstick_does_not_run_tonights_package(tree):
    config = "variants = ['ours']\nvariant.ours.backend = 'ourlib:Ours'\nmodel.source = '../relu.onnxtxt'"
    (tree.parent / "relu.onnxtxt").write_text(HEADER + RELU)
    commit(tree, {"src/ourlib/__init__.py": BACKEND, "fusewatch.toml": config})
    flags = ("--yardstick", f"python:{sys.executable}", "--budget", 0.1)
    [row] = fusewatch_json("nightly", *flags, cwd=tree, status=None)["rows"]
    assert REFUSED in row["old"]["failure"]
    assert row["rate_old"] is None and row["rate_new"] > 0
