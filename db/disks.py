"""Tells when a full disk is behind a fault, since many libraries report only that a write failed."""

import shutil
from pathlib import Path

# A write that fails may leave a few blocks free.
FULL_BELOW_BYTES = 1 << 20


def is_full(folder: Path) -> bool:
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return False
    # Some file systems give no figures.
    return usage.total > 0 and usage.free < FULL_BELOW_BYTES
