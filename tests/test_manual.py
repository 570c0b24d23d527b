"""Runs the shell blocks of the README and the tutorials, line by line, as a reader would.

Small synthetic graphs stand in for the pages' models, under the same names, and the budget is small.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import onnx.parser
import pytest

from support.models import HEADER, RELU, write_model
from support.repositories import git, make_repository

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[1]
# The threshold is far beyond any noise.
QUICK = "budget = 1\nthreshold = 30\n"
# What MiniLM's slowdown comes down to. It takes several times as long from onnxruntime 1.30.0 on.
RESIDUAL = """
residual (float[1,128,384] x, float[1,128,384] skip, float[384] g, float[384] b) => (float[1,128,384] y) {
  total = Add(x, skip)
  y = LayerNormalization(total, g, b)
}"""


def blocks(page, language):
    fences = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return [text for kind, text in fences if kind == language]


def lines(page):
    return [line.partition(" # ")[0].strip() for block in blocks(page, "sh") for line in block.splitlines()]


def type_in(line, folder, variables=None, status=0):
    """Returns what the line printed. For a server, that is its list of runs, and it is then stopped."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    how = {"cwd": folder, "env": os.environ | {"PATH": path} | (variables or {}), "text": True}
    if not line.startswith("fusewatch serve"):
        done = subprocess.run(["bash", "-c", line], capture_output=True, timeout=900, **how)
        assert done.returncode == status, f"{line}\n{done.stdout}\n{done.stderr}"
        return done.stdout
    # Something else may have the default port.
    with subprocess.Popen(["bash", "-c", f"exec {line} --port 0"], stdout=subprocess.PIPE, **how) as server:
        try:
            address = next(found[0] for said in server.stdout if (found := re.search(r"http://\S+/", said)))
            httpx.get(address, trust_env=False, timeout=60).raise_for_status()
            return httpx.get(f"{address}api/v1/runs", trust_env=False, timeout=60).text
        finally:
            server.send_signal(signal.SIGTERM)


def test_the_readme(tmp_path):
    # A copy, since setuptools writes into the folder that it builds.
    clone = tmp_path / "clone"
    for folder in ("app", "runner", "db"):
        shutil.copytree(ROOT / folder, clone / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    install, run, serve, run_own, compare, init = lines("README.md")
    tools = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    type_in(install, clone, tools | {"UV_PYTHON": sys.executable})
    installed = {"PATH": os.pathsep.join([str(tmp_path / "bin"), os.environ["PATH"]])}
    assert shutil.which("fusewatch", path=installed["PATH"]) == str(tmp_path / "bin/fusewatch")

    work = make_repository(tmp_path / "work")
    onnx.save(onnx.parser.parse_model(HEADER + RELU), work / "model.onnx")
    (work / "fusewatch.toml").write_text(f'{QUICK}gate = "model_size"\n[[model]]\nsource = "seeded:gru"\n')
    assert "gru: PASSED" in type_in(run, work, installed)
    assert '"run"' in type_in(serve, work, installed)
    assert "model: PASSED" in type_in(run_own, work, installed)
    assert "old: fused, onnxruntime 1.23.2" in type_in(compare, work, installed)
    assert "Wrote .github/workflows/fusewatch-nightly.yml" in type_in(init, work, installed)


def test_the_tutorial_finds_the_release_and_the_optimizer_at_fault(tmp_path):
    page = "docs/tutorial.md"
    config = QUICK + 'gate = "rate"\n' + "".join(blocks(page, "toml"))
    for name, graph in {"minilm": RESIDUAL, "piper": RELU}.items():
        write_model(tmp_path / f"{name}.onnxtxt", graph)
        config += f'[[model]]\nsource = "{name}.onnxtxt"\n'
    (tmp_path / "fusewatch.toml").write_text(config)
    compare, serve, bisect, explain, reduce = lines(page)

    printed = type_in(compare, tmp_path, status=1)
    assert '"compare"' in type_in(serve, tmp_path)
    printed += type_in(bisect, tmp_path)
    assert explain in printed
    printed += type_in(explain, tmp_path) + type_in(reduce, tmp_path)
    for words in (
        "SkipLayerNormalization takes",
        "First bad release: onnxruntime==1.30.0",
        "Optimizers at fault: SkipLayerNormFusion",
        'disabled_optimizers=["SkipLayerNormFusion"]',
        "A graph of Add, LayerNormalization takes",
    ):
        assert words in printed and words in "".join(blocks(page, ""))


def test_guarding_an_optimiser_up_to_the_workflows(tmp_path):
    """tests/app/scaffold/test_guarding.py runs the workflows."""
    work = make_repository(shutil.copytree(ROOT / "examples/optimiser", tmp_path / "tidy"))
    git(work, "add", ".")
    git(work, "commit", "--message", "Add the optimiser")
    git(work, "config", "user.name", "Test")
    git(work, "config", "user.email", "test@example.invalid")
    git(tmp_path, "clone", "--bare", work, "origin.git")
    git(work, "remote", "add", "origin", tmp_path / "origin.git")
    init, commit, run, serve = lines("docs/guarding.md")

    type_in(init, work)
    config = (work / "fusewatch.toml").read_text()
    (work / "fusewatch.toml").write_text(QUICK + re.sub("(?m)^(budget|threshold|threads) = .*", "", config))
    type_in(commit, work, {"GIT_CONFIG_GLOBAL": os.devnull})
    assert re.search(r"^magnitude .* faster$", type_in(run, work), re.MULTILINE)
    assert '"run"' in type_in(serve, work)
