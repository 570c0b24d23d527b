"""Which files of the code under test a worker and its children have used, and their digests."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import mmap
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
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

LARGE_BYTES = 1 << 20
_SYSTEM = ("/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/", "/usr/local/cuda")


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
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            listing = subprocess.run(["ldd", program], capture_output=True).stdout
            return [Path(os.fsdecode(path)).resolve() for path in re.findall(rb"=> (.+) \(0x", listing)]
    return []


def digests(files: Mapping[Path, bool], home: Path | None, since: float) -> dict[str, str]:
    """`files` tells code from data. Those that were written after `since` are temporary, and left out."""
    own = [*([home] if home else []), Path(sys.prefix)]
    roots = {str(Path(folder).resolve()) for folder in (*map(str, own), *sys.path)}
    longest_first = sorted((f"{root}/" for root in roots), key=len, reverse=True)
    temporary = (f"{Path(tempfile.gettempdir()).resolve()}/", os.path.expanduser("~/.cache/"))  # noqa: PTH111
    found = defaultdict(set)
    for file, is_code in files.items():
        path = str(file)
        root = next((root for root in longest_first if path.startswith(root)), None)
        with contextlib.suppress(OSError):
            status = file.stat()
            is_stray = root is None and not is_code and path.startswith(temporary)
            if is_stray or since <= status.st_mtime <= time.time():
                continue
            key = path[len(root) :] if root else _name_in_package(file)
            is_large = status.st_size > LARGE_BYTES
            found[key].add(_of_large(file, status, root) if is_large else _of_small(file, own))
    # Files in different roots can share a name.
    return {
        key: each.pop() if len(each) == 1 else _sha256("".join(sorted(each)).encode())
        for key, each in sorted(found.items())
    }


def _name_in_package(file: Path) -> str:
    root = file.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    return str(file.relative_to(root))


def _of_small(file: Path, own_folders: list[Path]) -> str:
    """Installers write the environment's path into scripts, and build systems the checkout's."""
    contents = file.read_bytes()
    for folder in own_folders:
        if len(folder.parts) > 2:
            contents = contents.replace(bytes(folder), b"")
    return _sha256(contents)


def _of_large(file: Path, status: os.stat_result, root: str | None) -> str:
    if recorded := root and _recorded(file, status, Path(root)):
        return recorded
    if root is None and str(file).startswith(_SYSTEM):
        # Both sides share the system's libraries, so it is enough to know which one it is.
        return _sha256(f"{file} {status.st_size} {status.st_mtime_ns}".encode())
    digest = hashlib.sha256()
    with file.open("rb") as opened:
        while block := opened.read(LARGE_BYTES):
            digest.update(block)
    return digest.hexdigest()


def _recorded(file: Path, status: os.stat_result, site_packages: Path) -> str | None:
    """The digest that the installer noted, unless the file was touched afterwards."""
    name = file.relative_to(site_packages)
    line = re.compile(re.escape(bytes(name)) + rb",sha256=([\w-]{43}),%d\b" % status.st_size)
    for record in site_packages.glob(f"{name.parts[0][:4]}*.dist-info/RECORD"):
        if status.st_mtime <= record.stat().st_mtime and (found := line.search(record.read_bytes())):
            return base64.urlsafe_b64decode(found[1] + b"=").hex()
    return None


def _sha256(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()
