"""Nothing is lost, whatever happens to a model, a worker or the run itself."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from fusewatch import runner
from fusewatch.db import Database
from support.commands import FUSEWATCH, fusewatch
from support.models import RELU, write_model

HANGS = """
hangs (float[2] x) => (float[2] y) <int64 turns = {9000000000000000000}, bool yes = {1}> {
  y = Loop(turns, yes, x) <body = turn (int64 i, bool go, float[2] a) => (bool again, float[2] b) {
    again = Identity(go)
    b = Sin(a)
  }>
}"""
# 2**60 bytes are past any address space, so they are refused at once.
GREEDY = """
greedy (float[2] x) => (float y) <int64[2] vast = {536870912, 536870912}> {
  top = ReduceMax<keepdims=0>(x)
  wide = Expand(top, vast)
  y = ReduceMax<keepdims=0>(wide)
}"""
CRASHES = "crashes (float[2] x) => (float[2] crash) { crash = Neg(x) }"
# No model crashes every release, so this makes the worker's runtime crash on the one above.
SITECUSTOMIZE = """
import ctypes, resource, sys
if sys.orig_argv[1].endswith("boot.py"):
    from onnxruntime import InferenceSession
    run = InferenceSession.run
    def run_or_crash(session, *arguments):
        if session.get_outputs()[0].name == "crash":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            print("last words")
            ctypes.string_at(0)
        return run(session, *arguments)
    InferenceSession.run = run_or_crash
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only there do workers die with a killed run")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def states(processes):
    found = set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            found.add(process.status())
    return found - {psutil.STATUS_ZOMBIE}


@pytest.fixture
def folder(tmp_path):
    for name, graph in {"hangs": HANGS, "greedy": GREEDY, "crashes": CRASHES, "relu": RELU}.items():
        write_model(tmp_path / f"{name}.onnxtxt", graph)
    (tmp_path / "corrupt.onnx").write_bytes(b"\x08\x08\x3a\xff\xff half a model")
    return tmp_path


@pytest.fixture
def start(folder):
    """Starts `fusewatch run` as a shell would, with NAME.db for its database and NAME.log for its output."""
    started = []

    def start(name, *models):
        with (folder / f"{name}.log").open("w") as log:
            process = psutil.Popen(
                [FUSEWATCH, "run", *models, "--budget", "0.01", "--db", f"{name}.db"],
                cwd=folder,
                stdout=log,
                stderr=log,
                process_group=0,
                # A test that runs in the background has inherited an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        started.append(process)
        return process, (folder / f"{name}.log").read_text

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
            process.wait()


@pytest.mark.integration
def test_each_fault_is_an_error_row_with_cause_and_log_and_the_rest_go_on(folder, monkeypatch, short_rounds):
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
    (folder / "fusewatch.toml").write_text("""model = [
        { source = "corrupt.onnx" },
        { source = "hangs.onnxtxt", timeout = 2 },
        { source = "greedy.onnxtxt" },
        { source = "crashes.onnxtxt", known_failure = "hides no crash" },
        { source = "relu.onnxtxt" },
    ]""")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    with Database(folder / "results.db") as database:
        run = runner.run(database=database, config=folder / "fusewatch.toml", budget=0.01)
    expected = {
        "corrupt": ("corrupt or not a binary ONNX model", "DecodeError"),
        "hangs": ("timed out after 2 s", "most recent call first"),
        "greedy": ("out of memory", "Failed to allocate memory"),
        "crashes": ("crashed with SIGSEGV", "last words"),
    }
    *faulty, sound = run.rows
    for row, (case, (cause, logged)) in zip(faulty, expected.items(), strict=True):
        assert (row.case, row.accuracy, row.rate_new) == (case, "error", None)
        assert cause in row.message
        assert logged in row.new.log
    assert (sound.accuracy, sound.rounds >= 3) == ("passed", True)
    assert (run.verdict, run.complete) == ("regressed", True)


def test_fail_on_never_ends_with_0_whatever_the_rows(folder):
    done = fusewatch("run", "corrupt.onnx", "--fail-on", "never", "--format", "json", cwd=folder)
    assert json.loads(done.stdout)["verdict"] == "regressed"


@on_linux
@pytest.mark.integration
def test_ctrl_c_and_kill_9_keep_the_finished_cases_and_end_the_children(folder, start):
    first, first_log = start("first", "corrupt.onnx", "hangs.onnxtxt")
    wait_until(lambda: "2/2 hangs" in first_log())
    wait_until(lambda: any("boot.py" in " ".join(each.cmdline()) for each in first.children()))

    second, second_log = start("second", "corrupt.onnx", "relu.onnxtxt")
    wait_until(lambda: "waiting" in second_log())
    assert "1/2" not in second_log()
    with Database(folder / "first.db") as database:
        assert database.run().state == "running"

    preparer_and_workers = first.children()
    assert len(preparer_and_workers) >= 2
    os.killpg(first.pid, signal.SIGINT)
    assert first.wait(60) == 130
    assert not states(preparer_and_workers)
    assert "fusewatch report" in first_log()
    assert "Traceback" not in first_log()

    def children_with_a_paused_one():
        second.suspend()  # So that it wakes and starts none while we look.
        children = second.children()
        if psutil.STATUS_STOPPED in states(children):
            return children
        return second.resume()

    children = wait_until(children_with_a_paused_one)
    second.kill()
    assert second.wait(60) == -signal.SIGKILL
    wait_until(lambda: not states(children))

    for name in ("first", "second"):
        with Database(folder / f"{name}.db") as database:
            run = database.run()
        assert (run.state, run.complete, [row.case for row in run.rows]) == (
            "interrupted",
            False,
            ["corrupt"],
        )


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_a_terminal_shows_the_case_and_time_left_until_ctrl_c(folder):
    def tmux(*words):
        command = ["tmux", "-f", os.devnull, "-S", "tmux.socket", *words]
        return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout

    def screen_with(text):
        return wait_until(lambda: text in (screen := tmux("capture-pane", "-p")) and screen)

    run = shlex.join([FUSEWATCH, "run", "corrupt.onnx", f"[bold]{'long' * 30}=hangs.onnxtxt"])
    tmux(
        "new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", f"trap : INT; {run}; echo status $?; read x"
    )
    try:
        *_, finished, bar = screen_with("2/2").strip().splitlines()
        assert finished.startswith("1/2 corrupt")
        assert " left) [bold]longlong" in bar
        assert bar.endswith("…")
        assert tmux("display-message", "-p", "#{cursor_flag}") == "1\n"
        tmux("send-keys", "C-c")
        assert "2/2" not in screen_with("status 130")
        assert re.search(r"`fusewatch report \S+`", tmux("capture-pane", "-p", "-J"))
    finally:
        tmux("kill-session")
