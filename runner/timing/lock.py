"""Keeps two runs from using the same cores or device at once, whoever started them."""

import fcntl
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fusewatch.db.errors import JobError
from fusewatch.runner.timing.machine import allowed_cores

log = logging.getLogger(__name__)


@contextmanager
def machine_to_ourselves(devices: Iterable[str] = ()) -> Iterator[None]:
    """Locks every core that we may run on, since loading and checking would disturb another run's timing."""
    # Not $TMPDIR, which differs between users and between CI jobs.
    folder = Path(os.environ.get("FUSEWATCH_LOCK_DIR") or "/tmp")
    locks = {f"core-{core}": fcntl.LOCK_EX for core in allowed_cores()} | _device_locks(set(devices))
    with ExitStack() as held:
        told = False
        for name, how in locks.items():  # Everybody locks in this order, so nobody deadlocks.
            lock = _open_for_everybody(folder / f"fusewatch-{name}.lock")
            held.callback(os.close, lock)
            try:
                fcntl.flock(lock, how | fcntl.LOCK_NB)
            except BlockingIOError:
                if not told:
                    log.warning("Another Fusewatch run is timing on %s: waiting for it.", name)
                    told = True
                fcntl.flock(lock, how)
        yield


def _device_locks(devices: set[str]) -> dict[str, int]:
    if not devices:
        return {}
    # A UUID, the start of one, or a slice of a GPU may be any of the numbered devices.
    if not all(device.isdecimal() for device in devices):
        return {"devices": fcntl.LOCK_EX}
    numbers = sorted(map(int, devices))
    return {"devices": fcntl.LOCK_SH} | {f"device-{number}": fcntl.LOCK_EX for number in numbers}


def _open_for_everybody(path: Path) -> int:
    """Not filelock, which refuses a file that another user made in /tmp. Reading is all that flock needs."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), path.open("xb") as made:
            os.fchmod(made.fileno(), 0o644)
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise JobError(
            f"Cannot lock the cores: {error}. Set FUSEWATCH_LOCK_DIR to another folder."
        ) from error
