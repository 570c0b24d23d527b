"""Cache folders, scratch folders and locks, and telling a full disk from a fault of a model or build."""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from fusewatch.db.errors import InputError, JobError, is_full

_SYSTEMS_WORDS = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]

# An empty file, whose time of change is when its scratch folder was made.
_STARTED = ".started"


class FullDiskError(JobError):
    pass


def cache_root() -> Path:
    return Path(os.environ.get("FUSEWATCH_CACHE") or platformdirs.user_cache_dir("fusewatch")).resolve()


def raise_if_disk_is_full(fault: str) -> None:
    """Raises FullDiskError if that explains the fault. Call it before cleaning up, which makes room."""
    if is_full(cache := cache_root()):
        raise FullDiskError(
            f"The disk that holds the cache, {cache}, is full. "
            "Make room, as with `fusewatch cache prune --all`, or set FUSEWATCH_CACHE to another folder."
        )
    if is_full(temporary := Path(tempfile.gettempdir())):
        raise FullDiskError(
            f"The disk that holds the temporary folder, {temporary}, is full. "
            "Make room, or set TMPDIR to another folder."
        )
    if tells_of_full_disk(fault):
        raise FullDiskError(f"A disk is full, or a quota is used up: {fault}")


def tells_of_full_disk(fault: str) -> bool:
    return any(words in fault for words in _SYSTEMS_WORDS)


def cache_folder(part: str) -> Path:
    folder = cache_root() / part
    if os.fsencode(folder) != str(folder).encode(errors="replace"):
        raise JobError(
            f"Runtimes open only paths in UTF-8, which the cache {folder} is not in this locale. "
            "Set PYTHONUTF8=1, or FUSEWATCH_CACHE to a folder with a plain name."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise JobError(f"Cannot make the cache: {error}. Set FUSEWATCH_CACHE to another folder.") from error
    return folder


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Gives a folder for copies of models. It is in the cache because /tmp is often memory.

    It is locked while in use, so that what a killed run left behind can be told apart and removed.
    """
    sweep_scratch()
    with ExitStack() as in_use:
        with locked(root := cache_folder("scratch"), fcntl.LOCK_EX):
            folder = Path(tempfile.mkdtemp(dir=root))
            in_use.enter_context(locked(folder, fcntl.LOCK_SH))
            in_use.callback(shutil.rmtree, folder, ignore_errors=True)
            (folder / _STARTED).touch()
        try:
            yield folder
        except (OSError, InputError) as error:  # A model that was written in part looks like a bad one.
            raise_if_disk_is_full(str(error))
            raise


def sweep_scratch() -> float:
    """Removes what killed runs left. Returns when the oldest folder in use was made, or else infinity."""
    oldest = float("inf")
    with locked(root := cache_folder("scratch"), fcntl.LOCK_EX):
        for folder in root.glob("*/"):
            with suppress(OSError):  # It is another user's, or its run is just removing it.
                try:
                    with locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                        shutil.rmtree(folder)
                except BlockingIOError:
                    oldest = min(oldest, (folder / _STARTED).stat().st_mtime)
    return oldest


def locked(folder: Path, how: int) -> AbstractContextManager[None]:
    """Holds a flock on the folder. The kernel releases it however the process ends, so none is ever stale."""
    return _flock(os.open(folder, os.O_RDONLY), how)


def locked_file(path: Path, how: int, on_wait: Callable[[], object]) -> AbstractContextManager[None]:
    """Holds a flock on a file that every user may lock, and calls `on_wait` if another process has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), path.open("xb") as made:
        os.fchmod(made.fileno(), 0o644)
    # Reading is all that flock needs, and all that another user's file in /tmp allows.
    return _flock(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), how, on_wait)


@contextmanager
def _flock(descriptor: int, how: int, on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
    try:
        try:
            fcntl.flock(descriptor, how | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
