import time
from contextlib import ExitStack

import pytest

from fusewatch.db import Database, InputError, liveness
from fusewatch.db.document import Shard
from support.runs import make_row, make_run

SHARD = Shard(state="running", planned_rows=2)
SILENCE = "UPDATE shards SET heartbeat_at = '2020-01-01 00:00:00'"


def test_each_row_is_there_as_soon_as_it_is_added(db, address):
    first, second = make_row(case="a", position=0), make_row(case="b", position=1)
    with Database(address) as reader:
        with db.recording(make_run(), SHARD) as recorder:
            recorder.add(second)
            run = reader.run()
            assert (run.rows, run.state, run.verdict, run.finished_at) == ([second], "running", "check", None)
            recorder.add(first)
            recorder.add(first.model_copy(update={"speed": "slower"}))
        run = reader.run()
    assert (run.rows, run.state, run.verdict, run.complete) == ([first, second], "finished", "ok", True)
    assert run.finished_at > run.started_at
    assert run.shards == [Shard(state="finished", planned_rows=2)]
    assert db.add_runs([run]) == 0


@pytest.mark.parametrize("fault", [KeyboardInterrupt, RuntimeError])
def test_an_interrupted_shard_keeps_its_rows_and_resumes(db, fault):
    with pytest.raises(fault), db.recording(make_run(), SHARD) as recorder:
        assert recorder.stored_ids == set()
        recorder.add(make_row(case="a"))
        raise fault
    assert (db.run().state, db.run().complete) == ("interrupted", False)
    with db.recording(make_run(), SHARD) as recorder:
        assert (recorder.stored_ids, db.run().state) == ({"a"}, "running")
        recorder.add(make_row(case="b"))
    assert (db.run_count(), len(db.run().rows), db.run().complete) == (1, 2, True)


def test_shards_join_into_a_run_that_is_complete_with_the_last(db):
    for index, complete in [(3, False), (1, False), (2, True)]:
        with db.recording(make_run(shard_count=3), SHARD.model_copy(update={"index": index})) as recorder:
            assert recorder.stored_ids == set()
            recorder.add(make_row(case=f"case {index}", position=index))
        assert (db.run().state, db.run().complete) == ("finished", complete)
    assert [shard.index for shard in db.run().shards] == [row.shard for row in db.run().rows] == [1, 2, 3]


def test_a_recording_that_makes_no_sense_stores_nothing(db):
    with pytest.raises(InputError, match="no shard 2"):
        db.recording(make_run(), SHARD.model_copy(update={"index": 2})).__enter__()
    with pytest.raises(ValueError, match="without rows"):
        db.recording(make_run([make_row()]), SHARD).__enter__()
    assert db.run_count() == 0


def test_the_latest_attempt_decides_the_state(db):
    with ExitStack() as earlier:
        earlier.enter_context(db.recording(make_run(), SHARD))
        with db.recording(make_run(), SHARD):
            earlier.close()
            assert db.run().state == "running"
    assert db.run().state == "finished"


def test_a_row_that_another_job_stored_meanwhile_is_not_dropped(db):
    with db.recording(make_run(), SHARD) as first, db.recording(make_run(), SHARD) as second:
        first.add(make_row())
        with pytest.raises(InputError, match="another result"):
            second.add(make_row(accuracy="failed"))
        second.add(make_row())


def test_on_this_host_the_process_counts_and_a_reused_pid_does_not(db, sql):
    with db.recording(make_run(), SHARD):
        sql(SILENCE)
        assert db.run().state == "running"
        sql("UPDATE shards SET process_started = process_started - 60")
        assert db.run().state == "interrupted"


def test_from_elsewhere_a_shard_runs_until_its_heartbeat_is_stale(db, sql):
    with db.recording(make_run(), SHARD):
        sql("UPDATE shards SET host = 'elsewhere', process_started = -60")
        assert db.run().state == "running"
        sql(SILENCE)
        assert db.run().state == db.runs()["state"][0] == "interrupted"


def test_the_heartbeat_goes_on_between_rows(db, sql, monkeypatch):
    monkeypatch.setattr(liveness, "HEARTBEAT_S", 0.01)
    with db.recording(make_run(), SHARD):
        sql(f"{SILENCE}, host = 'elsewhere'")
        deadline = time.monotonic() + 30
        while db.run().state != "running" and time.monotonic() < deadline:
            time.sleep(0.01)
        assert db.run().state == "running"
