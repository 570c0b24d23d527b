"""A pack carries a night from the job that measured it to the job that may push.

It is an export of what the branch lacks. The build's code could have written it, so it is checked and stored
in a database that was rebuilt from the branch, and what gets pushed is written anew from there.
"""

import dataclasses
import logging
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fusewatch.app.branch import layout, sync
from fusewatch.app.branch.remote import Branch, RemoteError
from fusewatch.app.branch.sync import Items
from fusewatch.app.transfer import json_lines
from fusewatch.app.transfer.files import save
from fusewatch.app.transfer.json_lines import AlertLine, EditLine, Header, Line, RunLine
from fusewatch.app.transfer.source import Source
from fusewatch.app.transfer.storing import Store
from fusewatch.app.untrusted import MAX_BYTES, checked_run, describe_fault, parse_json
from fusewatch.db import Database
from fusewatch.db.database import Snapshot
from fusewatch.db.errors import InputError
from fusewatch.runner.processes.folders import scratch_folder

log = logging.getLogger(__name__)

# The first pack of all holds the whole history of an artifact.
MAX_PACK_BYTES = 2**30
MAX_LINES = 100_000
# What is dated later would outrank all that is really done until then.
CLOCK_SLACK = timedelta(hours=1)


def write_pack(database: Database, branch: Branch, path: Path) -> Items:
    try:
        commit = branch.fetch()
    except RemoteError as error:
        # Too much does no harm, and a night must not be lost to a forge that is away for a minute.
        log.warning("%s\nPacking what the branch lacked when it was last fetched.", error)
        commit = branch.last_fetched()
    listing = layout.list_files(branch, commit)
    with database.importing() as transaction:
        stored = sync.stored_items(transaction)
        news = stored.without(listing.__contains__)
        # Pushing the pack then refuses it, where leaving them out would lose them unseen.
        news.parts += filter(listing.contradicts, stored.parts)
        changed = {alert.id for alert in news.alerts} | {each.alert for each in news.decisions}
        runs = ((line.run, part.dated_at) for part, line in sync.run_lines(transaction, news.parts))
        snapshot = Snapshot(runs, news.edits, [alert for alert in stored.alerts if alert.id in changed])
        save(json_lines.write_export(snapshot, news.judged, commit), path)
    return news


def push_pack(path: Path, branch: Branch) -> Items:
    source = Source(path)
    source.check_size(MAX_PACK_BYTES, "a pack")
    source.check_lines(MAX_LINES)
    # Before the branch is fetched, so that a bad pack is refused at once.
    headers = [line for _, line in _checked_lines(source) if isinstance(line, Header)]
    if len(headers) != 1:
        raise source.error("it is not one pack, as `fusewatch history pack` writes it.")
    judged, base, listing = headers[0].judged, headers[0].base, sync.fetch(branch)
    if base and not branch.contains(base):
        # Else one night would pass for the whole history, and its rates for the usual ones.
        raise InputError(
            f"The branch {branch.name} has lost the nights that this pack goes on from ({base:.12}). "
            "Nothing was pushed. Restore the branch from a clone, and push the pack again."
        )
    with scratch_folder() as folder, Database(folder / "history.db") as database:
        sync.pull(database, listing)
        with database.importing() as transaction:
            store = Store(transaction, keep_stored=False, remedy="What the branch holds is never changed.")
            json_lines.store_lines(source, _checked_lines(source), store)
        return sync.push(database, branch, lambda stored: dataclasses.replace(stored, judged=judged))


def _checked_lines(source: Source) -> Iterator[tuple[int, Line]]:
    latest = datetime.now(UTC) + CLOCK_SLACK
    for number, text in enumerate(source.lines(MAX_BYTES), 1):
        try:
            fields = parse_json(text.encode())
            line = json_lines.LINE.validate_json(text)
            if isinstance(line, RunLine):
                checked_run(fields["run"])
                if line.run.kind not in layout.SHARED_KINDS:
                    raise ValueError(f"a run of the kind {line.run.kind} is no part of history")
                if len(line.run.shards) > 1:
                    raise ValueError("it holds several shards, and a pack has a line for each")
            if isinstance(line, Header) and line.judged and not re.fullmatch(layout.KEY, line.judged):
                raise ValueError("its `judged` is no key")
            if any(at and not datetime.fromtimestamp(0, UTC) <= at <= latest for at in _times(line)):
                raise ValueError("it is dated before 1970, or in the future")
        except ValueError as error:
            raise source.error(f"{describe_fault(error)}.", number) from error
        yield number, line


def _times(line: Line) -> list[datetime | None]:
    match line:
        case RunLine(run=run):
            return [line.stored_at, run.started_at, run.finished_at]
        case EditLine(edit=edit):
            return [edit.at]
        case AlertLine(alert=alert):
            nights = filter(None, (alert.last_good, alert.first_bad, alert.recovered))
            own = [alert.raised_at, alert.revised_at, alert.announced_at]
            return [*own, *(each.at for each in alert.log), *(each.at for each in nights)]
    return []
