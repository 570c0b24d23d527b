"""The way from an address to its page."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from fusewatch.app.dashboard.pages import alerts, case, cases, compare, fusion, overview, runs
from fusewatch.app.dashboard.site import Page, Query, Site
from fusewatch.app.tables.text import one_line
from fusewatch.db.errors import InputError


class Route(NamedTuple):
    # In the navigation. A page without one is reached only from other pages.
    label: str | None
    page: Callable[[Site, Query], Page]
    # The keys of its address that the browser follows by itself, with no new page.
    browser_keys: tuple[str, ...] = ()


_CHOICE = ("chosen", "chosen_at")
_TABLE = ("show", "pair", "q", "sort", "row", "case", "batch", "variant")

# In the order of the navigation.
ROUTES: dict[str, Route] = {
    "/": Route("Overview", overview.page),
    "/cases": Route("Cases", cases.page, ("q",)),
    "/compare": Route("Compare", compare.page, _TABLE),
    "/fusion": Route("Fusion", fusion.page),
    "/alerts": Route("Alerts", alerts.page),
    "/runs": Route("Runs", runs.page, _CHOICE),
    "/case": Route(None, case.page, ("variant", *_CHOICE)),
}


def route_at(path: str) -> tuple[Route, Query]:
    """Also returns the keys that the path itself holds."""
    match [unquote(segment) for segment in path.split("/") if segment]:
        case ["runs", run_id]:
            return ROUTES["/compare"], {"run": run_id}
        case segments:
            return ROUTES.get("/" + "/".join(segments), Route(None, _nowhere)), {}


def section_of(path: str) -> str:
    """Returns the entry of the navigation under which the page belongs."""
    return "/cases" if path == "/case" else "/" + path.lstrip("/").partition("/")[0]


def page_at(site: Site, path: str, search: str) -> Page:
    route, own = route_at(path)
    try:
        return route.page(site, {**dict(parse_qsl(search.removeprefix("?"))), **own})
    except InputError as error:
        return site.page("message", "Not found", message=one_line(str(error)))


def _nowhere(site: Site, query: Query) -> Page:
    raise InputError("There is no page at this address.")
