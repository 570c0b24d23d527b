"""Runs workflows as a runner does: the shell steps as they stand, and stand-ins for GitHub's own actions."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import yaml

from support.commands import FUSEWATCH
from support.repositories import git

_DATABASE = "secrets.FUSEWATCH_DB || format('{0}/history/results.db', runner.temp)"
# It knows one artifact, which is the last that was uploaded.
_GH = """#!/bin/sh
if [ "$1" = run ]; then cp -r "$ARTIFACTS/fusewatch-history" "$9"
elif [ -d "$ARTIFACTS/fusewatch-history" ]; then
  echo '{"artifacts": [{"workflow_run": {"id": 1, "head_branch": "main"}}]}'
else echo '{"artifacts": []}'; fi
"""


class Job:
    """`contexts` gives the value of each expression, by its whole text."""

    def __init__(self, folder, workspace):
        self.workspace = workspace
        self.temp = folder / "runner temp"
        self.temp.mkdir()
        self.env = os.environ | {"RUNNER_TEMP": str(self.temp), "GITHUB_PATH": str(folder / "path")}

    def expanded(self, text, contexts):
        known = {"runner.temp": str(self.temp)} | (contexts or {})
        return re.sub(r"\$\{\{ (.+?) }}", lambda found: known[found[1]], text)

    def run(self, step, contexts=None):
        env = {name: self.expanded(value, contexts) for name, value in step.get("env", {}).items()}
        added = Path(self.env["GITHUB_PATH"])
        added.write_text("")
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(shell, cwd=self.workspace, env=self.env | env, capture_output=True, text=True)
        self.env["PATH"] = os.pathsep.join([*added.read_text().splitlines(), self.env["PATH"]])
        return done

    def output(self, step, contexts=None):
        done = self.run(step, contexts)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


class Actions:
    """The workflows of one repository. Every job starts on a wiped machine, where Fusewatch is installed."""

    def __init__(self, folder, repository, variables):
        self._repository, self._variables = repository, variables
        self._machine, self._artifacts, self._cache = (
            folder / name for name in ("job", "artifacts", "cache")
        )
        self._artifacts.mkdir(parents=True)
        self.summary = self.log = ""

    def run(self, workflow, event_name, event):
        """The exit status of the step that failed, or 0."""
        (about,) = yaml.safe_load((self._repository / ".github/workflows" / workflow).read_text())[
            "jobs"
        ].values()
        job = self._start(event_name, event)
        contexts, status, self.log = self._contexts(job, event), 0, ""
        for step in about["steps"]:
            condition = step.get("if", "true").removeprefix("${{ ").removesuffix(" }}")
            if (status and "always()" not in condition) or not contexts[condition]:
                continue
            if "uses" in step:
                self._use(step, job, contexts)
            elif "SOURCE" not in step.get("env", {}):
                done = job.run(step, contexts)
                status, self.log = done.returncode, self.log + done.stderr + done.stdout
        if (job.temp / "fusewatch-cache").exists():
            (job.temp / "fusewatch-cache").rename(self._cache)
        self.summary = Path(job.env["GITHUB_STEP_SUMMARY"]).read_text()
        return status

    def artifact(self, name):
        return self._artifacts / name

    def _start(self, event_name, event):
        shutil.rmtree(self._machine, ignore_errors=True)
        tools, workspace = self._machine / "tools", self._machine / "workspace"
        tools.mkdir(parents=True)
        workspace.mkdir()
        (tools / "gh").write_text(_GH)
        (tools / "gh").chmod(0o755)
        (tools / "fusewatch").symlink_to(FUSEWATCH)
        (self._machine / "event.json").write_text(json.dumps(event))
        (self._machine / "summary.md").touch()
        job = Job(self._machine, workspace)
        job.env |= self._variables | {
            "PATH": f"{tools}{os.pathsep}{job.env['PATH']}",
            "ARTIFACTS": str(self._artifacts),
            "GITHUB_REF_NAME": "main",
            "GITHUB_EVENT_NAME": event_name,
            "GITHUB_EVENT_PATH": str(self._machine / "event.json"),
            "GITHUB_STEP_SUMMARY": str(self._machine / "summary.md"),
        }
        # Only a step that asks for the token gets it.
        del job.env["GITHUB_TOKEN"]
        return job

    def _contexts(self, job, event):
        inputs = {
            f"inputs.{name}": event.get("inputs", {}).get(name, "") for name in ("alert", "triage", "note")
        }
        succeeded = event.get("workflow_run", {}).get("conclusion") == "success"
        return inputs | {
            "true": True,
            "!inputs.alert": not inputs["inputs.alert"],
            "always() && steps.history.outcome == 'success'": True,
            "github.event.workflow_run.conclusion == 'success'": succeeded,
            "github.token": self._variables["GITHUB_TOKEN"],
            "secrets.FUSEWATCH_WEBHOOK": "",
            "startsWith(secrets.FUSEWATCH_DB, 'postgres')": "false",
            _DATABASE: f"{job.temp}/history/results.db",
        }

    def _use(self, step, job, contexts):
        inputs = step.get("with", {})
        path = job.workspace / job.expanded(inputs.get("path", ""), contexts)
        match step["uses"].partition("@")[0]:
            case "actions/checkout":
                git(job.workspace, "clone", self._repository, ".")
            case "actions/cache" if self._cache.exists():
                self._cache.rename(job.temp / "fusewatch-cache")
            case "actions/download-artifact":
                shutil.copytree(self.artifact(inputs["name"]), path)
            case "actions/upload-artifact":
                shutil.rmtree(saved := self.artifact(inputs["name"]), ignore_errors=True)
                saved.mkdir()
                for file in path.iterdir() if path.is_dir() else [path]:
                    shutil.copy(file, saved)
