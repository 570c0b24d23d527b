import pytest

from fusewatch.app.forges.posting import post_result
from fusewatch.db.errors import InputError
from support.github_stand_in import REPOSITORY
from support.posting import FIRST, SECOND, pull_result

LOG = "https://forge.example/acme/compiler/actions/runs/1"


def workflow_run(id, conclusion, head=FIRST, **fields):
    origin = {"head_sha": head, "head_branch": "feature", "head_repository": {"full_name": REPOSITORY}}
    return origin | {"id": id, "workflow_id": 1, "conclusion": conclusion, "html_url": LOG} | fields


@pytest.fixture
def job_ended(github, set_event, tmp_path):
    """Posts for a measuring job that left no file."""

    def job_ended(head, conclusion="failure", zoo=None):
        set_event("workflow_run", {"workflow_run": workflow_run(5, conclusion, head)})
        post_result(tmp_path / "absent.json", zoo=zoo)

    return job_ended


@pytest.mark.parametrize("conclusion", ["failure", "cancelled", "timed_out", "startup_failure"])
def test_the_status_is_an_error_that_links_to_the_log(github, job_ended, conclusion):
    job_ended(FIRST, conclusion)
    [status] = github.statuses
    assert (status["sha"], status["context"], status["state"]) == (FIRST, "fusewatch", "error")
    assert status["target_url"] == LOG and not github.comments


@pytest.mark.parametrize("zoo", [None, "quick", "z" * 300])
def test_an_earlier_commits_comment_gives_way_until_the_next_result(github, post, job_ended, zoo):
    post(pull_result(zoo=zoo))
    github.push(7, SECOND)
    job_ended(SECOND)
    [comment] = github.comments
    assert "Could not measure" in comment["body"] and f"({LOG})" in comment["body"]
    assert "OK to merge" not in comment["body"]
    post(pull_result(zoo=zoo, head=SECOND))
    assert github.comments == [comment] and "OK to merge" in comment["body"]
    assert [status["state"] for status in github.statuses] == ["success", "error", "success"]
    assert len({status["context"] for status in github.statuses}) == 1


def test_a_zoo_that_has_its_result_keeps_it(github, post, job_ended):
    post(pull_result(zoo="a"))
    post(pull_result(zoo="b"))
    github.push(7, SECOND)
    post(pull_result(zoo="a", head=SECOND))
    job_ended(SECOND)
    states = {status["context"]: status["state"] for status in github.statuses if status["sha"] == SECOND}
    assert states == {"fusewatch/a": "success", "fusewatch/b": "error"}
    assert ["OK to merge" in comment["body"] for comment in github.comments] == [True, False]


def test_a_first_failure_lands_on_the_status_of_the_zoo_that_is_named(github, post, job_ended):
    post(pull_result(zoo="other"))
    job_ended(FIRST, zoo="quick")
    post(pull_result(zoo="quick"))
    states = [(status["context"], status["state"]) for status in github.statuses[1:]]
    assert states == [("fusewatch/quick", "error"), ("fusewatch/quick", "success")]


@pytest.mark.parametrize("conclusion", ["failure", "cancelled"])
def test_the_end_of_an_outdated_heads_job_posts_nothing(github, job_ended, conclusion):
    github.push(7, SECOND)
    job_ended(FIRST, conclusion)
    assert not github.writes


@pytest.mark.parametrize(
    ("other", "is_replaced"),
    [
        (workflow_run(6, None), True),
        (workflow_run(6, "success"), True),
        (workflow_run(6, "cancelled"), True),
        (workflow_run(5, None), True),
        (workflow_run(5, "cancelled"), False),
        (workflow_run(4, "cancelled"), False),
        (workflow_run(6, "skipped"), False),
        (workflow_run(6, "action_required"), False),
        (workflow_run(6, None, head_branch="another"), False),
        (workflow_run(6, None, head_repository={"full_name": "visitor/compiler"}), False),
    ],
)
def test_a_cancelled_job_ends_the_wait_unless_a_later_run_will(github, job_ended, other, is_replaced):
    github.workflow_runs.append(other)
    job_ended(FIRST, "cancelled")
    described = ["Could not measure: the measuring job timed out or was cancelled"] * (not is_replaced)
    assert [status["description"] for status in github.statuses] == described


def test_a_cancelled_job_ends_the_wait_if_the_runs_cannot_be_listed(github, job_ended):
    github.fail("GET .*/actions/", 404)
    job_ended(FIRST, "cancelled")
    assert [status["state"] for status in github.statuses] == ["error"]


def test_a_job_that_succeeded_must_leave_its_file(job_ended):
    with pytest.raises(InputError, match="cannot be read"):
        job_ended(FIRST, "success")
