"""What the workflows promise, read from their text."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from fusewatch.app.forges.github_actions import FAILED_CONCLUSIONS
from fusewatch.app.forges.protocol import ACCEPT_LABEL
from fusewatch.app.scaffold.files import write_new
from fusewatch.app.scaffold.github import workflow_files
from support.repositories import commit, git, make_repository

ACTION = Path(__file__).parents[3] / "action.yml"
URL = "git+https://example.invalid/fusewatch@v1#subdirectory=tools"
each_source = pytest.mark.parametrize("source", [None, "example/fusewatch@v1", URL])


def parsed(source):
    """The measuring workflow and the posting one. Every value is text, so that `on` is not read as true."""
    return [yaml.load(text, yaml.BaseLoader) for text in workflow_files(source).values()][:2]


@pytest.fixture(autouse=True)
def _in_a_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(make_repository(tmp_path))


def jobs(source):
    """Those of all the workflows, each with the permissions that hold for it."""
    workflows = [yaml.load(text, yaml.BaseLoader) for text in workflow_files(source, pages=True).values()]
    return {
        name: {"permissions": workflow["permissions"]} | job
        for workflow in workflows
        for name, job in workflow["jobs"].items()
    }


def steps_of(workflow):
    (job,) = workflow["jobs"].values()
    return job["steps"]


def inputs_of(workflow, action):
    (step,) = [step for step in steps_of(workflow) if step.get("uses", "").startswith(f"actions/{action}@")]
    return step["with"]


@each_source
def test_a_pull_requests_code_runs_without_a_token_of_the_repository(source):
    measure, _ = parsed(source)
    assert list(measure["on"]) == ["pull_request", "merge_group"]
    assert measure["permissions"] == {"contents": "read"}
    assert inputs_of(measure, "checkout")["persist-credentials"] == "false"
    (step,) = [step for step in steps_of(measure) if "fusewatch pr" in step.get("run", "")]
    assert "github.token" not in str(step) and "env" not in measure
    assert re.findall(r"secrets\.(\w+)", str(measure)) == ["HF_TOKEN"]


@each_source
def test_a_job_that_may_write_checks_out_nothing_and_loads_no_cache(source):
    writers = {
        name: (written, job["steps"])
        for name, job in jobs(source).items()
        if (written := {right for right, level in job["permissions"].items() if level == "write"})
    }
    assert {name: written for name, (written, _) in writers.items()} == {
        "comment": {"pull-requests", "statuses"},
        "save": {"contents"},
        "triage": {"contents"},
        "pages": {"pages", "id-token"},
    }
    for step in (step for _, steps in writers.values() for step in steps):
        assert not re.search("checkout|cache", step.get("uses", ""))
        assert "setup-uv" not in step.get("uses", "") or step["with"]["enable-cache"] == "false"


@each_source
def test_no_expression_reaches_a_shell(source):
    scripts = [step["run"] for job in jobs(source).values() for step in job["steps"] if "run" in step]
    assert scripts and not any("${{" in script for script in scripts)


def test_every_job_ends_before_the_runner_would_cancel_it():
    for name, job in jobs(None).items():
        limited = next((step for step in job["steps"] if step.get("name") == "Measure"), job)
        assert int(limited["timeout-minutes"]) < 360, name


def test_pages_are_written_only_when_asked_for():
    assert set(workflow_files(None, pages=True)) - set(workflow_files(None)) == {
        Path(".github/workflows/fusewatch-pages.yml")
    }
    *_, nightly, pages = (
        yaml.load(text, yaml.BaseLoader) for text in workflow_files(None, pages=True).values()
    )
    assert pages["on"]["workflow_run"]["workflows"] == [nightly["name"]]


@pytest.mark.parametrize(
    ("origin", "version"),
    [
        ("https://github.com/a/b", "v6"),
        ("ssh://git@ssh.github.com:443/a/b.git", "v6"),
        ("git@github.com-work:a/b.git", "v6"),
        ("git@work:a/b.git", "v6"),
        ("https://corp.ghe.com/a/b", "v6"),
        ("git@github.corp.example:a/b.git", "v3"),
        ("https://github.company.example/a/b", "v3"),
    ],
)
def test_an_enterprise_server_gets_the_artifact_actions_that_it_runs(origin, version):
    git(".", "remote", "add", "origin", origin)
    assert set(re.findall(r"upload-artifact@(\w+)", str(workflow_files(None)))) == {version}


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
    assert [name for name, job in jobs(URL).items() if job["steps"][: len(steps)] != steps] == ["earlier"]


@pytest.mark.integration
@each_source
@pytest.mark.parametrize("host", ["github.com", "github.corp.example"])
def test_actionlint_passes(tmp_path, source, host):
    # Without shellcheck, actionlint silently leaves the scripts unchecked.
    assert shutil.which("actionlint") and shutil.which("shellcheck"), "Put both tools on the PATH."
    user = "on: push\njobs:\n  try:\n    runs-on: ubuntu-latest\n    steps:\n      - uses: ./\n"
    git(tmp_path, "remote", "add", "origin", f"https://{host}/a/b")
    commit(tmp_path, {"action.yml": ACTION.read_text(), ".github/workflows/user.yml": user})
    for path, text in workflow_files(source, pages=True).items():
        write_new(tmp_path / path, text)
    # It knows only github.com, where version 3 is gone.
    ignored = [] if host == "github.com" else ["-ignore", r'load-artifact@v3" action is too old']
    done = subprocess.run(["actionlint", "-verbose", *ignored], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "0 errors in 5 files" in done.stderr


def test_a_failed_measurement_is_posted_without_its_artifact():
    _, comment = parsed(None)
    assert json.dumps(["success", *FAILED_CONCLUSIONS]) in comment["jobs"]["comment"]["if"]
    download, post = steps_of(comment)[-2:]
    assert download["if"] == "github.event.workflow_run.conclusion == 'success'" and "if" not in post
