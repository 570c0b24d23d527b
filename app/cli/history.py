"""`fusewatch history`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from fusewatch.app.cli import options
from fusewatch.app.cli.alerts import tell_of_new_alerts
from fusewatch.app.cli.messages import say
from fusewatch.db.errors import InputError

app = typer.Typer(
    help="Keep history on a branch, or repair it. Nothing that is stored is changed or deleted.",
    no_args_is_help=True,
)

DEFAULT_REMOTE, DEFAULT_BRANCH = "origin", "fusewatch-history"
Remote = Annotated[
    str,
    typer.Option(
        "--remote",
        metavar="NAME_OR_URL",
        help="The repository that holds the history. Its token, if any, is in FUSEWATCH_GIT_TOKEN.",
    ),
]
BranchName = Annotated[str, typer.Option("--branch", metavar="NAME", help="The branch that holds it.")]
Runs = Annotated[
    list[str], typer.Argument(metavar="RUN...", help="A run's id or commit, or the start of either.")
]


@app.command()
def pull(
    must_exist: Annotated[
        bool, typer.Option("--must-exist", help="Fail if the branch is not there, rather than start afresh.")
    ] = False,
    remote: Remote = DEFAULT_REMOTE,
    branch: BranchName = DEFAULT_BRANCH,
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Create or update the database from the branch."""
    from fusewatch.app.branch import sync
    from fusewatch.app.branch.remote import Branch
    from fusewatch.db import Database

    source = Branch(remote, branch)
    listing = sync.fetch(source)
    if listing.commit is None and must_exist:
        raise InputError(
            f"Earlier nights were measured, but the branch {source.name} is not there. "
            "To restore it, push it from a clone that has it, or run `fusewatch history push` with a "
            "database that has the nights. To start afresh, with a new yardstick and no alerts, run the "
            "nightly job once by hand with its `afresh` switch on, which pulls without --must-exist."
        )
    with Database(db) as database:
        news = sync.pull(database, listing)
    say(
        f"Pulled {news} from the branch {source.name}."
        if listing.commit
        else f"There is no branch {source.name} yet."
    )


@app.command()
def pack(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", show_default=False)],
    remote: Remote = DEFAULT_REMOTE,
    branch: BranchName = DEFAULT_BRANCH,
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Write what the database has and the branch lacks to a file, for a job that may push."""
    from fusewatch.app.branch.packs import write_pack
    from fusewatch.app.branch.remote import Branch
    from fusewatch.db import Database

    with Database(db, create=False) as database:
        say(f"Packed {write_pack(database, Branch(remote, branch), output)}.")


@app.command()
def push(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]", help="What `history pack` wrote.", show_default="the database's news"
        ),
    ] = None,
    remote: Remote = DEFAULT_REMOTE,
    branch: BranchName = DEFAULT_BRANCH,
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Append nights, alerts, triage and repairs to the branch."""
    from fusewatch.app.branch import sync
    from fusewatch.app.branch.packs import push_pack
    from fusewatch.app.branch.remote import Branch
    from fusewatch.db import Database

    target = Branch(remote, branch)
    if file:
        news = push_pack(file, target)
    else:
        with Database(db, create=False) as database:
            news = sync.push(database, target)
    say(f"Pushed {news} to the branch {target.name}.")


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
