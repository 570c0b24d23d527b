"""The commands that show what is stored."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fusewatch.app.cli import options
from fusewatch.app.cli.alerts import Webhook
from fusewatch.app.cli.uploading import upload_run
from fusewatch.db.errors import InputError


def report(
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="A run's id, or its start.", show_default="the latest")
    ] = None,
    against: Annotated[
        str | None, Option("--against", metavar="RUN", help="Compare it with this earlier run.")
    ] = None,
    any_machine: Annotated[
        bool, Option("--any-machine", help="Compare runs of different machines or thread counts too.")
    ] = False,
    html: Annotated[
        Path | None, Option("--html", metavar="FILE", help="Also write it as one self-contained page.")
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    upload: options.Upload = None,
    format: options.Format = "table",
) -> None:
    """Print the table of a stored run, or compare two."""
    from fusewatch.app.tables.formats import print_run
    from fusewatch.db import Database

    if upload is not None and against is not None:
        raise InputError("--upload sends a stored run, and what --against makes is none. Leave one out.")
    with Database(db, create=False) as database:
        shown = database.run(run)
        if against is not None:
            from fusewatch.runner.measure.stored_runs import compare_runs

            shown = compare_runs(database, shown, database.run(against), any_machine)
    if html is not None:
        from fusewatch.app.dashboard.markup.standalone import write_standalone

        write_standalone(shown, html)
    print_run(shown, format)
    upload_run(shown, db, upload)


def serve(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8050,
    prefix: Annotated[
        str | None, Option(metavar="/PATH", help="A proxy is in front, and shows the dashboard at this path.")
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also answer to this name, such as a proxy's. Repeatable."),
    ] = None,
    private: Annotated[
        bool | None,
        Option(
            "--private/--public",
            help="Whether reading needs the token too.",
            show_default="private off loopback or behind a proxy",
        ),
    ] = None,
    webhook: Webhook = None,
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Serve the dashboard and the API. Writes need FUSEWATCH_TOKEN, or else a token that it makes."""
    from fusewatch.app.api.token import configured_token
    from fusewatch.app.dashboard import server
    from fusewatch.db import Database

    with Database(db) as database:
        server.serve(
            database,
            host,
            port,
            prefix=prefix,
            allowed_hosts=allow_host or (),
            token=configured_token(),
            private=private,
            webhook=webhook,
        )
    # The server returns only when it is interrupted.
    raise KeyboardInterrupt
