"""What a release stored opens whole. The files under released/ were written by it, and are never edited."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fusewatch.db import Database
from support.commands import fusewatch
from support.documents import cut_to

RELEASES = sorted((Path(__file__).parent / "released").iterdir())
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def exported(release, kind):
    lines = map(json.loads, (release / "export.jsonl").read_text().splitlines())
    return [line[kind] for line in lines if line["type"] == kind]


def assert_whole(address, release):
    runs, alerts = exported(release, "run"), exported(release, "alert")
    assert runs and alerts
    with Database(address, create=False) as database:
        assert len(database.runs()) == len(runs)
        assert cut_to([database.run(run["run"]).model_dump(mode="json") for run in runs], runs) == runs
        assert cut_to([alert.model_dump(mode="json") for alert in database.alerts()], alerts) == alerts


@each_release
def test_its_database_opens_whole(release, tmp_path):
    with closing(sqlite3.connect(tmp_path / "results.db")) as connection:
        connection.executescript((release / "results.sql").read_text())
    assert_whole(tmp_path / "results.db", release)


@each_release
def test_its_export_imports_whole(release, address, tmp_path):
    fusewatch("import", release / "export.jsonl", "--db", address, cwd=tmp_path)
    assert_whole(address, release)
