"""`--upload`."""

import shlex
from typing import TYPE_CHECKING

from fusewatch.app.cli.messages import say
from fusewatch.app.cli.options import DEFAULT_DB
from fusewatch.app.tables.text import count
from fusewatch.db.errors import JobError

if TYPE_CHECKING:
    from fusewatch.app.api.replies import Receipt
    from fusewatch.db.document import Run

_HOW_TO_KEEP_APART = (
    "The run is stored locally. Shards that are measured again, or are another job's, "
    "need a FUSEWATCH_PIPELINE of their own to become a run of their own."
)


def upload_run(run: "Run", db: str, address: str | None) -> bool:
    """Does nothing without an address. Returns whether the server raised a new alert."""
    if address is None:
        return False
    from fusewatch.app.api.client import ConflictError, Server
    from fusewatch.app.api.companions import companions_of
    from fusewatch.db import Database

    server, raised = Server(address), False
    with Database(db, create=False) as database:
        for run_id in [*companions_of(database, run), run.run]:
            stored = database.run(run_id)
            try:
                receipt = server.upload(stored)
            except ConflictError as error:
                raise JobError(f"The upload failed: {error}\n{_HOW_TO_KEEP_APART}") from None
            except JobError as error:
                raise JobError(f"The upload failed: {error}\n{_how_to_retry(run, db, address)}") from None
            say(_summary(run_id, receipt))
            raised |= bool(receipt.new_alerts)
    return raised


def _summary(run_id: str, receipt: "Receipt") -> str:
    sentences = [f"Uploaded {run_id}: {count(receipt.new_rows, 'new row')}."]
    if receipt.new_alerts:
        sentences.append(f"The server raised {count(len(receipt.new_alerts), 'new alert')}.")
    return " ".join(sentences)


def _how_to_retry(run: "Run", db: str, address: str) -> str:
    command = ["fusewatch", "report", run.run, "--upload", address]
    # A database's URL may hold a password.
    if "://" in db:
        return f"The run is stored. To send it later, with the same database: {shlex.join(command)}"
    where = [] if db == DEFAULT_DB else ["--db", db]
    return f"The run is stored. To send it later: {shlex.join(command + where)}"
