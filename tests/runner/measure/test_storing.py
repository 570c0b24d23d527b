import random
import shlex
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlalchemy import Pool, event

from fusewatch.app.cli.results import import_files
from fusewatch.db import Database, JobError
from fusewatch.db.document import Shard
from fusewatch.runner.measure.execution import WAITS_S, storing
from support.runs import make_result, make_row, make_run

SHARD = Shard(state="running", planned_rows=3)
RUN = make_run(state="running", complete=False, shards=[])
SMALL = make_row(case="small", position=0)
LARGE = make_row(case="large", position=1, new=make_result(log=random.Random(0).randbytes(1_000_000).hex()))


class Disk:
    """SQLite's own limit on a file's size, which fails as a full disk does."""

    pages = 100

    def limit(self, connection, *_):
        connection.execute(f"PRAGMA max_page_count = {self.pages}")

    def make_room(self, *_):
        self.pages = 100_000


@pytest.fixture
def disk(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWATCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    disk = Disk()
    event.listen(Pool, "checkout", disk.limit)
    yield disk
    event.remove(Pool, "checkout", disk.limit)


@pytest.fixture
def record(tmp_path, monkeypatch):
    def record(while_waiting):
        monkeypatch.setattr("fusewatch.runner.measure.execution.sleep", while_waiting)
        with (
            Database(tmp_path / "results.db") as database,
            database.recording(RUN, SHARD) as recorder,
            storing(recorder, RUN, SHARD) as store,
        ):
            store(SMALL)
            store(LARGE)

    return record


def stored(folder):
    with Database(folder / "results.db") as database:
        return database.run().state, database.run().rows


def press_ctrl_c(_):
    raise KeyboardInterrupt


def test_a_row_waits_for_the_database_to_come_back(disk, record, tmp_path, caplog):
    record(disk.make_room)
    assert stored(tmp_path) == ("finished", [SMALL, LARGE])
    assert "disk is full\nTrying again in 1 s." in caplog.text
    assert not list(tmp_path.rglob("*.json"))


@pytest.mark.parametrize(("waiting", "ending"), [(float, JobError), (press_ctrl_c, KeyboardInterrupt)])
@pytest.mark.parametrize("kept_in", ["cache", "temporary"])
def test_a_row_that_cannot_be_stored_can_be_imported(
    disk, record, tmp_path, caplog, waiting, ending, kept_in
):
    if kept_in == "temporary":
        (tmp_path / "cache").touch()
    with pytest.raises(ending):
        record(waiting)
    assert stored(tmp_path) == ("interrupted", [SMALL])
    file = Path(shlex.split(caplog.messages[-1].partition("fusewatch import ")[2])[0])
    assert file.is_relative_to(tmp_path / kept_in)
    disk.make_room()
    for _ in range(2):
        import_files([file], db=str(tmp_path / "results.db"))
        assert stored(tmp_path) == ("interrupted", [SMALL, LARGE])


def test_a_row_that_fits_nowhere_is_named_and_the_cause_stays(disk, record, tmp_path, caplog):
    for name in ("cache", "temporary"):
        (tmp_path / name).touch()
    waits = []
    with pytest.raises(JobError, match="disk is full"):
        record(waits.append)
    assert waits == list(WAITS_S)
    assert "large could not be kept" in caplog.messages[-1]


def test_ctrl_c_in_a_sound_write_leaves_no_file(disk, tmp_path):
    with pytest.raises(KeyboardInterrupt), storing(SimpleNamespace(add=press_ctrl_c), RUN, SHARD) as store:
        store(SMALL)
    assert not list(tmp_path.rglob("*.json"))
