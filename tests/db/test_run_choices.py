from datetime import timedelta

import pytest

from fusewatch.db import InputError
from fusewatch.db.document import Machine
from support.runs import STARTED_AT, make_run


def on_day(day, run, rows=(), **fields):
    return make_run(rows, run=run, started_at=STARTED_AT + timedelta(days=day), finished_at=None, **fields)


def test_a_commit_means_its_latest_whole_measurement(db):
    db.add_runs(
        [
            on_day(0, "first", commit="abc123"),
            on_day(1, "second", commit="abc123"),
            on_day(2, "recheck", commit="abc123", kind="confirm"),
            on_day(3, "other", commit="abd456"),
        ]
    )
    found = [db.run_or_commit(name).run for name in ("abc123", "abc", "first", "fi", "abd")]
    assert found == ["second", "second", "first", "first", "other"]
    assert [run.run for run in db.run_choices(2)] == ["other", "second"]
    for name, message in (("ab", "Several runs or commits"), ("zz", "No run has"), ("%\0", "No run has")):
        with pytest.raises(InputError, match=message):
            db.run_or_commit(name)


def test_the_run_before_is_one_like_it(db):
    unlike = [{"zoo": "other"}, {"kind": "pr"}, {"threads": 2}, {"machine": Machine(cpu="Other")}]
    runs = [on_day(0, "like"), *(on_day(1, f"unlike{n}", **each) for n, each in enumerate(unlike))]
    db.add_runs([*runs, tonight := on_day(2, "tonight"), on_day(3, "later")])
    assert db.run_before(tonight).run == "like"
    assert db.run_before(runs[0]) is None
