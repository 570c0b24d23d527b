"""What the bot does on a merge request."""

import logging

import pytest

from fusewatch.app.forges.comment_text import render_comment
from fusewatch.app.forges.jobs import current_job
from fusewatch.app.forges.posting import post_result
from fusewatch.app.forges.protocol import ACCEPT_LABEL
from fusewatch.app.forges.thread import Marker, zoo_hash
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.pull_requests.plan import Proposal
from support.commands import fusewatch
from support.gitlab_stand_in import BOT, FORK_ID, JOB_TOKEN, PROJECT, SOMEONE, TOKEN, GitLabStandIn
from support.posting import BASE, FIRST, SECOND, pull_result, slower_row
from support.runs import make_result, make_row, make_run

MERGE, TARGET = "3c" * 20, "4d" * 20
NOTE, STATUS = "POST .*notes", "POST .*statuses"


@pytest.fixture
def gitlab(monkeypatch, caplog):
    """The stand-in, and the variables that somebody outside a pipeline would set."""
    monkeypatch.setattr(logging.getLogger("fusewatch"), "propagate", True)
    caplog.set_level(logging.INFO, "fusewatch")
    with GitLabStandIn() as stand_in:
        stand_in.push(FIRST)
        settings = {"CI_API_V4_URL": stand_in.url, "CI_PROJECT_ID": PROJECT, "FUSEWATCH_GITLAB_TOKEN": TOKEN}
        for name, value in (settings | {"no_proxy": "*"}).items():
            monkeypatch.setenv(name, value)
        yield stand_in


@pytest.fixture
def pipeline(gitlab, monkeypatch):
    """Starts a pipeline of the merge request, after a push if there is a `head`, and enters a job of it."""

    def pipeline(head=None, kind="detached"):
        if head:
            gitlab.push(head)
        merged = {} if kind == "detached" else {"merge": MERGE, "target": TARGET}
        for name, value in gitlab.start_merge_request_pipeline(BASE, kind, **merged).items():
            monkeypatch.setenv(name, value)
        return gitlab.pipelines[-1]["id"]

    return pipeline


def states(gitlab):
    return [status["status"] for status in gitlab.statuses]


@pytest.mark.parametrize(
    ("kind", "base", "head"),
    [("detached", BASE, FIRST), ("merged_result", BASE, FIRST), ("merge_train", TARGET, MERGE)],
)
def test_the_pipeline_names_what_to_measure(gitlab, pipeline, kind, base, head):
    pipeline(kind=kind)
    assert current_job().proposal() == Proposal(base, head, 7, False, gitlab.merge_request["web_url"])


def test_a_pipeline_for_a_repository_on_github_posts_there(github, post, monkeypatch):
    monkeypatch.setenv("GITLAB_CI", "true")
    post(pull_result())
    assert len(github.comments) == 1


def test_one_note_turns_green_in_place_and_worse_news_is_a_fresh_one(gitlab, pipeline, post):
    pipeline()
    post(pull_result(slower_row()))
    [red] = [dict(note) for note in gitlab.notes]
    assert (
        "Not recommended to merge" in red["body"] and "run the job `fusewatch-comment` again" in red["body"]
    )
    assert gitlab.statuses[0]["target_url"] == f"{gitlab.merge_request['web_url']}#note_{red['id']}"
    pipeline(SECOND)
    post(pull_result(head=SECOND))
    [green] = gitlab.notes
    assert green["id"] == red["id"] and "OK to merge" in green["body"]
    assert states(gitlab) == ["failed", "success"]
    post(pull_result(slower_row(), head=SECOND))
    assert [note["id"] > red["id"] for note in gitlab.notes] == [True]


@pytest.mark.parametrize("kind", ["detached", "merged_result"])
@pytest.mark.parametrize("is_inside", [True, False])
def test_the_status_joins_the_pipeline_that_gates(gitlab, pipeline, post, kind, is_inside, monkeypatch):
    id = pipeline(kind=kind)
    gitlab.start_pipeline(FIRST, "feature")
    if not is_inside:
        monkeypatch.delenv("CI_MERGE_REQUEST_IID")
    post(pull_result())
    assert [status["pipeline_id"] for status in gitlab.statuses] == [id] and len(gitlab.pipelines) == 2


@pytest.mark.parametrize("earlier", [None, "detached", "merged_result"])
def test_a_head_without_a_pipeline_gets_one_on_its_own_branch(gitlab, post, earlier):
    gitlab.merge_request["source_project_id"] = FORK_ID
    if earlier:
        gitlab.start_merge_request_pipeline(BASE, earlier, MERGE if earlier != "detached" else None, TARGET)
    gitlab.push(SECOND)
    post(pull_result(head=SECOND))
    assert [gitlab.pipelines[-1][key] for key in ("project_id", "sha", "ref")] == [FORK_ID, SECOND, "feature"]


@pytest.mark.parametrize("kind", ["detached", "merged_result"])
def test_an_outdated_pipeline_posts_nothing_whatever_its_file_claims(gitlab, pipeline, post, kind, caplog):
    pipeline(kind=kind)
    gitlab.push(SECOND)
    post(pull_result(head=SECOND))
    assert not gitlab.writes and "outdated" in caplog.text


