"""Runs a command to its end, in a process group that cannot outlive us, and tells what it had of the CPU."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from fusewatch.runner.processes.child import kill_when_closed

LOOK_EVERY_S, WATCH_EVERY_S = 0.5, 0.002


@dataclass(frozen=True)
class Ending:
    # Negative for a signal, and None for a command that was stopped.
    status: int | None
    seconds: float
    # Of all its threads and children: their time on a core, and how often they gave one up by themselves.
    cpu_s: float
    sleeps: int
    # Of its first thread: the time on a core, and that spent waiting for one. Zero where Linux does not tell.
    own_cpu_s: float
    waited_s: float
    # What other processes had of its cores meanwhile, to a tick of the kernel's clock.
    others_s: float = 0

    def wait_share(self, cores: int) -> float:
        """About what share of its time it stood still for others, also where its children did the work."""
        if self.own_cpu_s > self.cpu_s / 2 and cores == 1:
            return min(self.waited_s, max(self.seconds - self.cpu_s, 0)) / self.seconds
        return max(min(self.others_s, cores * self.seconds - self.cpu_s), 0) / (cores * self.seconds)

    @property
    def fault(self) -> str:
        """How a command with a status other than 0 ended."""
        status = self.status or 0
        if status > 0:
            return f"ended with status {status}"
        return f"was killed by {next((each.name for each in signal.Signals if each == -status), -status)}"


def run_to_the_end(
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    folder: Path | None,
    output: tuple[IO[bytes], IO[bytes]],
    timeout: float,
    cores: Sequence[int] = (),
    must_stop: Callable[[], bool] = lambda: False,
    watch: Callable[[int], None] | None = None,
) -> Ending:
    """`output` takes its standard output and error. Raises OSError if it cannot start.

    `watch` is called with its process id so often that it would disturb a timing.
    """

    def prepare() -> None:
        # In the child, or a signal that ends us just after its start would leave it running.
        kill_when_closed(far_lifeline, os.getpid())
        if cores:
            os.sched_setaffinity(0, cores)

    with ExitStack() as stack:
        far_lifeline, lifeline = os.pipe()
        stack.callback(os.close, lifeline)
        stack.callback(os.close, far_lifeline)
        waiter = stack.enter_context(ThreadPoolExecutor(1))
        busy_before_s = _busy_s(cores)
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output[0],
            stderr=output[1],
            pass_fds=(far_lifeline,),
            start_new_session=True,
            preexec_fn=prepare,
        )
        try:
            start = time.perf_counter()
            # It is left unreaped, so that its account can still be read and its group is still its own.
            ended = waiter.submit(os.waitid, os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            while (left := start + timeout - time.perf_counter()) > 0 and not (ended.done() or must_stop()):
                if watch:
                    watch(process.pid)
                wait([ended], min(left, WATCH_EVERY_S if watch else LOOK_EVERY_S))
            seconds, has_ended = time.perf_counter() - start, ended.done()
            own_cpu_s, waited_s = _scheduled(process.pid)
            busy_s = _busy_s(cores) - busy_before_s
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
    cpu_s = usage.ru_utime + usage.ru_stime
    code = process.returncode if has_ended else None
    return Ending(code, seconds, cpu_s, usage.ru_nvcsw, own_cpu_s, waited_s, busy_s - cpu_s)


def _busy_s(cores: Sequence[int]) -> float:
    times = psutil.cpu_times(percpu=True) if cores else []
    own = [times[core] for core in cores if core < len(times)]
    return float(
        sum(each.user + each.nice + each.system + each.irq + each.softirq + each.steal for each in own)
    )


def _scheduled(pid: int) -> tuple[float, float]:
    with suppress(OSError, ValueError):
        ran, waited, _ = Path(f"/proc/{pid}/schedstat").read_text().split()
        return int(ran) / 1e9, int(waited) / 1e9
    return 0, 0
