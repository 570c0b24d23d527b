import itertools
from pathlib import Path

import pytest

from fusewatch.app.transfer.files import export, import_files
from fusewatch.app.transfer.source import Settings
from fusewatch.db import Database


class Archive:
    """A database, with import and export."""

    def __init__(self, database, new_path):
        self.database = database
        self._new_path = new_path

    def load(self, *files, **settings):
        """Each is a path, or a file's text."""
        return import_files(self.database, [self._path(file) for file in files], Settings(**settings))

    def dump(self, format="jsonl"):
        export(self.database, format, path := self._new_path())
        return path.read_text(encoding="utf-8")

    def runs(self):
        with self.database.snapshot() as snapshot:
            return [run for run, _ in snapshot.runs]

    def rows(self):
        return [row for run in self.runs() for row in run.rows]

    def _path(self, file):
        if isinstance(file, Path):
            return file
        (path := self._new_path()).write_bytes(file.encode())
        return path


@pytest.fixture
def new_archive(tmp_path):
    paths = (tmp_path / f"file-{number}" for number in itertools.count())
    opened = []

    def make(address=None):
        opened.append(Database(address or next(paths)))
        return Archive(opened[-1], lambda: next(paths))

    yield make
    for database in opened:
        database.close()


@pytest.fixture
def archive(new_archive):
    return new_archive()
