"""The list of alerts by commit range, and the forms that triage them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from dash import ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update
from dash.development.base_component import Component
from pydantic import BaseModel, ValidationError

from fusewatch.app.dashboard.addresses import (
    Query,
    address,
    alerts_address,
    case_address,
    compare_address,
    run_address,
)
from fusewatch.app.dashboard.elements import (
    Node,
    Tree,
    choices,
    command,
    link,
    muted,
    node,
    page_of,
    pager,
    status,
)
from fusewatch.app.server.access import may_write
from fusewatch.app.server.errors import for_visitors
from fusewatch.app.tables import text
from fusewatch.app.tables.alerts import commit_range, sentence
from fusewatch.app.tables.marks import Status
from fusewatch.db import Database
from fusewatch.db.document import Run
from fusewatch.db.document.alert import Alert, AlertState, Night, Triage
from fusewatch.db.errors import InputError, JobError
from fusewatch.db.queries.alerts import AlertGroups
from fusewatch.db.writes.alerts import LINK, MAX_NOTE_LENGTH
from fusewatch.runner.history.groups import Group, groups_of, worst_first

_STATUSES: dict[AlertState, Status] = {
    "open": Status("🔴", "open", "bad"),
    "acknowledged": Status("📌", "acknowledged", "doubt"),
    "recovered": Status("✅", "recovered", "good"),
    "dismissed": Status("✖", "dismissed", "plain"),
    "expired": Status("⌛", "expired", "plain"),
    "withdrawn": Status("↩", "withdrawn", "plain"),
}
# A button's words, by the triage that it sets.
_BUTTONS = {"acknowledged": "Acknowledge", "dismissed": "Dismiss", "open": "Reopen"}

GROUPS_PER_PAGE = 10
# Of one group: in the list, and on a page of its own.
ALERTS_LISTED = 8
ALERTS_PER_PAGE = 100
_STATES: dict[str, AlertState | None] = {**{state: state for state in get_args(AlertState)}, "all": None}

_DONE = {
    "acknowledged": "Acknowledged",
    "dismissed": "Dismissed",
    "open": "Reopened",
    "note": "Saved the note of",
}


def group_card(group: Group, shown: Sequence[Alert], first_bad: Run, alone: bool = False) -> Node:
    states = {alert.state for alert in group.alerts}
    tone = next(each.tone for state, each in _STATUSES.items() if state in states)
    own_page = alerts_address(group=group.id)
    heading = commit_range(group)
    facts = [text.count(len(group.alerts), "alert"), f"first seen {text.moment(group.first_bad.at)}"]
    # What all of them say is said once.
    shared = len({(alert.note, alert.link) for alert in group.alerts}) == 1
    cpus = len({alert.cpu for alert in group.alerts}) > 1
    lines = (_line(alert, not shared, cpus, len(group.alerts) > 1) for alert in shown)
    hidden = 0 if alone else len(group.alerts) - len(shown)
    return node(
        "section",
        node(
            "h2",
            node("code", heading if alone else link(heading, own_page)),
            " " + text.clipped(text.one_line(first_bad.commit_title or ""), 120),
        ),
        muted(f"{', '.join(facts)}. ", _evidence(group.last_good, group.first_bad)),
        _note(group.alerts[0]) if shared else None,
        node("ul", *lines),
        node("p", link(f"See all {len(group.alerts):,} alerts", own_page)) if hidden else None,
        _form(group.id, group.alerts) if may_write() else None,
        className=f"card alert-group {tone}",
        key=group.id,
    )


def _line(alert: Alert, with_note: bool, with_cpu: bool, with_form: bool) -> Node:
    case = case_address(alert.case, alert.batch, variant=alert.variant, at=alert.first_bad.run)
    asides = [f"on {text.one_line(alert.cpu)}"] if with_cpu and alert.cpu else []
    if alert.recovered:
        commit = f" at {text.short_commit(alert.recovered.commit)}" if alert.recovered.commit else ""
        asides.append(f"recovered{commit}, {text.moment(alert.recovered.at)}")
    own_form = None
    if with_form and may_write():
        summary = node("summary", "Triage", aria_label=f"Triage {sentence(alert)}", id=f"triage-{alert.id}")
        own_form = node("details", summary, _form(alert.id, [alert]))
    return node(
        "li",
        status(_STATUSES[alert.state]),
        node(
            "div",
            link(sentence(alert), case, className="alert-case"),
            muted("; ".join(asides)) if asides else None,
            _note(alert) if with_note else None,
        ),
        _evidence(alert.last_good, alert.first_bad, alert),
        own_form,
        key=alert.id,
    )


def _evidence(good: Night | None, bad: Night, alert: Alert | None = None) -> Node:
    """With an alert, its row is opened."""
    if good is None:
        return link("First bad run", run_address(bad.run, row=alert and alert.row))
    if alert is None:
        return link("Last good against first bad", compare_address(good.run, bad.run))
    row = {"case": alert.case, "batch": alert.batch, "variant": alert.variant}
    return link("Why?", compare_address(good.run, bad.run, **row), aria_label=f"Why? {sentence(alert)}")


def _note(alert: Alert) -> Node | None:
    if not (alert.note or alert.link):
        return None
    words = "\n".join(map(text.inert, (alert.note or "").splitlines()))
    tracker: Node | str = text.one_line(alert.link or "")
    if alert.link and LINK.fullmatch(alert.link):
        tracker = link(text.clipped(text.inert(alert.link), 100), alert.link, rel="external noreferrer")
    return node("p", f"{words} " if words else None, tracker, className="alert-note")


def _form(key: str, alerts: Sequence[Alert]) -> Node:
    """assets/alerts.js sends it."""
    triages = {alert.triage for alert in alerts}
    scope = f" all {len(alerts):,}" if len(alerts) > 1 else ""
    buttons = [
        node("button", words + scope, value=triage, id=f"{triage}-{key}", key=triage)
        for triage, words in _BUTTONS.items()
        if triages != {triage}
    ]
    note, tracker = _common(alert.note for alert in alerts), _common(alert.link for alert in alerts)
    return node(
        "form",
        node("textarea", rows=1, **_field("Note", note)),
        node("input", **_field("Link", tracker)),
        # First, since Enter in a field presses the first button.
        node("button", "Save the note", value="note", id=f"note-{key}"),
        *buttons,
        className="triage",
        data_key=key,
        # React keeps what was typed until what is stored changes.
        key=f"{note} {tracker}",
    )


def _field(label: str, stored: str) -> dict[str, object]:
    named = {"name": label.lower(), "placeholder": label, "aria_label": label}
    return {**named, "defaultValue": stored, "maxLength": MAX_NOTE_LENGTH}


def _common(values: Iterable[str | None]) -> str:
    first, *others = set(values)
    return "" if others else first or ""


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
