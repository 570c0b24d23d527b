"""Whole workflows, run by act for a private repository on Gitea."""

import shutil
from pathlib import Path

import pytest

from fusewatch.app.scaffold.github import workflow_files
from fusewatch.db import Database
from support.actions import NAME, SOURCE, actions_for
from support.commands import FUSEWATCH, fusewatch
from support.histories import with_an_alert
from support.models import HEADER, busy_graph
from support.postgres import postgres_server
from support.repositories import commit, git, make_repository

pytestmark = pytest.mark.integration

NIGHTLY = "fusewatch-nightly.yml"
SAVED = {"earlier": "success", "nightly": "success", "save": "success"}
CONFIG = (
    'variants = ["fused"]\nthreshold = 60\nbudget = 1\ngate = ["rate"]\n[[model]]\nsource = "net.onnxtxt"\n'
)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    files = {"fusewatch.toml": CONFIG, "net.onnxtxt": HEADER + busy_graph(10)}
    monkeypatch.chdir(folder := make_repository(tmp_path / "repository", files))
    write_workflows()
    return folder


@pytest.fixture
def actions(repository, tmp_path):
    with actions_for(repository, tmp_path / "actions") as running:
        yield running


def write_workflows():
    for path, text in workflow_files(SOURCE, pages=True).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def nights_on_the_branch(actions):
    """Oldest first."""
    path = actions.folder / f"pulled-{len(actions.runs)}.db"
    fusewatch("history", "pull", "--must-exist", "--remote", actions.address, "--db", path, cwd=".")
    with Database(path) as database:
        return [database.run(night.run) for night in reversed(database.latest_of_kind("nightly"))]


def pull_request(base, head, repository=NAME):
    about = {"number": 1, "base": {"sha": base}, "head": {"sha": head, "repo": {"full_name": repository}}}
    return {"action": "opened", "pull_request": about}


def test_the_released_workflows_history_is_taken_over_and_its_loss_is_noticed(repository, actions):
    shutil.copy(Path(__file__).with_name("released") / NIGHTLY, ".github/workflows")
    actions.install("gh", """echo '{"artifacts": []}'""")
    assert actions.run(NIGHTLY, "schedule") == {"nightly": "success"}, actions.log
    pinned = git(repository, "rev-parse", "HEAD")
    commit(repository, {}, "Upgrade the workflows")
    actions.push("main")
    write_workflows()
    assert actions.run(NIGHTLY, "schedule") == SAVED, actions.log
    assert [night.yardstick.commit for night in nights_on_the_branch(actions)] == [pinned, pinned]

    git(repository, "push", actions.address, ":fusewatch-history")
    assert actions.run(NIGHTLY, "schedule") == {"earlier": "success", "nightly": "failure"}
    assert "To start afresh" in actions.log and "Main Measure" not in actions.log
    assert actions.run(NIGHTLY, "workflow_dispatch", {"inputs": {"afresh": "true"}}) == SAVED, actions.log
    (night,) = nights_on_the_branch(actions)
    assert night.yardstick.commit != pinned


def test_a_night_that_runs_out_of_time_is_saved_and_then_resumed(repository, actions, tmp_path):
    wait = f"time.sleep(600 * os.path.exists('{tmp_path}/hang'))"
    hook = f"import os, shutil, time\ndef run(a, b):\n    {wait}\n    shutil.copy(a, b)\n"
    config = CONFIG.replace('"fused"', '"fused", "ours"') + '[variant.ours]\ntransform = "hook.py:run"\n'
    commit(repository, {"hook.py": hook, "fusewatch.toml": config})
    actions.push("main")
    (tmp_path / "hang").touch()
    path = Path(".github/workflows", NIGHTLY)
    path.write_text(path.read_text().replace("timeout-minutes: 330", "timeout-minutes: 1"))
    assert actions.run(NIGHTLY, "schedule") == SAVED | {"nightly": "failure"}, actions.log
    (cut,) = nights_on_the_branch(actions)
    assert cut.state == "interrupted"
    (tmp_path / "hang").unlink()
    write_workflows()
    assert actions.run(NIGHTLY, "schedule") == SAVED, actions.log
    (night,) = nights_on_the_branch(actions)
    assert (night.run, night.state, len(night.rows)) == (cut.run, "finished", 2)
    assert night.rows[: len(cut.rows)] == cut.rows


