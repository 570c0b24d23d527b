import pytest

from fusewatch.app.forges.thread import Marker, read_marker, zoo_hash
from support.posting import FIRST, SECOND, pull_result, slower_row
from support.runs import make_row

RED = str(Marker(zoo_hash("synthetic"), FIRST, "regressed", "absent"))


def verdicts(github):
    return [read_marker(comment["body"]).verdict for comment in github.comments]


@pytest.mark.parametrize("login", ["github-actions[bot]", "our-app[bot]", "a-machine-user"])
def test_red_comment_turns_green_in_place(github, post, login):
    github.login = login
    post(pull_result(slower_row()))
    [red] = [dict(comment) for comment in github.comments]
    assert red["body"].startswith(RED) and "Not recommended to merge" in red["body"]
    github.push(7, SECOND)
    post(pull_result(head=SECOND))
    [green] = github.comments
    assert green["id"] == red["id"] and "OK to merge" in green["body"]
    assert [(each["sha"], each["state"]) for each in github.statuses] == [
        (FIRST, "failure"),
        (SECOND, "success"),
    ]


def test_actions_bot_is_assumed_where_there_is_no_graphql(github, post):
    github.fail("POST /api/graphql", 404, times=2)
    post(pull_result(slower_row()))
    post(pull_result())
    assert verdicts(github) == ["ok"]


@pytest.mark.parametrize(("speed", "verdict"), [("unsure", "check"), ("slower", "regressed")])
def test_worse_verdict_is_posted_afresh_before_the_old_comment_goes(github, post, speed, verdict):
    post(pull_result())
    old_id = github.comments[0]["id"]
    github.requests.clear()
    post(pull_result(make_row(speed=speed)))
    assert [line.split()[0] for line in github.writes] == ["POST", "DELETE", "POST"]
    assert verdicts(github) == [verdict] and github.comments[0]["id"] != old_id


def test_same_result_again_writes_no_comment(github, post):
    post(pull_result())
    github.requests.clear()
    post(pull_result())
    assert not [line for line in github.writes if "comments" in line]


def test_comment_that_could_not_be_deleted_is_tidied_next_time(github, post):
    post(pull_result())
    github.fail("DELETE", 500, times=5)
    post(pull_result(slower_row()))
    assert verdicts(github) == ["ok", "regressed"]
    newest = github.comments[-1]["id"]
    post(pull_result())
    assert [comment["id"] for comment in github.comments] == [newest]


def test_each_zoo_has_its_own_comment_and_status(github, post):
    for zoo in ("quick", "--> @all", None, "quick"):
        post(pull_result(zoo=zoo))
    assert verdicts(github) == ["ok"] * 3
    assert {each["context"] for each in github.statuses} == {
        "fusewatch/quick",
        "fusewatch/--> @all",
        "fusewatch",
    }


def test_comment_is_found_on_any_page(github, post):
    for number in range(250):
        github.comment(7, f"Remark {number}", "a-reviewer" if number else None)
    ours = github.comment(7, RED, github.login)
    post(pull_result())
    assert len(github.comments) == 251 and "OK to merge" in ours["body"]


@pytest.mark.parametrize(
    ("body", "login"),
    [
        (RED, "a-stranger"),
        (RED, "github-actions"),
        (RED, "other-app[bot]"),
        (f"> {RED}", "github-actions[bot]"),
        (f"Another workflow's report\n{RED}", "github-actions[bot]"),
    ],
)
def test_copied_marker_does_not_count(github, post, body, login):
    copy = github.comment(7, body, login)
    post(pull_result())
    assert len(github.comments) == 2 and copy["body"] == body


def test_marker_quoted_in_another_zoo_s_comment_does_not_count(github, post):
    post(pull_result(zoo="other", notes=[RED]))
    post(pull_result())
    assert len(github.comments) == 2


def test_comment_deleted_meanwhile_is_posted_again(github, post):
    post(pull_result(slower_row()))
    github.fail("PATCH", 502)
    post(pull_result(), sleep=lambda _: github.comments.clear())
    assert verdicts(github) == ["ok"]
