"""Refuses what a side takes from the working tree, since the other side would run the same."""

from __future__ import annotations

import filecmp
import functools
import mmap
import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .channel import CannotStartError

_NATIVE_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".rs", ".go", ".zig", ".pyx", ".f90", ".S")
_NATIVE_INCLUDES = (".h", ".hh", ".hpp", ".cuh", ".inc", ".inl", ".td", ".pxd")
_SOURCE_NAME = re.compile(rb"\0([\w-]+\.[a-z]{1,3})(?=\0)")
# What CMake, Ninja, Meson and Cargo leave at the top of the folder that they build in.
_BUILD_MARKERS = ("CMakeCache.txt", "build.ninja", ".rustc_info.json")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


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
        """`files` tells code from data."""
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
        """For a file that git does not track: a source of it that is not as in the side's commit."""
        # Prebuilt sides may each have a build folder here, so only what was built in place is shared.
        if self.prebuilt and not any(path.parent == name.parent for path in self._tracked):
            return None
        if name.suffix == ".py":
            copied = (path for path in self._changed if path.name == name.name)
            return next((path for path in copied if self._is_copy(name, path)), None)
        native = [path for path in self._changed if path.suffix in (*_NATIVE_SOURCES, *_NATIVE_INCLUDES)]
        return native[0] if native and self._is_built_here(name) else None

    def _is_copy(self, name: Path, source: Path) -> bool:
        """As setuptools makes in build/lib."""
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
        """Fusewatch's cache, with the sides' checkouts, and environments may lie in the repository."""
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
