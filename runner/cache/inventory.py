"""The list of a finished folder's files, by which damage to it is noticed."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

INVENTORY = "inventory.json"


def write_inventory(folder: Path) -> None:
    # Git rewrites files of its own even when it is only asked something.
    paths = [path for part in folder.glob("*/") for path in files_in(part, skip=".git")]
    start = len(str(folder)) + 1
    (folder / INVENTORY).write_text(json.dumps({path[start:]: _stamp(path) for path in paths}))


def is_intact(folder: Path) -> bool:
    """Files may have been added. None may have gone or changed."""
    try:
        stamps = json.loads((folder / INVENTORY).read_bytes())
        return all(_stamp(f"{folder}/{path}") == stamp for path, stamp in stamps.items())
    except (OSError, ValueError):
        return False


def files_in(folder: Path, skip: str | None = None) -> Iterator[str]:
    """As text, since making a Path of each takes longer than looking at it."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != skip]
        yield from (f"{parent}/{name}" for name in files)


def _stamp(path: str) -> list[int]:
    status = os.lstat(path)
    # Whole seconds are what survives the archive in which a CI system keeps a cache.
    return [status.st_size, int(status.st_mtime)]