def test_earlier_commits_get_their_files_in_git_lfs(repository, actions):
    git(repository, "lfs", "install", "--local")
    tracked = {".gitattributes": "*.png filter=lfs -text\nnet.onnxtxt filter=lfs -text\n"}
    first = commit(repository, tracked | {"logo.png": "first", "net.onnxtxt": HEADER + busy_graph(11)})
    git(repository, "switch", "--create", "change")
    head = commit(repository, {"net.onnxtxt": HEADER + busy_graph(12), "logo.png": "proposed"})
    git(repository, "switch", "main")
    base = commit(
        repository, {"logo.png": "second", "fusewatch.toml": f'yardstick = "git:{first}"\n{CONFIG}'}
    )
    actions.push("main", "change")
    assert actions.run("fusewatch-measure.yml", "pull_request", pull_request(base, head)) == {
        "measure": "success"
    }, actions.log
    assert actions.run(NIGHTLY, "schedule") == SAVED, actions.log
    ((row,),) = [night.rows for night in nights_on_the_branch(actions)]
    assert row.old.commit == first and row.rate_old


def test_the_hubs_token_reaches_no_fork_and_its_models_no_public_cache(repository, actions, tmp_path):
    script = f'echo "$1:$HF_TOKEN" >> {tmp_path}/seen; mkdir -p "${{HF_HUB_CACHE:-.}}/model"'
    actions.install("fusewatch", f'{script}; touch fusewatch-result.json "$RUNNER_TEMP/fusewatch-pack.jsonl"')
    head, secrets = git(repository, "rev-parse", "HEAD"), {"HF_TOKEN": "synthetic"}
    for name, event in [
        ("pull_request", pull_request(head, head)),
        ("pull_request", pull_request(head, head, "stranger/project")),
        ("merge_group", {"merge_group": {"base_sha": head, "head_sha": head}}),
    ]:
        assert actions.run("fusewatch-measure.yml", name, event, secrets) == {"measure": "success"}, (
            actions.log
        )
    assert (tmp_path / "seen").read_text().split() == ["pr:synthetic", "pr:", "pr:"]
    for private in (False, True):
        assert actions.run(NIGHTLY, "schedule", {"repository": {"private": private}}, secrets) == SAVED, (
            actions.log
        )
        assert any(actions.folder.glob("caches/fusewatch-models-*")) == private
    assert {"nightly:synthetic", "history:"} <= set((tmp_path / "seen").read_text().split())


def test_an_enterprise_server_hands_the_result_to_the_posting_job(repository, actions, tmp_path):
    git(repository, "remote", "add", "origin", "https://github.corp.example/a/b")
    write_workflows()
    git(repository, "remote", "remove", "origin")
    script = (
        f'if [ "$1" = pr ]; then echo measured > fusewatch-result.json; else cp "$2" {tmp_path}/posted; fi'
    )
    actions.install("fusewatch", script)
    head = git(repository, "rev-parse", "HEAD")
    assert actions.run("fusewatch-measure.yml", "pull_request", pull_request(head, head)) == {
        "measure": "success"
    }
    ended = {"workflow_run": {"id": 1, "event": "pull_request", "conclusion": "success"}}
    assert actions.run("fusewatch-comment.yml", "workflow_run", ended) == {"comment": "success"}, actions.log
    assert (tmp_path / "posted").read_text() == "measured\n"


def test_with_postgresql_no_branch_is_made(repository, actions):
    actions.install("python", "true")
    actions.install("fusewatch", f'exec {FUSEWATCH} "$@"')
    with postgres_server() as server:
        secrets = {"FUSEWATCH_DB": server.create_database()}
        jobs = actions.run(NIGHTLY, "schedule", secrets=secrets)
        assert jobs == {"earlier": "success", "nightly": "success"}, actions.log
        with Database(secrets["FUSEWATCH_DB"]) as database:
            with_an_alert(database)
            triage = {"inputs": {"alert": database.alerts()[0].id, "triage": "dismiss"}}
            assert actions.run(NIGHTLY, "workflow_dispatch", triage, secrets) == {"triage": "success"}, (
                actions.log
            )
            assert (database.run_count(), database.alerts()[0].state) == (4, "dismissed")
    assert git(repository, "ls-remote", actions.address, "fusewatch-history") == ""


def test_the_pages_show_what_the_branch_holds(actions, tmp_path):
    with Database(tmp_path / "results.db") as database:
        with_an_alert(database)
    fusewatch("history", "push", "--remote", actions.address, "--db", "results.db", cwd=tmp_path)
    ended = {"workflow_run": {"conclusion": "failure"}}
    assert actions.run("fusewatch-pages.yml", "workflow_run", ended) == {"pages": "success"}, actions.log
    assert any("resnet" in page.read_text() for page in (actions.folder / "site").rglob("*.html"))
