"""Runs the commands that make a build: git, uv and the user's own."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from fusewatch.db.errors import JobError
from fusewatch.runner.processes.child import kill_when_closed
from fusewatch.runner.processes.redaction import redacted_tail, secrets_in

LOG_LINES_SHOWN = 40


class StepError(JobError):
    def __init__(self, cause: str, log: str) -> None:
        super().__init__(f"{cause}. The end of its log:\n{log}" if log else f"{cause}.")
        self.log = log


def run_step(
    what: str,
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    timeout: float,
    folder: Path | None = None,
) -> None:
    """Whatever it starts ends with it, and with this process however that ends."""
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile())
        far_lifeline, lifeline = os.pipe()
        stack.callback(os.close, lifeline)
        stack.callback(os.close, far_lifeline)
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                pass_fds=(far_lifeline,),
                start_new_session=True,
                # In the child, or a signal that ends us just after its start would leave it running.
                preexec_fn=lambda: kill_when_closed(far_lifeline, os.getpid()),
            )
        except OSError as error:
            raise JobError(f"{what} could not start: {error}") from error
        stack.callback(_kill_group, process)
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            cause = f"{what} ran into its `timeout` of {timeout:g} s"
            raise StepError(cause, _end_of(log, environment)) from None
        if status:
            ending = f"ended with status {status}" if status > 0 else f"was killed by signal {-status}"
            raise StepError(f"{what} {ending}", _end_of(log, environment))


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _end_of(log: IO[bytes], environment: Mapping[str, str]) -> str:
    text = redacted_tail(log, secrets_in(os.environ, environment))
    return "\n".join(text.strip().splitlines()[-LOG_LINES_SHOWN:])
