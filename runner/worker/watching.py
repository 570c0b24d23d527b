"""Which files of the code under test a worker and its children have used."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .child_site import sitecustomize
from .child_site.sitecustomize import DATA, LOG_VARIABLE, PROGRAM

_NEVER = tuple(f"{folder}/" for folder in ("/proc", "/sys", "/dev", Path(__file__).resolve().parent))
_STANDARD_LIBRARY = f"{Path(os.__file__).resolve().parent}/"
_INSTALLED = re.compile(r"/(site|dist)-packages/")
# Caches, the interpreter, and what only records where and how a package was installed.
_NOT_UNDER_TEST = re.compile(
    r"\.cpython-[^/]*\.pyc$|/(lib)?python[\d.]*(\.so[\d.]*)?$"
    r"|\.(dist|egg)-info/|-packages/[^/]*\.pth$|/__editable__[^/]*$|/pyvenv\.cfg$"
)


class Watcher:
    def __init__(self) -> None:
        self._heard: set[tuple[str, str]] = set()
        self._sorted: set[tuple[str, str]] = set()
        self._used: dict[Path, bool] = {}
        self._given: set[Path] = set()
        self._models: set[Path] = set()
        self._children: IO[bytes] | None = None
        self._paused = False

    def start(self) -> None:
        """Adds what is read, and what children use. It cannot be undone, and slows every audited call."""
        if self._children is not None:
            return
        # It has no name, so that nothing is left when the worker is killed.
        self._children = tempfile.TemporaryFile()  # noqa: SIM115
        os.environ[LOG_VARIABLE] = f"/proc/{os.getpid()}/fd/{self._children.fileno()}"
        folders = [str(Path(sitecustomize.__file__).parent), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        sitecustomize.listen(self._hear)

    def leave_out(self, path: str, is_model: bool) -> None:
        """For a file that the parent passed. A model's external data goes with it."""
        self._given.add(Path(path).resolve())
        if is_model:
            self._models.add(Path(path))

    @contextlib.contextmanager
    def paused(self) -> Iterator[dict[Path, bool]]:
        """Gives each file so far and whether it ran as code. What is done with them meanwhile is no use."""
        self._paused = True
        try:
            for use, path in {*self._heard, *sitecustomize.loaded_files(), *self._told()} - self._sorted:
                self._add(use, path)
            yield self._used
        finally:
            self._paused = False

    def _hear(self, use: str, path: str) -> None:
        if not self._paused:
            self._heard.add((use, path))

    def _told(self) -> list[tuple[str, str]]:
        if self._children is None:
            return []
        self._children.seek(0)
        return [(entry[0], entry[1:]) for entry in os.fsdecode(self._children.read()).split("\0")[:-1]]

    def _add(self, use: str, path: str) -> None:
        self._sorted.add((use, path))
        if _is_ignored(path) or not os.path.isfile(path):  # noqa: PTH113
            return
        file = Path(path).resolve()
        if _is_ignored(str(file)) or file in self._given or (use == DATA and self._is_external_data(file)):
            return
        self._used[file] = self._used.get(file, False) or use != DATA
        if use == PROGRAM:
            self._used.update(dict.fromkeys(_linked_libraries(file), True))

    def _is_external_data(self, file: Path) -> bool:
        for model in self._models:
            if file.is_relative_to(folder := model.parent.resolve()):
                with contextlib.suppress(OSError, ValueError), model.open("rb") as opened:
                    graph = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
                    with graph:
                        if graph.find(bytes(file.relative_to(folder))) >= 0:
                            return True
        return False


def _is_ignored(path: str) -> bool:
    is_standard = path.startswith(_STANDARD_LIBRARY) and not _INSTALLED.search(path)
    return is_standard or path.startswith(_NEVER) or _NOT_UNDER_TEST.search(path) is not None


def _linked_libraries(program: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        listing = subprocess.run(["ldd", program], capture_output=True).stdout
        return [Path(os.fsdecode(path)).resolve() for path in re.findall(rb"=> (.+) \(0x", listing)]
    return []
