"""Runs the shell steps as a runner does. Steps that use GitHub's own actions are left out."""

import json
import os
import platform
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from uv import find_uv_bin

from fusewatch.app.scaffold.github import workflow_files
from support.actions import Job
from support.commands import FUSEWATCH
from support.models import HEADER, busy_graph
from support.repositories import commit, git, make_repository

PROJECT = Path(__file__).parents[3]


def step_of(job, name):
    workflows = [yaml.safe_load(text)["jobs"] for text in workflow_files(None).values()]
    (steps,) = [jobs[job]["steps"] for jobs in workflows if job in jobs]
    return next(step for step in steps if name in step.get("name", ""))


@pytest.fixture
def job(tmp_path, monkeypatch):
    """The commands in its folder `bin` come first."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return Job(tmp_path, tmp_path)


def install(path, script):
    Path(path).write_text(f"#!/bin/sh\n{script}\n")
    Path(path).chmod(0o755)


@pytest.mark.parametrize(
    ("value", "status"), [("", 1), ("fusewatch", 1), ("git+https://example.invalid/f", 0)]
)
def test_the_variable_must_be_a_url(job, value, status):
    printed = job.output(step_of("measure", "FUSEWATCH_SOURCE"), {"vars.FUSEWATCH_SOURCE": value}, status)
    assert printed.startswith("::error::Set the repository variable FUSEWATCH_SOURCE") == bool(status)


@pytest.mark.parametrize("name", ["measure", "nightly"])
def test_the_signal_of_a_time_out_reaches_fusewatch(job, name):
    install("bin/fusewatch", "echo $$")
    with job.start(step_of(name, "Measure")) as shell:
        assert int(shell.stdout.read()) == shell.pid


def test_the_postgres_extra_goes_beside_fusewatch(job):
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    (driver,) = project["optional-dependencies"]["postgres"]
    Path("venv").mkdir()
    for name in ("fusewatch", "python"):
        install(f"venv/{name}", 'echo "$@"')
    Path("bin/fusewatch").symlink_to("../venv/fusewatch")
    call = job.output(step_of("nightly", "Install the driver")).strip()
    assert call.startswith("-I -m pip install") and call.endswith(driver)


def artifact(run, branch="main", repository=1, expired=False):
    origin = {"id": run, "head_branch": branch, "repository_id": 1, "head_repository_id": repository}
    return {"created_at": f"2025-01-{run:02}T02:00:00Z", "expired": expired, "workflow_run": origin}


@pytest.mark.integration
@pytest.mark.parametrize(
    ("successes", "artifacts", "last", "taken"),
    [
        ([], [], "", ""),
        ([1], [artifact(9, repository=2), artifact(8, branch="topic"), artifact(2), artifact(1)], "1", "2"),
        ([2, 1], [artifact(2, expired=True)], "2", ""),
        ([2, 1], [artifact(2, branch="master")], "2", ""),
        # A night has gone on from it, so it is no substitute for the branch.
        ([3, 2], [artifact(2)], "3", ""),
    ],
)
def test_earlier_nights_are_found_and_only_our_own_last_artifact(job, successes, artifacts, last, taken):
    runs = [{"id": run} for run in successes]
    Path("reply").write_text(json.dumps({"workflow_id": 7, "workflow_runs": runs, "artifacts": artifacts}))
    install("bin/curl", "cat reply")
    job.env |= {"GITHUB_OUTPUT": "outputs", "GITHUB_REF_NAME": "main"}
    job.output(step_of("earlier", "Ask"))
    assert Path("outputs").read_text() == f"last-success={last}\nartifact-run={taken}\n"


@pytest.mark.integration
@pytest.mark.parametrize("failing", ["runs/", "workflows/", "artifacts"])
def test_a_question_that_fails_is_not_taken_for_a_first_night(job, failing):
    reply = json.dumps({"workflow_id": 7, "workflow_runs": [], "artifacts": []})
    install("bin/curl", f"case \"$*\" in *actions/{failing}*) exit 22;; esac; echo '{reply}'")
    job.env["GITHUB_OUTPUT"] = "outputs"
    with job.start(step_of("earlier", "Ask")) as shell:
        assert shell.wait() != 0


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

    # uv downloads its Pythons from github.com. This one stands where such a download would be.
    version = platform.python_version()
    managed = tmp_path / f"pythons/cpython-{version}-linux-{platform.machine()}-gnu/bin"
    managed.mkdir(parents=True)
    (managed / f"python3.{sys.version_info.minor}").symlink_to(Path(sys.executable).resolve())
    job.env |= {"UV_PYTHON_INSTALL_DIR": str(tmp_path / "pythons"), "UV_PYTHON_DOWNLOADS": "never"}
    step = yaml.safe_load((PROJECT / "action.yml").read_text())["runs"]["steps"][-1]
    step["run"] = step["run"].replace("--python 3.12", f"--python {version}")
    job.output(step, {"steps.fusewatch-uv.outputs.uv-path": find_uv_bin(), "github.action_path": str(action)})
    command, python = map(Path, job.output({"run": "command -v fusewatch python"}).splitlines())
    assert command.is_relative_to(job.temp) and python.parent == own_environment

    job.output({"run": "fusewatch init"})
    git(job.workspace, "add", ".")
    base = commit(job.workspace, {})
    head = commit(job.workspace, {"busy.onnxtxt": HEADER + busy_graph(40)})
    event = {"action": "opened", "pull_request": {"number": 1, "base": {"sha": base}, "head": {"sha": head}}}
    (tmp_path / "event.json").write_text(json.dumps(event))
    job.env |= {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_EVENT_PATH": str(tmp_path / "event.json")}
    job.output(step_of("measure", "Measure"))
    assert json.loads((job.workspace / "fusewatch-result.json").read_text())["verdict"] == "regressed"
    assert any((job.temp / "fusewatch-cache/builds").iterdir())
