"""The cache of what takes a while to make: finding or making an entry, noticing damage, and pruning.

Whoever uses an entry holds a shared lock on its folder, and whoever removes it an exclusive one.

A folder is filled once and never changed: a damaged or outdated one is replaced by another of the same key,
so no run ever waits for another to stop using one. A build's locks are taken in the order key, machine,
sweep. The maker of any other entry never waits for the machine, and so may hold it already.
"""

import fcntl
import hashlib
import json
import logging
import os
import platform
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Generic, Literal, TypeVar, get_args

from fusewatch.db.errors import JobError
from fusewatch.runner.processes.folders import (
    FullDiskError,
    cache_folder,
    locked,
    locked_file,
    raise_if_disk_is_full,
    sweep_scratch,
)
from fusewatch.runner.processes.machine import machine_to_ourselves

log = logging.getLogger(__name__)

INVENTORY = "inventory.json"

Category = Literal["builds", "exported", "converted", "kernels"]

# It holds the name and the kind, and its time of change is the time of the last use.
LABEL = "label.json"
KEY_CHARS = 20

Opened = TypeVar("Opened")

UNFINISHED = "unfinished"
DAY_S = 24 * 3600


@dataclass(frozen=True)
class Recipe(Generic[Opened]):
    name: str
    kind: str
    # All that decides what the folder holds.
    identity: object
    # Damage is noticed only to what it puts in subfolders.
    fill: Callable[[Path], None]
    # Raises JobError if what the folder holds does not work.
    open: Callable[[Path], Opened]
    keeps_for_s: float = float("inf")
    category: Category = "builds"

    @property
    def key(self) -> str:
        # Environments hold their own absolute path, so the builds of a cache that has moved start afresh.
        place = [str(cache_folder(self.category)), platform.machine()] if self.category == "builds" else []
        return hashlib.sha256(json.dumps([self.identity, *place]).encode()).hexdigest()[:KEY_CHARS]


@contextmanager
def open_cached(recipe: Recipe[Opened]) -> Iterator[Opened]:
    """Opens the entry, and makes it if need be. Making a build waits for `machine_to_ourselves`."""
    with ExitStack() as in_use:
        tried: set[Path] = set()
        opened = _reuse(recipe, tried, in_use)
        if opened is None:
            with _sole_maker(recipe):
                opened = _reuse(recipe, tried, in_use) or _make(recipe, in_use)
        yield opened


def _reuse(recipe: Recipe[Opened], tried: set[Path], in_use: ExitStack) -> Opened | None:
    finished = [
        folder for folder in _folders_in(recipe.category, recipe.key) if (folder / INVENTORY).exists()
    ]
    if not finished or (folder := finished[-1]) in tried:
        return None
    tried.add(folder)
    with ExitStack() as attempt, suppress(FileNotFoundError):
        attempt.enter_context(locked(folder, fcntl.LOCK_SH))
        if time.time() - (folder / INVENTORY).stat().st_mtime > recipe.keeps_for_s:
            log.info("%s is not pinned, so it may have changed.", recipe.name)
            return None
        try:
            if _is_intact(folder):
                opened = recipe.open(folder)
                _keep(folder, attempt, in_use)
                return opened
        except FullDiskError:
            raise
        except JobError:
            pass
        log.warning("The cached copy of %s is damaged, so it is made again.", recipe.name)
    return None


