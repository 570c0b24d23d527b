"""The parent's end of the conversation with a child, and the child's environment.

The other end is `worker/channel.py`. The environment is hygiene and no sandbox.
"""

import fcntl
import json
import logging
import os
import re
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, Self

from fusewatch.runner.processes.folders import FullDiskError, cache_root, raise_if_disk_is_full
from fusewatch.runner.processes.redaction import KNOWN_TOKEN, SECRET_NAME, redacted, redacted_tail, secrets_in
from fusewatch.runner.worker.channel import CannotStartError

log = logging.getLogger(__name__)

_PRIVATE_NAME = re.compile(
    r"^(FUSEWATCH(?!_FORM$)|DATABASE|DB|POSTGRES|GIT_CONFIG)_|^PG[A-Z]+$", re.IGNORECASE
)
# Whatever the name: a URL with a login, or a database address.
_PRIVATE_VALUE = re.compile(r"://[^/\s]*@|^(postgres(ql)?|sqlite)(\+\w+)?://|\bpassword=")

MAX_MESSAGE_CHARS = 2_000
MAX_REPLY_BYTES = 64 << 20
# How long a child that has hung up may take to end, and one that hangs to say where it is.
EXIT_GRACE_S = 5
STACK_GRACE_S = 1

FailureKind = Literal["error", "memory", "crash", "timeout", "cannot_start"]


