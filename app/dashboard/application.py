"""The Dash app: the frame around every page, and the way from an address to its page."""

import threading
from collections.abc import Callable
from html import escape
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

from dash import ClientsideFunction, Dash, Input, Output, dcc, html
from dash.development.base_component import Component

from fusewatch.app.dashboard.addresses import Query, address
from fusewatch.app.dashboard.elements import message_page
from fusewatch.app.dashboard.pages import alerts, case, compare, fusion, overview, runs
from fusewatch.app.server.errors import for_visitors
from fusewatch.db import Database
from fusewatch.db.errors import InputError, JobError

# Python runs one thread at a time, so building more pages at once would only take more memory.
PAGES_AT_ONCE = 3


class Route(NamedTuple):
    # In the navigation. A page without one is reached only from other pages.
    label: str | None
    page: Callable[[Database, Query], list[Component]]
    register: Callable[[Dash, Database], None] | None = None


# In the order of the navigation.
ROUTES: dict[str, Route] = {
    "/": Route("Overview", overview.page),
    "/compare": Route("Compare", compare.page, compare.register),
    "/fusion": Route("Fusion", fusion.page),
    "/alerts": Route("Alerts", alerts.page, alerts.register),
    "/runs": Route("Runs", runs.page, runs.register),
    "/case": Route(None, case.page, case.register),
}

_INDEX = """<!DOCTYPE html>
<html lang="en">
<head>{%metas%}<title>{%title%}</title><link rel="icon" href="ICON">{%css%}</head>
<body>{%app_entry%}<footer>{%config%}{%scripts%}{%renderer%}</footer></body>
</html>"""


def create_app(database: Database, prefix: str = "/") -> Dash:
    """The browser sees every address under `prefix`, which requests have lost by the time they arrive."""
    app = Dash(
        __name__,
        title="Fusewatch",
        update_title="",
        requests_pathname_prefix=prefix,
        routes_pathname_prefix="/",
        # A page's controls exist only while it is shown.
        suppress_callback_exceptions=True,
        enable_mcp=False,
    )
    app.index_string = _INDEX.replace("ICON", escape(app.get_asset_url("icon.svg")))
    app.layout = _frame()
    building = threading.Semaphore(PAGES_AT_ONCE)

    @app.callback(Output("page", "children"), Input("address", "pathname"), Input("address", "search"))
    def show_page(path: str | None, search: str | None) -> Component:
        path, search = (path or "/").removeprefix(prefix.rstrip("/")), search or ""
        with building:
            # The key stops React from carrying one view's state, such as a sort order, into the next.
            return html.Div(page_at(database, path, search), key=path + search)

    app.clientside_callback(ClientsideFunction("frame", "pageShown"), Input("page", "children"))  # type: ignore[no-untyped-call]
    for route in ROUTES.values():
        if route.register:
            route.register(app, database)
    return app


def page_at(database: Database, path: str, search: str) -> list[Component]:
    query = {name: values[-1] for name, values in parse_qs(search.removeprefix("?")).items()}
    match [unquote(segment) for segment in path.split("/") if segment]:
        case ["runs", run_id]:
            route, query = ROUTES.get("/compare"), query | {"run": run_id}
        case segments:
            route = ROUTES.get("/" + "/".join(segments))
    if route is None:
        return message_page("Not found", "There is no page at this address.")
    try:
        return route.page(database, query)
    except InputError as error:
        return message_page("Not found", str(error))
    except JobError as error:
        return message_page("The database cannot be read", for_visitors(error))


def _frame() -> Component:
    links = [dcc.Link(route.label, href=address(path)) for path, route in ROUTES.items() if route.label]
    return html.Div(
        [
            dcc.Location(id="address", refresh="callback-nav"),
            html.Header(
                [
                    html.A("Skip to the content", href="#page", className="skip"),
                    dcc.Link("Fusewatch", href=address("/"), className="brand"),
                    html.Nav(links, id="sections"),
                ],
                className="frame",
            ),
            html.Main(id="page", tabIndex=-1),
        ]
    )
