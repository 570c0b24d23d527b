"""What runs inside a Dask worker: its registration, and the task of one case."""

import asyncio
import functools
import hashlib
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import dask.config
import distributed

from fusewatch.db import document
from fusewatch.db.document import Comparison, Machine
from fusewatch.runner.builds.git import find_commit
from fusewatch.runner.processes.child import EXIT_GRACE_S, kill_when_closed
from fusewatch.runner.processes.machine import describe_machine

# A worker has one, and a task needs it.
RESOURCE = "fusewatch"
POLL_S = 0.5
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

# By the key of the task that asked for them.
_chunks: dict[str, SimpleQueue[bytes]] = {}


def code_digest() -> str:
    """Hashes Fusewatch's source, to tell apart two installs that carry the same version number."""
    folders = (Path(__file__).parents[1], Path(document.__file__).parent)
    files = [file for folder in folders for file in sorted(folder.rglob("*")) if file.suffix in (".py", ".h")]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


async def register(commits: list[str], dask_worker: Any) -> tuple[Machine, str, list[str]]:
    """Gives the worker the resource. Returns its machine, its host's id, and the commits that it lacks."""
    await dask_worker.set_resources(**{RESOURCE: 1})
    missing = [commit for commit in commits if not await asyncio.to_thread(find_commit, commit)]
    return describe_machine(), _host_id(), missing


def deliver(key: str, chunk: bytes) -> None:
    _chunks[key].put(chunk)


def run_job(job: bytes, client_id: str) -> list[Comparison] | str:
    """Returns all rows of a pickled job, or why it has none. Only what is worth a retry is raised.

    The client's id names both the topic on which it hears from its tasks and the event that cancels them.
    """
    worker: Any = distributed.get_worker()
    key, lock = worker.get_current_task(), _host_lock()
    cancelled: Any = distributed.Event(client_id)  # type: ignore[no-untyped-call]

    def publish(*message: object) -> None:
        worker.log_event(client_id, (key, *message))

    def wait_for(poll: Callable[[], Any]) -> Any:
        # A client that was killed sets no event, but the scheduler withdraws its tasks.
        while worker.state.tasks[key].state == "executing" and not cancelled.is_set():
            with suppress(Empty):
                if (found := poll()) is not False:
                    return found
        raise InterruptedError("it was cancelled")

    try:
        with ExitStack() as held:
            chunks = _chunks[key] = SimpleQueue()
            held.callback(_chunks.pop, key)
            if not lock.acquire(blocking=False):
                publish("waiting", worker.contact_address)
                wait_for(lambda: lock.acquire(timeout=POLL_S))
            held.callback(lock.release)
            publish("started", worker.contact_address)
            process = held.enter_context(_job_process())
            while wait_for(lambda: process.poll(POLL_S)) and (message := process.recv())[0] != "done":
                answer = job if message[0] == "job" else None
                publish(*message)
                if message[0] == "chunk":
                    # The process says nothing while it waits, so it is readable only if it has ended.
                    answer = wait_for(lambda: process.poll() or chunks.get(timeout=POLL_S))
                process.send(answer)
    except InterruptedError as error:
        return str(error)
    except Exception as error:
        publish("lost", str(error))
        raise
    outcome: list[Comparison] | str = message[1]
    for row in () if isinstance(outcome, str) else outcome:
        # A row that ran on a device has its own description, which names that.
        row.machine = row.machine or describe_machine()
    return outcome


@contextmanager
def _job_process() -> Iterator[Connection]:
    """Starts a process for a job. It is killed, with all that it started, on exit or when the worker dies."""
    # Dask's nanny tunes the allocator and the thread pools for its own tasks, which would change the rates.
    tuned = dask.config.get("distributed.nanny.pre-spawn-environ")
    environment = {key: value for key, value in os.environ.items() if value != str(tuned.get(key))}
    command = [sys.executable, "-P", "-c", "from fusewatch.runner.cluster.job import main; main()"]
    (ours, theirs), (far_lifeline, lifeline) = Pipe(), Pipe(duplex=False)
    with ours, theirs, far_lifeline, lifeline:
        process = subprocess.Popen(
            [*command, str(theirs.fileno())],
            env=environment,
            stdin=subprocess.DEVNULL,
            pass_fds=(theirs.fileno(), far_lifeline.fileno()),
            start_new_session=True,
        )
        try:
            kill_when_closed(far_lifeline.fileno(), process.pid)
            theirs.close()
            yield ours
        except (EOFError, ConnectionError) as error:
            status = process.wait(EXIT_GRACE_S)
            ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            raise ChildProcessError(f"the process that measures there {ending}") from error
        finally:
            process.kill()
            process.wait()


def _host_id() -> str:
    """Returns an id that all containers on this host share, whatever names they have."""
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else socket.gethostname()


@functools.cache
def _host_lock() -> Any:
    """Returns the lock that keeps other workers off the host. Containers do not share the cores' locks."""
    return distributed.Lock(f"fusewatch-host-{_host_id()}")  # type: ignore[no-untyped-call]
