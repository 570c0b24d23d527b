"""Keeps a full disk from being blamed on a model or a build."""

import errno
import os
import tempfile
from pathlib import Path

from fusewatch.db.disks import is_full
from fusewatch.db.errors import JobError
from fusewatch.runner.processes.cache_root import cache_root

_SYSTEMS_WORDS = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


class FullDiskError(JobError):
    pass


def raise_if_disk_is_full(fault: str) -> None:
    """To be called before cleaning up after the fault, which makes room again."""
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
