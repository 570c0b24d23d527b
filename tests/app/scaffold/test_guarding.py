"""docs/guarding.md: from `init` to a comment on Gitea and a week of nights, by its own workflows."""

import re
import shutil
from pathlib import Path

import pytest

from support.actions import NAME, SOURCE, actions_for
from support.commands import fusewatch, fusewatch_json
from support.repositories import commit, git, make_repository

pytestmark = pytest.mark.integration

EXAMPLE = Path(__file__).parents[3] / "examples/optimiser"
PASS = "tidy/__init__.py"
RIGHT = (EXAMPLE / PASS).read_text()
SLOW, WRONG = RIGHT.replace("== 0.5", "== [0.5]"), RIGHT.replace("== 0.5", "in (0.5, -0.5)")


@pytest.fixture
def repository(tmp_path):
    folder = make_repository(shutil.copytree(EXAMPLE, tmp_path / "tidy"))
    git(folder, "add", ".")
    commit(folder, {}, "Add the optimiser")
    fusewatch("init", "--transform", "tidy:optimise", "--source", SOURCE, cwd=folder)
    # A quarter of the rows, and a threshold that is far beyond any noise.
    config = (folder / "fusewatch.toml").read_text().replace('"fused", "ours"', '"ours"')
    config = config.replace("threshold = 3", "threshold = 30").replace("budget = 30", "budget = 2")
    config = config.replace('threads = [1, "all"]', "threads = 1")
    git(folder, "add", ".")
    commit(folder, {"fusewatch.toml": config}, "Guard it")
    return folder


@pytest.fixture
def actions(repository, tmp_path):
    with actions_for(repository, tmp_path / "actions") as running:
        yield running


def test_a_pull_request_that_loses_the_rewrite_gets_a_red_comment(repository, actions):
    base = git(repository, "rev-parse", "HEAD")
    git(repository, "switch", "--create", "change")
    head = commit(repository, {PASS: SLOW})
    actions.push("change")
    pull = actions.call("POST", "/pulls", base="main", head="change", title="Compare exponents as lists")
    opened = {"action": "opened", "pull_request": pull}
    assert actions.run("fusewatch-measure.yml", "pull_request", opened) == {"measure": "success"}, actions.log
    origin = {"id": 1, "head_sha": head, "head_branch": "change", "head_repository": {"full_name": NAME}}
    ended = {"workflow_run": origin | {"event": "pull_request", "conclusion": "success"}}
    assert actions.run("fusewatch-comment.yml", "workflow_run", ended) == {"comment": "success"}, actions.log
    [comment] = actions.call("GET", f"/issues/{pull['number']}/comments")
    [status] = actions.call("GET", f"/commits/{head}/status")["statuses"]
    assert (status["context"], status["status"]) == ("fusewatch", "failure")
    assert "1 of 2 rows flagged (1 slower)" in status["description"]
    assert "Sqrt 1 → 0" in comment["body"]
    assert f"fusewatch pr --base {base[:12]} --head {head[:12]} -k magnitude" in comment["body"]
    assert not (actions.folder / "caches").exists()


def test_a_week_gives_two_alerts_whose_triage_lasts_and_then_their_recovery(repository, actions, tmp_path):
    changes, commits = {3: SLOW, 5: WRONG, 6: RIGHT}, {}
    for night in range(1, 8):
        if night in changes:
            commits[night] = commit(repository, {PASS: changes[night]}, f"Night {night}")
            actions.push("main")
        measured = "failure" if night in (3, 5) else "success"
        jobs = actions.run("fusewatch-nightly.yml", "schedule")
        assert jobs == {"earlier": "success", "nightly": measured, "save": "success"}, actions.log
        if night == 3:
            [alert] = re.findall(
                r"^- `(\w+)` magnitude, ours: rate .* \(open\)", actions.summary, re.MULTILINE
            )
            triage = {"inputs": {"alert": alert, "triage": "ack", "note": "--lists; $(not) run"}}
            jobs = actions.run("fusewatch-nightly.yml", "workflow_dispatch", triage)
            assert jobs == {"triage": "success"}, actions.log
        if night == 4:
            assert "No open alert" in actions.summary and "(acknowledged: " in actions.summary
    fusewatch("history", "pull", "--remote", actions.address, cwd=tmp_path)
    alerts = fusewatch_json("alerts", "list", cwd=tmp_path)["alerts"]
    assert [(each["kind"], each["case"], each["commit"], each["state"], each["note"]) for each in alerts] == [
        ("tolerance", "norm", commits[5], "recovered", None),
        ("rate", "magnitude", commits[3], "recovered", "--lists; $(not) run"),
    ]
    # Two, if the week ends while this runs.
    assert len(list(actions.folder.glob("caches/fusewatch-builds-*"))) in (1, 2)
