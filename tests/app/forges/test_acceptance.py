import pytest

from fusewatch.app.forges.protocol import ACCEPT_LABEL
from fusewatch.app.forges.thread import Marker, zoo_hash
from fusewatch.db.errors import JobError
from support.posting import FIRST, SECOND, pull_result, slower_row


def states(github):
    return [status["state"] for status in github.statuses]


def test_claim_without_the_label_accepts_nothing(github, post):
    post(pull_result(slower_row(accepted=True)))
    assert states(github) == ["failure"]


def test_claim_with_the_label_holds_for_later_results_of_that_head(github, post):
    github.label(7, ACCEPT_LABEL)
    post(pull_result(slower_row(accepted=True)))
    post(pull_result(slower_row()))
    assert states(github) == ["success", "success"]
    assert "Check results before merge" in github.comments[0]["body"]
    github.pulls[7]["labels"].clear()
    post(pull_result(slower_row(accepted=True)))
    assert states(github)[-1] == "failure"


def test_label_added_after_the_comment_accepts_in_every_zoo(github, post):
    post(pull_result(slower_row()))
    github.label(7, ACCEPT_LABEL)
    post(pull_result(slower_row(), zoo="other"))
    post(pull_result(slower_row()))
    assert states(github) == ["failure", "success", "success"]


def test_zoo_without_slower_rows_leaves_the_label_to_another(github, post):
    github.label(7, ACCEPT_LABEL)
    post(pull_result(zoo="other"))
    post(pull_result(slower_row(accepted=True)))
    assert states(github) == ["success", "success"]


@pytest.fixture
def left_over_label(github, post):
    github.label(7, ACCEPT_LABEL)
    post(pull_result(slower_row(accepted=True)))
    github.push(7, SECOND)
    github.statuses.clear()


def test_stale_label_is_removed_and_can_be_added_again(github, post, left_over_label):
    post(pull_result(slower_row(), head=SECOND))
    assert "is stale" in github.comments[0]["body"] and not github.pulls[7]["labels"]
    github.label(7, ACCEPT_LABEL)
    post(pull_result(slower_row(), head=SECOND))
    assert states(github) == ["failure", "success"]
    assert "is stale" not in github.comments[0]["body"]


def test_stale_label_goes_even_if_nothing_is_slower(github, post, left_over_label):
    post(pull_result(head=SECOND))
    assert not github.pulls[7]["labels"]


def test_stale_label_that_stays_is_stale_the_next_time_too(github, post, left_over_label):
    github.fail("DELETE .*labels", 403, times=2)
    post(pull_result(slower_row(), head=SECOND))
    post(pull_result(slower_row(), head=SECOND))
    assert states(github) == ["failure", "failure"]
    assert "remove it and add it again" in github.comments[0]["body"]


def test_stranger_s_marker_does_not_make_a_label_fresh(github, post):
    github.label(7, ACCEPT_LABEL)
    github.comment(7, str(Marker(zoo_hash("synthetic"), FIRST, "check", "accepted")), "a-stranger")
    post(pull_result(slower_row()))
    assert states(github) == ["failure"]


@pytest.mark.parametrize("fault", [{"accuracy": "failed"}, {"speed": "error", "accuracy": "error"}])
def test_wrong_results_are_never_accepted(github, post, fault):
    github.label(7, ACCEPT_LABEL)
    post(pull_result(slower_row(accepted=True, **fault)))
    assert states(github) == ["failure"]


def test_label_is_kept_while_the_thread_cannot_be_read(github, post):
    github.label(7, ACCEPT_LABEL)
    github.fail("GET .*comments", 500, times=5)
    with pytest.raises(JobError):
        post(pull_result(slower_row()))
    assert states(github) == ["failure"] and github.pulls[7]["labels"]