def _make(recipe: Recipe[Opened], in_use: ExitStack) -> Opened:
    earlier = _folders_in(recipe.category, recipe.key)
    # Folders of one key sort by age.
    folder = cache_folder(recipe.category) / f"{recipe.key}-{time.time_ns() // 1000:x}"
    with machine_to_ourselves() if recipe.category == "builds" else nullcontext(), ExitStack() as attempt:
        with _sweep_lock(folder.parent):
            folder.mkdir()
            attempt.enter_context(locked(folder, fcntl.LOCK_SH))
        try:
            opened = _fill(recipe, folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        _keep(folder, attempt, in_use)
        for replaced in earlier:
            with suppress(OSError):
                _remove_unless_in_use(replaced)
    return opened


def _fill(recipe: Recipe[Opened], folder: Path) -> Opened:
    try:
        (folder / LABEL).write_text(json.dumps({"name": recipe.name, "kind": recipe.kind}))
        recipe.fill(folder)
        opened = recipe.open(folder)
        _write_inventory(folder)
    except FullDiskError:
        raise
    except (OSError, JobError) as error:
        raise_if_disk_is_full(str(error))
        raise
    return opened


def _keep(folder: Path, attempt: ExitStack, in_use: ExitStack) -> None:
    in_use.enter_context(attempt.pop_all())
    _mark_used(folder)
    in_use.callback(_mark_used, folder)


def _sole_maker(recipe: Recipe[Opened]) -> AbstractContextManager[None]:
    return locked_file(
        cache_folder(f"{recipe.category}/locks") / f"{recipe.key}.lock",
        fcntl.LOCK_EX,
        lambda: log.info("Another run is making %s: waiting for it.", recipe.name),
    )


@dataclass(frozen=True)
class Entry:
    name: str | None
    kind: str
    size_bytes: int
    last_used: datetime
    in_use: bool
    folder: Path


def list_cached() -> list[Entry]:
    """Lists the entries, the most recently used first."""
    found = []
    for category in get_args(Category):
        for folder in _folders_in(category):
            with suppress(FileNotFoundError):  # Somebody else is pruning.
                found.append(_describe(folder))
    return sorted(found, key=lambda entry: entry.last_used, reverse=True)


def prune(unused_for_days: float | None) -> tuple[list[Entry], list[Entry]]:
    """Returns what was removed, and what was kept only for being in use. None stands for any age."""
    sweep_scratch()
    removed, in_use = [], []
    for entry in list_cached():
        unused_s = (datetime.now(UTC) - entry.last_used).total_seconds()
        if unused_for_days is None or unused_s >= unused_for_days * DAY_S or entry.kind == UNFINISHED:
            if not entry.in_use and _remove_unless_in_use(entry.folder):
                removed.append(entry)
            else:
                in_use.append(entry)
    return removed, in_use


def remove_unused(category: Category, unused_for_s: float) -> None:
    """Prunes a category that grows with every commit, and so must not wait for `fusewatch cache prune`."""
    for folder in _folders_in(category):
        with suppress(OSError):
            if time.time() - _last_used(folder) > unused_for_s:
                _remove_unless_in_use(folder)


def _describe(folder: Path) -> Entry:
    name, kind = None, UNFINISHED
    with suppress(OSError, ValueError):
        label = json.loads((folder / LABEL).read_bytes())
        name = label["name"]
        if (folder / INVENTORY).exists():
            kind = label["kind"]
    size = 0
    for path in _files_in(folder):
        with suppress(FileNotFoundError):  # It is still being made.
            size += os.lstat(path).st_size
    return Entry(
        name, kind, size, datetime.fromtimestamp(_last_used(folder), UTC), _is_in_use(folder), folder
    )


def _write_inventory(folder: Path) -> None:
    # Git rewrites files of its own even when it is only asked something.
    paths = [path for part in folder.glob("*/") for path in _files_in(part, skip=".git")]
    start = len(str(folder)) + 1
    (folder / INVENTORY).write_text(json.dumps({path[start:]: _stamp(path) for path in paths}))


def _is_intact(folder: Path) -> bool:
    """Tells whether no file of the inventory has gone or changed. Others may have been added."""
    try:
        stamps = json.loads((folder / INVENTORY).read_bytes())
        return all(_stamp(f"{folder}/{path}") == stamp for path, stamp in stamps.items())
    except (OSError, ValueError):
        return False


def _files_in(folder: Path, skip: str | None = None) -> Iterator[str]:
    """Yields the files' paths as text, since making a Path of each takes longer than looking at it."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != skip]
        yield from (f"{parent}/{name}" for name in files)


def _stamp(path: str) -> list[int]:
    status = os.lstat(path)
    # Whole seconds are what survives the archive in which a CI system keeps a cache.
    return [status.st_size, int(status.st_mtime)]


def _folders_in(category: Category, key: str = "[0-9a-f]" * KEY_CHARS) -> list[Path]:
    return sorted(cache_folder(category).glob(f"{key}-*/"))


def _mark_used(folder: Path) -> None:
    with suppress(OSError):  # A cache may be mounted read-only.
        (folder / LABEL).touch()


def _last_used(folder: Path) -> float:
    label = folder / LABEL
    return (label if label.exists() else folder).stat().st_mtime


def _is_in_use(folder: Path) -> bool:
    with _sweep_lock(folder.parent), _claim(folder) as claimed:
        return not claimed


def _remove_unless_in_use(folder: Path) -> bool:
    with suppress(FileNotFoundError), ExitStack() as held:
        with _sweep_lock(folder.parent):
            claimed = held.enter_context(_claim(folder))
        if claimed:
            (folder / INVENTORY).unlink(missing_ok=True)
            shutil.rmtree(folder)
        return claimed
    return False


def _sweep_lock(category_folder: Path) -> AbstractContextManager[None]:
    """Keeps a new folder from being removed before it is locked, and a listing from passing for a use."""
    return locked(category_folder, fcntl.LOCK_EX)


@contextmanager
def _claim(folder: Path) -> Iterator[bool]:
    with ExitStack() as held:
        try:
            held.enter_context(locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            claimed = False
        else:
            # A model or a library is used by its path, for as long as the case has its scratch folder.
            claimed = folder.parent.name == "builds" or _last_used(folder) < sweep_scratch()
        yield claimed
