"""Finds the program that does a benchmark's work, whatever scripts stand between its command and it."""

import dataclasses
import os
import shlex
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from fusewatch.runner.processes.commands import run_to_the_end
from fusewatch.runner.timing.self_timed import Command

# Of the command's CPU time. The last moments of a process are never seen.
WORK_SHARE = 2 / 3
_OF_THE_SHELL = {"_", "OLDPWD", "PWD", "SHLVL"}


class Call(NamedTuple):
    """One process, as a command of its own."""

    command: Command
    program: str
    # The program, its libraries and the other files that it has mapped.
    files: frozenset[Path]
    cpu_s: float
    # What a pipe feeds it cannot be seen.
    has_input: bool


def calls_behind(command: Command, scratch: Path) -> list[Call]:
    """Runs the command once. Returns the calls of the program that took most of its CPU time, if one did."""
    calls: dict[int, Call] = {}
    environment = command.environment

    def watch(pid: int) -> None:
        with suppress(psutil.Error):
            for process in (root := psutil.Process(pid), *root.children(recursive=True)):
                with suppress(psutil.Error, OSError):
                    # One that is just ending has neither any more.
                    if (call := _call_of(process, command, environment)).files and call.command.line:
                        calls[process.pid] = call

    whole_s = cpu_time_of(command, scratch, watch)
    by_program = defaultdict(list)
    for call in calls.values():
        by_program[call.program].append(call)
    busy = (own for own in by_program.values() if sum(each.cpu_s for each in own) > WORK_SHARE * whole_s > 0)
    return next(busy, [])


def cpu_time_of(command: Command, scratch: Path, watch: Callable[[int], None] | None = None) -> float:
    """Runs it without reading what it prints. Returns 0 if it fails."""
    (output := scratch / "results.json").unlink(missing_ok=True)
    with Path(os.devnull).open("wb") as nowhere, suppress(OSError):
        where = command.environment, command.folder, (nowhere, nowhere)
        ending = run_to_the_end(command.words(output), *where, command.timeout, command.cores, watch=watch)
        return ending.cpu_s if ending.status == 0 else 0
    return 0


def _call_of(process: psutil.Process, parent: Command, environment: dict[str, str]) -> Call:
    folder, times = process.cwd(), process.cpu_times()
    set_by_scripts = {
        name: value
        for name, value in process.environ().items()
        if name not in _OF_THE_SHELL and environment.get(name) != value
    }
    command = dataclasses.replace(
        parent,
        line=shlex.join(word.replace(f"{folder}/", "./") for word in process.cmdline()),
        folder=Path(folder),
        variables={**parent.variables, **set_by_scripts},
    )
    files = frozenset(Path(each.path) for each in process.memory_maps())
    has_input = str(Path(f"/proc/{process.pid}/fd/0").readlink()) != os.devnull
    return Call(command, process.exe(), files, times.user + times.system, has_input)
