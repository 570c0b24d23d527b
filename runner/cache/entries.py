"""Finds an entry of the cache, or makes it.

A folder is filled once and never changed: a damaged or outdated one is replaced by another of the same key,
so no run ever waits for another to stop using one. A build's locks are taken in the order key, machine,
sweep. The maker of any other entry never waits for the machine, and so may hold it already.
"""

import fcntl
import hashlib
import json
import logging
import platform
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from filelock import FileLock, Timeout

from fusewatch.db.errors import JobError
from fusewatch.runner.cache.inventory import INVENTORY, is_intact, write_inventory
from fusewatch.runner.cache.shelves import (
    KEY_CHARS,
    LABEL,
    Shelf,
    folders_on,
    mark_used,
    remove_unless_in_use,
    sweep_lock,
)
from fusewatch.runner.processes.folders import cache_folder, locked
from fusewatch.runner.processes.full_disk import FullDiskError, raise_if_disk_is_full
from fusewatch.runner.timing.lock import machine_to_ourselves

log = logging.getLogger(__name__)

Opened = TypeVar("Opened")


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
    shelf: Shelf = "builds"

    @property
    def key(self) -> str:
        # Environments hold their own absolute path, so the builds of a cache that has moved start afresh.
        place = [str(cache_folder(self.shelf)), platform.machine()] if self.shelf == "builds" else []
        return hashlib.sha256(json.dumps([self.identity, *place]).encode()).hexdigest()[:KEY_CHARS]


@contextmanager
def open_cached(recipe: Recipe[Opened]) -> Iterator[Opened]:
    """A build is not to be opened under `machine_to_ourselves`, which making it waits for."""
    with ExitStack() as in_use:
        tried: set[Path] = set()
        opened = _reuse(recipe, tried, in_use)
        if opened is None:
            with _sole_maker(recipe):
                opened = _reuse(recipe, tried, in_use) or _make(recipe, in_use)
        yield opened


def _reuse(recipe: Recipe[Opened], tried: set[Path], in_use: ExitStack) -> Opened | None:
    finished = [folder for folder in folders_on(recipe.shelf, recipe.key) if (folder / INVENTORY).exists()]
    if not finished or (folder := finished[-1]) in tried:
        return None
    tried.add(folder)
    with ExitStack() as attempt, suppress(FileNotFoundError):
        attempt.enter_context(locked(folder, fcntl.LOCK_SH))
        if time.time() - (folder / INVENTORY).stat().st_mtime > recipe.keeps_for_s:
            log.info("%s is not pinned, so it may have changed.", recipe.name)
            return None
        try:
            if is_intact(folder):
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
    earlier = folders_on(recipe.shelf, recipe.key)
    # Folders of one key sort by age.
    folder = cache_folder(recipe.shelf) / f"{recipe.key}-{time.time_ns() // 1000:x}"
    with machine_to_ourselves() if recipe.shelf == "builds" else nullcontext(), ExitStack() as attempt:
        with sweep_lock(folder.parent):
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
                remove_unless_in_use(replaced)
    return opened


def _fill(recipe: Recipe[Opened], folder: Path) -> Opened:
    try:
        (folder / LABEL).write_text(json.dumps({"name": recipe.name, "kind": recipe.kind}))
        recipe.fill(folder)
        opened = recipe.open(folder)
        write_inventory(folder)
    except FullDiskError:
        raise
    except (OSError, JobError) as error:
        raise_if_disk_is_full(str(error))
        raise
    return opened


def _keep(folder: Path, attempt: ExitStack, in_use: ExitStack) -> None:
    in_use.enter_context(attempt.pop_all())
    mark_used(folder)
    in_use.callback(mark_used, folder)


@contextmanager
def _sole_maker(recipe: Recipe[Opened]) -> Iterator[None]:
    lock = FileLock(cache_folder(f"{recipe.shelf}/locks") / f"{recipe.key}.lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        log.info("Another run is making %s: waiting for it.", recipe.name)
        held = lock.acquire()
    with held:
        yield
