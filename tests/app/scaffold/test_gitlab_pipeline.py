"""The pipeline that `init` writes for GitLab, run job by job. gitlab-ci-local holds it to GitLab's schema."""

import json
import re
import zipfile
from datetime import UTC, datetime

import pytest

from fusewatch.app.forges.protocol import ACCEPT_LABEL
from fusewatch.app.scaffold.gitlab import PIPELINE, pipeline_files
from support.commands import FUSEWATCH, fusewatch, fusewatch_json
from support.gitlab_pipelines import PREINSTALLED, Pipelines
from support.gitlab_stand_in import FORK_ID, TOKEN, GitLabStandIn
from support.models import HEADER, busy_graph
from support.repositories import commit, git, make_repository

pytestmark = pytest.mark.integration

MEASURE, COMMENT = "fusewatch-measure", "fusewatch-comment"
NIGHTLY, SAVE, TRIAGE = "fusewatch-nightly", "fusewatch-save", "fusewatch-triage"
CONFIG = 'threshold = 25\nbudget = 2\nvariants = ["fused"]\n[[model]]\nsource = "net.onnxtxt"\n'
QUICK, SLOW = ({"net.onnxtxt": HEADER + busy_graph(products)} for products in (5, 60))


class Project(Pipelines):
    def __init__(self, gitlab, folder):
        super().__init__(gitlab, folder)
        self.gitlab, self.work = gitlab, make_repository(folder / "work")

    def set_up(self, source=None, pages=False, own_lines=PREINSTALLED):
        files = pipeline_files(source, pages)
        files[PIPELINE] += own_lines
        self.base = self.push(files | QUICK | {"fusewatch.toml": CONFIG}, "main")

    def push(self, files, branch):
        head = commit(self.work, files)
        git(self.work, "push", self.repository, f"HEAD:refs/heads/{branch}")
        return head

    def propose(self, files):
        self.gitlab.push(self.push(files, "feature"))
        self.for_merge_request(self.base)

    def passes(self, *jobs, **variables):
        for job in jobs:
            assert self.run(job, **variables), self.log

    def fails(self, job, words, **variables):
        assert not self.run(job, **variables), self.log
        # The log echoes the script too, after a `$`.
        assert re.search(rf"^{job} *> .*{words}", self.log, re.MULTILINE), self.log

    def history(self, *command):
        database = ["--db", self.work.parent / f"{len(self.gitlab.jobs)}.db"]
        fusewatch("history", "pull", "--must-exist", "--remote", self.repository, *database, cwd=self.work)
        return fusewatch_json(*command, *database, cwd=self.work, status=None)


@pytest.fixture
def project(tmp_path):
    with GitLabStandIn(tmp_path) as gitlab:
        yield Project(gitlab, tmp_path)


def test_a_merge_request_is_red_then_accepted_then_unmeasured(project):
    gitlab = project.gitlab
    # The user's own defaults must reach no job of ours.
    project.set_up(own_lines=PREINSTALLED + "default:\n  before_script: [exit 1]\n  after_script: [env]\n")
    project.propose(SLOW)
    assert project.jobs() == {MEASURE: "on_success", COMMENT: "always"}
    project.passes(MEASURE)
    result = json.loads(project.artifacts["fusewatch-result.json"])
    assert result["pull_request"]["url"] == gitlab.merge_request["web_url"]
    project.passes(COMMENT)
    [note] = gitlab.notes
    assert "Not recommended to merge" in note["body"] and TOKEN not in project.log
    gitlab.label(ACCEPT_LABEL)
    project.passes(COMMENT)
    assert "slower but accepted" in note["body"]
    project.propose({"fusewatch.toml": "not TOML"})
    project.fails(MEASURE, "fusewatch.toml")
    project.passes(COMMENT)
    assert gitlab.notes == [note] and "Could not measure" in note["body"]
    assert [status["status"] for status in gitlab.statuses] == ["success", "failed"]


def test_a_fork_has_no_job_with_the_token_and_is_gated_by_the_measuring_one(project):
    project.set_up()
    project.gitlab.merge_request["source_project_id"] = FORK_ID
    project.propose(SLOW)
    assert list(project.jobs()) == [MEASURE]
    project.fails(MEASURE, "Not recommended to merge")
    assert b"a fork's pipeline" in project.artifacts["fusewatch-result.md"] and not project.gitlab.writes