def test_any_other_result_is_dated_by_its_commit(gitlab, post):
    gitlab.push(SECOND)
    for commit, notes in ((FIRST, 0), (SECOND, 1)):
        post(make_run([make_row(new=make_result(commit=commit))]), 7)
        assert len(gitlab.notes) == notes


def test_a_pipeline_posts_only_on_its_own_merge_request(gitlab, pipeline, post):
    pipeline()
    with pytest.raises(InputError, match="--pr 8 is not"):
        post(pull_result(), 8)


def test_the_note_is_found_past_short_pages_and_foreign_links_and_no_copy_counts(gitlab, post):
    marker = str(Marker(zoo_hash("synthetic"), FIRST, "regressed", "absent"))
    for number in range(250):
        gitlab.note(marker, SOMEONE, hidden=number < 120)
    ours = gitlab.note(marker, BOT)
    with GitLabStandIn() as other:
        gitlab.link_origin = other.origin
        post(pull_result())
    assert len(gitlab.notes) == 251 and "OK to merge" in ours["body"] and not other.requests


@pytest.mark.parametrize("is_an_edit", [False, True])
def test_no_text_of_a_result_is_a_quick_action(gitlab, post, is_an_edit):
    text = "/merge\n```\n/approve\n````\r/close\n/usr/lib/libm.so: no such file"
    side = make_result(failure=text, log=text)
    if is_an_edit:
        post(pull_result(slower_row()))
    post(pull_result(slower_row(case=text, new=side, workaround=text, reproduce=text), notes=[text]))
    assert "/usr/lib/libm.so" in gitlab.notes[0]["body"] and gitlab.quick_actions == []


def test_a_large_run_an_awkward_zoo_and_a_long_link_fit(gitlab, post):
    gitlab.merge_request["web_url"] += "x" * 255
    post(pull_result(*(slower_row(case=f"case{number}") for number in range(1000)), zoo="z" * 300))
    assert len(gitlab.notes) == 1 and [status["target_url"] for status in gitlab.statuses] == [None]


def test_a_label_and_a_second_attempt_at_the_job_accept_this_head_only(gitlab, pipeline, post):
    pipeline()
    post(pull_result(slower_row()))
    gitlab.label(ACCEPT_LABEL)
    post(pull_result(slower_row()))
    assert states(gitlab) == ["success"] and "slower but accepted" in gitlab.notes[0]["body"]
    pipeline(SECOND)
    post(pull_result(slower_row(accepted=True), head=SECOND))
    assert states(gitlab) == ["success", "failed"]
    assert "is stale" in gitlab.notes[0]["body"] and gitlab.merge_request["labels"] == []


@pytest.mark.parametrize(
    ("story", "state"),
    [
        ([ACCEPT_LABEL], "success"),
        ([SECOND, ACCEPT_LABEL], "success"),
        ([SECOND, ACCEPT_LABEL, SECOND], "success"),
        ([ACCEPT_LABEL, SECOND], "failed"),
        ([ACCEPT_LABEL, SECOND, "docs"], "failed"),
        ([SECOND, ACCEPT_LABEL, FIRST], "failed"),
    ],
)
def test_a_label_before_any_note_counts_if_it_came_after_the_push(gitlab, pipeline, post, story, state):
    for event in story:
        (gitlab.push if event in (FIRST, SECOND) else gitlab.label)(event)
    pipeline()
    post(pull_result(slower_row()))
    assert states(gitlab) == [state]


@pytest.mark.parametrize(("is_labelled", "state"), [(True, "success"), (False, "failed")])
def test_a_merge_train_gets_a_status_and_no_note(gitlab, pipeline, post, is_labelled, state):
    pipeline()
    if is_labelled:
        gitlab.label(ACCEPT_LABEL)
    post(pull_result(slower_row()))
    id, before = pipeline(kind="merge_train"), dict(gitlab.notes[0])
    post(pull_result(slower_row(case="other"), head=MERGE))
    assert [gitlab.statuses[-1][key] for key in ("pipeline_id", "status")] == [id, state]
    assert gitlab.notes == [before]


@pytest.mark.parametrize(("ending", "words"), [("failed", "failed"), ("canceled", "was cancelled")])
def test_a_failed_job_takes_the_earlier_results_place_until_it_is_run_again(
    gitlab, pipeline, post, tmp_path, ending, words
):
    pipeline()
    post(pull_result(zoo="quick"))
    pipeline(SECOND)
    job = gitlab.job("fusewatch-measure", ending)
    gitlab.job("lint", "failed")
    post_result(tmp_path / "absent.json")
    [note], status = gitlab.notes, gitlab.statuses[-1]
    assert "Could not measure" in note["body"] and words in note["body"] and job["web_url"] in note["body"]
    assert (status["name"], status["status"], status["target_url"]) == (
        "fusewatch/quick",
        "failed",
        job["web_url"],
    )
    post(pull_result(zoo="quick", head=SECOND))
    assert states(gitlab) == ["success", "success"] and "OK to merge" in note["body"]


