"""The nightly workflow's steps, run against stand-ins for the commands that they call."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from fusewatch.app.scaffold.github import workflow_files

pytestmark = pytest.mark.integration

GH = """#!/bin/sh
if [ "$1" = api ]; then cat "$RUNNER_TEMP/pages"; else echo "$3" > "$RUNNER_TEMP/downloaded"; fi
"""


def artifact(run, day, branch="main", repository=1, expired=False):
    origin = {"id": run, "head_branch": branch, "repository_id": 1, "head_repository_id": repository}
    return {"created_at": f"2025-01-{day:02}T02:00:00Z", "expired": expired, "workflow_run": origin}


def step_named(start):
    workflow = yaml.safe_load(workflow_files(None)[Path(".github/workflows/fusewatch-nightly.yml")])
    (step,) = [
        step for step in workflow["jobs"]["nightly"]["steps"] if step.get("name", "").startswith(start)
    ]
    return step


def calls_of(step, folder, **variables):
    """What it asks of `fusewatch`, which is linked as the action links it, and of that one's Python."""
    scripts = folder / "venv/bin"
    scripts.mkdir(parents=True)
    for name in ("fusewatch", "python"):
        (scripts / name).write_text(f'#!/bin/sh\necho {name} "$@"\n')
        (scripts / name).chmod(0o755)
    (folder / "fusewatch").symlink_to("venv/bin/fusewatch")
    job = variables | {"PATH": f"{folder}:{os.environ['PATH']}"}
    shell = ["bash", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(shell, env=job, check=True, capture_output=True, text=True).stdout.splitlines()


def restore(folder, pages):
    """Its exit status, and the run whose artifact it downloaded."""
    step = step_named("Restore")
    (folder / "gh").write_text(GH)
    (folder / "gh").chmod(0o755)
    if pages is not None:
        (folder / "pages").write_text("".join(json.dumps({"artifacts": page}) for page in pages))
    job = {"RUNNER_TEMP": str(folder), "GITHUB_REF_NAME": "main", "GITHUB_REPOSITORY": "owner/name"}
    job["PATH"] = f"{folder}:{os.environ['PATH']}"
    status = subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], env=job).returncode
    return status, int((folder / "downloaded").read_text()) if (folder / "downloaded").exists() else None


def test_the_newest_artifact_of_our_own_branch_is_taken(tmp_path):
    strangers = [artifact(9, 9, repository=2), artifact(8, 8, branch="topic"), artifact(7, 7, expired=True)]
    assert restore(tmp_path, [[*strangers, artifact(1, 1)], [artifact(2, 2)]]) == (0, 2)


def test_the_first_night_starts_empty(tmp_path):
    assert restore(tmp_path, [[]]) == (0, None)


def test_a_failed_listing_does_not_start_history_afresh(tmp_path):
    assert restore(tmp_path, None) == (1, None)


def test_the_night_measures_what_the_repository_builds(tmp_path):
    assert calls_of(step_named("Measure"), tmp_path)[-1] == "fusewatch nightly --build git:HEAD"


def test_the_postgres_extra_goes_beside_fusewatch_only_when_it_is_needed(tmp_path):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (driver,) = project["optional-dependencies"]["postgres"]
    step = step_named("Install the driver")
    assert calls_of(step, tmp_path / "sqlite", NEEDED="false") == []
    (call,) = calls_of(step, tmp_path / "postgres", NEEDED="true")
    assert call.startswith("python -I -m pip install") and call.endswith(driver)
