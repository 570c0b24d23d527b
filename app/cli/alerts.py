"""`fusewatch alerts`, and what the nightly says of them."""

from typing import TYPE_CHECKING, Annotated

import typer

from fusewatch.app.cli import options
from fusewatch.app.cli.messages import say

if TYPE_CHECKING:
    from fusewatch.db import Database
    from fusewatch.db.document.alert import Triage

app = typer.Typer(help="List, acknowledge or dismiss the alerts on history.", no_args_is_help=True)


def _checked_webhook(address: str | None) -> str | None:
    """Refuses a wrong one before the night is measured. A secret that is not set arrives empty."""
    if not address or address.isspace():
        return None
    from fusewatch.app.webhook import parse_webhook

    parse_webhook(address)
    return address


Webhook = Annotated[
    str | None,
    typer.Option(
        "--webhook",
        metavar="URL",
        envvar="FUSEWATCH_WEBHOOK",
        callback=_checked_webhook,
        help="A Slack-compatible webhook, to which new alerts are announced.",
        rich_help_panel="Output",
    ),
]
Id = Annotated[str, typer.Argument(metavar="ID", help="The id of an alert or of a group, or its start.")]
Note = Annotated[str | None, typer.Option("--note", metavar="TEXT", help="What is known about it.")]
Link = Annotated[str | None, typer.Option("--link", metavar="URL", help="Where it is tracked.")]


@app.command("list")
def list_alerts(db: options.Db = options.DEFAULT_DB, format: options.Format = "table") -> None:
    """Bring the alerts up to date with what is stored, and list them by group, newest first."""
    from fusewatch.app.tables.alerts import print_alerts
    from fusewatch.db import Database
    from fusewatch.runner.history.alerts import update_alerts

    with Database(db, create=False) as database:
        update_alerts(database)
        alerts = database.alerts()
    if not alerts and format == "table":
        say("No alerts.")
    else:
        print_alerts(alerts, format)


@app.command()
def ack(alert: Id, note: Note = None, link: Link = None, db: options.Db = options.DEFAULT_DB) -> None:
    """Acknowledge an alert, or a whole group: it is real, and someone knows of it."""
    _triage(db, alert, "acknowledged", note, link)


@app.command()
def dismiss(alert: Id, note: Note = None, db: options.Db = options.DEFAULT_DB) -> None:
    """Dismiss an alert, or a whole group: it is false, or the change is meant."""
    _triage(db, alert, "dismissed", note, None)


def tell_of_new_alerts(database: "Database", webhook: str | None) -> bool:
    """Updates the alerts, says what changed and announces what is due. Returns whether any alert is new."""
    from fusewatch.app.tables.alerts import commit_range, sentence
    from fusewatch.app.webhook import announce, parse_webhook
    from fusewatch.runner.history.alerts import update_alerts
    from fusewatch.runner.history.groups import groups_of

    news = update_alerts(database)
    for heading, alerts in (("Withdrawn", news.withdrawn), ("Recovered", news.recovered), ("New", news.new)):
        for group in groups_of(alerts):
            say(f"{heading} in group {group.id}, {commit_range(group)}:")
            for alert in group.alerts:
                say(f"  {alert.id}  {sentence(alert)}")
    if webhook:
        announce(database, parse_webhook(webhook))
    return bool(news.new)


def _triage(db: str, id_or_prefix: str, triage: "Triage", note: str | None, link: str | None) -> None:
    from fusewatch.app.tables.alerts import sentence
    from fusewatch.db import Database

    with Database(db, create=False) as database, database.writing_alerts() as writer:
        alerts = writer.triage(id_or_prefix, triage, note, link)
    for alert in alerts:
        done = triage.capitalize() if alert.state == triage else f"Noted on the {alert.state} alert"
        say(f"{done} {alert.id}  {sentence(alert)}")
