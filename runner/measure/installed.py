"""Finds the code that both sides of a benchmark take from the machine, which no yardstick holds still."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from fusewatch.db.document.comparison import OTHER_LIBRARIES
from fusewatch.runner.measure.benchmark_sides import is_code
from fusewatch.runner.timing.self_timed import Command, CommandError

# Every row of the benchmark stores them. Programs and scripts come first, and then the largest libraries.
MOST_FILES = 40
# A linker puts a hash of the whole file near its start.
HASHED_BYTES = 32 << 20
# A process that has computed for less may still be loading its libraries.
BUSY_S = 0.1
# What an upgrade leaves of a name such as libLLVM-14.so.1 or driver-1.2.sh.
_STEM = re.compile(r".[^-.\d]*", re.DOTALL)


class _Watch:
    """What one untimed run of a command has run."""

    def __init__(self, command: Command, scratch: Path) -> None:
        self._programs: set[str] = set()
        self._libraries: defaultdict[int, set[str]] = defaultdict(set)
        self._busy: set[int] = set()
        with suppress(CommandError):
            command.take_turn(scratch, self._look)
        self.programs = _resolved(self._programs)
        self.files = self.programs | _resolved(set().union(*self._libraries.values()))
        self.of_each_busy_process = [_resolved(self._libraries[pid]) for pid in self._busy]

    def _look(self, pid: int) -> None:
        with suppress(psutil.Error):
            for process in (root := psutil.Process(pid), *root.children(recursive=True)):
                with suppress(psutil.Error, OSError):
                    self._programs.update(_programs_of(process))
                    self._libraries[process.pid].update(_libraries_of(process))
                    if sum(process.cpu_times()[:2]) >= BUSY_S:
                        self._busy.add(process.pid)


def installed_code(commands: Iterable[Command], scratch: Path, began: float) -> dict[str, list[str]]:
    """Runs each side once more. Returns the files that both ran as `NAME HASH`, by the stems of their names.

    Files written since the benchmark `began` are its own products.
    """
    old, new = (_Watch(command, scratch) for command in commands)
    entries, ranks = {}, {}
    for file in old.files & new.files:
        with suppress(OSError):
            if (status := file.stat()).st_mtime < began:
                with file.open("rb") as stream:
                    digest = _hash(stream.read(HASHED_BYTES) + b"%d" % status.st_size)
                entries[file] = f"{os.fsencode(file.name).decode(errors='backslashreplace')} {digest}"
                ranks[file] = (file not in old.programs, -status.st_size, file)
    found = defaultdict(list)
    for file in sorted(ranks, key=ranks.__getitem__)[:MOST_FILES]:
        found[_STEM.findall(entries[file].rpartition(" ")[0])[0]].append(entries[file])
    # This also shows a library past the limit, and one that another of a new name has replaced.
    for files in old.of_each_busy_process:
        together = sorted(entries[file] for file in files & entries.keys())
        found[OTHER_LIBRARIES].append(f"{OTHER_LIBRARIES} {_hash(str(together).encode())}")
    return {stem: sorted(set(own)) for stem, own in found.items()}


def _programs_of(process: psutil.Process) -> list[str]:
    # Not its data, where even a short hash would help to guess a password.
    named = (Path(process.cwd(), word) for word in process.cmdline()[1:])
    return [*filter(None, [process.exe()]), *(str(each) for each in named if is_code(each))]


def _libraries_of(process: psutil.Process) -> list[str]:
    lines = Path(f"/proc/{process.pid}/maps").read_bytes().splitlines()
    fields = (line.split(maxsplit=5) for line in lines)
    return [os.fsdecode(each[5]) for each in fields if b"x" in each[1] and each[-1].startswith(b"/")]


def _resolved(names: Iterable[str]) -> set[Path]:
    return {Path(name).resolve() for name in names}


def _hash(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:8]
