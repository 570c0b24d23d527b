"""Opens a database, and writes to it only once it is known to be ours."""

from contextlib import closing
from pathlib import Path

from fusewatch.db.address import parse_address
from fusewatch.db.engines import Connections, not_a_database
from fusewatch.db.errors import InputError, JobError
from fusewatch.db.migrations import upgrade, upgrade_is_due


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
