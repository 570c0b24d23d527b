"""Tells whose database this is and how old, and brings it up to date. Only that last step loads Alembic."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, Text, column, inspect, select, table

from fusewatch.db.engines import Connections
from fusewatch.db.errors import InputError, JobError

if TYPE_CHECKING:
    from alembic.config import Config

# Oldest first.
REVISIONS = ("0001", "0002")
# Not Alembic's usual name, which other programs' databases have too.
VERSION_TABLE = "fusewatch_version"

# Alembic keeps the migration in progress in module globals.
_one_upgrade_at_a_time = threading.Lock()


def upgrade_is_due(connections: Connections) -> bool:
    """Refuses a database that is another program's, or from a newer release."""
    with connections.reading() as connection:
        return _revision(connection, connections.name) != REVISIONS[-1]


def upgrade(connections: Connections) -> None:
    from alembic import command

    with _one_upgrade_at_a_time, connections.writing() as connection:
        # Another process may have been quicker.
        revision = _revision(connection, connections.name)
        if revision != REVISIONS[-1]:
            command.upgrade(alembic_config(connection), "head")
    if revision not in (None, REVISIONS[-1]):
        # The database is whole without it, and uses the freed room for what comes next.
        with suppress(JobError):
            connections.compact(["runs", "comparisons", "details"])


def alembic_config(connection: Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def _revision(connection: Connection, name: str) -> str | None:
    tables = inspect(connection).get_table_names()
    if not tables:
        return None
    stamp = select(column("version_num", Text)).select_from(table(VERSION_TABLE))
    revision: str | None = connection.scalar(stamp) if VERSION_TABLE in tables else None
    if revision is None:
        raise InputError(
            f"{name} is another program's database: it has a table {min(tables)!r}. "
            "It was left as it is; give --db a database of its own."
        )
    if revision not in REVISIONS:
        raise InputError(
            f"{name} was written by a newer Fusewatch (revision {revision!r}; this one knows up to "
            f"{REVISIONS[-1]!r}). It was left as it is; upgrade Fusewatch to read it."
        )
    return revision
