"""`fusewatch history`."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import typer

from fusewatch.app.cli import options
from fusewatch.app.cli.alerts import tell_of_new_alerts
from fusewatch.app.cli.messages import say
from fusewatch.db.errors import InputError

app = typer.Typer(help="Repair history. Nothing that is stored is changed or deleted.", no_args_is_help=True)

Runs = Annotated[
    list[str], typer.Argument(metavar="RUN...", help="A run's id or commit, or the start of either.")
]


@app.command()
def rename(
    old: Annotated[str, typer.Argument(metavar="OLD", help="The case's earlier name.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Its name now. OLD again takes a rename back.")],
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Continue a case's history under its new name."""
    from fusewatch.db import Database
    from fusewatch.db.document.edit import Edit

    if not new.strip():
        raise InputError("The new name is empty.")
    with Database(db, create=False) as database:
        database.edit_history([Edit(action="rename", subject=old, new_name=new, at=datetime.now(UTC))])
        say(f"{old} is a case of its own." if new == old else f"The history of {old} goes on as {new}.")
        tell_of_new_alerts(database, None)


@app.command()
def exclude(runs: Runs, db: options.Db = options.DEFAULT_DB) -> None:
    """Leave runs out of the charts and the alerts, such as those of a broken machine."""
    _set_runs(db, runs, "exclude")


@app.command()
def include(runs: Runs, db: options.Db = options.DEFAULT_DB) -> None:
    """Take excluded runs back into history."""
    _set_runs(db, runs, "include")


def _set_runs(db: str, names: list[str], action: Literal["exclude", "include"]) -> None:
    from fusewatch.db import Database
    from fusewatch.db.document.edit import Edit

    with Database(db, create=False) as database:
        runs = dict.fromkeys(map(database.run_to_repair, names))
        database.edit_history([Edit(action=action, subject=run, at=datetime.now(UTC)) for run in runs])
        for run in runs:
            say(f"{action.capitalize()}d run {run}.")
        tell_of_new_alerts(database, None)
