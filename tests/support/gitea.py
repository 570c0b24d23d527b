"""A real Gitea in a temporary folder on loopback. Its comment and status API follows GitHub's."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest

# Where .ci/run installs it.
TOOLS = Path(__file__).parents[2] / "build" / "tools" / "bin"
# With these it contacts no other host.
SETTINGS = """
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
DISABLE_WEBHOOKS = true
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[mirror]
ENABLED = false
[oauth2]
ENABLED = false
[log]
LEVEL = Warn
"""


class Gitea:
    def __init__(self, program, folder):
        self._folder = folder
        self._tokens = {}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.address = f"http://127.0.0.1:{port}"
        self.api_url = f"{self.address}/api/v1"
        (folder / "app.ini").write_text(SETTINGS.format(port=port))
        self._command = [program, "--work-path", folder, "--config", folder / "app.ini"]
        self._how = {"cwd": folder, "env": {"PATH": os.defpath, "HOME": str(folder)}}
        if os.geteuid() == 0:
            # Gitea refuses to run as root, and its user may not enter the folder where it is installed.
            self._command[0] = shutil.copy(program, folder)
            self._how |= {"user": "nobody", "group": "nogroup", "extra_groups": []}
            for path in (folder, folder / "app.ini"):
                shutil.chown(path, "nobody")

    @contextmanager
    def running(self):
        log = self._folder / "server.log"
        with (
            log.open("w") as output,
            subprocess.Popen([*self._command, "web"], stdout=output, stderr=output, **self._how) as server,
        ):
            try:
                wait_until(lambda: server.poll() is not None or self._answers())
                assert server.poll() is None, log.read_text()
                yield self
            finally:
                server.kill()

    def add_user(self, name):
        """Returns the user's token."""
        account = ["--username", name, "--email", f"{name}@example.invalid", "--must-change-password=false"]
        self._admin("user", "create", *account, "--password", secrets.token_hex(12))
        printed = self._admin("user", "generate-access-token", "--username", name, "--scopes", "all", "--raw")
        self._tokens[name] = printed.split()[-1]
        return self._tokens[name]

    def call(self, user, method, path, **fields):
        headers = {"Content-Type": "application/json", "Authorization": f"token {self._tokens[user]}"}
        body = json.dumps(fields).encode() if fields else None
        return json.loads(_fetch(Request(self.api_url + path, body, headers, method=method)) or "null")

    def push_url(self, user, repository):
        return self.address.replace("//", f"//{user}:{self._tokens[user]}@") + f"/{repository}.git"

    def _admin(self, *arguments):
        done = subprocess.run(
            [*self._command, "admin", *arguments], capture_output=True, text=True, **self._how
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _answers(self):
        try:
            return _fetch(f"{self.api_url}/version")
        except OSError:
            return False


def _fetch(request):
    with build_opener(ProxyHandler({})).open(request, timeout=60) as reply:
        return reply.read()


def wait_until(condition, seconds=120):
    """Gitea does much of its work in queues."""
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "Gitea did not get there in time"
        time.sleep(0.1)
    return outcome


@contextmanager
def gitea_server():
    program = shutil.which("gitea") or shutil.which("gitea", path=TOOLS)
    if not program:
        pytest.fail("This test needs Gitea: micromamba create -y -p build/tools -c conda-forge gitea")
    # Not under pytest's folder, which Gitea's user may not enter.
    with (
        tempfile.TemporaryDirectory(prefix="fusewatch-gitea-") as folder,
        Gitea(program, Path(folder)).running() as gitea,
    ):
        yield gitea
