"""For `kills.py`: a command that is forked from this process, so that a kill does not pay for the imports."""

import atexit
import ctypes
import gc
import importlib
import os
import select
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil
from sqlalchemy import Engine, event

from fusewatch.app.cli.main import main

PATIENCE_S = 60
# The kernel needs a moment to end what a job leaves, and a local remote to see that its client has gone.
GRACE_S = 2
_SET_CHILD_SUBREAPER = 36
_CHANGES = ("os.mkdir", "os.remove", "os.rename", "sqlite3.connect", "subprocess.Popen", "commit")
_IMPORTED_AHEAD = """
    app.branch.packs app.cli.commands app.cli.progress app.dashboard.publishing app.forges.comment_text
    app.forges.jobs app.tables.alerts app.tables.formats app.webhook db.queries.history runner.cluster
    runner.nightly.night"""

# A kind of change to the world, and which of that kind.
Cue = tuple[str, int]


def prepare_to_fork() -> None:
    for name in _IMPORTED_AHEAD.split():
        importlib.import_module(f"fusewatch.{name}")
    for name in ("alembic.command", "alembic.config", "sqlalchemy.dialects.sqlite"):
        importlib.import_module(name)
    # Orphans then become our children, wherever they hide.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)
    gc.freeze()


class Job:
    """One command in `folder/work`. Its cache, locks and temporary files lie beside that."""

    def __init__(self, folder: Path, arguments: Sequence[str], cue: Cue | None = None) -> None:
        self._log = folder / "log"
        self._changes, tell = os.pipe()
        sys.stdout.flush()
        self.pid = os.fork()
        if not self.pid:
            self._become(folder, arguments, cue, tell)
        os.close(tell)
        with suppress(ProcessLookupError):
            os.setpgid(self.pid, self.pid)
        self._ended = os.pidfd_open(self.pid)

    def _become(self, folder: Path, arguments: Sequence[str], cue: Cue | None, tell: int) -> NoReturn:
        status = 99
        try:
            os.setpgid(0, 0)
            # What was registered so far would clean up after the parent.
            atexit._clear()
            os.chdir(folder / "work")
            os.environ.update({name: str(folder / name) for name in OWN_FOLDERS}, FUSEWATCH_PIPELINE="kills")
            tempfile.tempdir = None
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
            # A script in the background has inherited an ignored SIGINT.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            _tell_of_changes(tell, cue)
            sys.argv = ["fusewatch", *arguments]
            main()
        except SystemExit as ending:
            status = int(ending.code or 0)
            atexit._run_exitfuncs()
        finally:
            os._exit(status)

    def reaches(self, delay_s: float, after_cue: bool) -> bool:
        """Waits for that moment, and says whether the job is still alive then."""
        if after_cue:
            select.select([self._changes, self._ended], [], [], PATIENCE_S)
        return not select.select([self._ended], [], [], delay_s)[0]

    def finish(self) -> int | None:
        """Returns its status, or None if it hung."""
        if has_hung := not select.select([self._ended], [], [], PATIENCE_S)[0]:
            os.killpg(self.pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self.orphans = _end_orphans()
        with os.fdopen(self._changes) as changes:
            self.changes = Counter(changes.read().split())
        os.close(self._ended)
        self.log = self._log.read_text(errors="replace") if self._log.exists() else ""
        self._log.unlink(missing_ok=True)
        return None if has_hung else status


OWN_FOLDERS = ("FUSEWATCH_CACHE", "FUSEWATCH_LOCK_DIR", "TMPDIR")


def _tell_of_changes(pipe: int, cue: Cue | None) -> None:
    """Names the cue when it comes, or without one every change."""
    seen: Counter[str] = Counter()

    def hear(name: str, details: tuple[Any, ...]) -> None:
        if name in _CHANGES or (name == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
            seen[name] += 1
            if cue in (None, (name, seen[name])):
                os.write(pipe, f"{name}\n".encode())

    event.listen(Engine, "commit", lambda _: hear("commit", ()))
    sys.addaudithook(hear)


def _end_orphans() -> list[str]:
    """Returns the commands of those that did not end by themselves."""
    deadline, left = time.monotonic() + GRACE_S, []
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            time.sleep(0.003)
            for process in psutil.Process().children() if time.monotonic() > deadline else ():
                with suppress(psutil.NoSuchProcess):
                    left.append(" ".join(process.cmdline()))
                    process.kill()
    return left
