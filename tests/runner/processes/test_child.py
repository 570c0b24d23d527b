import contextlib
import errno
import os
import signal
import subprocess
import sys
import tempfile
import time

import psutil
import pytest

from fusewatch.db.errors import JobError
from fusewatch.runner.processes import folders
from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.processes.folders import cache_root
from fusewatch.runner.processes.redaction import LOG_TAIL_CHARS
from fusewatch.runner.worker import channel

# A child that evaluates what it is sent, through the real channel.
EVALUATOR = f"""
import os, runpy, signal, subprocess, sys, time
def throw(error): raise error
class Commands:
    def evaluate(self, code): return eval(code)
runpy.run_path({channel.__file__!r})["serve"]("__main__", "Commands")
"""
SLEEPER = "subprocess.Popen(['sleep', '100']).pid"


@pytest.fixture
def child():
    with Child([sys.executable, "-c", EVALUATOR], os.environ, timeout=60) as started:
        yield started


def failure(child, code):
    with pytest.raises(ChildError) as caught:
        child.call("evaluate", code=code)
    return caught.value


def ends(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        process, deadline = psutil.Process(pid), time.monotonic() + 20
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                process.kill()
                return False
            time.sleep(0.01)
    return True


def test_printing_goes_to_the_log_of_which_the_end_is_kept(child):
    assert child.call("evaluate", code="print('x' * 500_000) or os.write(2, b'\\xff last')") == 6
    assert child.log().endswith("x\n\ufffd last")
    assert len(child.log()) == LOG_TAIL_CHARS


def test_an_exception_is_reported_and_the_child_goes_on(child):
    error = failure(child, "throw(ValueError('two\\n lines \\udcff'))")
    assert (error.kind, error.command, str(error)) == ("error", "evaluate", "two lines \\udcff")
    assert "Traceback" in error.log
    child.pause()
    assert child.call("evaluate", code="1 + 1") == 2


def test_refused_memory_and_a_full_disk_are_told_from_other_errors(child):
    assert failure(child, "bytearray(2**60)").kind == "memory"
    with pytest.raises(JobError, match="disk is full"):
        child.call("evaluate", code=f"throw(OSError({errno.ENOSPC}, 'No space left on device'))")


@pytest.mark.parametrize("code", ["throw(RuntimeError('Protobuf serialization failed'))", "os._exit(1)"])
@pytest.mark.parametrize(
    ("full", "remedy"), [(cache_root, "FUSEWATCH_CACHE"), (tempfile.gettempdir, "TMPDIR")]
)
def test_any_fault_on_a_full_disk_is_put_down_to_that(child, monkeypatch, code, full, remedy):
    monkeypatch.setattr(folders, "is_full", lambda folder: str(folder) == str(full()))
    with pytest.raises(JobError, match=f"is full.*{remedy}"):
        child.call("evaluate", code=code)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("os.kill(os.getpid(), signal.SIGUSR1)", "crashed with SIGUSR1"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "killed by SIGKILL, most likely for running out of memory"),
        ("print('giving up') or os._exit(7)", "exited with status 7: giving up"),
        ("os.write(int(sys.argv[1]), b'noise')", "sent a broken reply"),
        ("open(int(sys.argv[1]), 'wb').write(bytes(65 << 20))", "sent a reply past the limit of 64 MiB"),
        pytest.param(
            "os.kill(os.getpid(), 40)",
            "crashed with signal 40",
        ),
    ],
)
def test_a_death_is_named_and_takes_what_the_child_started_with_it(child, code, cause):
    sleeper = child.call("evaluate", code=SLEEPER)
    error = failure(child, code)
    assert (error.kind, str(error)) == ("crash", cause)
    assert not child.alive
    assert ends(sleeper)


def test_a_child_that_hangs_is_ended_and_its_log_says_where(child):
    pid = child.call("evaluate", code="os.getpid()")
    child.timeout = 0.3
    error = failure(child, "time.sleep(100)")
    assert error.kind == "timeout"
    assert "most recent call first" in error.log
    assert not psutil.pid_exists(pid)


def test_no_descriptor_leaks_whether_or_not_the_child_starts():
    before = psutil.Process().num_fds()
    with pytest.raises(FileNotFoundError) as kept_alive:
        Child(["/no/such/python"], {}, timeout=1)
    with Child(["sleep", "100"], os.environ, timeout=1) as child:
        child.close()
    assert psutil.Process().num_fds() <= before, kept_alive


def test_children_die_with_a_killed_parent_even_when_paused_or_still_starting():
    script = f"""
import os, sys
from fusewatch.runner.processes.folders import cache_root
from fusewatch.runner.processes.child import Child
paused = Child([sys.executable, "-c", {EVALUATOR!r}], os.environ, 60)
starting = Child([sys.executable, "-c", "import time; time.sleep(100)"], os.environ, 60)
paused.call("evaluate", code={SLEEPER!r})
paused.pause()
print(flush=True)
input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        parent.stdout.readline()
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(signal.SIGKILL)
    assert [ends(process.pid) for process in family] == [True] * 3
