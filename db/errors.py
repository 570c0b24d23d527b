"""The two ways in which Fusewatch declines to go on. They live here because every layer raises them."""

import shutil
from pathlib import Path

# A write that fails may leave a few blocks free.
FULL_BELOW_BYTES = 1 << 20


class InputError(Exception):
    """The call, the configuration or an input file is wrong. The command line ends with status 2."""


class JobError(Exception):
    """The job could not be done: a build, the database or a forge is away. The status is 3."""


def is_full(folder: Path) -> bool:
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return False
    # Some file systems give no figures.
    return usage.total > 0 and usage.free < FULL_BELOW_BYTES
