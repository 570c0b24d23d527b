"""What a killed command leaves does not trouble the next. `benchmarks/kills.py` kills at random."""

import fcntl
import os
import subprocess
import sys

import psutil
import pytest

from fusewatch.app.transfer.files import save
from fusewatch.runner.processes.folders import locked


def test_gits_stale_locks_in_the_copy_are_removed(forge):
    branch = forge.branch
    for name in ("refs/heads/fetched.lock", "refs/heads/proposed.lock", "packed-refs.lock"):
        (branch._folder / name).touch()
    assert branch.fetch() is None
    branch.append(None, {"a": b"1"}, "Add a")
    assert forge.files() == ["a"]


def test_a_copy_that_was_half_made_is_made_again(forge):
    folder = forge.branch._folder
    (folder / "objects").rename(forge.folder / "aside")
    (folder / "config.lock").touch()
    assert forge.branch.fetch() is None


def test_git_does_not_outlive_a_kill():
    script = (
        "import os; from fusewatch.app.branch.remote import _running\n"
        "with _running(['sleep', '60'], '.', dict(os.environ)) as git: print(git.pid, flush=True); git.wait()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as job:
        left = psutil.Process(int(job.stdout.readline()))
        job.kill()
    psutil.wait_procs([left], timeout=1)
    assert not left.is_running() or left.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("is_held", [False, True])
def test_a_part_of_a_pack_is_removed_unless_it_is_being_written(tmp_path, is_held):
    def pieces():
        (partial,) = tmp_path.iterdir()
        os.link(partial, left := partial.with_name(f"{partial.name}0"))
        parts.append(left)
        yield "first"

    parts = []
    save(pieces(), tmp_path / "pack")
    with locked(parts[0], fcntl.LOCK_EX if is_held else fcntl.LOCK_UN):
        save(["second"], tmp_path / "pack")
    assert (parts[0].exists(), (tmp_path / "pack").read_text()) == (is_held, "second")
