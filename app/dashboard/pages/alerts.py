"""The list of alerts by commit range."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, get_args

from fusewatch.app.dashboard.markup.rendering import Range, paging, read_range
from fusewatch.app.dashboard.pages.triage import WORDS, form_for
from fusewatch.app.dashboard.site import Page, Query, Site
from fusewatch.app.tables import text
from fusewatch.app.tables.alerts import commit_range, sentence
from fusewatch.app.tables.marks import Status, Tone
from fusewatch.db.document import Run
from fusewatch.db.document.alert import Alert, AlertState, Decision
from fusewatch.db.document.metrics import METRICS, RATE, is_custom
from fusewatch.db.errors import InputError
from fusewatch.db.queries.history import HistoryReader
from fusewatch.db.writes.alerts import MAX_NOTE_LENGTH
from fusewatch.runner.history.groups import Group, groups_of, worst_first

STATUSES: dict[AlertState, Status] = {
    "open": Status("🔴", "open", "bad"),
    "acknowledged": Status("📌", "acknowledged", "doubt"),
    "recovered": Status("✅", "recovered", "good"),
    "dismissed": Status("✖", "dismissed", "plain"),
    "expired": Status("⌛", "expired", "plain"),
    "withdrawn": Status("↩", "withdrawn", "plain"),
}

GROUPS_PER_PAGE = 10
# Of one group: in the list, and on a page of its own.
ALERTS_LISTED = 8
ALERTS_PER_PAGE = 100
ALERTS_NAMED = 2
_STATES: dict[str, AlertState | None] = {**{state: state for state in get_args(AlertState)}, "all": None}


class LogEntry(NamedTuple):
    decision: Decision
    word: str
    # Empty where it is about the whole group.
    about: str


class Card(NamedTuple):
    group: Group
    heading: str
    tone: Tone
    shown: Sequence[Alert]
    first_bad: Run
    range: Range | None
    log: list[LogEntry]


def page(site: Site, query: Query) -> Page:
    asked = query.get("state", "open")
    if asked not in _STATES:
        raise InputError(f"The state of an alert is one of {', '.join(_STATES)}, not {asked!r}.")
    state, alone = _STATES[asked], "group" in query
    with site.database.reading_alert_groups() as reader:
        counts = reader.alerts_by_state()
        if alone:
            groups = groups_of(reader.named(query["group"]))
            total = len(groups[0].alerts)
            shown = paging(query, total, ALERTS_PER_PAGE)
        else:
            total = reader.count(state)
            shown = paging(query, total, GROUPS_PER_PAGE)
            groups = groups_of(reader.newest(state, shown.size, shown.offset))
    listed = slice(shown.offset, shown.offset + shown.size) if alone else slice(ALERTS_LISTED)
    with site.database.reading_history() as history:
        cards = [_card(history, group, state, listed) for group in groups]
    return site.page(
        "alerts",
        "Alerts",
        query={"group": query["group"]} if alone else {"state": query.get("state")},
        asked=None if alone else asked,
        counts={name: counts[each] if each else counts.total() for name, each in _STATES.items()},
        total=total,
        cards=cards,
        shown=shown,
        statuses=STATUSES,
        sentence=sentence,
        metric_of=metric_of,
        form_for=form_for,
        max_length=MAX_NOTE_LENGTH,
    )


def metric_of(alert: Alert) -> str | None:
    """Returns the metric that the case's page should draw for the alert, unless that is the default."""
    name = alert.levels.metric if alert.levels else RATE.name
    return name if name != RATE.name and (name in METRICS or is_custom(name)) else None


def _card(reader: HistoryReader, group: Group, state: AlertState | None, listed: slice) -> Card:
    states, bad = {alert.state for alert in group.alerts}, reader.find(group.first_bad.run)
    good = group.last_good if group.blames_commits else None
    return Card(
        group=group,
        heading=commit_range(group),
        tone=next(each.tone for name, each in STATUSES.items() if name in states),
        shown=sorted(worst_first(group.alerts), key=lambda alert: alert.state != state)[listed],
        first_bad=bad.document,
        range=read_range(reader, reader.find(good.run), bad) if good else None,
        log=_log(group.alerts),
    )


def _log(alerts: Sequence[Alert]) -> list[LogEntry]:
    """Lists each decision once, oldest first, however many of the alerts it was about."""
    subjects = defaultdict(list)
    for alert in alerts:
        for decision in alert.log:
            subjects[decision.at, decision.model_dump_json()].append((decision, alert))
    entries = []
    for _, own in sorted(subjects.items(), key=lambda item: item[0]):
        decision = own[0][0]
        names = [text.one_line(f"{alert.case}, {alert.variant}") for _, alert in own]
        about = text.first_few(names, ALERTS_NAMED, "; ") if len(own) < len(alerts) else ""
        entries.append(LogEntry(decision, WORDS[decision.triage][1] if decision.triage else "Note", about))
    return entries
