"""What a pull request is told when the job that measures it failed and left no result."""

import logging
from urllib.parse import quote

from fusewatch.app.github.event import Event
from fusewatch.app.github.forge import Forge
from fusewatch.app.github.marker import Marker, zoo_hash
from fusewatch.app.github.merge_queue import queue_entry
from fusewatch.app.github.replies import Status
from fusewatch.app.github.status import PLAIN_CONTEXT, context_of, is_context_of
from fusewatch.app.github.target import measuring_job_page, pull_of_workflow_run
from fusewatch.app.github.thread import Thread

log = logging.getLogger(__name__)

HEADLINE = "Could not measure"


def follows_failed_job(event: Event) -> bool:
    """Not a cancelled one, which a newer job has replaced."""
    return event.name == "workflow_run" and event.at("workflow_run", "conclusion") in ("failure", "timed_out")


def post_failed_job(forge: Forge, event: Event, number: int | None, zoo: str | None) -> None:
    """With no `zoo` to say what the job was for, it counts for each that has no result on this head."""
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
    for context in dict.fromkeys([_context(forge, marker) for marker in markers] or [context_of(zoo)]):
        forge.set_status(
            commit, Status(context=context, state="error", description=description, target_url=link)
        )
    log.info("Commit %s has the status error, as its measuring job failed.", commit[:10])


def _context(forge: Forge, marker: Marker) -> str:
    """A marker holds only a hash of the zoo's name, which the status of its commit spells out."""
    contexts = (status.context for status in forge.statuses(marker.head))
    return next((each for each in contexts if is_context_of(each, marker.zoo_hash)), PLAIN_CONTEXT)


def _notice(head: str, link: str | None) -> str:
    its_log = f"[its log]({quote(link, safe=':/%[]')})" if link else "its log"
    return (
        f"## ❌ {HEADLINE}\n\nThe job that measures {head[:10]} failed, so this commit has no result.\n\n"
        f"**Next step:** find the cause in {its_log}, then push a fix or run the job again.\n"
    )
