"""The forms that triage alerts, and saving what one sends."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from fusewatch.app.dashboard.site import Site
from fusewatch.app.tables import text
from fusewatch.db.document.alert import Alert, Triage
from fusewatch.db.document.base import fingerprint
from fusewatch.db.errors import InputError

# A button's word and what is said afterwards, by the triage that it sets.
WORDS: dict[Triage, tuple[str, str]] = {
    "acknowledged": ("Acknowledge", "Acknowledged"),
    "dismissed": ("Dismiss", "Dismissed"),
    "open": ("Reopen", "Reopened"),
}


class Form(NamedTuple):
    # Of an alert or a group.
    key: str
    # Tells whether the alerts have changed since the page showed them.
    seen: str
    buttons: dict[Triage, str]


def form_for(key: str, alerts: Sequence[Alert]) -> Form:
    """Offers only what would change an alert's state, and says of how many."""
    buttons = {}
    for triage, (word, _) in WORDS.items():
        if changed := sum(alert.would_become(triage) for alert in alerts):
            scope = f" all {changed:,}" if changed == len(alerts) else f" {changed:,} of {len(alerts):,}"
            buttons[triage] = word + scope * (len(alerts) > 1)
    return Form(
        key, fingerprint(sorted((alert.id, alert.state, len(alert.log)) for alert in alerts)), buttons
    )


class Outcome(NamedTuple):
    is_saved: bool
    message: str
    # The page of the alerts' group.
    address: str


class _Request(BaseModel):
    key: str
    seen: str
    action: Triage | Literal["note"]
    note: str = ""
    link: str = ""


def save(site: Site, body: bytes) -> Outcome:
    try:
        request = _Request.model_validate_json(body)
    except ValidationError as error:
        raise InputError("The form is not one that this server made. Reload the page.") from error
    triage = None if request.action == "note" else request.action
    note, link = request.note.strip() or None, request.link.strip() or None
    if not (triage or note or link):
        raise InputError("The note and the link are both empty.")
    with site.database.writing_alerts() as writer:
        alerts = writer.find(request.key)
        address, form = site.address("/alerts", group=alerts[0].group), form_for(request.key, alerts)
        if form.seen != request.seen or (triage and triage not in form.buttons):
            stale = "These alerts have changed since the page was loaded. Here they are as they stand now."
            return Outcome(False, stale, address)
        chosen = [alert for alert in alerts if triage is None or alert.would_become(triage)]
        writer.decide(chosen, triage, note, link)
    done = WORDS[triage][1] if triage else "Added the note to"
    return Outcome(True, f"{done} {text.count(len(chosen), 'alert')}.", address)
