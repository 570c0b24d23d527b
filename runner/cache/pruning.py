"""What the cache holds, and removing from it."""

import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

from fusewatch.runner.cache.inventory import INVENTORY, files_in
from fusewatch.runner.cache.shelves import (
    LABEL,
    Shelf,
    folders_on,
    is_in_use,
    last_used,
    remove_unless_in_use,
)
from fusewatch.runner.processes.folders import sweep_scratch

UNFINISHED = "unfinished"
DAY_S = 24 * 3600


@dataclass(frozen=True)
class Entry:
    name: str | None
    kind: str
    size_bytes: int
    last_used: datetime
    in_use: bool
    folder: Path


def list_cached() -> list[Entry]:
    """The most recently used come first."""
    found = []
    for shelf in get_args(Shelf):
        for folder in folders_on(shelf):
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
            if not entry.in_use and remove_unless_in_use(entry.folder):
                removed.append(entry)
            else:
                in_use.append(entry)
    return removed, in_use


def remove_unused(shelf: Shelf, unused_for_s: float) -> None:
    """For the shelves that grow with every commit, and so must not wait for `fusewatch cache prune`."""
    for folder in folders_on(shelf):
        with suppress(OSError):
            if time.time() - last_used(folder) > unused_for_s:
                remove_unless_in_use(folder)


def _describe(folder: Path) -> Entry:
    name, kind = None, UNFINISHED
    with suppress(OSError, ValueError):
        label = json.loads((folder / LABEL).read_bytes())
        name = label["name"]
        if (folder / INVENTORY).exists():
            kind = label["kind"]
    size = 0
    for path in files_in(folder):
        with suppress(FileNotFoundError):  # It is still being made.
            size += os.lstat(path).st_size
    return Entry(name, kind, size, datetime.fromtimestamp(last_used(folder), UTC), is_in_use(folder), folder)
