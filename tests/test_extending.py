"""Makes the four extensions of docs/extending.md in a copy of the source, as the page says, and uses them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.models import write_model

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/extending.md").read_text()


def quoted(start):
    """The code in a sentence of the page that begins so."""
    return re.search(f"`({re.escape(start)}.*?)`", PAGE)[1]


def edit(file, anchor, addition, imported=""):
    text = file.read_text()
    assert text.count(anchor) == 1
    text = text.replace(anchor, anchor + addition)
    file.write_text(text.replace("\nfrom fusewatch.", f"\n{imported}\nfrom fusewatch.", 1))


@pytest.mark.integration
def test_each_takes_its_new_code_and_at_most_two_edits(tmp_path):
    source = tmp_path / "source/fusewatch"
    for folder in ("app", "runner", "db"):
        shutil.copytree(ROOT / folder, source / folder)
    for path, code in re.findall(r"```\w+\n(?:#|<!--) ([\w/]+\.\w+)(?: -->)?\n(.*?)```", PAGE, re.DOTALL):
        (source / path).write_text(code)
    metrics = source / "db/document/metrics.py"
    entry = re.search("^QUICKEST_CALL = .*\n", PAGE, re.MULTILINE)[0]
    metrics.write_text(metrics.read_text().replace("METRICS = {", f"{entry}METRICS = {{", 1))
    edit(metrics, "*(RATE, ", "QUICKEST_CALL, ")
    edit(source / "runner/timing/calls.py", "return self.costs | {", quoted('"quickest_call":') + ",")
    pages = "from fusewatch.app.dashboard.pages import count"
    edit(source / "app/dashboard/routes.py", "Route] = {", quoted('"/count"') + ",", pages)
    passes = "from fusewatch.runner.fusion.passes.double_negation import DropDoubleNegation"
    edit(
        source / "runner/fusion/pipeline.py", "PASSES: list[type[Rewrite]] = [", "DropDoubleNegation,", passes
    )
    (names,) = (file for file in source.glob("runner/config/*.py") if "OWN_PASSES = (" in file.read_text())
    edit(names, "OWN_PASSES = (", '"double_negation",')
    formats = "from fusewatch.runner.formats.stopwatch import STOPWATCH"
    edit(source / "runner/formats/results.py", "LOG_FORMATS: list[Format[str]] = [", "STOPWATCH,", formats)

    def fusewatch(*words):
        main = "from fusewatch.app.cli.main import main; main()"
        variables = os.environ | {"PYTHONPATH": str(source.parent)}
        done = subprocess.run(
            [sys.executable, "-c", main, *words], cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    write_model(
        tmp_path / "m.onnxtxt", "m (float[64] x) => (float[64] y) { a = Neg(x)\nb = Neg(a)\ny = Sin(b) }"
    )
    run = json.loads(
        fusewatch("run", "m.onnxtxt", "--budget", "0.1", "--fail-on", "never", "--format", "json")
    )
    assert run["rows"][0]["metrics"]["quickest_call"]["new"] > 0
    assert "double_negation: 1 changed" in fusewatch("fuse", "m.onnxtxt", "-o", "out")
    (tmp_path / "log.txt").write_text("stopwatch: gemm took 4 ms\n")
    fusewatch("import", "log.txt", "--commit", "0a1b2c3", "--date", "2026-03-01")
    fusewatch("publish", "site")
    assert "Stored runs: 2" in (tmp_path / "site/count.html").read_text()
