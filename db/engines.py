"""Reads `--db`, and holds all that differs between SQLite and PostgreSQL.

No message here repeats a URL, which may hold a password.

Writers take turns on both, so a writer may look and then insert. Readers never wait, and see one moment.
"""

import logging
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, QueuePool, create_engine, exc, make_url
from sqlalchemy.exc import ArgumentError

from fusewatch.db.errors import InputError, JobError, is_full

# A PostgreSQL URL that has lost a slash must not become a folder named after its password.
LOOKS_LIKE_URL = re.compile(r"[a-z][\w+]+://|postgres(ql)?(\+\w+)?:", re.IGNORECASE)
AT_SIGN_IN_PASSWORD = re.compile(r"[^:]+://[^:/]*:[^@]*@.*@")
POSTGRESQL_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
FORMS = "Give a file's path, sqlite:///PATH or postgresql://USER:PASSWORD@HOST:PORT/NAME."

BUSY_TIMEOUT_S = 60
# Any number serves, so long as every release uses the same.
WRITERS_LOCK = 0x46555345
# Linux by itself takes from a quarter of an hour to over two to give up on a server that has vanished.
LIBPQ_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "tcp_user_timeout": "60000",
    "client_encoding": "utf8",
}
_SQLITE_DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)

# The pool logs a traceback if Ctrl-C meets it closing or resetting a connection, which Python would print.
logging.getLogger("sqlalchemy.pool").addHandler(logging.NullHandler())

BEGIN_READING = {
    "sqlite": ["BEGIN"],
    "postgresql": ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"],
}
BEGIN_WRITING = {
    "sqlite": ["BEGIN IMMEDIATE"],
    "postgresql": [
        # Whatever the server's default, a writer must see what was committed while it waited.
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
        # A writer whose machine has vanished must not hold up the others for good.
        "SET LOCAL idle_in_transaction_session_timeout = '5min'",
        f"SELECT pg_advisory_xact_lock({WRITERS_LOCK})",
    ],
}


def parse_address(url_or_path: str | Path) -> Path | URL:
    """The absolute path of a SQLite file, or the URL of a PostgreSQL database."""
    text = str(url_or_path)
    if not LOOKS_LIKE_URL.match(text):
        return _file(text)
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise InputError(f"The database URL cannot be read. {FORMS}") from None
    if url.drivername == "sqlite":
        if url.host or url.query:
            raise InputError(f"A SQLite URL takes no host and no options. {FORMS}")
        return _file(url.database or "")
    if url.drivername not in POSTGRESQL_SCHEMES:
        raise InputError(f"{url.drivername}:// databases are not supported. {FORMS}")
    if AT_SIGN_IN_PASSWORD.match(text):
        raise InputError("The database URL has a second '@'. Inside a password, write it as %40.")
    return url.set(drivername="postgresql+psycopg")


def describe(address: Path | URL) -> str:
    if isinstance(address, Path):
        return str(address)
    # The options can hold a password too.
    return address.set(drivername="postgresql", query={}).render_as_string(hide_password=True)


def _file(text: str) -> Path:
    if text in ("", ":memory:") or "\0" in text:
        raise InputError(f"{text!r} is not the path of a database. {FORMS}")
    return Path(text).expanduser().absolute()


class Connections:
    """A pool of connections whose faults arrive as InputError and JobError."""

    def __init__(self, address: Path | URL, *, read_only_file: bool = False) -> None:
        self.name = describe(address)
        self._file = address if isinstance(address, Path) else None
        self.engine = _sqlite(address, read_only_file) if isinstance(address, Path) else _postgresql(address)

    def reading(self) -> AbstractContextManager[Connection]:
        return self._begin(BEGIN_READING[self.engine.name])

    def writing(self) -> AbstractContextManager[Connection]:
        return self._begin(BEGIN_WRITING[self.engine.name])

    def single_statement(self) -> AbstractContextManager[Connection]:
        """For a statement that is safe by itself, and so need not queue with the writers."""
        return self._begin([])

    def use_write_ahead_log(self) -> None:
        """Lets a SQLite file be read while it is written. The file remembers the setting."""
        deadline = time.monotonic() + BUSY_TIMEOUT_S
        with self.single_statement() as connection:
            while True:
                try:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
                    return
                except exc.OperationalError as error:
                    # When two processes ask at once, SQLite fails one without using the busy timeout.
                    if _sqlite_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)

    def compact(self, tables: list[str]) -> None:
        """Gives the room that a migration freed back to the file system."""
        with self.single_statement() as connection:
            if self._file:
                connection.exec_driver_sql("VACUUM")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()
            else:
                # It cannot run in the transaction that the driver begins.
                connection.exec_driver_sql("COMMIT")
                connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {', '.join(tables)}")

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _begin(self, statements: list[str]) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                for statement in statements:
                    connection.exec_driver_sql(statement)
                yield connection
        except exc.DBAPIError as error:
            if _sqlite_code(error) == sqlite3.SQLITE_NOTADB:
                raise not_a_database(self.name) from error
            cause = " ".join(str(error.orig).split())
            # SQLite reports some writes to a full disk as a "disk I/O error", or cannot open its log.
            if self._file and _sqlite_code(error) in _SQLITE_DISK_FAULTS and is_full(self._file.parent):
                cause = "its disk is full."
            raise JobError(f"Cannot use the database {self.name}: {cause}") from error
        except exc.TimeoutError as error:
            raise JobError(f"Cannot use the database {self.name}: every connection is busy.") from error


def not_a_database(name: str) -> InputError:
    return InputError(f"{name} is not a database. It was left as it is; give --db another path.")


def _sqlite_code(error: exc.DBAPIError) -> int:
    # The low byte is the kind of fault, and the rest its finer cause.
    return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF


def _sqlite(path: Path, read_only: bool) -> Engine:
    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{path.as_uri()}?mode={'ro' if read_only else 'rwc'}",
            uri=True,
            timeout=BUSY_TIMEOUT_S,
            check_same_thread=False,
            # The driver would begin a transaction too late for reads and for CREATE TABLE.
            isolation_level=None,
        )
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    return create_engine("sqlite://", creator=connect, poolclass=QueuePool)


def _postgresql(url: URL) -> Engine:
    try:
        # A night's measuring outlasts idle connections, hence the ping.
        return create_engine(url.set(query={**LIBPQ_DEFAULTS, **url.query}), pool_pre_ping=True)
    except ImportError as error:
        raise JobError("PostgreSQL needs a driver. Install Fusewatch with its `postgres` extra.") from error
    except exc.ArgumentError as error:
        raise InputError(f"The options of the database URL are wrong: {error}") from error
