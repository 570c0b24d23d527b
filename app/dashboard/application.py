"""The Dash app, which routes addresses to pages and holds their chart, and what a shown page fetches."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from mimetypes import guess_type
from typing import Any
from urllib.parse import quote

from dash import ClientsideFunction, Dash, Input, Output, State, ctx, dcc, html
from dash.exceptions import PreventUpdate
from flask import Flask, Response, jsonify, request
from markupsafe import Markup

from fusewatch.app.dashboard.charts import plotly_script
from fusewatch.app.dashboard.markup.rendering import bundles, render
from fusewatch.app.dashboard.pages import cases, compare, triage
from fusewatch.app.dashboard.routes import ROUTES, page_at, route_at, section_of
from fusewatch.app.dashboard.site import Kept, Site
from fusewatch.app.server.access import may_write, require_writer
from fusewatch.app.server.errors import MAX_SMALL_BYTES, for_visitors, json_body, refusal
from fusewatch.db import Database
from fusewatch.db.errors import InputError, JobError

# Python runs one thread at a time, so building more pages at once would only take more memory.
PAGES_AT_ONCE = 3
POLL_MS = 2000
PREPARE_EVERY_S = 15
RUNS_AT_ONCE = 20


def create_app(database: Database, prefix: str = "/", kept: Kept | None = None) -> Dash:
    """The browser sees every address under `prefix`, which requests have lost by the time they arrive."""
    app = Dash(
        __name__,
        title="Fusewatch",
        update_title="",
        requests_pathname_prefix=prefix,
        routes_pathname_prefix="/",
        # The chart exists only while a page that has one is shown.
        suppress_callback_exceptions=True,
        include_assets_files=False,
        enable_mcp=False,
    )
    slots = ("metas", "title", "css", "app_entry", "config", "scripts", "renderer")
    app.index_string = render(
        "served",
        site=Site(database, prefix),
        routes=ROUTES,
        dash={name: Markup(f"{{%{name}%}}") for name in slots},
    )
    app.layout = html.Div(
        [
            dcc.Location(id="address"),
            *(dcc.Store(id=name) for name in ("asked", "shown", "version", "waiting")),
            dcc.Interval(id="poll", interval=POLL_MS, disabled=True),
            html.Div(id="chart-box"),
        ]
    )
    kept, building = kept or Kept(), threading.Semaphore(PAGES_AT_ONCE)

    def site() -> Site:
        return Site(database, prefix, kept, may_write())

    @app.callback(
        Output("shown", "data"),
        Output("version", "data"),
        Output("poll", "disabled"),
        Input("asked", "data"),
        Input("poll", "n_intervals"),
        State("version", "data"),
        running=[(Output("waiting", "data"), True, False)],
        prevent_initial_call=True,
    )
    def show_page(asked: dict[str, str], _: int, seen: str | None) -> tuple[dict[str, Any], str | None, bool]:
        own, path = site(), asked["path"].removeprefix(prefix.rstrip("/"))
        try:
            version = own.version
            if [*ctx.triggered_prop_ids] == ["poll.n_intervals"] and version == seen:
                raise PreventUpdate
            with building:
                page = page_at(own, path, asked["search"])
            goes_on = page.is_live
        except JobError as error:
            page = own.page("message", "The database cannot be read", message=for_visitors(error))
            version, goes_on = None, True
        shown = page.around_fold | {
            "asked": asked,
            "title": page.title,
            "pinned": page.pinned,
            "section": section_of(path),
            "browserKeys": route_at(path)[0].browser_keys,
            "mayWrite": own.may_write,
            "figure": page.chart and page.chart.figure(),
            "graph": page.chart
            and dcc.Graph(id="graph", config={"displayModeBar": False, "responsive": True}),
        }
        return shown, version, not goes_on

    for function, *dependencies in (
        ("ask", Output("asked", "data"), Input("address", "pathname"), Input("address", "search")),
        ("show", Output("chart-box", "children"), Input("shown", "data")),
        ("clicked", Input("graph", "clickData")),
        ("waited", Input("waiting", "data")),
    ):
        app.clientside_callback(ClientsideFunction("served", function), *dependencies)  # type: ignore[no-untyped-call]
    _add_parts(app, site)
    return app


def prepare_pages(database: Database, kept: Kept) -> None:
    """Builds the first pages whenever results have come to rest, so that no visitor waits for that."""
    prepared, seen = None, None
    while True:
        with suppress(JobError):
            site = Site(database, kept=kept)
            if site.version != prepared and seen in (None, site.version) and not _is_measuring(database):
                prepared = site.version
                for path in (
                    *ROUTES,
                    *(f"/runs/{quote(run.run, safe='')}" for run in database.run_choices(1)),
                ):
                    page_at(site, path, "")
            seen = site.version
        time.sleep(PREPARE_EVERY_S)


def _is_measuring(database: Database) -> bool:
    """A run may be timing models on this very machine."""
    return bool((database.runs(RUNS_AT_ONCE)["state"] == "running").any())


def _add_parts(app: Dash, site: Callable[[], Site]) -> None:
    """Adds plain routes for what a page must see fail: a callback's failure reaches only the console."""
    server: Flask = app.server
    for error in (InputError, JobError):
        server.register_error_handler(error, refusal)

    @server.get(f"/compare/<any({','.join(compare.PARTS)}):part>")
    def part_of_comparison(part: str) -> Response:
        own = site()
        content = compare.read_part(own, compare.sides_at(own, request.args), part, request.args.get("key"))
        return Response(content, mimetype=compare.PARTS[part], headers={"Cache-Control": "no-store"})

    @server.get("/cases.json")
    def case_addresses() -> Response:
        return jsonify(cases.addresses(site()))

    files, started_at = bundles("served", "triage"), time.time_ns()

    @server.get("/<any('fusewatch.js', 'fusewatch.css', 'icon.svg', 'plotly.js'):name>")
    def file(name: str) -> Response:
        content = files.get(name) or plotly_script()
        response = Response(
            content, mimetype=guess_type(name)[0], headers={"Cache-Control": "private, no-cache"}
        )
        response.set_etag(str(started_at))
        response.make_conditional(request)
        return response

    @server.post("/triage")
    def save_triage() -> tuple[Response, int]:
        require_writer()
        outcome = triage.save(site(), json_body(MAX_SMALL_BYTES))
        return jsonify(outcome._asdict()), 200 if outcome.is_saved else 409
