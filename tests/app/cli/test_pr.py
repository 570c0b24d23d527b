import json

import pytest

from fusewatch.app.cli.jobs import pr
from fusewatch.app.forges.github_actions import Event
from fusewatch.db.document import PullRequest
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.pull_requests.plan import Proposal
from support.commands import fusewatch
from support.models import HEADER, busy_graph
from support.posting import pull_result, slower_row
from support.repositories import commit, git, make_repository

ACCEPT = {"name": "fusewatch-accept"}
PAGE = "https://forge.example/acme/compiler/pull/7"


@pytest.mark.integration
def test_in_actions_it_measures_the_events_commits_and_honours_a_fresh_label(tmp_path):
    files = {"net.onnxtxt": HEADER + busy_graph(10), "fusewatch.toml": '[[model]]\nsource = "net.onnxtxt"'}
    folder = make_repository(tmp_path / "repository", files)
    fork_point = git(folder, "rev-parse", "HEAD")
    git(folder, "switch", "--create", "change")
    head = commit(folder, {"net.onnxtxt": HEADER + busy_graph(60)})
    git(folder, "switch", "main")
    tip = commit(folder, {"net.onnxtxt": HEADER + busy_graph(200)})
    pull_request = {"number": 7, "base": {"sha": tip}, "head": {"sha": head}, "labels": [ACCEPT]}
    pull_request["html_url"] = PAGE
    event, summary = tmp_path / "event.json", tmp_path / "summary.md"
    event.write_text(json.dumps({"action": "labeled", "label": ACCEPT, "pull_request": pull_request}))
    actions = {
        "GITHUB_EVENT_NAME": "pull_request",
        "GITHUB_EVENT_PATH": event,
        "GITHUB_STEP_SUMMARY": summary,
    }
    done = fusewatch("pr", cwd=folder, env=actions)
    result = json.loads((folder / "fusewatch-result.json").read_text())
    assert result["pull_request"] == {"number": 7, "base": fork_point, "head": head, "url": PAGE}
    assert (result["verdict"], result["rows"][0]["speed"], result["rows"][0]["accepted"]) == (
        "check",
        "slower",
        True,
    )
    for markdown in (done.stdout, summary.read_text(), (folder / "fusewatch-result.md").read_text()):
        assert "Check results before merge" in markdown
        assert "MatMul 10 → 60" in markdown


@pytest.mark.parametrize(
    ("payload", "accepts"),
    [
        ({"action": "labeled", "label": ACCEPT}, True),
        ({"action": "opened"}, True),
        ({"action": "synchronize"}, False),
        ({"action": "labeled", "label": {"name": "docs"}}, False),
    ],
)
def test_a_label_holds_only_for_the_head_that_it_came_with(payload, accepts):
    assert Event("pull_request", payload | {"pull_request": {"labels": [ACCEPT]}}).accepts_its_head is accepts


@pytest.mark.parametrize(
    ("url", "is_kept"),
    [
        (PAGE, True),
        ("http://[::1]:3000/acme/compiler/-/merge_requests/7", True),
        ("javascript:alert(1)//https://forge.example", False),
        ("//forge.example/pull/7", False),
        ("https://forge.example@elsewhere.example/", False),
        (f"{PAGE}\n", False),
        (f"{PAGE} x", False),
        (PAGE + "7" * 2000, False),
    ],
)
def test_a_pull_requests_page_is_a_web_address_or_none(url, is_kept):
    assert PullRequest.model_validate({"url": url}).url == (url if is_kept else None)


@pytest.mark.parametrize(
    ("flags", "event", "complaint"),
    [
        ({"base": "main"}, "pull_request_target", "pull_request_target"),
        ({}, "push", "--base"),
        ({"base": "main", "old": "current"}, "push", "both --old and --new"),
    ],
)
def test_refusals(monkeypatch, flags, event, complaint):
    monkeypatch.setenv("GITHUB_EVENT_NAME", event)
    with pytest.raises(InputError, match=complaint):
        pr(**flags)


def test_a_run_that_fails_leaves_neither_file_of_an_earlier_one(monkeypatch, tmp_path):
    def fail(*_):
        raise JobError("A side does not build.")

    monkeypatch.setattr("fusewatch.app.cli.jobs.measure", fail)
    files = [tmp_path / "result.json", tmp_path / "result.md"]
    for file in files:
        file.write_text("OK to merge")
    with pytest.raises(JobError):
        pr(base="main", output=files[0])
    assert not any(file.exists() for file in files)


@pytest.mark.parametrize(("accuracy", "reads_accepted"), [("passed", True), ("failed", False)])
def test_the_comment_accepts_what_the_posted_one_will(monkeypatch, tmp_path, accuracy, reads_accepted):
    measured = pull_result(slower_row(accepted=True, accuracy=accuracy))
    monkeypatch.setattr("fusewatch.app.cli.jobs.measure", lambda *_: measured)
    monkeypatch.setattr("fusewatch.app.cli.jobs._proposal", lambda *_: Proposal("a", "b", 7, True))
    pr(output=tmp_path / "result.json", fail_on="never")
    assert ("slower but accepted" in (tmp_path / "result.md").read_text()) == reads_accepted
    assert json.loads((tmp_path / "result.json").read_text())["rows"][0]["accepted"]
