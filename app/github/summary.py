"""The text on the job's own page, which needs no token."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

log = logging.getLogger(__name__)

# GitHub drops a step's whole summary if it is larger.
MAX_SUMMARY_BYTES = 2**20
MIN_USEFUL_BYTES = 2**14


def write_step_summary(render: Callable[[int], str]) -> None:
    """`render` is told how many bytes are left. It never fails a job, and does nothing outside one."""
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    if not name:
        return
    try:
        with Path(name).open("ab") as summary:
            gap = b"\n\n" if summary.tell() else b""
            room = MAX_SUMMARY_BYTES - summary.tell() - len(gap)
            if room < MIN_USEFUL_BYTES:
                log.warning("The step summary is full, so the result was not added to it.")
                return
            summary.write(gap + render(room).encode())
    except OSError as error:
        log.warning("The step summary cannot be written: %s", error)
