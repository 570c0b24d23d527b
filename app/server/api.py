"""The JSON API, as a Flask app of its own so that Dash's catch-all page does not answer its mistakes."""

import json
import math
import threading
from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any, TypeVar

import httpx
from flask import Blueprint, Flask, Response, request
from flask.json.provider import DefaultJSONProvider
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field
from pydantic_core import from_json
from werkzeug.exceptions import BadRequest, Conflict, HTTPException, NotFound

from fusewatch.app.server.access import require_writer
from fusewatch.app.server.errors import MAX_SMALL_BYTES, json_body, refusal, refused_as
from fusewatch.app.server.protocol import Receipt
from fusewatch.app.transfer.storing import Store, Tally
from fusewatch.app.untrusted import MAX_BYTES, parse_result, validated
from fusewatch.app.webhook import announce
from fusewatch.db import Database
from fusewatch.db.document import Run
from fusewatch.db.document.alert import AlertState, Triage
from fusewatch.db.document.metrics import Metric
from fusewatch.db.errors import InputError, JobError
from fusewatch.db.queries.history import SIDES, Series, Span, metrics_in
from fusewatch.runner.history.alerts import News, update_alerts
from fusewatch.runner.history.compare import UnlikeRunsError, compare_runs
from fusewatch.runner.history.imported import as_shown

Json = dict[str, object]
Limit = Annotated[int, Field(ge=1, le=1000)]

MOUNT = "/api"
UPLOAD_PATH = f"{MOUNT}/v1/runs"


class _Query(BaseModel):
    """A mistyped filter is refused, rather than answered with everything."""

    model_config = ConfigDict(extra="forbid")


class _Page(_Query):
    limit: Limit = 100
    offset: int = Field(default=0, ge=0, lt=2**62)

    def place_in(self, total: int) -> Json:
        end = self.offset + self.limit
        return {"total": total, "next_offset": end if end < total else None}

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.limit)


class _AlertsPage(_Page):
    state: AlertState | None = None


class _SeriesPage(_Page):
    case: str | None = None


class _Window(_Query):
    limit: Limit = 100
    before: AwareDatetime | None = None


class _Sides(_Query):
    old: str = Field(min_length=1)
    new: str = Field(min_length=1)
    any_machine: bool = False


Q = TypeVar("Q", bound=_Query)


def reading_routes(database: Database) -> Blueprint:
    routes = Blueprint("reading", __name__)

    def stored_run(run_id: str) -> Run:
        with refused_as(NotFound):
            return database.run(run_id)

    @routes.get("/runs")
    def runs() -> Json:
        page = _query(_Page)
        listed = database.runs(page.limit, page.offset).to_json(orient="records", date_format="iso")
        return {"runs": json.loads(listed), **page.place_in(database.run_count())}

    @routes.get("/runs/<path:run_id>")
    def run(run_id: str) -> Response:
        return _document(as_shown(database, stored_run(run_id)))

    @routes.get("/comparison")
    def comparison() -> Response:
        sides = _query(_Sides)
        new, old = stored_run(sides.new), stored_run(sides.old)
        try:
            return _document(compare_runs(database, new, old, sides.any_machine))
        except UnlikeRunsError as error:
            raise BadRequest(f"{error} Pass any_machine=true to do so anyway.") from error

    @routes.get("/series")
    def all_series() -> Json:
        page = _query(_SeriesPage)
        with database.reading_history() as reader:
            order = {
                case: at
                for at, case in enumerate(dict.fromkeys(each.case for each in reader.series.values()))
            }
            found = [each for each in reader.series.values() if page.case in (None, each.case)]
        found.sort(key=lambda each: order[each.case])
        return {"series": [_series(each) for each in found[page.span]], **page.place_in(len(found))}

    @routes.get("/series/<series_id>")
    def series(series_id: str) -> Json:
        window = _query(_Window)
        with database.reading_history() as reader:
            known = {each.fingerprint: each for each in reader.series.values()}
            if (found := known.get(series_id)) is None:
                raise NotFound(f"No series has the id {series_id!r}.")
            span = Span(found, until=window.before, last=window.limit)
            frame = reader.points(spans=[span], metrics=None)
            points, costs = frame.to_dict("records"), metrics_in(frame)[1:]
            first_at = points[0]["run"].at if points else None
            goes_on = first_at and not reader.points(spans=[Span(found, until=first_at, last=1)]).empty
        return _series(found) | {
            "points": [_point(point, costs, reader.repairs.excluded) for point in points],
            "next_before": _time(first_at) if first_at and goes_on else None,
        }

    @routes.get("/alerts")
    def alerts() -> Json:
        page = _query(_AlertsPage)
        found = [alert for alert in database.alerts() if page.state in (None, alert.state)]
        listed = [alert.model_dump(mode="json") for alert in found[page.span]]
        return {"alerts": listed, **page.place_in(len(found))}

    return routes