def without_secrets() -> dict[str, str]:
    """Returns our environment less tokens, passwords and database addresses."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not (SECRET_NAME.search(name) or _PRIVATE_NAME.search(name))
        and not (KNOWN_TOKEN.search(value) or _PRIVATE_VALUE.search(value))
    }
    return kept | {
        # Absolute, since a child may work in another folder.
        "FUSEWATCH_CACHE": str(cache_root()),
        # Users' models are private, and the runtime's Linux wheel reports home unless told not to.
        "ORT_DISABLE_TELEMETRY": "1",
    }


class ChildError(Exception):
    """A child raised an exception, was refused memory, died, or did not answer in time."""

    def __init__(self, kind: FailureKind, command: str, cause: str, log: str) -> None:
        super().__init__(cause)
        self.kind, self.command, self.log = kind, command, log


class Child:
    """A process in a group of its own, which ends when this object is closed or this process dies.

    Its log, errors and warnings are redacted here, before anything cuts or keeps them.
    """

    def __init__(self, command: Sequence[str | Path], environment: Mapping[str, str], timeout: float) -> None:
        self.timeout = timeout
        self._killed = False
        # Ours too, since a child can come by one that it was not given, as from a file.
        self._secrets = secrets_in(os.environ, environment)
        with ExitStack() as ours, ExitStack() as theirs:
            self._log = ours.enter_context(tempfile.TemporaryFile())
            self._socket, far_socket = socket.socketpair()
            ours.enter_context(self._socket)
            theirs.enter_context(far_socket)
            self._replies = ours.enter_context(self._socket.makefile("rb"))
            far_lifeline, lifeline = os.pipe()
            ours.callback(os.close, lifeline)
            theirs.callback(os.close, far_lifeline)
            self._process = subprocess.Popen(
                [*command, str(far_socket.fileno())],
                env={**environment, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                pass_fds=(far_socket.fileno(), far_lifeline),
                start_new_session=True,
            )
            ours.callback(self._kill)
            kill_when_closed(far_lifeline, self._process.pid)
            self._resources = ours.pop_all()

    def call(self, command: str, /, **arguments: Any) -> Any:
        self.send(command, **arguments)
        return self.receive(command)

    def send(self, command: str, /, **arguments: Any) -> None:
        """Starts a call, whose outcome `receive` then gives."""
        self._socket.settimeout(self.timeout)
        self._signal(signal.SIGCONT)
        with suppress(TimeoutError, ConnectionError):
            self._socket.sendall(json.dumps([command, arguments], default=str).encode() + b"\n")

    def receive(self, command: str) -> Any:
        try:
            line = self._replies.readline(MAX_REPLY_BYTES)
        except TimeoutError:
            self._signal(signal.SIGTERM)  # It logs its stack, and ends.
            self._end_within(STACK_GRACE_S)
            cause = f"timed out after {self.timeout:g} s"
            raise ChildError("timeout", command, cause, self.log()) from None
        except ConnectionError:
            line = b""
        if not line:
            raise_if_disk_is_full(cause := self._cause_of_death())
            raise ChildError("crash", command, cause, self.log())
        try:
            reply = json.loads(line)
        except ValueError:
            self._kill()
            overlong = f"sent a reply past the limit of {MAX_REPLY_BYTES >> 20} MiB"
            cause = overlong if len(line) == MAX_REPLY_BYTES else "sent a broken reply"
            raise ChildError("crash", command, cause, self.log()) from None
        for warning in reply.get("warnings", ()):
            log.warning("%s", redacted(warning, self._secrets))
        if "error" in reply:
            raise self._failure(command, reply["type"], redacted(reply["error"], self._secrets))
        return reply["value"]

    def pause(self) -> None:
        """Freezes the child until the next call, so that no spinning thread slows the other side."""
        self._signal(signal.SIGSTOP)

    @property
    def alive(self) -> bool:
        if self._process.poll() is not None:
            self._kill()
        return not self._killed

    def log(self) -> str:
        return redacted_tail(self._log, self._secrets)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _signal(self, number: int) -> None:
        # Once the group is gone, its number may be somebody else's.
        if not self._killed:
            # What is left of the group may run as another user.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def _kill(self) -> None:
        """Kills the group, even if the child has ended by itself, since what it started may not have."""
        self._signal(signal.SIGKILL)
        self._killed = True
        self._process.wait()

    def _end_within(self, seconds: float) -> int | None:
        """Returns its status, or None if it had to be killed."""
        try:
            return self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            self._kill()

    def _cause_of_death(self) -> str:
        status = self._end_within(EXIT_GRACE_S)
        if status is None:
            return "hung up without an answer"
        if status == -signal.SIGKILL:
            return "killed by SIGKILL, most likely for running out of memory"
        if status < 0:
            names = {each.value: each.name for each in signal.Signals}
            return f"crashed with {names.get(-status, f'signal {-status}')}"
        last_line = self.log().strip().rpartition("\n")[2]
        return ": ".join(filter(None, [f"exited with status {status}", last_line]))[:MAX_MESSAGE_CHARS]

    def _failure(self, command: str, type_name: str, text: str) -> ChildError:
        # A file name that is not UTF-8 arrives as lone surrogates, which no database takes.
        text = " ".join(text.split())[:MAX_MESSAGE_CHARS].encode(errors="backslashreplace").decode()
        if type_name == FullDiskError.__name__:
            raise FullDiskError(text)
        raise_if_disk_is_full(text)
        if type_name == CannotStartError.__name__:
            return ChildError("cannot_start", command, text, self.log())
        if type_name.endswith("MemoryError") or "bad_alloc" in text or "Failed to allocate memory" in text:
            return ChildError("memory", command, f"out of memory: {text}", self.log())
        return ChildError("error", command, text, self.log())


def kill_when_closed(far_lifeline: int, group: int) -> None:
    """Has the kernel kill the group when our end of the pipe closes, as it does however we end.

    The child only has to hold its end, so this works while it is starting, paused or stuck in native code.
    """
    signal_when_closed(far_lifeline, -group, signal.SIGKILL)


def signal_when_closed(far_lifeline: int, receiver: int, number: int) -> None:
    """`receiver` is a process, or the negative of a group, as for kill(2)."""
    fcntl.fcntl(far_lifeline, fcntl.F_SETOWN, receiver)
    fcntl.fcntl(far_lifeline, fcntl.F_SETSIG, number)
    fcntl.fcntl(far_lifeline, fcntl.F_SETFL, os.O_ASYNC)
