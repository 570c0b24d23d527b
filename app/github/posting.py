"""Posts a result: the comment, the commit status, and the step summary if either fails."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path

from fusewatch.app.github.acceptance import accept_slowdowns, is_known_stale, label_state, retire_stale_label
from fusewatch.app.github.comment_text import MAX_COMMENT_CHARS, render_comment
from fusewatch.app.github.event import Event, current_event
from fusewatch.app.github.failed_job import follows_failed_job, post_failed_job
from fusewatch.app.github.forge import Forge, open_forge, web_address
from fusewatch.app.github.marker import Marker, zoo_hash
from fusewatch.app.github.merge_queue import QueueEntry, queue_entry, was_accepted
from fusewatch.app.github.replies import Comment, Pull
from fusewatch.app.github.result_file import read_result
from fusewatch.app.github.status import commit_status
from fusewatch.app.github.summary import write_step_summary
from fusewatch.app.github.target import OutdatedError, find_pull, measuring_job_page
from fusewatch.app.github.thread import Thread
from fusewatch.app.github.token import without_token
from fusewatch.app.tables.text import one_line
from fusewatch.db.document import Run
from fusewatch.db.errors import InputError, JobError

log = logging.getLogger(__name__)


def post_result(
    path: Path,
    number: int | None = None,
    dashboard_url: str | None = None,
    sleep: Callable[[float], None] = time.sleep,
    zoo: str | None = None,
) -> None:
    """`zoo` is that of the measuring job, for when it left no result that names it."""
    dashboard_url = str(web_address(dashboard_url, "--dashboard")) if dashboard_url else None
    if not os.path.lexists(path) and follows_failed_job(event := current_event()):
        try:
            with open_forge(sleep) as forge:
                post_failed_job(forge, event, number, zoo)
        except OutdatedError as outdated:
            log.info("%s", outdated)
        return
    run = read_result(path)
    claimed = any(row.accepted for row in run.rows)
    accept_slowdowns(run, False)
    try:
        with open_forge(sleep) as forge:
            event = current_event()
            if entry := queue_entry(event):
                _post_in_queue(forge, event, entry, run)
            else:
                _post(forge, find_pull(forge, event, run, number), run, claimed, dashboard_url)
    except OutdatedError as outdated:
        log.info("%s", outdated)
    except (InputError, JobError):
        write_step_summary(lambda room: render_comment(run, max_chars=room, dashboard_url=dashboard_url))
        raise


def _post_in_queue(forge: Forge, event: Event, entry: QueueEntry, run: Run) -> None:
    """Only a status: the thread's comment is about the pull request's own head."""
    if any(row.speed == "slower" for row in run.rows):
        accept_slowdowns(run, was_accepted(forge, entry))
    _set_status(forge, entry.commit, run, measuring_job_page(event))


def _set_status(forge: Forge, commit: str, run: Run, link: str | None) -> None:
    status = commit_status(run, link)
    forge.set_status(commit, status)
    log.info("Commit %s has the status %s, for %s.", commit[:10], status.state, run.verdict)


def _post(forge: Forge, pull: Pull, run: Run, claimed: bool, dashboard_url: str | None) -> None:
    # This stands for the status if the thread cannot be read.
    accept_slowdowns(run, label_state(pull, claimed, []) == "accepted")
    failures, link = [], None
    try:
        link = _comment(forge, pull, run, claimed, dashboard_url).html_url
        log.info("Pull request %d has the comment. %s", pull.number, one_line(without_token(link or "")))
    except JobError as error:
        failures.append(str(error))
    try:
        _set_status(forge, pull.head.sha, run, link or dashboard_url)
    except JobError as error:
        failures.append(str(error))
    if failures:
        raise JobError("\n".join(failures))


def _comment(forge: Forge, pull: Pull, run: Run, claimed: bool, dashboard_url: str | None) -> Comment:
    thread = Thread(forge, pull)
    label = label_state(pull, claimed, thread.markers)
    accept_slowdowns(run, label == "accepted")
    if label == "stale" and is_known_stale(pull, run, thread.markers):
        label = retire_stale_label(forge, pull, run)
    marker = Marker(zoo_hash(run.zoo), pull.head.sha, run.verdict, label)
    opening = f"{marker}\n\n"
    text = render_comment(run, max_chars=MAX_COMMENT_CHARS - len(opening), dashboard_url=dashboard_url)
    return thread.publish(marker, opening + text)