def test_nothing_is_built_while_every_job_gets_the_token(project):
    project.set_up()
    project.settings = {"FUSEWATCH_GITLAB_TOKEN": TOKEN}
    project.propose(SLOW)
    project.fails(MEASURE, "environment scope")
    project.for_main()
    project.fails(NIGHTLY, "environment scope")


def test_nothing_of_a_build_reaches_a_job_with_the_token(project):
    project.set_up(pages=True, own_lines="default:\n  cache: {paths: [built]}\n")
    project.for_main()
    jobs = project.configuration()
    assert {name for name, job in jobs.items() if "environment" in job} == {COMMENT, SAVE, TRIAGE}
    for job in map(jobs.get, (COMMENT, SAVE, TRIAGE)):
        assert job["variables"]["GIT_STRATEGY"] == "none" and not job.get("cache")
        assert not any(need["artifacts"] for need in job["needs"])


def test_a_job_installs_fusewatch_from_its_source(project, tmp_path):
    wheel, about = tmp_path / "fusewatch-0-py3-none-any.whl", "fusewatch-0.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("shim.py", f"import os, sys\ndef main(): os.execv({FUSEWATCH!r}, sys.argv)")
        archive.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: fusewatch\nVersion: 0\n")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{about}/entry_points.txt", "[console_scripts]\nfusewatch = shim:main\n")
        archive.writestr(f"{about}/RECORD", "")
    project.set_up(wheel.as_uri(), own_lines="")
    project.propose({})
    project.gitlab.job(MEASURE, "failed")
    project.fails(COMMENT, "Set the variable FUSEWATCH_SOURCE", FUSEWATCH_SOURCE="fusewatch")
    project.passes(COMMENT)
    assert "measuring job left no result" in project.log


def test_only_our_schedule_measures_a_night(project):
    project.set_up()
    for source, description in (("push", None), ("schedule", "Hourly deploy")):
        project.for_main(source, description)
        assert project.jobs() == {}
    project.for_main()
    assert project.jobs() == {NIGHTLY: "on_success", SAVE: "always", TRIAGE: "manual"}


def test_nights_an_alert_and_its_triage_reach_the_branch_and_the_pages(project):
    project.set_up(pages=True)
    project.for_main()
    project.passes(NIGHTLY, SAVE)
    project.push(SLOW, "main")
    project.for_main()
    project.fails(NIGHTLY, "New in group")
    assert "imported cache" in project.log and f"Checking out {project.base[:12]}" not in project.log
    assert b"`fusewatch-triage`" in project.artifacts["fusewatch-summary.md"]
    project.passes(SAVE)
    [alert] = project.history("alerts", "list")["alerts"]
    project.fails(TRIAGE, "Run this job with the variable FUSEWATCH_ALERT")
    project.passes(TRIAGE, FUSEWATCH_ALERT=alert["id"], FUSEWATCH_NOTE="--db is; not a flag")
    [alert] = project.history("alerts", "list")["alerts"]
    assert (alert["state"], alert["note"]) == ("acknowledged", "--db is; not a flag")
    assert "fusewatch-site/index.html" in project.artifacts


def test_a_night_out_of_time_is_saved_and_a_lost_history_starts_afresh_only_when_told(project):
    project.set_up()
    hanging = '[variant.hanging]\ntransform = ["sh", "-c", "sleep 600", "{input}", "{output}"]\n'
    project.push({"fusewatch.toml": CONFIG.replace('"fused"', '"fused", "hanging"') + hanging}, "main")
    project.for_main()
    project.fails(NIGHTLY, "Stopped by SIGTERM", CI_JOB_TIMEOUT=30)
    project.passes(SAVE)
    assert project.history("report")["state"] == "interrupted"
    git(project.repository, "branch", "--delete", "--force", "fusewatch-history")
    project.push({"fusewatch.toml": CONFIG}, "main")
    project.for_main()
    project.fails(NIGHTLY, "FUSEWATCH_AFRESH with today's date", FUSEWATCH_AFRESH="2020-01-01")
    project.fails(SAVE, "fusewatch-pack.jsonl")
    project.passes(NIGHTLY, FUSEWATCH_AFRESH=f"{datetime.now(UTC):%F}")
