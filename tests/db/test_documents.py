import itertools
import random
from datetime import UTC, datetime, timedelta, timezone
from types import NoneType, UnionType
from typing import Annotated, Union, get_args, get_origin

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import AwareDatetime, PositiveFloat, ValidationError

from fusewatch.db import InputError, Run
from fusewatch.db.columns import BATCH_SIZE
from fusewatch.db.document import Machine, Shard
from fusewatch.db.document.base import Record
from fusewatch.db.document.metrics import MetricChange
from support.runs import STARTED_AT, make_result, make_row, make_run

TEXT = st.text(st.sampled_from("\0\\'\"%_é\n") | st.characters(codec="utf-8"), max_size=6)
OFFSETS = st.integers(-720, 840).map(lambda minutes: timezone(timedelta(minutes=minutes)))
YEARS = [datetime(year, 1, 1, tzinfo=UTC).replace(tzinfo=None) for year in (2, 9998)]
LEAVES = {
    str: TEXT,
    int: st.integers(-(2**60), 2**60),
    float: st.floats(allow_nan=False, allow_infinity=False),
    PositiveFloat: st.floats(0, exclude_min=True, allow_infinity=False),
    AwareDatetime: st.datetimes(*YEARS, timezones=OFFSETS),
    NoneType: st.none(),
}


