import pytest

from fusewatch.db.document import PullRequest
from fusewatch.db.errors import InputError
from support.posting import BASE, FIRST, SECOND, pull_result, slower_row
from support.runs import make_result, make_row, make_run

FORKED = "f0" * 20


@pytest.fixture
def fork(github, set_event):
    """A workflow_run event for pull request 8, which comes from a fork."""
    github.open_pull(8, FORKED, repository="visitor/compiler")
    head = {
        "head_sha": FORKED,
        "head_branch": "feature",
        "head_repository": {"full_name": "visitor/compiler"},
    }
    set_event("workflow_run", {"workflow_run": head | {"pull_requests": []}})


def test_event_decides_whatever_the_file_claims(github, post, fork):
    github.open_pull(9, FORKED, repository="visitor/other")
    post(pull_result(make_row(new=make_result(commit=FIRST)), commit_title="Of another commit"))
    [comment], [status] = github.comments, github.statuses
    assert (comment["number"], status["sha"]) == (8, FORKED)
    shown = comment["body"].partition("\n")[2]
    assert FORKED[:10] in shown
    assert FIRST[:10] not in shown and "Of another commit" not in shown


def test_number_must_match_the_event(github, post, fork):
    github.open_pull(9, FORKED, repository="visitor/compiler", branch="other")
    for number in (7, 9):
        with pytest.raises(InputError, match=f"--pr {number} is not"):
            post(pull_result(), number)
    assert not github.writes
    post(pull_result(), 8)
    assert github.comments[0]["number"] == 8


def test_two_pull_requests_of_one_branch_need_a_number(github, post, fork):
    github.open_pull(9, FORKED, repository="visitor/compiler")
    with pytest.raises(InputError, match="8, 9"):
        post(pull_result())


@pytest.mark.parametrize("number", [None, 8])
def test_outdated_workflow_run_cannot_claim_the_new_head(github, post, fork, caplog, number):
    github.push(8, SECOND)
    post(pull_result(head=SECOND), number)
    assert not github.writes and "outdated" in caplog.text


def test_closed_pull_request_gets_nothing(github, post, fork, caplog):
    github.pulls[8]["state"] = "closed"
    post(pull_result())
    assert not github.writes and "No open pull request" in caplog.text


def test_workflow_run_without_its_head_never_falls_back_on_the_file(github, post, set_event):
    set_event("workflow_run", {"workflow_run": {"head_sha": FIRST, "head_repository": None}})
    with pytest.raises(InputError, match="head repository"):
        post(pull_result(), 7)
    assert not github.requests


def test_outdated_result_leaves_the_comment_alone(github, post, caplog):
    github.push(7, SECOND)
    post(pull_result(head=SECOND))
    github.requests.clear()
    post(pull_result(slower_row()))
    assert not github.writes and "outdated" in caplog.text


@pytest.mark.parametrize("method", ["POST", "PATCH"])
def test_result_that_became_outdated_while_waiting_is_dropped(github, post, method):
    if method == "PATCH":
        post(pull_result(slower_row()))
    github.fail(f"{method} .*comments", 429)
    post(pull_result(), sleep=lambda _: github.push(7, SECOND))
    assert not any("OK to merge" in comment["body"] for comment in github.comments)


@pytest.mark.parametrize(
    ("commit", "posted"),
    [
        (SECOND, True),
        (SECOND[:7], True),
        (FIRST, False),
        (f"{FIRST}-dirty", False),
        (BASE, True),
        (None, True),
    ],
)
def test_other_documents_are_dated_by_the_new_side_s_commit(github, post, commit, posted):
    github.push(7, SECOND)
    post(make_run([make_row(new=make_result(commit=commit))]), 7)
    assert [status["sha"] for status in github.statuses] == [SECOND] * posted
    assert len(github.comments) == posted


def test_number_comes_from_a_pull_request_event(github, post, set_event):
    with pytest.raises(InputError, match="Give --pr"):
        post(make_run())
    set_event("pull_request", {"pull_request": {"number": 7}})
    post(make_run())
    assert github.comments[0]["number"] == 7


def test_head_must_be_a_hash(github, post):
    with pytest.raises(InputError, match="no commit hash"):
        post(make_run(pull_request=PullRequest(number=7, head="../../x")))
