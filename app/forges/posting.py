"""Posts a result file, or the failure of the job that left none: the comment and the commit status."""

import logging
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from fusewatch.app.forges.api import web_address, without_token
from fusewatch.app.forges.comment_text import (
    MAX_COMMENT_CHARS,
    failure_description,
    render_comment,
    render_failure,
    status_description,
)
from fusewatch.app.forges.jobs import current_job, write_summary
from fusewatch.app.forges.protocol import FailedJob, Forge, Job, OutdatedError, Pull, QueueEntry, Status
from fusewatch.app.forges.thread import (
    Marker,
    Thread,
    accept_slowdowns,
    find_pull,
    is_known_stale,
    label_state,
    retire_stale_label,
    was_accepted,
    zoo_hash,
)
from fusewatch.app.tables.text import one_line
from fusewatch.app.untrusted import MAX_BYTES, parse_result
from fusewatch.db.document import Run
from fusewatch.db.errors import InputError, JobError

log = logging.getLogger(__name__)

MAX_ZOO_CHARS = 100
PLAIN_CONTEXT = "fusewatch"


def post_result(
    path: Path,
    number: int | None = None,
    dashboard_url: str | None = None,
    sleep: Callable[[float], None] = time.sleep,
    zoo: str | None = None,
) -> None:
    """Posts the comment and the status. `zoo` names the status if the measuring job left no result."""
    dashboard_url = str(web_address(dashboard_url, "--dashboard")) if dashboard_url else None
    job = current_job()
    try:
        if not os.path.lexists(path) and job.may_follow_failure:
            with job.open_forge(sleep) as forge:
                if failed := forge.failed_job():
                    _post_failed_job(forge, job, failed, number, zoo)
                    return
        _post_run(job, read_result(path), number, dashboard_url, sleep)
    except OutdatedError as outdated:
        log.info("%s", outdated)


def _post_run(
    job: Job, run: Run, number: int | None, dashboard_url: str | None, sleep: Callable[[float], None]
) -> None:
    claimed = any(row.accepted for row in run.rows)
    accept_slowdowns(run, False)

    def render(room: int) -> str:
        return render_comment(run, max_chars=room, dashboard_url=dashboard_url, steps=job.next_steps)

    try:
        with job.open_forge(sleep) as forge:
            if entry := job.queue_entry():
                _post_in_queue(forge, entry, run)
            else:
                _post(forge, find_pull(forge, job, run, number), run, claimed, render, dashboard_url)
    except (InputError, JobError):
        write_summary(job, render)
        raise


def _post_in_queue(forge: Forge, entry: QueueEntry, run: Run) -> None:
    """Sets the status of a merge queue's commit. The comment is left to the pull request's own head."""
    if any(row.is_worse for row in run.rows):
        accept_slowdowns(run, was_accepted(forge, entry))
    _set_status(forge, entry, run, entry.link)


def _set_status(forge: Forge, subject: Pull | QueueEntry, run: Run, link: str | None) -> None:
    state: Literal["failure", "success"] = "failure" if run.verdict == "regressed" else "success"
    forge.set_status(subject, Status(_context_of(run.zoo), state, status_description(run), link))
    log.info("Commit %s has the status %s, for %s.", subject.head[:10], state, run.verdict)


def _post(
    forge: Forge, pull: Pull, run: Run, claimed: bool, render: Callable[[int], str], dashboard_url: str | None
) -> None:
    failures, link = [], None
    try:
        link = _comment(forge, pull, run, claimed, render)
        log.info("Pull request %d has the comment. %s", pull.number, one_line(without_token(link or "")))
    except JobError as error:
        failures.append(str(error))
    try:
        _set_status(forge, pull, run, link or dashboard_url)
    except JobError as error:
        failures.append(str(error))
    if failures:
        raise JobError("\n".join(failures))


