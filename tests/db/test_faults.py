import random
import sqlite3
import traceback

import pytest
from sqlalchemy import Pool, event, update

from fusewatch.db import Database, JobError
from fusewatch.db.document import Shard
from fusewatch.db.schema import details
from support.postgres import postgres_server
from support.runs import make_result, make_row, make_run

SHARD = Shard(state="running", planned_rows=2)


@pytest.fixture
def small_disk():
    def limit(connection, _):
        connection.execute("PRAGMA max_page_count = 100")

    event.listen(Pool, "connect", limit)
    yield
    event.remove(Pool, "connect", limit)


def test_a_full_disk_is_named_and_earlier_rows_stay(tmp_path, small_disk):
    with Database(tmp_path / "results.db") as db:
        with pytest.raises(JobError, match="disk is full"), db.recording(make_run(), SHARD) as recorder:
            recorder.add(make_row(case="small"))
            recorder.add(
                make_row(case="large", new=make_result(log=random.Random(0).randbytes(500_000).hex()))
            )
        assert [row.case for row in db.run().rows] == ["small"]
        assert db.run().state == "interrupted"


@pytest.mark.parametrize(("full", "cause"), [(True, "its disk is full"), (False, "unable to open")])
def test_a_vague_fault_on_a_full_disk_is_put_down_to_that(tmp_path, monkeypatch, full, cause):
    connect = sqlite3.connect
    monkeypatch.setattr("fusewatch.db.engines.is_full", lambda folder: full)
    monkeypatch.setattr(sqlite3, "connect", lambda *_, **__: connect(tmp_path / "no/such/folder.db"))
    with pytest.raises(JobError, match=cause):
        Database(tmp_path / "results.db")


def test_a_read_only_file_can_be_read_and_says_why_it_takes_no_run(tmp_path):
    path = tmp_path / "results.db"
    with Database(path) as db:
        db.add_runs([make_run()])
    # A write version above 2 in the header makes the file read-only, even for root.
    data = bytearray(path.read_bytes())
    data[18] = 3
    path.write_bytes(data)
    with Database(path) as db:
        assert db.run() == make_run()
        with pytest.raises(JobError, match="readonly"):
            db.add_runs([make_run(run="second")])


def test_a_truncated_file_is_named_as_damaged(tmp_path):
    path = tmp_path / "results.db"
    Database(path).close()
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(JobError, match="malformed"):
        Database(path)


def test_a_value_from_a_newer_release_is_named(db, connections):
    db.add_runs([make_run([make_row()])])
    with connections.writing() as connection:
        connection.execute(
            update(details).values(document=make_row().model_dump_json().replace('"same"', '"warp"'))
        )
    with pytest.raises(JobError, match=r"Comparison\.speed.*newer Fusewatch"):
        db.run()


def test_a_damaged_row_is_named(db, sql):
    db.add_runs([make_run([make_row()])])
    sql("UPDATE details SET document = substr(document, 2)")
    with pytest.raises(JobError, match="damaged"):
        db.run()


@pytest.mark.integration
def test_a_read_only_server_can_be_read_and_says_why_it_takes_no_run(postgres):
    url = postgres.create_database()
    Database(url.replace("postgresql://", "postgres://")).close()
    with Database(f"{url}?options=-cdefault_transaction_read_only%3Don") as db:
        assert db.run_count() == 0
        with pytest.raises(JobError, match="read-only"):
            db.add_runs([make_run()])


@pytest.mark.integration
@pytest.mark.parametrize("form", ["fusewatch:{}@127.0.0.1:{}/x", "fusewatch@127.0.0.1:{1}/x?password={0}"])
def test_a_wrong_password_is_not_shown(postgres, form):
    password = "open-sesame"
    with pytest.raises(JobError, match="password authentication failed") as fault:
        Database("postgresql://" + form.format(password, postgres.port))
    assert password not in "".join(traceback.format_exception(fault.value))


@pytest.mark.integration
def test_a_recording_names_a_server_that_is_away_and_outlives_its_restart():
    with postgres_server() as server, Database(server.create_database()) as db:
        with db.recording(make_run(), SHARD) as recorder:
            recorder.add(make_row(case="before"))
            server.stop()
            with pytest.raises(JobError, match="Connection refused") as fault:
                recorder.add(make_row(case="after"))
            assert server.password not in str(fault.value)
            server.start()
            recorder.add(make_row(case="after"))
        assert [row.case for row in db.run().rows] == ["before", "after"]
        assert db.run().complete
