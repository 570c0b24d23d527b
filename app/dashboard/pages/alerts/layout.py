"""Which groups the address asks for."""

from collections import Counter
from typing import get_args

from dash import dcc, html
from dash.development.base_component import Component

from fusewatch.app.api.access import may_write
from fusewatch.app.dashboard.addresses import Query, address, alerts_address
from fusewatch.app.dashboard.pages.alerts.cards import group_card
from fusewatch.app.dashboard.pages.paging import page_of, pager
from fusewatch.app.dashboard.parts.tree import Node, Tree, choices, command, link, muted, node
from fusewatch.app.tables import text
from fusewatch.db import Database
from fusewatch.db.document.alert import Alert, AlertState
from fusewatch.db.errors import InputError
from fusewatch.db.queries.alert_groups import AlertGroups
from fusewatch.runner.history.groups import groups_of, worst_first

GROUPS_PER_PAGE = 10
# Of one group: in the list, and on a page of its own.
ALERTS_LISTED = 8
ALERTS_PER_PAGE = 100
_STATES: dict[str, AlertState | None] = {**{state: state for state in get_args(AlertState)}, "all": None}


def page(database: Database, query: Query) -> list[Component]:
    query = {name: query[name] for name in ("state", "group", "page") if name in query}
    return [
        html.H1("Alerts"),
        html.Div(id="triage-outcome", role="status"),
        html.Div(listing(database, query), id="alerts-list"),
        dcc.Store(id="alerts-query", data=query),
        dcc.Store(id="triage-request"),
    ]


def listing(database: Database, query: Query) -> Component:
    with database.reading_alert_groups() as reader:
        return Tree(*(_one_group(reader, query) if "group" in query else _groups(reader, query)))


def login_address(query: Query) -> str:
    return address("/login", next=alerts_address(**query))


def _groups(reader: AlertGroups, query: Query) -> list[Node | None]:
    asked = query.get("state", "open")
    if asked not in _STATES:
        raise InputError(f"The state of an alert is one of {', '.join(_STATES)}, not {asked!r}.")
    counts = reader.alerts_by_state()
    if not counts:
        return [
            node(
                "p", "There are none. Alerts are raised on the history that this builds up, night by night:"
            ),
            command("fusewatch nightly"),
        ]
    state = _STATES[asked]
    total = reader.count(state)
    shown = page_of(query, total, GROUPS_PER_PAGE)
    groups = groups_of(reader.newest(state, shown.size, shown.offset))
    runs = reader.runs(group.first_bad.run for group in groups)
    cards = [
        group_card(group, _in_order(group.alerts, state)[:ALERTS_LISTED], runs[group.first_bad.run])
        for group in groups
    ]
    summary = f"{text.count(total, 'commit range')}, newest first. " if total else f"No alert is {asked}. "
    return [
        muted(summary, _login(query)),
        _filters(counts, asked),
        *cards,
        pager(shown, "/alerts", query),
    ]


def _one_group(reader: AlertGroups, query: Query) -> list[Node | None]:
    group = groups_of(reader.named(query["group"]))[0]
    shown = page_of(query, len(group.alerts), ALERTS_PER_PAGE)
    alerts = _in_order(group.alerts, "open")[shown.offset :][: shown.size]
    return [
        muted("Of one commit range. ", _login(query)),
        _filters(reader.alerts_by_state(), None),
        group_card(group, alerts, reader.runs([group.first_bad.run])[group.first_bad.run], alone=True),
        pager(shown, "/alerts", query),
    ]


def _filters(counts: Counter[str], asked: str | None) -> Node | None:
    labels = {
        name: f"{name.capitalize()} {counts[state] if state else counts.total():,}"
        for name, state in _STATES.items()
    }
    addresses = {label: alerts_address(state=name) for name, label in labels.items()}
    return choices("State", addresses, labels[asked] if asked else None)


def _login(query: Query) -> Node | None:
    if may_write():
        return None
    return link("Log in to acknowledge, dismiss or add a note.", login_address(query), rel="external")


def _in_order(alerts: list[Alert], state: AlertState | None) -> list[Alert]:
    """Those in the state come first."""
    return sorted(worst_first(alerts), key=lambda alert: alert.state != state)
