"""What the workflows promise, read from their text."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from fusewatch.app.forges.github_actions import FAILED_CONCLUSIONS
from fusewatch.app.forges.protocol import ACCEPT_LABEL
from fusewatch.app.scaffold.files import write_new
from fusewatch.app.scaffold.github import workflow_files
from support.repositories import make_repository

ACTION = Path(__file__).parents[3] / "action.yml"
URL = "git+https://example.invalid/fusewatch@v1#subdirectory=tools"
each_source = pytest.mark.parametrize("source", [None, "example/fusewatch@v1", URL])


def parsed(source):
    """The measuring workflow and the posting one. Every value is text, so that `on` is not read as true."""
    return [yaml.load(text, yaml.BaseLoader) for text in workflow_files(source).values()][:2]


def steps_of(workflow):
    (job,) = workflow["jobs"].values()
    return job["steps"]


def inputs_of(workflow, action):
    (step,) = [step for step in steps_of(workflow) if step.get("uses", "").startswith(f"actions/{action}@")]
    return step["with"]


@each_source
def test_measuring_holds_no_credentials(source):
    measure, _ = parsed(source)
    assert list(measure["on"]) == ["pull_request", "merge_group"]
    assert measure["permissions"] == {"contents": "read"}
    assert inputs_of(measure, "checkout")["persist-credentials"] == "false"
    assert "secrets" not in str(measure) and "token" not in str(measure).lower()


@each_source
def test_posting_checks_out_nothing_and_loads_no_cache(source):
    _, comment = parsed(source)
    assert comment["permissions"] == {"actions": "read", "pull-requests": "write", "statuses": "write"}
    used = {step["uses"].partition("@")[0] for step in steps_of(comment) if "uses" in step}
    assert used <= {"example/fusewatch", "actions/setup-python", "actions/download-artifact"}
    assert not any("cache" in step.get("with", {}) for step in steps_of(comment))


@each_source
def test_no_expression_reaches_a_shell(source):
    scripts = [step["run"] for workflow in parsed(source) for step in steps_of(workflow) if "run" in step]
    assert scripts and not any("${{" in script for script in scripts)


def test_posting_reads_what_measuring_uploads():
    measure, comment = parsed(None)
    upload, download = inputs_of(measure, "upload-artifact"), inputs_of(comment, "download-artifact")
    assert comment["on"]["workflow_run"]["workflows"] == [measure["name"]]
    assert download["name"] == upload["name"]
    folder = download["path"].replace("${{ runner.temp }}", "$RUNNER_TEMP")
    assert f'"{folder}/{upload["path"]}"' in steps_of(comment)[-1]["run"]


def test_the_events_that_measure_are_those_that_cancel():
    measure, _ = parsed(None)
    condition = f"!github.event.label || github.event.label.name == '{ACCEPT_LABEL}'"
    assert {"labeled", "unlabeled"} <= set(measure["on"]["pull_request"]["types"])
    assert measure["jobs"]["measure"]["if"] == f"${{{{ {condition} }}}}"
    assert f"({condition}) && 'latest' || github.run_id" in measure["concurrency"]["group"]


def test_a_url_is_installed_by_the_steps_of_the_action():
    action = yaml.load(ACTION.read_text().replace("${{ github.action_path }}", URL), yaml.BaseLoader)
    steps = action["runs"]["steps"]
    for workflow in parsed(URL):
        assert steps_of(workflow)[: len(steps)] == steps


@pytest.mark.integration
@each_source
def test_actionlint_passes(tmp_path, source):
    # Without shellcheck, actionlint silently leaves the scripts unchecked.
    assert shutil.which("actionlint") and shutil.which("shellcheck"), "Put both tools on the PATH."
    user = "on: push\njobs:\n  try:\n    runs-on: ubuntu-latest\n    steps:\n      - uses: ./\n"
    make_repository(tmp_path, {"action.yml": ACTION.read_text(), ".github/workflows/user.yml": user})
    for path, text in workflow_files(source).items():
        write_new(tmp_path / path, text)
    done = subprocess.run(["actionlint", "-verbose"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "0 errors in 4 files" in done.stderr


def test_a_failed_measurement_is_posted_without_its_artifact():
    _, comment = parsed(None)
    assert json.dumps(["success", *FAILED_CONCLUSIONS]) in comment["jobs"]["comment"]["if"]
    download, post = steps_of(comment)[-2:]
    assert download["if"] == "github.event.workflow_run.conclusion == 'success'" and "if" not in post