def _comment(forge: Forge, pull: Pull, run: Run, claimed: bool, render: Callable[[int], str]) -> str | None:
    """Settles in the run whether its slowdowns are accepted, and posts it. Returns the comment's page."""
    came_with_head = pull.has_accept_label and forge.label_came_with_head(pull, claimed)
    # This stands for the status if the thread cannot be read.
    accept_slowdowns(run, came_with_head)
    thread = Thread(forge, pull)
    label = label_state(pull, came_with_head, thread.markers)
    accept_slowdowns(run, label == "accepted")
    if label == "stale" and is_known_stale(pull, run, thread.markers):
        label = retire_stale_label(forge, pull, run)
    marker = Marker(zoo_hash(run.zoo), pull.head, run.verdict, label)
    opening = f"{marker}\n\n"
    return thread.publish(marker, opening + render(MAX_COMMENT_CHARS - len(opening))).url


def read_result(path: Path) -> Run:
    """Reads and redacts a result file. Its verdict follows from its rows, whatever the file says."""
    try:
        return parse_result(_contents(path), without_token)
    except OSError as error:
        raise InputError(without_token(f"{path} cannot be read: {error.strerror}")) from error
    except ValueError as error:
        raise InputError(without_token(f"{path} cannot be posted: {error}.")) from error


def _contents(path: Path) -> bytes:
    with path.open("rb") as file:
        # A pipe has no size, so the read is bounded as well.
        if os.fstat(file.fileno()).st_size > MAX_BYTES or len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")
    return data


def _is_context_of(context: str, hashed_zoo: str) -> bool:
    ours, _, name = context.partition("/")
    return ours == PLAIN_CONTEXT and (zoo_hash(name) == hashed_zoo or name.endswith(f"-{hashed_zoo}"))


def _context_of(zoo: str | None) -> str:
    if not zoo:
        return PLAIN_CONTEXT
    # GitHub refuses a status with characters of four bytes.
    name = re.sub("[\U00010000-\U0010ffff]", "", one_line(zoo))[:MAX_ZOO_CHARS]
    # Two zoos must not share a context because their names were cut.
    return f"fusewatch/{name}" if name == zoo else f"fusewatch/{name}-{zoo_hash(zoo)}"


def _post_failed_job(forge: Forge, job: Job, failed: FailedJob, number: int | None, zoo: str | None) -> None:
    """Reports the failure for `zoo`, or without one for each zoo that has no result on this head."""
    if entry := job.queue_entry():
        markers = _latest(Thread(forge, forge.pull(entry.number)), zoo) if entry.number else []
        _set_errors(forge, entry, markers, zoo, failed)
        return
    pull = forge.measured_pull(number)
    assert pull is not None, "A job that follows a measuring one knows its pull request."
    thread = Thread(forge, pull)
    markers = _latest(thread, zoo)
    outdated = [marker for marker in markers if marker.head != pull.head]
    if markers and not outdated:
        log.info("The measuring job left no result, but commit %s has one already.", pull.head[:10])
        return
    _set_errors(forge, pull, outdated, zoo, failed)
    for marker in outdated:
        # The marker stays that of the last result, by which the next one judges the label and the news.
        thread.publish(marker, f"{marker}\n\n{render_failure(pull.head, failed)}")


def _latest(thread: Thread, zoo: str | None) -> list[Marker]:
    latest = {marker.zoo_hash: marker for marker in thread.markers}
    return [marker for marker in latest.values() if zoo is None or marker.zoo_hash == zoo_hash(zoo)]


def _set_errors(
    forge: Forge, subject: Pull | QueueEntry, markers: list[Marker], zoo: str | None, failed: FailedJob
) -> None:
    contexts = [_context(forge, marker) for marker in markers if zoo is None] or [_context_of(zoo)]
    for context in dict.fromkeys(contexts):
        forge.set_status(subject, Status(context, "error", failure_description(failed), failed.link))
    log.info("Commit %s has the status error, as its measuring job left no result.", subject.head[:10])


def _context(forge: Forge, marker: Marker) -> str:
    """Finds the status context of a marker's zoo, of whose name the marker holds only a hash."""
    contexts = forge.status_contexts(marker.head)
    return next((each for each in contexts if _is_context_of(each, marker.zoo_hash)), PLAIN_CONTEXT)
