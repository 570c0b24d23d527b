"""The files of the branch. None is ever changed and each is named after what it holds, so git merges them.

A name ends in a key, which a database can work out for what it stores without reading a run. Comparing
the two sets of keys tells what either lacks. The keys are part of the stored format, and must never change.
"""

import lzma
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

from fusewatch.app.branch.remote import Branch
from fusewatch.app.transfer.json_lines import MAX_RUN_BYTES, RunLine
from fusewatch.app.untrusted import describe_fault
from fusewatch.db.document import Run
from fusewatch.db.document.alert import Alert, Decision
from fusewatch.db.document.base import Record, fingerprint
from fusewatch.db.document.edit import Edit
from fusewatch.db.document.run import HISTORY_KINDS, NIGHTLY_KINDS
from fusewatch.db.errors import InputError
from fusewatch.db.writes.importing import StoredPart

VERSION = 1
FORMAT_FILE = "fusewatch-history.json"
# A developer's own experiments stay on their machine.
SHARED_KINDS = frozenset((*HISTORY_KINDS, *NIGHTLY_KINDS))
KEY = "[0-9a-f]{16}"

_PATH = re.compile(rf"(runs|alerts|triage|edits|judged)/(?:.*[/-])?({KEY})(?:\.json|\.json\.xz)?")
_README = b"""# Fusewatch's history

This branch holds the nights that Fusewatch measured, their alerts and their triage. Deleting it deletes them.
Files are only ever added here. To look at them, run this in a clone of the repository:

    fusewatch serve --follow
"""
# Git compresses what it stores, but a checkout of plain JSON would be several times the size.
_XZ = {"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 2**20, "pb": 0}
_NO_TRIAGE: dict[str, object] = {"log": [], "triage": "open", "note": None, "link": None, "triaged_at": None}

R = TypeVar("R", bound=Record)


class _Format(Record):
    fusewatch_history: int


class AlertDecision(Record):
    alert: str
    decision: Decision


Item = StoredPart | Alert | AlertDecision | Edit


def key_of(item: Item) -> str:
    match item:
        case StoredPart():
            return fingerprint("run", item.run, item.shard, item.is_finished, item.rows)
        case Alert():
            times = (item.raised_at, item.revised_at, item.announced_at)
            return fingerprint("alert", item.id, *map(_utc, times))
        case AlertDecision(decision=made):
            return fingerprint("triage", item.alert, _utc(made.at), made.triage, made.note, made.link)
    return fingerprint("edit", item.action, item.subject, item.new_name, _utc(item.at))


def _utc(at: datetime | None) -> str | None:
    return _in_utc(at).isoformat(timespec="microseconds") if at else None


def _in_utc(at: datetime) -> datetime:
    try:
        return at.astimezone(UTC)
    except OverflowError as error:
        raise InputError(f"The time {at} lies outside the calendar in UTC.") from error


def time_of(item: Item) -> datetime:
    match item:
        case StoredPart():
            return item.dated_at
        case Alert():
            return item.revised_at or item.raised_at
        case AlertDecision():
            return item.decision.at
    return item.at


def _path(folder: str, item: Item, middle: str = "") -> str:
    return f"{folder}/{_in_utc(time_of(item)):%Y/%m/%d-%H%M%S.%f}-{middle}{key_of(item)}.json"


def first_files() -> dict[str, bytes]:
    return {FORMAT_FILE: _json(_Format(fusewatch_history=VERSION)), "README.md": _README}


def file_of(item: Alert | AlertDecision | Edit) -> dict[str, bytes]:
    if isinstance(item, Alert):
        return {_path("alerts", item): _json(item.model_copy(update=_NO_TRIAGE))}
    return {_path("edits" if isinstance(item, Edit) else "triage", item): _json(item)}


def run_file(part: StoredPart, line: RunLine) -> dict[str, bytes]:
    # With the count of rows, a resumed shard sorts after its first attempt, whose rows therefore stand.
    path = _path("runs", part, f"{part.shard}-{len(part.rows):06}-{part.digest}-")
    if len(document := line.model_dump_json().encode()) > MAX_RUN_BYTES:
        raise InputError(f"Run {part.run!r} is larger than the limit of {MAX_RUN_BYTES >> 20} MiB.")
    return {f"{path}.xz": lzma.compress(document, filters=[_XZ])}


def judged_file(key: str) -> dict[str, bytes]:
    return {f"judged/{key[:2]}/{key}": b""}


def _json(record: Record) -> bytes:
    return record.model_dump_json(indent=2).encode() + b"\n"


def part_of(run: Run, part: StoredPart) -> RunLine:
    """Cuts a run down to one shard, as that shard's own job would have written it."""
    # Nobody who reads the branch could tell when a shard that is running now has ended.
    state = "interrupted" if run.state == "running" else run.state
    shards = [
        shard if shard.state != "running" else shard.model_copy(update={"state": "interrupted"})
        for shard in run.shards
        if shard.index == part.shard
    ]
    rows = [row for row in run.rows if row.shard == part.shard]
    whole = len(shards) == len(run.shards) and run.complete
    own = run.model_copy(update={"state": state, "complete": whole, "shards": shards, "rows": rows})
    return RunLine(run=own, stored_at=None if run.started_at else part.dated_at)


@dataclass
class Listing:
    """The files of one commit."""

    branch: Branch
    commit: str | None
    # For each folder and key, a file's path and the id of its contents.
    files: defaultdict[str, dict[str, tuple[str, str]]] = field(default_factory=lambda: defaultdict(dict))

    def __contains__(self, key: str) -> bool:
        return any(key in own for own in self.files.values())

    def contradicts(self, part: StoredPart) -> bool:
        """Tells whether the branch has the same rows of that run with other values."""
        found = self.files["runs"].get(key_of(part))
        return found is not None and part.digest not in found[0]

    def records(self, folder: str, model: type[R], known: set[str]) -> Iterator[R]:
        """Reads the folder's files whose keys are not among `known`, oldest first."""
        wanted = sorted(file for key, file in self.files[folder].items() if key not in known)
        return _read(self.branch, wanted, model)


def list_files(branch: Branch, commit: str | None) -> Listing:
    """Raises InputError for a branch that holds something else, or a newer format."""
    files, listing = branch.files(commit), Listing(branch, commit)
    if commit is None:
        return listing
    if FORMAT_FILE not in files:
        raise InputError(
            f"The branch {branch.name} has no {FORMAT_FILE}, so it is not a history. "
            "Name another with --branch."
        )
    (stated,) = _read(branch, [(FORMAT_FILE, files[FORMAT_FILE])], _Format)
    if not 1 <= stated.fusewatch_history <= VERSION:
        raise InputError(
            f"The branch {branch.name} has format {stated.fusewatch_history}, "
            f"and this Fusewatch reads up to {VERSION}."
        )
    for path, blob in files.items():
        if found := _PATH.fullmatch(path):
            listing.files[found[1]][found[2]] = path, blob
    return listing


def _read(branch: Branch, files: Sequence[tuple[str, str]], model: type[R]) -> Iterator[R]:
    with closing(branch.read((blob for _, blob in files), MAX_RUN_BYTES)) as contents:
        for (path, _), content in zip(files, contents, strict=False):
            try:
                if path.endswith(".xz") and len(content) <= MAX_RUN_BYTES:
                    content = lzma.LZMADecompressor(memlimit=MAX_RUN_BYTES).decompress(
                        content, MAX_RUN_BYTES + 1
                    )
                if len(content) > MAX_RUN_BYTES:
                    raise ValueError(f"it is larger than the limit of {MAX_RUN_BYTES >> 20} MiB")
                record = model.model_validate_json(content)
            except (ValueError, lzma.LZMAError) as error:
                raise InputError(
                    f"{path} on the branch {branch.name} cannot be read ({describe_fault(error)}). "
                    "A newer Fusewatch may have written it. If it is damaged, revert its commit."
                ) from error
            yield record
