"""How the process ends."""

import os
import resource
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

from support.commands import FUSEWATCH, fusewatch

# `main`, with a body of ours as its one command.
PROGRAM = """
import os, signal, sys, time, weakref
from fusewatch.app.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
def command():
{body}
main._run_command = command
main.main()
"""
PLAIN = "    signal.raise_signal({number})"
DISGUISED = """
    try:
        signal.raise_signal({number})
    except KeyboardInterrupt:
        raise ImportError("initialization failed")"""
IN_A_FINALISER = """
    weakref.finalize(set(), signal.raise_signal, {number})
    time.sleep(600)"""


def run_main(body, **how):
    command = [sys.executable, "-c", PROGRAM.format(body=body)]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=120, **how)


def test_the_version_is_the_installed_one(tmp_path):
    assert fusewatch("--version", cwd=tmp_path).stdout == f"fusewatch {version('fusewatch')}\n"


@pytest.mark.parametrize("body", [PLAIN, DISGUISED, IN_A_FINALISER], ids=["plain", "disguised", "finaliser"])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=lambda how: how.name)
def test_a_signal_is_named_wherever_it_lands(body, how):
    done = run_main(body.format(number=how.value))
    assert (done.returncode, done.stderr) == (130, f"Stopped by {how.name}.\n")


def test_a_signal_after_the_end_changes_nothing():
    done = run_main("    import atexit; atexit.register(signal.raise_signal, signal.SIGTERM); return 1")
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_that_fits_only_in_part_is_a_fault(tmp_path, unbuffered):
    body = "    from fusewatch.app.tables.terminal import print_document; print_document('x' * 5000)"
    with (tmp_path / "out").open("w") as out:
        done = run_main(
            body,
            stdout=out,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        )
    assert (done.returncode, done.stderr) == (
        3,
        "Error: Standard output cannot be written: File too large.\n",
    )


def test_help_names_a_full_disk_and_bears_with_a_reader_that_left_or_a_poor_terminal():
    def show_help(output):
        poor = os.environ | {"COLUMNS": "30", "PYTHONIOENCODING": "ascii"}
        with output:
            done = subprocess.run([FUSEWATCH, "--help"], stdout=output, stderr=subprocess.PIPE, env=poor)
        return done.returncode, done.stderr

    reader, writer = os.pipe()
    os.close(reader)
    assert show_help(os.fdopen(writer, "w")) == (0, b"")
    full = os.fdopen(os.open("/dev/full", os.O_WRONLY), "w")
    assert show_help(full) == (3, b"Error: Standard output cannot be written: No space left on device.\n")
