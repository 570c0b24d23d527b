import pytest

from fusewatch.app.forges.github_actions import MAX_EVENT_BYTES, current_event
from fusewatch.app.forges.posting import post_result
from fusewatch.app.forges.protocol import ACCEPT_LABEL
from fusewatch.db.errors import InputError
from support.posting import SECOND, pull_result, slower_row

QUEUED, BRANCH = "9c" * 20, f"gh-readonly-queue/release/1/pr-7-{'b' * 40}"
PAGE = "https://forge.example/acme/compiler/actions/runs/1"


@pytest.fixture
def enqueue(github, set_event):
    def enqueue(conclusion="success"):
        github.commits["queue"] = [{"sha": QUEUED}]
        job = {"event": "merge_group", "head_sha": QUEUED, "head_branch": BRANCH, "html_url": PAGE}
        set_event(
            "workflow_run", {"workflow_run": job | {"id": 5, "workflow_id": 1, "conclusion": conclusion}}
        )

    return enqueue


def last_status(github):
    return [github.statuses[-1][key] for key in ("sha", "context", "state", "target_url")]


@pytest.mark.parametrize(("rows", "state"), [([], "success"), ([slower_row()], "failure")])
def test_the_queued_commit_gets_the_status_and_nobody_a_comment(github, post, enqueue, rows, state):
    enqueue()
    post(pull_result(*rows, head=QUEUED, zoo=None))
    assert last_status(github) == [QUEUED, "fusewatch", state, PAGE] and not github.comments


def test_the_queues_own_job_can_post(github, post, enqueue, set_event):
    enqueue()
    set_event("merge_group", {"merge_group": {"head_sha": QUEUED, "head_ref": f"refs/heads/{BRANCH}"}})
    post(pull_result(head=QUEUED, zoo=None))
    assert last_status(github) == [QUEUED, "fusewatch", "success", None]


@pytest.mark.parametrize(("pushed_again", "state"), [(False, "success"), (True, "failure")])
def test_the_label_holds_in_the_queue_for_the_head_that_it_accepted(
    github, post, enqueue, pushed_again, state
):
    github.label(7, ACCEPT_LABEL)
    post(pull_result(slower_row(accepted=True)))
    if pushed_again:
        github.push(7, SECOND)
    enqueue()
    post(pull_result(slower_row(accepted=True), head=QUEUED, zoo=None))
    assert last_status(github) == [QUEUED, "fusewatch", state, PAGE]


@pytest.mark.parametrize("conclusion", ["failure", "cancelled"])
def test_a_failed_job_ends_the_queues_wait(github, post, enqueue, tmp_path, conclusion):
    post(pull_result(zoo="quick"))
    enqueue(conclusion)
    post_result(tmp_path / "absent.json")
    assert last_status(github) == [QUEUED, "fusewatch/quick", "error", PAGE]
    assert "OK to merge" in github.comments[0]["body"]


def test_an_event_past_its_limit_is_refused(monkeypatch):
    monkeypatch.setenv("GITHUB_EVENT_PATH", "/dev/zero")
    with pytest.raises(InputError, match=f"limit of {MAX_EVENT_BYTES >> 20} MiB"):
        current_event()
