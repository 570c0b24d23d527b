"""docs/guarding.md: from `init` to a comment on Gitea and a week of nights, by its own workflows."""

import re
import shutil
from pathlib import Path

import pytest

from support.actions import Actions
from support.commands import fusewatch, fusewatch_json
from support.gitea import gitea_server, wait_until
from support.repositories import commit, git, make_repository

pytestmark = pytest.mark.integration

EXAMPLE = Path(__file__).parents[3] / "examples/optimiser"
PASS = "tidy/__init__.py"
RIGHT = (EXAMPLE / PASS).read_text()
SLOW, WRONG = RIGHT.replace("== 0.5", "== [0.5]"), RIGHT.replace("== 0.5", "in (0.5, -0.5)")
AUTHOR, NAME = "author", "author/tidy"


@pytest.fixture
def repository(tmp_path):
    folder = make_repository(shutil.copytree(EXAMPLE, tmp_path / "tidy"))
    git(folder, "add", ".")
    commit(folder, {}, "Add the optimiser")
    fusewatch("init", "--transform", "tidy:optimise", "--source", "example/fusewatch@v1", cwd=folder)
    # A quarter of the rows, and a threshold that is far beyond any noise.
    config = (folder / "fusewatch.toml").read_text().replace('"fused", "ours"', '"ours"')
    config = config.replace("threshold = 3", "threshold = 30").replace("budget = 30", "budget = 2")
    config = config.replace('threads = [1, "all"]', "threads = 1")
    git(folder, "add", ".")
    commit(folder, {"fusewatch.toml": config}, "Guard it")
    return folder


def test_a_pull_request_that_loses_the_rewrite_gets_a_red_comment(repository, tmp_path):
    base = git(repository, "rev-parse", "HEAD")
    git(repository, "switch", "--create", "change")
    head = commit(repository, {PASS: SLOW})
    with gitea_server() as gitea:
        gitea.add_user(AUTHOR)
        forge = {
            "GITHUB_API_URL": gitea.api_url,
            "GITHUB_REPOSITORY": NAME,
            "GITHUB_TOKEN": gitea.add_user("bot"),
        }

        def call(method, path, **fields):
            return gitea.call(AUTHOR, method, f"/repos/{NAME}{path}", **fields)

        gitea.call(AUTHOR, "POST", "/user/repos", name="tidy", default_branch="main")
        call("PUT", "/collaborators/bot", permission="write")
        git(repository, "push", gitea.push_url(AUTHOR, NAME), "main", "change")
        wait_until(lambda: len(call("GET", "/branches") or []) == 2)
        pull = call("POST", "/pulls", base="main", head="change", title="Compare exponents as lists")

        actions = Actions(tmp_path / "actions", repository, forge)
        opened = {"action": "opened", "pull_request": pull}
        assert actions.run("fusewatch-measure.yml", "pull_request", opened) == 0, actions.log
        origin = {"head_sha": head, "head_branch": "change", "head_repository": {"full_name": NAME}}
        ended = {"workflow_run": origin | {"event": "pull_request", "conclusion": "success"}}
        assert actions.run("fusewatch-comment.yml", "workflow_run", ended) == 0, actions.log
        [comment] = call("GET", f"/issues/{pull['number']}/comments")
        [status] = call("GET", f"/commits/{head}/status")["statuses"]
    assert (status["context"], status["status"]) == ("fusewatch", "failure")
    assert "1 of 2 rows flagged (1 slower)" in status["description"]
    assert "Sqrt 1 → 0" in comment["body"]
    assert f"fusewatch pr --base {base[:12]} --head {head[:12]} -k magnitude" in comment["body"]


def test_a_week_gives_two_alerts_whose_triage_lasts_and_then_their_recovery(repository, tmp_path):
    actions = Actions(tmp_path / "actions", repository, {"GITHUB_REPOSITORY": NAME, "GITHUB_TOKEN": "none"})
    changes, commits = {3: SLOW, 5: WRONG, 6: RIGHT}, {}
    for night in range(1, 8):
        if night in changes:
            commits[night] = commit(repository, {PASS: changes[night]}, f"Night {night}")
        assert actions.run("fusewatch-nightly.yml", "schedule", {}) == (night in (3, 5)), actions.log
        if night == 3:
            [alert] = re.findall(
                r"^- `(\w+)` magnitude, ours: rate .* \(open\)", actions.summary, re.MULTILINE
            )
            triage = {"inputs": {"alert": alert, "triage": "ack", "note": "--lists; $(not) run"}}
            assert actions.run("fusewatch-nightly.yml", "workflow_dispatch", triage) == 0, actions.log
        if night == 4:
            assert "No open alert" in actions.summary and "(acknowledged: " in actions.summary
    history = actions.artifact("fusewatch-history") / "results.db"
    alerts = fusewatch_json("alerts", "list", "--db", history, cwd=tmp_path)["alerts"]
    assert [(each["kind"], each["case"], each["commit"], each["state"], each["note"]) for each in alerts] == [
        ("tolerance", "norm", commits[5], "recovered", None),
        ("rate", "magnitude", commits[3], "recovered", "--lists; $(not) run"),
    ]
