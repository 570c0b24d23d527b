import time

import pytest

from fusewatch.db.errors import JobError
from support.github_stand_in import GitHubStandIn
from support.posting import pull_result

COMMENT, STATUS = "POST .*comments", "POST .*statuses"


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"status": 403, "headers": {"retry-after": 7}}, [7]),
        ({"status": 429, "headers": {"retry-after": 7, "x-ratelimit-remaining": 0}}, [7]),
        ({"status": 403, "message": "You have exceeded a secondary rate limit.", "times": 3}, [60, 120, 240]),
        ({"status": 429, "headers": {"retry-after": "soon"}}, [60]),
        ({"status": 503, "headers": {"retry-after": 9}}, [9]),
        ({"status": 502, "times": 4}, [1, 2, 4, 8]),
    ],
)
def test_waits_as_the_docs_say(github, post, waits, fault, expected):
    github.fail(COMMENT, **fault)
    post(pull_result())
    assert waits == expected and len(github.comments) == 1


@pytest.fixture
def primary_limit(github, monkeypatch):
    now = int(time.time())
    monkeypatch.setattr(time, "time", lambda: now)
    return lambda seconds: github.fail(
        "GET", 403, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": now + seconds}
    )


def test_waits_for_the_reset_of_the_primary_limit(post, waits, primary_limit):
    primary_limit(100)
    post(pull_result())
    assert waits == [101]


def test_gives_up_at_once_if_the_reset_is_far_off(post, waits, primary_limit):
    primary_limit(3000)
    with pytest.raises(JobError, match=r"a rate limit.*limit of 600 s"):
        post(pull_result())
    assert not waits


def test_attempts_are_bounded(github, post):
    github.fail("GET", 500, times=99)
    with pytest.raises(JobError, match="in 5 attempts: the forge answered 500"):
        post(pull_result())
    assert len(github.requests) == 5


@pytest.mark.parametrize("request_line", [COMMENT, STATUS])
@pytest.mark.parametrize("after_write", [False, True])
@pytest.mark.parametrize("status", [502, None], ids=["bad gateway", "time-out"])
def test_retry_never_posts_twice(github, post, monkeypatch, request_line, after_write, status):
    if status is None:
        monkeypatch.setattr("fusewatch.app.forges.github_client.TIMEOUT_S", 0.5)
    github.fail(request_line, status, after_write=after_write)
    post(pull_result())
    assert (len(github.comments), len(github.statuses)) == (1, 1)
    assert len(github.writes) == (2 if after_write else 3)


def test_comment_is_not_sent_again_while_its_fate_is_unknown(github, post):
    github.fail(COMMENT, 502, after_write=True)
    with pytest.raises(JobError, match="read the comments"):
        post(pull_result(), sleep=lambda _: github.fail("GET .*comments", 500))
    assert len(github.comments) == 1


def test_attempt_that_lands_late_is_tidied(github, post, monkeypatch):
    add = github.comment
    monkeypatch.setattr(github, "comment", lambda *fields: [add(*fields), add(*fields)][-1])
    post(pull_result())
    assert len(github.comments) == 1


def test_link_to_another_host_gives_only_its_page(github, post):
    for _ in range(100):
        github.comment(7, "A remark", "a-reviewer")
    with GitHubStandIn() as other:
        github.link_origin = other.origin
        post(pull_result())
        post(pull_result())
    assert not other.requests and len(github.comments) == 101


def test_redirect_to_another_host_is_not_followed(github, post):
    with GitHubStandIn() as other, pytest.raises(JobError, match="token goes only to"):
        github.fail(COMMENT, 307, {"Location": f"{other.url}/comments"})
        post(pull_result())
    assert not other.requests


@pytest.mark.parametrize("status", [301, 307])
def test_renamed_repository_is_followed(github, post, status):
    github.fail(COMMENT, status, {"Location": f"{github.url}/repositories/1/issues/7/comments"})
    post(pull_result())
    assert len(github.comments) == 1


def test_endless_redirects_end(github, post):
    github.fail("GET", 301, {"Location": f"{github.url}/user"}, times=99)
    with pytest.raises(JobError, match="without end"):
        post(pull_result())


def test_reply_of_something_else_points_at_the_address(github, post):
    github.fail("GET", 200)
    with pytest.raises(JobError, match="Check GITHUB_API_URL"):
        post(pull_result())
