"""Posts a result file, or the failure of the job that left none: the comment and the commit status."""

import logging
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from fusewatch.app.github.actions import Event, current_event, write_step_summary
from fusewatch.app.github.comment_text import MAX_COMMENT_CHARS, render_comment, status_description
from fusewatch.app.github.forge import Comment, Forge, Pull, Status, open_forge, web_address, without_token
from fusewatch.app.github.thread import (
    Marker,
    OutdatedError,
    QueueEntry,
    Thread,
    accept_slowdowns,
    find_pull,
    is_known_stale,
    label_state,
    measuring_job_page,
    pull_of_workflow_run,
    queue_entry,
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

HEADLINE = "Could not measure"


def post_result(
    path: Path,
    number: int | None = None,
    dashboard_url: str | None = None,
    sleep: Callable[[float], None] = time.sleep,
    zoo: str | None = None,
) -> None:
    """Posts the comment and the status. `zoo` names the status if the measuring job left no result."""
    dashboard_url = str(web_address(dashboard_url, "--dashboard")) if dashboard_url else None
    if not os.path.lexists(path) and _follows_failed_job(event := current_event()):
        try:
            with open_forge(sleep) as forge:
                _post_failed_job(forge, event, number, zoo)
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
    """Sets the status of a merge queue's commit. The comment is left to the pull request's own head."""
    if any(row.is_worse for row in run.rows):
        accept_slowdowns(run, was_accepted(forge, entry))
    _set_status(forge, entry.commit, run, measuring_job_page(event))


def _set_status(forge: Forge, commit: str, run: Run, link: str | None) -> None:
    status = _commit_status(run, link)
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


def _commit_status(run: Run, link: str | None) -> Status:
    return Status(
        context=_context_of(run.zoo),
        state="failure" if run.verdict == "regressed" else "success",
        description=status_description(run),
        target_url=link,
    )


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


def _follows_failed_job(event: Event) -> bool:
    """Tells whether the measuring job failed. One that was cancelled has been replaced by a newer one."""
    return event.name == "workflow_run" and event.at("workflow_run", "conclusion") in ("failure", "timed_out")


def _post_failed_job(forge: Forge, event: Event, number: int | None, zoo: str | None) -> None:
    """Reports the failure for `zoo`, or without one for each zoo that has no result on this head."""
    link = measuring_job_page(event)
    if entry := queue_entry(event):
        markers = _latest(Thread(forge, forge.pull(entry.number)), zoo) if entry.number else []
        _set_errors(forge, entry.commit, markers, zoo, link)
        return
    pull = pull_of_workflow_run(forge, event, number)
    thread = Thread(forge, pull)
    markers = _latest(thread, zoo)
    outdated = [marker for marker in markers if marker.head != pull.head.sha]
    if markers and not outdated:
        log.info("The measuring job failed, but commit %s has a result already.", pull.head.sha[:10])
        return
    _set_errors(forge, pull.head.sha, outdated, zoo, link)
    for marker in outdated:
        # The marker stays that of the last result, by which the next one judges the label and the news.
        thread.publish(marker, f"{marker}\n\n{_notice(pull.head.sha, link)}")


def _latest(thread: Thread, zoo: str | None) -> list[Marker]:
    latest = {marker.zoo_hash: marker for marker in thread.markers}
    return [marker for marker in latest.values() if zoo is None or marker.zoo_hash == zoo_hash(zoo)]


def _set_errors(forge: Forge, commit: str, markers: list[Marker], zoo: str | None, link: str | None) -> None:
    description = f"{HEADLINE}: the measuring job failed"
    for context in dict.fromkeys([_context(forge, marker) for marker in markers] or [_context_of(zoo)]):
        forge.set_status(
            commit, Status(context=context, state="error", description=description, target_url=link)
        )
    log.info("Commit %s has the status error, as its measuring job failed.", commit[:10])


def _context(forge: Forge, marker: Marker) -> str:
    """Finds the status context of a marker's zoo, of whose name the marker holds only a hash."""
    contexts = (status.context for status in forge.statuses(marker.head))
    return next((each for each in contexts if _is_context_of(each, marker.zoo_hash)), PLAIN_CONTEXT)


def _notice(head: str, link: str | None) -> str:
    its_log = f"[its log]({quote(link, safe=':/%[]')})" if link else "its log"
    return (
        f"## ❌ {HEADLINE}\n\nThe job that measures {head[:10]} failed, so this commit has no result.\n\n"
        f"**Next step:** find the cause in {its_log}, then push a fix or run the job again.\n"
    )
