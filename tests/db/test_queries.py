from datetime import timedelta, timezone

import pytest

from fusewatch.db import InputError
from fusewatch.db.document import PullRequest, Shard
from fusewatch.db.queries import runs as run_queries
from support.runs import STARTED_AT, make_row, make_run


def test_an_empty_database_says_what_to_run(db):
    with pytest.raises(InputError, match=r"No run is stored yet.*fusewatch run"):
        db.run()
    assert db.run_count() == 0
    assert db.runs().empty
    assert list(db.runs().columns) == list(run_queries.LIST_COLUMNS)


def test_a_run_is_found_by_its_id_or_a_unique_prefix(db):
    db.add_runs(make_run(run=name) for name in ("ab", "abc1", "abd2", "été"))
    assert [db.run(prefix).run for prefix in ("ab", "abc", "ét")] == ["ab", "abc1", "été"]
    with pytest.raises(InputError, match=r"Several runs.*'ab', 'abc1', 'abd2'"):
        db.run("a")
    for unknown in ("x", "ABC", "%", "a_c", "\0", "\udcff"):
        with pytest.raises(InputError, match="No run has an id"):
            db.run(unknown)


def test_runs_are_ordered_by_the_instant_whatever_the_time_zone(db, monkeypatch):
    monkeypatch.setattr("fusewatch.db.columns.BATCH_SIZE", 2)
    for hour, offset in [(1, 0), (2, -11), (0, 12)]:
        started_at = (STARTED_AT + timedelta(hours=hour)).astimezone(timezone(timedelta(hours=offset)))
        db.add_runs([make_run(run=f"hour {hour}", started_at=started_at)])
    assert db.run().run == "hour 2"
    assert list(db.runs()["run"]) == ["hour 2", "hour 1", "hour 0"]
    assert list(db.runs(limit=1, offset=1)["run"]) == ["hour 1"]
    assert db.runs(offset=2**40).empty
    with pytest.raises(InputError, match="negative"):
        db.runs(limit=-1)


def test_a_line_sums_up_a_run(db):
    rows = [
        make_row(case="a", speed="slower"),
        make_row(case="b", accuracy="failed"),
        make_row(case="c", speed="unsure"),
        make_row(case="d"),
    ]
    fields = {"kind": "pr", "commit": "abc", "commit_title": "Fuse more", "state": "interrupted"}
    shards = [Shard(index=index, state="interrupted", planned_rows=3) for index in (1, 2)]
    run = make_run(rows, pull_request=PullRequest(number=7), shards=shards, complete=False, **fields)
    db.add_runs([run])
    assert db.runs().to_dict("records") == [
        {
            **fields,
            "run": run.run,
            "verdict": "regressed",
            "complete": False,
            "started_at": STARTED_AT,
            "zoo": "synthetic",
            "pull_request": 7,
            "cpu": "Synthetic CPU",
            "threads": 1,
            "rows": 4,
            "planned_rows": 6,
            "regressed": 2,
            "check": 1,
        }
    ]


def test_an_import_that_knows_little_is_listed(db):
    db.add_runs([make_run(run="dated", commit="abc")])
    db.add_runs([make_run([make_row()], kind="import", started_at=None, threads=None, shards=[])])
    line = db.runs().iloc[0]
    assert (line["kind"], line["commit"], line["planned_rows"]) == ("import", None, 1)
    assert line[["started_at", "threads", "pull_request"]].isna().all()
