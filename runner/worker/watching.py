"""Which files a worker and its children have used, and refusing those that come from the working tree."""

from __future__ import annotations

import contextlib
import filecmp
import functools
import mmap
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from .channel import CannotStartError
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

_NATIVE_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".rs", ".go", ".zig", ".pyx", ".f90", ".S")
_NATIVE_INCLUDES = (".h", ".hh", ".hpp", ".cuh", ".inc", ".inl", ".td", ".pxd")
_SOURCE_NAME = re.compile(rb"\0([\w-]+\.[a-z]{1,3})(?=\0)")
# What CMake, Ninja, Meson and Cargo leave at the top of the folder that they build in.
_BUILD_MARKERS = ("CMakeCache.txt", "build.ninja", ".rustc_info.json")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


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
        """Ignores a file that the parent passed. A model's external data goes with it."""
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


@dataclass
class WorkingTree:
    folder: str
    # The side's own copy of the repository and its commit. A yardstick may have neither.
    checkout: str | None
    commit: str | None
    # A build that the user made may be the working tree itself, and so use what equals its commit's copy.
    prebuilt: bool
    _allowed: set[tuple[Path, bool]] = field(default_factory=set)

    def refuse_any_of(self, files: Mapping[Path, bool]) -> None:
        """Raises if a file would hide a change to the working tree. `files` tells code from data."""
        for file, is_code in sorted(files.items() - self._allowed):
            if file.is_relative_to(self._root) and not self._is_apart(file):
                self._refuse(file.relative_to(self._root), is_code)
            self._allowed.add((file, is_code))

    def _refuse(self, name: Path, is_code: bool) -> None:
        if name in self._tracked:
            fault = "" if self._may_stand_in(name, is_code) else f"{name} comes from the working tree"
        else:
            source = self._changed_source_of(name) if is_code else None
            fault = f"{name} was built from {source} in the working tree" if source else ""
        if fault:
            cure = (
                "Make this build from its own commit, with no editable install or PYTHONPATH that leads here"
                if self.prebuilt
                else "Give [build] a `setup` that installs it, and let no path lead to the working tree"
            )
            raise CannotStartError(f"{fault}, not from the commit, which would hide a change to it. {cure}")

    def _may_stand_in(self, name: Path, is_code: bool) -> bool:
        if self.checkout is None:
            return not is_code
        own = Path(self.checkout, name)
        is_equal = own.is_file() and filecmp.cmp(own, self._root / name, shallow=False)
        return is_equal and (self.prebuilt or not is_code)

    def _changed_source_of(self, name: Path) -> Path | None:
        """Finds a source of an untracked file that is not as in the side's commit."""
        # Prebuilt sides may each have a build folder here, so only what was built in place is shared.
        if self.prebuilt and not any(path.parent == name.parent for path in self._tracked):
            return None
        if name.suffix == ".py":
            copied = (path for path in self._changed if path.name == name.name)
            return next((path for path in copied if self._is_copy(name, path)), None)
        native = [path for path in self._changed if path.suffix in (*_NATIVE_SOURCES, *_NATIVE_INCLUDES)]
        return native[0] if native and self._is_built_here(name) else None

    def _is_copy(self, name: Path, source: Path) -> bool:
        """Tells whether the file is a copy of the source, as setuptools makes in build/lib."""
        original = self._root / source
        is_equal = original.is_file() and filecmp.cmp(original, self._root / name, shallow=False)
        return is_equal or name.parent.name == source.parent.name

    def _is_built_here(self, name: Path) -> bool:
        """Tells a binary that was compiled from the repository's sources from one that was downloaded."""
        sources = [path for path in self._tracked if path.suffix in _NATIVE_SOURCES]
        stem = name.name.partition(".")[0].removeprefix("lib").lstrip("_")
        if any(path.stem.lstrip("_") == stem or path.parent == name.parent != Path() for path in sources):
            return True
        # CMake puts what it fetches in _deps.
        if "_deps" not in name.parts and self._lies_under(name, _BUILD_MARKERS):
            return True
        # Unless it is stripped, its table of symbols names the files that it was compiled from.
        names = {os.fsencode(path.name) for path in sources}
        with (self._root / name).open("rb") as file:
            if file.read(4) != b"\x7fELF":
                return False
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as binary:
                return not names.isdisjoint(_SOURCE_NAME.findall(binary))

    def _is_apart(self, file: Path) -> bool:
        """Tells whether the file is in Fusewatch's cache or an environment, even one in the repository."""
        cache = Path(os.environ["FUSEWATCH_CACHE"]).resolve()
        if file.is_relative_to(cache) and not self._root.is_relative_to(cache):
            return True
        return self._lies_under(file.relative_to(self._root), _ENVIRONMENT_MARKERS)

    def _lies_under(self, name: Path, markers: tuple[str, ...]) -> bool:
        folders = (self._root / folder for folder in name.parents if folder != Path())
        return any((folder / marker).exists() for folder in folders for marker in markers)

    @functools.cached_property
    def _root(self) -> Path:
        return Path(self.folder).resolve()

    @functools.cached_property
    def _tracked(self) -> set[Path]:
        return set(self._git("ls-files", "-z", "--recurse-submodules"))

    @functools.cached_property
    def _changed(self) -> list[Path]:
        return (
            self._git("diff", "-z", "--name-only", "--no-renames", self.commit, "--") if self.commit else []
        )

    def _git(self, *arguments: str) -> list[Path]:
        # The parent's git accepts this folder, perhaps by a setting that workers do not get.
        options = ["--no-optional-locks", "-c", f"safe.directory={self._root}"]
        done = subprocess.run(["git", *options, *arguments], cwd=self._root, capture_output=True)
        if done.returncode:
            raise CannotStartError(
                f"git cannot list the working tree: {done.stderr.decode(errors='replace')}"
            )
        return [Path(name) for name in os.fsdecode(done.stdout).split("\0") if name]