def _query(model: type[Q]) -> Q:
    try:
        return validated(model, request.args.to_dict())
    except ValueError as error:
        raise BadRequest(f"The query is wrong at {error}.") from error


def _document(run: Run) -> Response:
    return Response(run.model_dump_json(), mimetype="application/json")


def _series(series: Series) -> Json:
    batch, precision, shapes, model_id, threads = series.workload
    return {
        "id": series.fingerprint,
        "case": series.case,
        "batch": batch,
        "precision": precision,
        "shapes": json.loads(str(shapes)),
        "model_id": model_id,
        "variant": series.variant,
        "threads": threads,
        "machine_kind": series.machine_kind,
        "cpu": series.cpu,
    }


def _point(point: dict[Any, Any], costs: list[Metric], excluded: Collection[str]) -> Json:
    run, build = point["run"].document, point["build"]
    numbers = {
        "threshold_pct": point["rate_threshold_pct"],
        **{f"rate_{side}": point[f"rate_{side}"] for side in SIDES},
        **{
            f"{each.result_key or each.name}_{side}": point[f"{each.name}_{side}"]
            for each in costs
            for side in SIDES
        },
        "low_pct": point["rate_low_pct"],
        "high_pct": point["rate_high_pct"],
        "tolerance_used": point["tolerance_used"],
    }
    return {
        "run": run.run,
        "kind": run.kind,
        "at": _time(point["run"].at),
        "commit": build.commit or run.commit,
        "runtime": build.runtime,
        "old_build": point["old_build"].fingerprint if point["rate_old"] > 0 else None,
        "speed": point["speed"],
        "accuracy": point["accuracy"],
        **{name: None if math.isnan(number) else number for name, number in numbers.items()},
        "excluded": run.run in excluded,
    }


def _time(moment: datetime) -> str:
    """Without a plus sign, so that it can go into a query as it is."""
    return moment.isoformat().replace("+00:00", "Z")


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
            # A part of a history can show steps that the rest of it explains.
            news = News([], [], []) if "more" in request.args else update_alerts(database)
        if webhook:
            announce(database, webhook)
        receipt = Receipt(
            run=run.run,
            new_rows=tally.new_rows,
            known_rows=tally.known_rows,
            new_alerts=[alert.id for alert in news.new],
            recovered_alerts=[alert.id for alert in news.recovered],
            lacks_yardstick=_lacks_yardstick(database, run),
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


def _lacks_yardstick(database: Database, run: Run) -> bool:
    if not (run.kind == "nightly" and run.is_own_yardstick):
        return False
    others = (
        each for each in database.latest_of_kind("nightly") if each.zoo == run.zoo and each.run != run.run
    )
    before = next(others, None)
    return before is not None and before.is_own_yardstick and before.yardstick != run.yardstick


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


class _InOrder(DefaultJSONProvider):
    sort_keys = False


def create_api(database: Database, webhook: httpx.URL | None) -> Flask:
    api = Flask(__name__, static_folder=None)
    api.json = _InOrder(api)
    api.register_blueprint(reading_routes(database), url_prefix="/v1")
    api.register_blueprint(writing_routes(database, webhook), url_prefix="/v1")
    for kind in (HTTPException, InputError, JobError):
        api.register_error_handler(kind, refusal)

    @api.after_request
    def forbid_caching(response: Response) -> Response:
        response.cache_control.no_store = True
        return response

    return api
