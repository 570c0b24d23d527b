"""`fusewatch publish`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fusewatch.app.cli import options
from fusewatch.app.cli.messages import say
from fusewatch.db.errors import JobError


def publish(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write it.", show_default=False)],
    logs: Annotated[bool, Option("--logs", help="Include the logs of sides that failed.")] = False,
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Write the dashboard as static files, which any file server can show."""
    from fusewatch.app.dashboard.publishing import publish as write
    from fusewatch.db import Database
    from fusewatch.runner.history.alerts import update_alerts

    # A database that can only be read shows the alerts that it has, and the Overview says what they lack.
    with Database(db, create=False) as database, suppress(JobError):
        update_alerts(database)
    files = write(db, folder, logs)
    pages, size = sum(path.suffix == ".html" for path in files), sum(path.stat().st_size for path in files)
    say(f"Wrote {pages:,} pages to {folder}, {size / 1e6:,.1f} MB in all. The first is index.html.")
