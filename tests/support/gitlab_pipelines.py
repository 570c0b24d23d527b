"""Runs a project's pipelines with gitlab-ci-local's shell executor, against the stand-in for GitLab."""

import json
import os
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import yaml

from support.commands import FUSEWATCH
from support.gitlab_stand_in import JOB_TOKEN, PROJECT, TOKEN
from support.repositories import git

GITLAB_CI_LOCAL = Path(__file__).parents[2] / "build/tools/node_modules/.bin/gitlab-ci-local"
# For the end of .gitlab-ci.yml. It is how a user whose image has Fusewatch spares the jobs its install.
PREINSTALLED = f"""
.fusewatch-install:
  script:
    - export PATH="{Path(FUSEWATCH).parent}:$PATH"
"""


class Pipelines:
    """Each job starts with only its commit and its cache. The stand-in gets its status and artifacts."""

    def __init__(self, gitlab, folder):
        assert GITLAB_CI_LOCAL.exists() and shutil.which("rsync"), "Install the tools, as .ci/run does."
        self._gitlab, self._folder, self._clone = gitlab, folder, folder / "clone"
        self.repository = folder / f"{PROJECT}.git"
        git(folder, "init", "--bare", "--initial-branch=main", self.repository)
        # The project's CI/CD variables, in the form of gitlab-ci-local's file for them.
        self.settings = {"FUSEWATCH_GITLAB_TOKEN": {"values": {"fusewatch/*": TOKEN}}}
        self.variables, self.log = {}, ""

    def for_merge_request(self, base):
        self.variables = self._gitlab.start_merge_request_pipeline(base) | {"CI_COMMIT_BRANCH": ""}

    def for_main(self, source="schedule", description="Fusewatch"):
        self.variables = self._gitlab.start_pipeline(git(self.repository, "rev-parse", "main"), "main")
        self.variables |= {"CI_PIPELINE_SOURCE": source, "CI_COMMIT_BRANCH": "main"}
        if source == "schedule":
            self.variables["CI_PIPELINE_SCHEDULE_DESCRIPTION"] = description

    def jobs(self):
        """Maps each job of the pipeline to when it runs."""
        done = self._call("--list-json")
        assert done.returncode == 0, done.stdout + done.stderr
        return {job["name"]: job["when"] for job in json.loads(done.stdout) if job["when"] != "never"}

    def configuration(self):
        """The pipeline with its includes, defaults and `extends` worked in."""
        done = self._call("--preview")
        assert done.returncode == 0, done.stdout + done.stderr
        return yaml.safe_load(done.stdout)

    def run(self, job, **variables):
        """Returns whether the job succeeded."""
        # For a job with an image it would be under /builds, even with the shell executor.
        folder = self._clone / ".gitlab-ci-local/builds" / job
        done = self._call(job, "--manual", job, CI_PROJECT_DIR=folder, **variables)
        self.log = done.stdout + done.stderr
        # The exit status is 0 for a job that may fail.
        succeeded = f" PASS  {job}" in self.log
        kept = self._clone / ".gitlab-ci-local/artifacts" / job
        self.artifacts = {
            str(file.relative_to(kept)): file.read_bytes() for file in kept.rglob("*") if file.is_file()
        }
        self._gitlab.job(job, "success" if succeeded else "failed", self.artifacts)
        return succeeded

    def _call(self, *arguments, **variables):
        remote = f"{self._gitlab.project_url}.git".replace("://", f"://gitlab-ci-token:{JOB_TOKEN}@")
        if not self._clone.exists():
            git(self._folder, "clone", self.repository, self._clone)
            git(self._clone, "remote", "set-url", "origin", remote)
        git(self._clone, "fetch", self.repository, self.variables["CI_COMMIT_SHA"])
        git(self._clone, "checkout", "--detach", self.variables["CI_COMMIT_SHA"])
        for name in ("artifacts", "builds"):
            shutil.rmtree(self._clone / ".gitlab-ci-local" / name, ignore_errors=True)
        (self._clone / ".gitlab-ci-local-variables.yml").write_text(json.dumps(self.settings))
        usual = {
            "CI_PROJECT_URL": self._gitlab.project_url,
            "CI_REPOSITORY_URL": remote,
            "CI_DEFAULT_BRANCH": "main",
            "CI_JOB_TIMEOUT": 3600,
            "CI_JOB_STARTED_AT": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        }
        given = usual | self.variables | variables
        flags = ["--force-shell-executor", "--shell-isolation", "--no-artifacts-to-source", "--no-color"]
        flags += [word for name, value in given.items() for word in ("--variable", f"{name}={value}")]
        return subprocess.run(
            [GITLAB_CI_LOCAL, *arguments, "--home", self._folder, *flags],
            cwd=self._clone,
            env=os.environ | {"no_proxy": "127.0.0.1", "GCL_IGNORE_PREDEFINED_VARS": ",".join(given)},
            capture_output=True,
            text=True,
            timeout=600,
        )
