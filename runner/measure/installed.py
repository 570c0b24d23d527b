"""Finds the code that a benchmark's command runs from outside its side, which no yardstick holds still."""

import hashlib
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from fusewatch.runner.builds.build import Build
from fusewatch.runner.measure.benchmark_sides import homes_of, is_code
from fusewatch.runner.timing.self_timed import Command, CommandError

# Every row of the benchmark stores them. Programs and scripts come first, and then the largest libraries.
MOST_FILES = 40
# A linker puts a hash of the whole file near its start.
HASHED_BYTES = 32 << 20
# An upgrade may rename clang-17 to clang-18, or libx.so.1.2 to libx.so.1.3.
_VERSION = re.compile(r"[-._]?\d+(\.\d+)*(?=$|\.so$)")


def installed_code(command: Command, build: Build, scratch: Path, began: float) -> dict[str, list[str]]:
    """Runs the command once more, untimed. Returns hashes of that code, by file name less its version.

    Files written since the benchmark `began` are its own products.
    """
    programs: set[str] = set()
    libraries: set[str] = set()

    def look(pid: int) -> None:
        with suppress(psutil.Error):
            for process in (root := psutil.Process(pid), *root.children(recursive=True)):
                with suppress(psutil.Error, OSError):
                    programs.update(_programs_of(process))
                    libraries.update(_libraries_of(process))

    with suppress(CommandError):
        command.take_turn(scratch, look)
    homes, ranks = homes_of(command, build), {}
    for name in programs | libraries:
        with suppress(OSError):
            status = (file := Path(name).resolve()).stat()
            if status.st_mtime < began and not any(map(file.is_relative_to, homes)):
                ranks[file] = (name not in programs, -status.st_size, file)
    hashes = defaultdict(set)
    for file in sorted(ranks, key=ranks.__getitem__)[:MOST_FILES]:
        with suppress(OSError):
            digest = _hash(file)
            name = os.fsencode(_VERSION.sub("", file.name) or file.name).decode(errors="backslashreplace")
            hashes[name].add(digest)
    return {name: sorted(own) for name, own in hashes.items()}


def _programs_of(process: psutil.Process) -> list[str]:
    # Not its data, where even a short hash would help to guess a password.
    named = (Path(process.cwd(), word) for word in process.cmdline()[1:])
    return [*filter(None, [process.exe()]), *(str(each) for each in named if is_code(each))]


def _libraries_of(process: psutil.Process) -> list[str]:
    lines = Path(f"/proc/{process.pid}/maps").read_bytes().splitlines()
    fields = (line.split(maxsplit=5) for line in lines)
    return [os.fsdecode(each[5]) for each in fields if b"x" in each[1] and each[-1].startswith(b"/")]


def _hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.sha256(stream.read(HASHED_BYTES) + b"%d" % file.stat().st_size).hexdigest()[:8]
