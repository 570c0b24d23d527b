"""The cache's entries on disk: finding them, and telling whether one may go.

Whoever uses an entry holds a shared lock on its folder, and whoever removes it an exclusive one.
"""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from fusewatch.runner.cache.inventory import INVENTORY
from fusewatch.runner.processes.folders import cache_folder, locked, sweep_scratch

Shelf = Literal["builds", "exported", "converted", "kernels"]

# It holds the name and the kind, and its time of change is the time of the last use.
LABEL = "label.json"
KEY_CHARS = 20


def folders_on(shelf: Shelf, key: str = "[0-9a-f]" * KEY_CHARS) -> list[Path]:
    return sorted(cache_folder(shelf).glob(f"{key}-*/"))


def mark_used(folder: Path) -> None:
    with suppress(OSError):  # A cache may be mounted read-only.
        (folder / LABEL).touch()


def last_used(folder: Path) -> float:
    label = folder / LABEL
    return (label if label.exists() else folder).stat().st_mtime


def is_in_use(folder: Path) -> bool:
    with sweep_lock(folder.parent), _claim(folder) as claimed:
        return not claimed


def remove_unless_in_use(folder: Path) -> bool:
    with suppress(FileNotFoundError), ExitStack() as held:
        with sweep_lock(folder.parent):
            claimed = held.enter_context(_claim(folder))
        if claimed:
            (folder / INVENTORY).unlink(missing_ok=True)
            shutil.rmtree(folder)
        return claimed
    return False


def sweep_lock(shelf_folder: Path) -> AbstractContextManager[None]:
    """Keeps a new folder from being removed before it is locked, and a listing from passing for a use."""
    return locked(shelf_folder, fcntl.LOCK_EX)


@contextmanager
def _claim(folder: Path) -> Iterator[bool]:
    with ExitStack() as held:
        try:
            held.enter_context(locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            claimed = False
        else:
            # A model or a library is used by its path, for as long as the case has its scratch folder.
            claimed = folder.parent.name == "builds" or last_used(folder) < sweep_scratch()
        yield claimed