def test_a_job_that_succeeded_must_leave_its_file(gitlab, pipeline, tmp_path):
    pipeline()
    gitlab.job("fusewatch-measure", "success")
    gitlab.job("lint", "failed")
    with pytest.raises(InputError, match="cannot be read"):
        post_result(tmp_path / "absent.json")
    assert not gitlab.writes


def test_a_fork_is_not_told_to_add_a_label_that_it_cannot_use(gitlab, pipeline):
    gitlab.merge_request["source_project_id"] = FORK_ID
    pipeline()
    steps = current_job().next_steps
    assert ACCEPT_LABEL not in render_comment(pull_result(slower_row()), max_chars=9000, steps=steps)


def test_artifact_fetches_one_file_or_leaves_none(gitlab, pipeline, tmp_path):
    pipeline()
    gitlab.job("measure", "success", {"out/a #1.json": b"result", "other": b""})
    for number in range(150):
        gitlab.job(f"test {number}", "success")
    (tmp_path / "planted.json").write_text("of the checkout")
    fusewatch("artifact", "measure", "out/a #1.json", cwd=tmp_path)
    assert "left no planted.json" in fusewatch("artifact", "measure", "planted.json", cwd=tmp_path).stderr
    assert [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()] == [b"result"]
    assert "no job named 'typo'" in fusewatch("artifact", "typo", "a", cwd=tmp_path, status=2).stderr
    assert "own folder" in fusewatch("artifact", "measure", "../a", cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"status": 429, "headers": {"Retry-After": 7}}, [7]),
        ({"status": 429, "headers": {"RateLimit-Remaining": 0}}, [1]),
        ({"status": 429, "times": 2}, [60, 120]),
        ({"status": 409}, [1]),
        ({"status": 502, "times": 4}, [1, 2, 4, 8]),
    ],
)
def test_waits_as_the_docs_say(gitlab, post, waits, fault, expected):
    gitlab.fail(STATUS, **fault)
    post(pull_result())
    assert waits == expected and states(gitlab) == ["success"]


@pytest.mark.parametrize("request_line", [NOTE, STATUS])
@pytest.mark.parametrize("after_write", [False, True])
@pytest.mark.parametrize("status", [502, None], ids=["bad gateway", "time-out"])
def test_a_retry_never_posts_twice(gitlab, post, monkeypatch, request_line, after_write, status):
    if status is None:
        monkeypatch.setattr("fusewatch.app.forges.gitlab_client.TIMEOUT_S", 0.5)
    gitlab.fail(request_line, status, after_write=after_write)
    post(pull_result())
    assert (len(gitlab.notes), len(gitlab.statuses)) == (1, 1)


def test_a_note_that_was_deleted_meanwhile_is_posted_again(gitlab, post):
    post(pull_result(slower_row()))
    gitlab.fail("PUT", 502)
    post(pull_result(), sleep=lambda _: gitlab.notes.clear())
    assert ["OK to merge" in note["body"] for note in gitlab.notes] == [True]


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"status": 429, "headers": {"Retry-After": 3600}}, "limit of 600 s"),
        ({"status": 500, "times": 99, "message": TOKEN}, r"in 5 attempts.*\[hidden\]"),
        ({"status": 302, "headers": {"Location": "/users/sign_in"}}, "token goes only to"),
        ({"status": 200}, "Check CI_API_V4_URL"),
        ({"status": 200, "headers": {"Content-Type": "text/html"}}, "Check CI_API_V4_URL"),
    ],
)
@pytest.mark.parametrize("request_line", ["GET .*/7$", "GET .*user", "GET .*notes"])
def test_a_lasting_fault_is_named(gitlab, post, fault, complaint, request_line):
    gitlab.fail(request_line, **fault)
    with pytest.raises(JobError, match=complaint):
        post(pull_result())


def test_a_token_that_cannot_write_is_told_what_it_needs(gitlab, post, monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEWATCH_SUMMARY", str(tmp_path / "summary.md"))
    gitlab.scopes = {"read_api"}
    with pytest.raises(JobError, match=r"insufficient_scope.*the scope `api` and the role Developer"):
        post(pull_result(notes=[TOKEN]))
    assert "[hidden]" in (tmp_path / "summary.md").read_text()
    monkeypatch.setenv("FUSEWATCH_GITLAB_TOKEN", JOB_TOKEN)
    with pytest.raises(JobError, match="A job's own token will not do"):
        post(pull_result())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FUSEWATCH_GITLAB_TOKEN", ""),
        ("CI_API_V4_URL", ""),
        ("CI_API_V4_URL", "https://gitlab.invalid"),
        ("CI_PROJECT_ID", ""),
        ("CI_MERGE_REQUEST_IID", "seven"),
        ("CI_COMMIT_SHA", "../.."),
    ],
)
def test_a_wrong_setting_is_named(gitlab, pipeline, post, monkeypatch, name, value):
    pipeline()
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name):
        post(pull_result())
    assert not gitlab.writes
