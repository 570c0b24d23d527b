"""Acts on a form, as `fusewatch alerts` acts on its arguments."""

from typing import Literal

from dash import ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update
from dash.development.base_component import Component
from pydantic import BaseModel, ValidationError

from fusewatch.app.api.access import may_write
from fusewatch.app.api.errors import for_visitors
from fusewatch.app.dashboard.addresses import Query, alerts_address
from fusewatch.app.dashboard.pages.alerts.layout import listing, login_address
from fusewatch.app.tables import text
from fusewatch.db import Database
from fusewatch.db.document.alert import Alert, Triage
from fusewatch.db.errors import InputError, JobError

_DONE = {
    "acknowledged": "Acknowledged",
    "dismissed": "Dismissed",
    "open": "Reopened",
    "note": "Saved the note of",
}


class _Request(BaseModel):
    # Of an alert or a group.
    key: str
    action: Triage | Literal["note"]
    # None where the field was not touched.
    note: str | None = None
    link: str | None = None


def register(app: Dash, database: Database) -> None:
    @app.callback(
        Output("triage-outcome", "children"),
        Output("alerts-list", "children"),
        Input("triage-request", "data"),
        State("alerts-query", "data"),
        prevent_initial_call=True,
    )
    def triage(sent: object, query: Query) -> tuple[Component, object]:
        """After a refusal the list stays as it is, with what was typed."""
        if not may_write():
            login = html.A("Log in", href=login_address(query))
            return _outcome("bad", "Nothing was saved. ", login), no_update
        try:
            request = _Request.model_validate(sent)
            changed = _store(database, request)
        except (ValidationError, InputError) as error:
            return _outcome("bad", f"Nothing was saved. {text.one_line(str(error))}"), no_update
        except JobError as error:
            return _outcome("bad", f"Nothing was saved. {for_visitors(error)}"), no_update
        subject = dcc.Link(text.count(len(changed), "alert"), href=alerts_address(group=changed[0].group))
        return _outcome("good", f"{_DONE[request.action]} ", subject, "."), listing(database, query)

    # The button that was pressed may be gone.
    app.clientside_callback(ClientsideFunction("frame", "pageShown"), Input("alerts-list", "children"))  # type: ignore[no-untyped-call]


def _store(database: Database, request: _Request) -> list[Alert]:
    triages: dict[str, Triage]
    if request.action == "note":
        with database.reading_alert_groups() as reader:
            triages = {alert.id: alert.triage for alert in reader.named(request.key)}
    else:
        triages = {request.key: request.action}
    with database.writing_alerts() as writer:
        return [
            alert
            for key, triage in triages.items()
            for alert in writer.triage(key, triage, request.note, request.link)
        ]


def _outcome(tone: str, *words: Component | str) -> Component:
    return html.P(list(words), className=f"card {tone}")