def values_of(kind):
    """Follows the annotations, so that a key added to the document is tested too."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return st.one_of(*map(values_of, reversed(arguments)))
    if origin is Annotated and get_origin(arguments[0]) is list:
        return values_of(arguments[0])
    if origin is list:
        return st.lists(values_of(*arguments), max_size=2)
    if origin is dict:
        return st.dictionaries(*map(values_of, arguments), max_size=2)
    if origin in (None, Annotated) and kind in LEAVES:
        return LEAVES[kind]
    if origin is None and issubclass(kind, Record):
        fields = {name: values_of(field.rebuild_annotation()) for name, field in kind.model_fields.items()}
        return st.builds(kind, **fields)
    return st.from_type(kind)


def test_any_run_comes_back_as_it_went_in(db):
    numbers = itertools.count()

    @settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(values_of(Run))
    def check(run):
        run.run += f"/{next(numbers)}"
        run.rows = sorted({row.id: row for row in run.rows}.values(), key=lambda row: row.position)
        run.shards = list({shard.index: shard for shard in run.shards}.values())
        assert db.add_runs([run]) == 1
        assert db.add_runs([run]) == 0
        assert db.run(run.run).model_dump_json() == run.model_dump_json()
        assert db.run(run.run) == run
        listed = db.runs(limit=1000).set_index("run").loc[run.run]
        verdict = None if run.kind == "import" else run.verdict
        assert (listed["verdict"], listed["rows"]) == (verdict, len(run.rows))

    check()


def test_nul_and_long_text_are_kept(db):
    text = "\0" + random.Random(0).randbytes(20_000).hex()
    runs = [make_run([make_row(case=text)], run=name, commit=text, zoo=text) for name in ("\0", "\ufffd")]
    assert db.add_runs(runs) == 2
    assert [db.run(run.run) for run in runs] == runs


def test_many_rows_come_back_in_position_order(db):
    rows = [make_row(case=f"case {n}", position=n) for n in range(BATCH_SIZE + 5)]
    db.add_runs([make_run(reversed(rows))])
    assert db.run().rows == rows


def test_only_new_runs_are_counted(db):
    first, second = (make_run([make_row()], run=name) for name in ("first", "second"))
    assert db.add_runs([first, first]) == 1
    assert db.add_runs(iter([first, second])) == 1
    assert (db.run_count(), db.run("first")) == (2, first)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"rows": [make_row(), make_row()]}, "row 'resnet' 2 times"),
        ({"shards": [Shard(state="finished", planned_rows=0)] * 2}, "shard 1 2 times"),
        ({"run": ""}, "1 to 200 characters"),
        ({"run": "x" * 201}, "1 to 200 characters"),
        ({"rows": [make_row(batch=2**63)]}, "too large"),
        ({"rows": [make_row(case="\udcff")]}, "cannot be stored as JSON"),
        ({"started_at": datetime.min.replace(tzinfo=UTC)}, "its year"),
        ({"run": "good", "shard_count": 2}, "shard_count 1"),
    ],
)
def test_a_bad_run_is_named_and_nothing_is_half_stored(db, fields, cause):
    with pytest.raises(InputError, match=cause):
        db.add_runs([make_run([make_row()], run="good"), make_run(**fields)])
    assert db.run_count() == 0


def upload(index, state, cases):
    return make_run(
        [make_row(case=case, shard=index) for case in cases],
        shard_count=2,
        shards=[Shard(index=index, state=state, planned_rows=2)],
        state=state,
        complete=False,
        finished_at=STARTED_AT + timedelta(minutes=index),
        notes=["shared", f"of shard {index}"],
    )


def test_uploaded_shards_join_and_a_stale_upload_undoes_nothing(db):
    db.add_runs([upload(1, "finished", "ab")])
    assert db.add_runs([upload(2, "interrupted", "c")]) == 1
    assert (db.run().state, db.run().complete) == ("interrupted", False)
    assert db.add_runs([upload(2, "finished", "cd")]) == 1
    assert db.add_runs([upload(2, "interrupted", "c")]) == 0
    run = db.run()
    assert (run.state, run.complete, run.finished_at) == ("finished", True, STARTED_AT + timedelta(minutes=2))
    assert [row.case for row in run.rows] == list("abcd")
    assert run.notes == ["shared", "of shard 1", "of shard 2"]


def on(index, **machine):
    part = upload(index, "finished", "abc"[index - 1])
    part.machine = part.shards[0].machine = Machine(**{"system": "Linux 6.8 x86_64", "cpu": "One"} | machine)
    return part


@pytest.mark.parametrize(
    "machine", [{"system": "Linux 6.8 aarch64"}, {"system": "Darwin 24.1 x86_64"}, {"device": "A GPU"}]
)
def test_a_shard_joins_from_another_cpu_but_not_from_another_platform(db, machine):
    db.add_runs([on(1)])
    with pytest.raises(InputError, match="was measured on 'Linux x86_64', so a part from"):
        db.add_runs([on(2, **machine)])
    db.add_runs([on(2, system="Linux 6.11-azure x86_64", cpu="Another")])
    assert db.run().complete


def test_a_stored_run_of_two_platforms_can_still_be_added_twice(db):
    mixed = on(1)
    mixed.shards += on(2, system="Linux 6.8 aarch64").shards
    assert [db.add_runs([mixed]), db.add_runs([mixed])] == [1, 0]


def test_a_differing_row_is_refused_and_not_dropped(db):
    db.add_runs([first := make_run([make_row()])])
    with pytest.raises(InputError, match="another result for 'resnet'"):
        db.add_runs([make_run([make_row(case="added"), make_row(accuracy="failed")])])
    assert db.run() == first


def test_a_run_that_was_exported_while_running_does_not_run_for_good(db, sql):
    db.add_runs([make_run(state="running", complete=False)])
    assert db.run().state == "running"
    sql("UPDATE shards SET heartbeat_at = '2020-01-01 00:00:00'")
    assert db.run().state == "interrupted"


def test_a_list_stops_at_its_first_fault():
    document = make_run().model_dump() | {"rows": [make_row().model_dump() | {"notes": [0] * 50}] * 50}
    with pytest.raises(ValidationError) as raised:
        Run.model_validate(document)
    assert [fault["loc"] for fault in raised.value.errors()] == [("rows", 0, "notes", 0)]


def test_a_row_has_its_metrics_and_keeps_those_that_it_is_given(db):
    given = MetricChange(old=1, new=3, unit="J", diff_pct=200, threshold_pct=5, verdict="worse")
    sides = {"old": make_result(compile_s=1), "new": make_result(compile_s=2)}
    row = make_row(metrics={"energy": given, "rate": given}, speed="slower", **sides)
    assert {name: (each.new, each.unit, each.verdict) for name, each in row.metrics.items()} == {
        "rate": (101, "samples/s", "worse"),
        "compile_time": (2, "s", "unsure"),
        "energy": (3, "J", "worse"),
    }
    db.add_runs([make_run([row])])
    assert db.run().rows == [row] == [type(row).model_validate_json(row.model_dump_json())]
