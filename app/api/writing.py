"""The routes that write: uploads and triage."""

import threading

import httpx
from flask import Blueprint
from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json
from werkzeug.exceptions import BadRequest, Conflict, NotFound

from fusewatch.app.api.access import require_writer
from fusewatch.app.api.bodies import MAX_SMALL_BYTES, json_body
from fusewatch.app.api.errors import refused_as
from fusewatch.app.api.replies import Receipt
from fusewatch.app.transfer.storing import Store, Tally
from fusewatch.app.transfer.untrusted import MAX_BYTES, parse_result, validated
from fusewatch.app.webhook.announcing import announce
from fusewatch.db import Database
from fusewatch.db.document import Run
from fusewatch.db.document.alert import Triage
from fusewatch.runner.history.alerts import update_alerts


class _Decision(BaseModel):
    model_config = ConfigDict(extra="forbid")

    triage: Triage
    note: str | None = None
    link: str | None = None


def writing_routes(database: Database, webhook: httpx.URL | None) -> Blueprint:
    routes = Blueprint("writing", __name__)
    routes.before_request(require_writer)
    # Waiting bodies stay on disk, so that many shards at once take the memory of one.
    one_upload = threading.Lock()

    @routes.post("/runs")
    def upload() -> tuple[dict[str, object], int]:
        with one_upload:
            run = _uploaded_run()
            tally = _store(database, run)
            # Also when nothing was new, since an earlier attempt may have ended before this step.
            news = update_alerts(database)
        if webhook:
            announce(database, webhook)
        receipt = Receipt(
            run=run.run,
            new_rows=tally.new_rows,
            known_rows=tally.known_rows,
            new_alerts=[alert.id for alert in news.new],
            recovered_alerts=[alert.id for alert in news.recovered],
        )
        return receipt.model_dump(), 201 if tally.new_runs else 200

    @routes.post("/alerts/<alert_id>/triage")
    def triage(alert_id: str) -> dict[str, object]:
        try:
            decision = validated(_Decision, from_json(json_body(MAX_SMALL_BYTES)), "body")
        except ValueError as error:
            raise BadRequest(f"The triage cannot be read: {error}.") from error
        with refused_as(NotFound), database.reading_alert_groups() as reader:
            reader.named(alert_id)
        with database.writing_alerts() as writer:
            alerts = writer.triage(alert_id, decision.triage, decision.note, decision.link)
        return {"alerts": [alert.model_dump(mode="json") for alert in alerts]}

    return routes


def _uploaded_run() -> Run:
    try:
        return parse_result(json_body(MAX_BYTES))
    except ValueError as error:
        raise BadRequest(f"The upload cannot be stored: {error}.") from error


def _store(database: Database, run: Run) -> Tally:
    with database.importing() as importing:
        store = Store(importing, keep_stored=False, remedy="The server took none of its rows.")
        with refused_as(Conflict if importing.stored_run(run.run) else BadRequest):
            store.add(run, lambda _: "The upload")
    return store.tally
