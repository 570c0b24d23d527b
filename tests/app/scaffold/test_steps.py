"""Runs the shell steps as a runner does. Steps that use GitHub's own actions are left out."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from fusewatch.app.scaffold.github import workflow_files
from support.actions import Job
from support.commands import FUSEWATCH
from support.models import HEADER, busy_graph
from support.repositories import commit, git, make_repository

PROJECT = Path(__file__).parents[3]


def measuring_step(name):
    workflow = yaml.safe_load(workflow_files(None)[Path(".github/workflows/fusewatch-measure.yml")])
    return next(step for step in workflow["jobs"]["measure"]["steps"] if name in step.get("name", ""))


@pytest.mark.parametrize(
    ("value", "status"), [("", 1), ("fusewatch", 1), ("git+https://example.invalid/f", 0)]
)
def test_the_variable_must_be_a_url(tmp_path, value, status):
    done = Job(tmp_path, tmp_path).run(measuring_step("FUSEWATCH_SOURCE"), {"vars.FUSEWATCH_SOURCE": value})
    assert done.returncode == status
    assert done.stdout.startswith("::error::Set the repository variable FUSEWATCH_SOURCE") == bool(status)


@pytest.mark.integration
def test_the_action_installs_a_fusewatch_that_measures_a_pull_request(tmp_path):
    action = tmp_path / "action"
    for folder in ("app", "runner", "db"):
        shutil.copytree(PROJECT / folder, action / folder)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT / file, action)
    # The repository's own venv.py must not stand in for Python's.
    files = {"busy.onnxtxt": HEADER + busy_graph(2), "venv.py": "raise SystemExit(1)"}
    job = Job(tmp_path, make_repository(tmp_path / "workspace", files))
    own_environment = Path(FUSEWATCH).parent
    job.env["PATH"] = f"{own_environment}{os.pathsep}{job.env['PATH']}"

    install = yaml.safe_load((PROJECT / "action.yml").read_text())["runs"]["steps"][-1]
    contexts = {
        "steps.fusewatch-python.outputs.python-path": sys.executable,
        "github.action_path": str(action),
    }
    job.output(install, contexts)
    command, python = map(Path, job.output({"run": "command -v fusewatch python"}).splitlines())
    assert command.is_relative_to(job.temp) and python.parent == own_environment

    job.output({"run": "fusewatch init"})
    git(job.workspace, "add", ".")
    base = commit(job.workspace, {})
    head = commit(job.workspace, {"busy.onnxtxt": HEADER + busy_graph(40)})
    event = {"action": "opened", "pull_request": {"number": 1, "base": {"sha": base}, "head": {"sha": head}}}
    (tmp_path / "event.json").write_text(json.dumps(event))
    job.env |= {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_EVENT_PATH": str(tmp_path / "event.json")}
    job.output(measuring_step("Measure"))
    assert json.loads((job.workspace / "fusewatch-result.json").read_text())["verdict"] == "regressed"
    assert any((job.temp / "fusewatch-cache/builds").iterdir())
