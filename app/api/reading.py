"""The routes that read."""

import json
from datetime import datetime
from typing import Annotated, TypeVar

from flask import Blueprint, Response, request
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field
from werkzeug.exceptions import BadRequest, NotFound

from fusewatch.app.api.errors import refused_as
from fusewatch.app.transfer.untrusted import validated
from fusewatch.db import Database
from fusewatch.db.document import Run
from fusewatch.db.document.alert import AlertState
from fusewatch.db.errors import InputError
from fusewatch.db.queries.history import FIGURES, Point, Series
from fusewatch.runner.measure.stored_runs import compare_runs

Json = dict[str, object]
Limit = Annotated[int, Field(ge=1, le=1000)]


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
        return _document(stored_run(run_id))

    @routes.get("/comparison")
    def comparison() -> Response:
        sides = _query(_Sides)
        new, old = stored_run(sides.new), stored_run(sides.old)
        try:
            return _document(compare_runs(database, new, old, sides.any_machine))
        except InputError as error:
            raise BadRequest(str(error).replace("--any-machine", "any_machine=true")) from error

    @routes.get("/series")
    def all_series() -> Json:
        page = _query(_SeriesPage)
        with database.reading_history() as reader:
            found = [
                each for case, own in reader.cases().items() if page.case in (None, case) for each in own
            ]
        return {"series": [_series(each) for each in found[page.span]], **page.place_in(len(found))}

    @routes.get("/series/<series_id>")
    def series(series_id: str) -> Json:
        window = _query(_Window)
        with database.reading_history() as reader:
            known = {each.fingerprint: each for own in reader.cases().values() for each in own}
            if (found := known.get(series_id)) is None:
                raise NotFound(f"No series has the id {series_id!r}.")
            points = reader.points_before(found, window.before, window.limit)
            goes_on = bool(points and reader.points_before(found, points[0].run.at, 1))
        return _series(found) | {
            "points": [_point(point) for point in points],
            "next_before": _time(points[0].run.at) if goes_on else None,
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


def _point(point: Point) -> Json:
    night = point.night
    return {
        "run": night.run,
        "kind": point.run.document.kind,
        "at": _time(night.at),
        "commit": night.commit,
        "runtime": night.runtime,
        "old_build": point.old.fingerprint if point.rate_old else None,
        **{name: getattr(point, name) for name in FIGURES},
    }


def _time(moment: datetime) -> str:
    """Without a plus sign, so that it can go into a query as it is."""
    return moment.isoformat().replace("+00:00", "Z")
