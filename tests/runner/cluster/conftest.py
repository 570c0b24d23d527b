import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

DASK = str(Path(sys.executable).with_name("dask"))
WAIT_S = 120
LOOPBACK_ONLY = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# A scheduler need not have Fusewatch.
WITHOUT_FUSEWATCH = "import sys\nsys.modules['fusewatch'] = None"
# A killed worker's lock on its host lapses sooner.
SHORT_LEASES = {
    "DASK_DISTRIBUTED__SCHEDULER__LOCKS__LEASE_TIMEOUT": "10s",
    "DASK_DISTRIBUTED__SCHEDULER__LOCKS__LEASE_VALIDATION_INTERVAL": "1s",
}
# Makes a worker describe a synthetic host.
OTHER_HOST = """
import os
from pathlib import Path
from fusewatch.db.document import Machine
from fusewatch.runner.cluster import task
task.describe_machine = lambda: Machine(cpu="Synthetic {cpu}", host="{name}", cores=1)
task._BOOT_ID = Path("{name}.id")
task._BOOT_ID.write_text("{name}")
os.environ["FUSEWATCH_LOCK_DIR"] = os.path.abspath("{name}.locks")
"""


class Lab:
    """A real scheduler and its workers. They have a folder and a cache that the client does not use."""

    def __init__(self, folder):
        self.folder, self.workers, self._started = folder, [], []
        contact = folder / "scheduler.json"
        (preload := folder / "without_fusewatch.py").write_text(WITHOUT_FUSEWATCH)
        self.scheduler = self._start(
            "scheduler", "--port", "0", "--scheduler-file", contact, "--preload", preload
        )
        self.wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        self.address = json.loads(contact.read_text())["address"]

    def add_worker(self, host=None, preload=None, cpu=None):
        script = OTHER_HOST.format(name=host, cpu=cpu or host) if host else preload
        options = ["--nthreads", "2", "--name", f"worker-{len(self._started)}"]
        if script:
            (path := self.folder / f"preload{len(self._started)}.py").write_text(script)
            options += ["--preload", path]
        self.workers.append(self._start("worker", self.address, "--no-nanny", *options))
        return self.workers[-1]

    def client(self):
        from distributed import Client

        return Client(self.address, set_as_default=False)

    def wait_for_workers(self):
        with self.client() as client:
            client.wait_for_workers(len(self.workers), timeout=120)

    def wait_for_timing(self, client):
        """Returns the worker on which a build's process runs, and all the processes under it."""
        deadline = time.monotonic() + WAIT_S
        while client.poll() is None and time.monotonic() < deadline:
            if found := self._timing():
                return found
            time.sleep(0.01)
        client.kill()
        pytest.fail(f"Nothing was timed. The client said: {client.communicate()[1]}\n{self._log()}")

    def _timing(self):
        for worker in self.workers:
            children = worker.children(recursive=True) if worker.poll() is None else []
            if any(map(_runs_a_model, children)):
                return worker, children
        return None

    def wait_for(self, condition):
        deadline = time.monotonic() + WAIT_S
        while not (found := condition()):
            assert time.monotonic() < deadline, self._log()
            time.sleep(0.01)
        return found

    def wait_until_gone(self, processes):
        self.wait_for(lambda: not any(map(_is_alive, processes)))

    def close(self):
        for process in self._started:
            if process.poll() is None:
                process.kill()
            process.wait()

    def _log(self):
        return (self.folder / "lab.log").read_text()[-3000:]

    def _start(self, *arguments):
        own = {"FUSEWATCH_CACHE": str(self.folder / "cache"), "DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        with (self.folder / "lab.log").open("ab") as log:
            command = [DASK, *map(str, arguments), *LOOPBACK_ONLY]
            self._started.append(
                psutil.Popen(
                    command,
                    cwd=self.folder,
                    env=os.environ | SHORT_LEASES | own,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                )
            )
        return self._started[-1]


def _runs_a_model(process):
    """The side that waits for its turn is frozen."""
    try:
        return process.status() == psutil.STATUS_STOPPED
    except psutil.NoSuchProcess:
        return False


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def lab(tmp_path_factory):
    started = Lab(tmp_path_factory.mktemp("lab"))
    yield started
    started.close()
