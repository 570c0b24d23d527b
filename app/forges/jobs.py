"""Tells which CI the command runs in, and writes the summary on its job's page."""

import logging
import os
from collections.abc import Callable

from fusewatch.app.forges import github_actions, gitlab_ci
from fusewatch.app.forges.protocol import Job

log = logging.getLogger(__name__)

# GitHub drops a step's whole summary if it is larger.
MAX_SUMMARY_BYTES = 2**20
MIN_USEFUL_BYTES = 2**14


def current_job() -> Job:
    # GitLab's CI may build a repository that lives on GitHub, which GITHUB_REPOSITORY then names.
    is_gitlab = os.environ.get("GITLAB_CI") or os.environ.get(gitlab_ci.TOKEN_VARIABLE)
    if is_gitlab and not os.environ.get("GITHUB_REPOSITORY"):
        return gitlab_ci.Pipeline()
    return github_actions.current_event()


def write_summary(job: Job, render: Callable[[int], str]) -> None:
    """Adds `render(bytes left)` to the summary. It never fails a job, and does nothing outside one."""
    if job.summary_file is None:
        return
    try:
        with job.summary_file.open("ab") as summary:
            gap = b"\n\n" if summary.tell() else b""
            room = MAX_SUMMARY_BYTES - summary.tell() - len(gap)
            if room < MIN_USEFUL_BYTES:
                log.warning("The job's summary is full, so the result was not added to it.")
                return
            summary.write(gap + render(room).encode())
    except OSError as error:
        log.warning("The job's summary cannot be written: %s", error)
