"""Opens a database, and leads to all that is read from it or written to it."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from fusewatch.db.document import Run, RunKind, Shard
from fusewatch.db.document.alert import Alert
from fusewatch.db.document.edit import Edit
from fusewatch.db.engines import Connections, not_a_database, parse_address
from fusewatch.db.errors import InputError, JobError
from fusewatch.db.migrations import upgrade, upgrade_is_due
from fusewatch.db.queries.alerts import AlertGroups, read_alerts
from fusewatch.db.queries.edits import read_edits
from fusewatch.db.queries.runs import (
    RunFilter,
    RunLines,
    all_runs,
    find_run,
    find_run_or_commit,
    find_run_to_repair,
    latest_of_kind,
    latest_run,
    list_runs,
    read_run,
    read_version,
    row_counts,
    run_before,
    run_choices,
    was_left_unjudged,
)
from fusewatch.db.recording import Recorder, recording
from fusewatch.db.writes.alerts import AlertWriter
from fusewatch.db.writes.edits import add_edit, refuse_two_cases
from fusewatch.db.writes.importing import Importing
from fusewatch.db.writes.runs import add_runs

if TYPE_CHECKING:
    import pandas as pd

    from fusewatch.db.queries.history import HistoryReader, KeptPoints


def no_run_yet(name: str) -> InputError:
    return InputError(f"No run is stored yet in {name}. Start one with `fusewatch run`.")


def open_database(url_or_path: str | Path, create: bool) -> Connections:
    address = parse_address(url_or_path)
    if isinstance(address, Path):
        _prepare_file(address, create)
    connections = Connections(address)
    try:
        due = upgrade_is_due(connections)
        if isinstance(address, Path):
            connections.use_write_ahead_log()
        if due:
            upgrade(connections)
    except BaseException:
        connections.close()
        raise
    return connections


def _prepare_file(path: Path, create: bool) -> None:
    try:
        if path.exists():
            _check_file(path)
        elif create:
            _make_folder(path.parent)
        else:
            raise no_run_yet(str(path))
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(f"Cannot create the database {path}: one of its folders is a file.") from error
    except OSError as error:
        raise JobError(f"Cannot use the database {path}: {error.strerror}.") from error


def _make_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # Else `git add .` would commit the default database.
    if folder.name == ".fusewatch" and not (ignored := folder / ".gitignore").exists():
        ignored.write_text("*\n")


def _check_file(path: Path) -> None:
    # SQLite takes a file of one byte for an empty one, and would overwrite it.
    if not path.is_file() or path.stat().st_size == 1:
        raise not_a_database(str(path))
    # A connection that may write moves a left-over log into the file as it closes, even after a refusal.
    if Path(f"{path.resolve()}-wal").exists():
        with closing(Connections(path, read_only_file=True)) as connections:
            upgrade_is_due(connections)


class Snapshot(NamedTuple):
    """All that is stored, as it was at one moment. The runs are read one at a time."""

    runs: Iterator[tuple[Run, datetime]]
    edits: list[Edit]
    alerts: list[Alert]


class Database:
    """A SQLite file or a PostgreSQL database, upgraded as it opens. Threads may share it."""

    def __init__(self, url_or_path: str | Path, *, create: bool = True) -> None:
        """With `create=False`, a SQLite file that is not there is an InputError."""
        self._connections = open_database(url_or_path, create)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connections.close()

    def recording(self, run: Run, shard: Shard) -> AbstractContextManager[Recorder]:
        """Starts or resumes a shard of a run. It ends finished, or interrupted by any exception."""
        return recording(self._connections, run, shard)

    def add_runs(self, runs: Iterable[Run]) -> int:
        """Stores all of the runs or none. Says how many were new, or brought a new shard or row."""
        with self._connections.writing() as connection:
            return add_runs(connection, runs)

    def run(self, run_id: str | None = None) -> Run:
        """The run whose id is `run_id` or alone starts with it. By default, the latest."""
        with self._connections.reading() as connection:
            found = latest_run(connection) if run_id is None else find_run(connection, run_id)
            if found is None:
                raise no_run_yet(self._connections.name)
            return read_run(connection, found)

    def runs(self, limit: int = 50, offset: int = 0) -> "pd.DataFrame":
        """A line for each run, newest first."""
        with self._connections.reading() as connection:
            return list_runs(connection, limit, offset)

    def latest_of_kind(self, kind: RunKind, limit: int = 200) -> list[Run]:
        """Newest first, without their rows."""
        with self._connections.reading() as connection:
            return latest_of_kind(connection, kind, limit)

    def was_left_unjudged(self, run_id: str) -> bool:
        with self._connections.reading() as connection:
            return was_left_unjudged(connection, run_id)

    def run_or_commit(self, name: str) -> Run:
        """A commit means its latest measurement."""
        with self._connections.reading() as connection:
            return read_run(connection, find_run_or_commit(connection, name))

    def run_before(self, run: Run) -> Run | None:
        """The last earlier one that is like it, without its rows."""
        with self._connections.reading() as connection:
            return run_before(connection, run)

    def run_choices(self, limit: int) -> list[Run]:
        """The latest that are worth comparing, without their rows."""
        with self._connections.reading() as connection:
            return run_choices(connection, limit)

    def alerts(self) -> list[Alert]:
        """All of them as they were last updated, newest first."""
        with self._connections.reading() as connection:
            return read_alerts(connection)

    @contextmanager
    def importing(self) -> Iterator[Importing]:
        """One transaction, which any exception undoes."""
        with self._connections.writing() as connection:
            yield Importing(connection)

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with self._connections.reading() as connection:
            yield Snapshot(all_runs(connection), read_edits(connection), read_alerts(connection))

    def run_to_repair(self, name: str) -> str:
        """The id of the one run that an id or a commit means."""
        with self._connections.reading() as connection:
            return find_run_to_repair(connection, name)

    def edit_history(self, edits: Iterable[Edit]) -> None:
        """Stores all of them or none."""
        with self._connections.writing() as connection:
            for edit in edits:
                refuse_two_cases(connection, edit)
                add_edit(connection, edit)

    @cached_property
    def _kept_points(self) -> "KeptPoints":
        from fusewatch.db.queries.history import KeptPoints

        return KeptPoints()

    @contextmanager
    def reading_history(self) -> Iterator["HistoryReader"]:
        # Commands that read no history should not wait for pandas.
        from fusewatch.db.queries.history import HistoryReader

        with self._connections.reading() as connection:
            yield HistoryReader(connection, self._kept_points)

    @contextmanager
    def reading_run_lines(self) -> Iterator[RunLines]:
        with self._connections.reading() as connection:
            yield RunLines(connection)

    @contextmanager
    def reading_alert_groups(self) -> Iterator[AlertGroups]:
        with self._connections.reading() as connection:
            yield AlertGroups(connection)

    @contextmanager
    def writing_alerts(self) -> Iterator[AlertWriter]:
        with self._connections.writing() as connection:
            yield AlertWriter(connection)

    def version(self) -> str:
        """A key that stays the same for as long as what is worked out from results still holds."""
        with self._connections.reading() as connection:
            return read_version(connection)

    def row_counts(self) -> dict[str, int]:
        """By the id of each run that has rows."""
        with self._connections.reading() as connection:
            return row_counts(connection)

    def run_count(self) -> int:
        with self.reading_run_lines() as reader:
            return reader.count(RunFilter())
