"""Runs workflows by act, on this machine, for a private repository on a real Gitea.

GitHub's own actions, and its API for runs and artifacts, are stand-ins.
"""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from support.commands import FUSEWATCH
from support.gitea import TOOLS, gitea_server, wait_until
from support.repositories import git

OWNER, NAME = "author", "author/project"
SOURCE = "example/fusewatch@v1"
_STAND_INS = Path(__file__).with_name("action_stand_ins.py")
_ACTION = "name: stand-in\nruns: {using: node20, main: main.js, post: post.js}\n"
_SCRIPT = "process.exit(require('child_process').spawnSync({}, {}, {{stdio: 'inherit'}}).status)"


class Job:
    """Runs single shell steps. `contexts` gives the value of each expression, by its whole text."""

    def __init__(self, folder, workspace):
        self.workspace = workspace
        self.temp = folder / "runner temp"
        self.temp.mkdir()
        self.env = os.environ | {"RUNNER_TEMP": str(self.temp), "GITHUB_PATH": str(folder / "path")}

    def start(self, step, contexts=None):
        known = {"runner.temp": str(self.temp)} | (contexts or {})
        env = {
            name: re.sub(r"\$\{\{ (.+?) }}", lambda found: known.get(found[1], ""), str(value))
            for name, value in step.get("env", {}).items()
        }
        # From a file, as a runner does. With -c, bash would give way to the last command by itself.
        (script := self.temp / "step.sh").write_text(step["run"])
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", script]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(shell, cwd=self.workspace, env=self.env | env, **pipes)

    def output(self, step, contexts=None, status=0):
        (added := Path(self.env["GITHUB_PATH"])).write_text("")
        with self.start(step, contexts) as shell:
            printed = shell.communicate()[0]
        assert shell.returncode == status, printed
        self.env["PATH"] = os.pathsep.join([*added.read_text().splitlines(), self.env["PATH"]])
        return printed


