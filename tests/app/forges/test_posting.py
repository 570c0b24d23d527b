import pytest

from fusewatch.app.forges.comment_text import render_comment
from fusewatch.app.forges.jobs import MAX_SUMMARY_BYTES, current_job, write_summary
from fusewatch.db.errors import InputError, JobError
from support.commands import fusewatch
from support.github_stand_in import TOKEN
from support.posting import pull_result, slower_row
from support.runs import make_result, make_row


def test_command_ends_with_0_whatever_the_verdict(github, tmp_path):
    (tmp_path / "result.json").write_text(pull_result(slower_row()).model_dump_json())
    dashboard = {"FUSEWATCH_DASHBOARD_URL": "https://me:hunter2@perf.example/watch"}
    done = fusewatch("comment", "result.json", "--pr", 7, cwd=tmp_path, env=dashboard)
    [comment], [status] = github.comments, github.statuses
    assert "(https://perf.example/watch/runs/synthetic-run)" in comment["body"]
    assert comment["html_url"] in done.stderr and comment["html_url"] == status["target_url"]
    assert not (tmp_path / "summary.md").exists()


def test_read_only_token_ends_with_3_and_keeps_the_result(github, tmp_path):
    github.permissions.clear()
    (tmp_path / "result.json").write_text(pull_result(slower_row()).model_dump_json())
    done = fusewatch("comment", "result.json", cwd=tmp_path, status=3)
    assert "`pull-requests: write`" in done.stderr and "`statuses: write`" in done.stderr
    assert "Not recommended to merge" in (tmp_path / "summary.md").read_text()
    assert len(github.writes) == 2


@pytest.mark.parametrize(("held", "lacked"), [("statuses", "pull-requests"), ("pull-requests", "statuses")])
def test_comment_and_status_do_not_depend_on_each_other(github, post, held, lacked):
    github.permissions = {held}
    with pytest.raises(JobError, match=f"`{lacked}: write`") as error:
        post(pull_result())
    assert f"{held}: write" not in str(error.value)
    assert (len(github.statuses), len(github.comments)) == ((1, 0) if held == "statuses" else (0, 1))


def test_check_is_a_success(github, post):
    post(pull_result(make_row(speed="unsure")))
    assert github.statuses[0]["state"] == "success"
    assert github.statuses[0]["description"].startswith("Check results")


def test_large_run_and_awkward_zoos_fit_the_limits(github, post):
    rows = [slower_row(case=f"case{number}", reasons=["Conv takes longer"]) for number in range(1000)]
    post(pull_result(*rows, zoo="🦓" + "z" * 300))
    post(pull_result(zoo="🦓" + "z" * 301))
    assert 60_000 < len(github.comments[0]["body"]) <= 65_536
    assert len({status["context"] for status in github.statuses}) == 2


def test_secrets_reach_no_comment_summary_or_log(github, post, tmp_path, caplog):
    leak = f"{TOKEN} https://me:hunter2@index.example/simple https://files.example/a.whl?sig=hunter2"
    row = slower_row(case=leak, reproduce=leak, reasons=[leak], new=make_result(failure=leak, log=leak))
    github.fail("POST .*statuses", 500, message=leak, times=5)
    with pytest.raises(JobError) as error:
        post(pull_result(row, notes=[leak], zoo=leak, commit_title=leak))
    summary = (tmp_path / "summary.md").read_text()
    for text in (github.comments[0]["body"], summary, caplog.text, str(error.value)):
        assert "index.example/simple" in text
        assert TOKEN not in text and "hunter2" not in text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GITHUB_TOKEN", ""),
        ("GITHUB_TOKEN", "hunter2\nmore"),
        ("GITHUB_REPOSITORY", "compiler"),
        ("GITHUB_REPOSITORY", "acme/.."),
        ("GITHUB_API_URL", "not an address"),
    ],
)
def test_wrong_setting_is_named(github, post, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name) as error:
        post(pull_result())
    assert "hunter2" not in str(error.value) and not github.requests


def test_wrong_token_is_not_retried(github, post, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "ghs_expired")
    with pytest.raises(JobError, match="GITHUB_TOKEN is wrong"):
        post(pull_result())
    assert len(github.requests) == 1


def test_dashboard_must_be_a_web_address(github, post):
    with pytest.raises(InputError, match="--dashboard"):
        post(pull_result(), dashboard_url="javascript:alert(1)")


def test_summary_is_appended_within_its_limit_of_bytes(tmp_path, monkeypatch):
    summary = tmp_path / "summary.md"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    summary.write_text(earlier := "x" * (MAX_SUMMARY_BYTES - 20_000))
    run = pull_result(*(slower_row(case=f"模型{number}") for number in range(300)))
    for _ in range(2):
        write_summary(current_job(), lambda room: render_comment(run, max_chars=room))
    assert summary.stat().st_size <= MAX_SUMMARY_BYTES
    assert summary.read_text().removeprefix(earlier).count("Not recommended to merge") == 1


def test_summary_that_cannot_be_written_fails_nothing(github, tmp_path, caplog):
    (tmp_path / "summary.md").mkdir()
    write_summary(current_job(), lambda _: "text")
    assert "cannot be written" in caplog.text


def test_a_dashboard_address_past_its_limit_is_refused_by_that_limit(post):
    with pytest.raises(InputError, match="at most 2,000 characters"):
        post(pull_result(), dashboard_url=f"https://example.invalid/{'a' * 2000}")