class Actions:
    """Every job starts in empty folders, with a Fusewatch that is installed already."""

    def __init__(self, folder, repository, gitea):
        self.folder, self.repository, self.gitea = folder, repository, gitea
        gitea.add_user(OWNER)
        self._token = gitea.add_user("bot")
        gitea.call(OWNER, "POST", "/user/repos", name="project", default_branch="main", private=True)
        self.call("PUT", "/collaborators/bot", permission="write")
        self.address = gitea.push_url(OWNER, NAME)
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/fusewatch").symlink_to(FUSEWATCH)
        # Each run's workflow and conclusion, by its id less one.
        self.runs = []
        self.api_url = self.log = self.summary = ""

    def call(self, method, path, **fields):
        return self.gitea.call(OWNER, method, f"/repos/{NAME}{path}", **fields)

    def install(self, command, script):
        """Puts a shell script in a command's place, for every job."""
        (path := self.folder / "bin" / command).unlink(missing_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def push(self, *branches):
        git(self.repository, "push", self.address, *branches)
        wait_until(lambda: set(branches) <= {each["name"] for each in self.call("GET", "/branches") or []})

    def run(self, workflow, event_name, event=None, secrets=None):
        """Runs it on the repository's HEAD. Returns the result of each job that was not skipped."""
        act = shutil.which("act") or shutil.which("act", path=TOOLS)
        if not act:
            pytest.fail("This test needs act: micromamba create -y -p build/tools -c conda-forge act")
        path = self.repository / ".github/workflows" / workflow
        about = {"repository": {"default_branch": "main", "private": True}}
        (self.folder / "event.json").write_text(json.dumps(about | (event or {})))
        shutil.rmtree(machine := self.folder / "machine", ignore_errors=True)
        variables = {
            "GITHUB_SERVER_URL": self.gitea.address,
            "GITHUB_API_URL": self.api_url,
            "GITHUB_REPOSITORY": NAME,
            "GITHUB_RUN_ID": len(self.runs) + 1,
            "GITHUB_REF": "refs/heads/main",
            "SHA_REF": git(self.repository, "rev-parse", "HEAD"),
            "FUSEWATCH_CACHE": machine / "cache",
            "STAND_IN_STORE": self.folder,
            "STAND_IN_CHECKOUT_TOKEN": self._token,
        }
        command = [
            *(act, event_name, "--workflows", path, "--eventpath", self.folder / "event.json", "--json"),
            *("--platform", "ubuntu-latest=-self-hosted", "--action-cache-path", machine),
            # With these it listens on nothing, and asks nothing of Docker or of another host.
            *("--no-cache-server", "--container-daemon-socket", "-", "--no-skip-checkout"),
            *self._stand_ins(path.read_text()),
            *(f"--env={name}={value}" for name, value in variables.items()),
            *(
                f"--secret={name}={value}"
                for name, value in ({"GITHUB_TOKEN": self._token} | (secrets or {})).items()
            ),
        ]
        own = {"ACT_DISABLE_VERSION_CHECK": "1", "XDG_CONFIG_HOME": str(self.folder)}
        done = subprocess.run(
            command, cwd=self.repository, env=os.environ | own, capture_output=True, text=True
        )
        lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        self.log = "\n".join(line["msg"].rstrip() for line in lines) + done.stderr
        self.summary = "".join(line["content"] for line in lines if line.get("command") == "summary")
        self.runs.append((workflow, "failure" if done.returncode else "success"))
        return {
            line["jobID"]: line["jobResult"]
            for line in lines
            if line.get("jobResult") in ("success", "failure")
        }

    def _stand_ins(self, workflow):
        for action, ref in set(re.findall(r"uses: (\S+)@(\S+)", workflow)):
            (folder := self.folder / "actions" / action).mkdir(parents=True, exist_ok=True)
            (folder / "action.yml").write_text(_ACTION)
            for stage in ("main", "post"):
                arguments = json.dumps(["-I", str(_STAND_INS), action, stage])
                (folder / f"{stage}.js").write_text(_SCRIPT.format(json.dumps(sys.executable), arguments))
            repository = "/".join(action.split("/")[:2])
            yield f"--local-repository={repository}@{ref}={self.folder / 'actions' / repository}"

    def answer(self, request):
        """Answers for runs and artifacts as GitHub does, and passes the rest on to Gitea."""
        path = request.path.removeprefix(f"/repos/{NAME}/actions/")
        if path == request.path:
            headers = {name: value for name, value in request.headers if name != "Host"}
            url = self.gitea.api_url + request.full_path
            reply = httpx.request(request.method, url, headers=headers, content=request.data, trust_env=False)
            return Response(reply.content, reply.status_code, content_type="application/json")
        if request.headers.get("Authorization") != f"Bearer {self._token}":
            return Response(status=401)
        match path.split("/"):
            case ["runs", _]:
                found = {"workflow_id": 7}
            case ["workflows", "7", "runs"]:
                runs, wanted = enumerate(self.runs, 1), ("fusewatch-nightly.yml", request.args["status"])
                found = {"workflow_runs": [{"id": run} for run, end in runs if end == wanted]}
            case ["artifacts"]:
                found = self._artifacts("*", request.args["name"])
            case ["runs", run, "artifacts"]:
                found = self._artifacts(run, request.args["name"])
            case ["artifacts", run, name, "zip"]:
                with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
                    for file in (self.folder / "artifacts" / run / name).iterdir():
                        packed.write(file, file.name)
                return Response(archive.getvalue())
        return Response(json.dumps(found))

    def _artifacts(self, run, name):
        origin = {"head_branch": "main", "repository_id": 1, "head_repository_id": 1}
        listed = [
            {
                "id": (run := int(folder.parent.name)),
                "created_at": f"{run:09}",
                "expired": False,
                "workflow_run": origin | {"id": run},
                "archive_download_url": f"{self.api_url}/repos/{NAME}/actions/artifacts/{run}/{name}/zip",
            }
            for folder in self.folder.glob(f"artifacts/{run}/{name}")
        ]
        return {"artifacts": listed}


@contextmanager
def actions_for(repository, folder):
    """The repository's `main` is pushed."""
    with gitea_server() as gitea:
        actions = Actions(folder, repository, gitea)
        server = make_server("127.0.0.1", 0, Request.application(actions.answer), threaded=True)
        actions.api_url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            actions.push("main")
            yield actions
        finally:
            server.shutdown()
