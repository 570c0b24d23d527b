"""How shards find their run. The rows are synthetic, since nothing here depends on a timing."""

import platform
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from fusewatch.app.tables.sentences import cautions, setting
from fusewatch.db import Database, InputError
from fusewatch.db.document import Machine, Shard
from fusewatch.runner.builds.build import Build
from fusewatch.runner.config.schema import Config, ModelSettings, find_variant
from fusewatch.runner.history.alerts import update_alerts
from fusewatch.runner.measure.execution import Executor, Progress
from fusewatch.runner.measure.plan import Plan, PlannedRow, Side
from fusewatch.runner.measure.shards import JOINS_WITHIN, ShardSpec, identify, parse_shard
from fusewatch.runner.prepare.prepared import Outline
from fusewatch.runner.processes.machine import describe_machine
from fusewatch.runner.zoo.cases import cases_of
from support.runs import make_row, make_run

PIPELINES = pytest.mark.parametrize("pipeline", ["", "pipeline-1"])
# No model is read here.
NO_DECODERS = SimpleNamespace(outline=lambda *_: Outline())


def make_plan(kind="compare", old="a.whl", new="b.whl", cases="xyz", folder="/job", **settings):
    sides = [Build(f"{folder}/{name}", Path("python"), "onnxruntime 1") for name in (old, new)]
    rows = [
        PlannedRow(case, *(Side(build, find_variant(name, Config()), case) for build in sides), "builds", "")
        for letter in cases
        for case in cases_of(ModelSettings(source=f"{letter}.onnx", **settings), Path(folder), ())
        for name in ("unfused", "fused")
    ]
    return Plan(kind, rows, Config(), resumes=kind == "nightly")


class StopAfterOneRow(Progress):
    def row_finished(self, row):
        raise KeyboardInterrupt


@pytest.fixture(autouse=True)
def measured(monkeypatch, tmp_path):
    """The id of each row that is measured, with the number of rows that its rule allows for."""
    seen = []

    def measure_row(row, workspace, timing, tell):
        seen.append((row.id, timing.rule.rows))
        return make_row(id=row.id, case=row.case.name)

    monkeypatch.setattr("fusewatch.runner.measure.cases.measure_row", measure_row)
    monkeypatch.chdir(tmp_path)
    for name in ("FUSEWATCH_PIPELINE", "CI_PIPELINE_ID", "BUILDKITE_BUILD_ID"):
        monkeypatch.delenv(name, raising=False)
    return seen


def execute(index, count, plan=None, db="results.db", progress=None):
    with Database(db) as database:
        return Executor(NO_DECODERS, database, progress or Progress(), ShardSpec(index, count)).execute(
            plan or make_plan()
        )


@pytest.mark.parametrize("text", ["", "2", "0/2", "3/2", "1/0", "-1/2", "1/2/3", "a/b", "1/1001"])
def test_what_is_no_shard_is_refused(text):
    with pytest.raises(InputError, match="K/N"):
        parse_shard(text)


@PIPELINES
def test_shards_join_in_any_order_and_a_second_pass_is_a_new_run(measured, monkeypatch, pipeline):
    monkeypatch.setenv("FUSEWATCH_PIPELINE", pipeline)
    half, whole = execute(2, 2), execute(1, 2)
    assert (half.run, half.complete, half.verdict) == (whole.run, False, "check")
    assert (whole.complete, [row.case for row in whole.rows]) == (True, list("xxyyzz"))
    assert sorted(measured) == sorted((row.id, 6) for row in whole.rows)
    again = [execute(index, 2) for index in (1, 2)]
    assert whole.run != again[0].run == again[1].run
    assert (again[1].complete, len(measured)) == (True, 12)


@PIPELINES
def test_shards_from_databases_and_folders_of_their_own_join(monkeypatch, pipeline):
    monkeypatch.setenv("FUSEWATCH_PIPELINE", pipeline)
    parts = [execute(index, 5, make_plan(folder=f"/job{index}"), f"{index}.db") for index in (4, 1, 2, 3, 5)]
    assert [len(part.rows) for part in parts] == [0, 2, 2, 2, 0]
    with Database("all.db") as database:
        database.add_runs(parts[:2])
        assert cautions(database.run()) == [
            "Incomplete: the table holds 2 rows, from 2 of 5 shards. Missing shards: 2–3, 5."
        ]
        database.add_runs(parts)
        assert (database.run_count(), database.run().complete, len(database.run().rows)) == (1, True, 6)


@pytest.mark.parametrize(
    "other", [{"new": "c.whl"}, {"old": "b.whl", "new": "a.whl"}, {"cases": "xy"}, {"dims": {"n": 2}}]
)
def test_a_shard_of_another_comparison_does_not_join(other):
    assert execute(1, 2).run != execute(2, 2, make_plan(**other)).run


def test_a_shard_of_another_pipeline_does_not_join(monkeypatch):
    first = execute(1, 2)
    monkeypatch.setenv("GITHUB_RUN_ID", "7")
    assert execute(2, 2).run != first.run


@PIPELINES
@pytest.mark.parametrize(
    ("other", "joins"),
    [({"machine": "riscv64"}, False), ({"system": "Plan9"}, False), ({"release": "0.1", "node": "b"}, True)],
)
def test_only_a_shard_of_the_same_platform_joins(monkeypatch, pipeline, other, joins):
    monkeypatch.setenv("FUSEWATCH_PIPELINE", pipeline)
    first = execute(1, 2)
    for name, value in other.items():
        monkeypatch.setattr(platform, name, lambda value=value: value)
    second = execute(2, 2)
    assert (second.run == first.run, second.complete) == (joins, joins)


def test_a_retried_shard_measures_only_what_it_lacks(measured):
    with pytest.raises(KeyboardInterrupt):
        execute(1, 2, progress=StopAfterOneRow())
    (caution,) = cautions(execute(2, 2))
    assert caution.endswith("3 of 6 rows, from 2 of 2 shards. Interrupted shards: 1.")
    assert execute(1, 2).complete
    assert len(measured) == len(set(measured)) == 6


def test_in_a_pipeline_a_retry_does_not_wait_for_a_killed_shard_to_look_dead(monkeypatch):
    monkeypatch.setenv("CI_PIPELINE_ID", "7")
    run = execute(1, 2)
    run.shards[0].state = "running"
    assert identify(make_plan(), ShardSpec(1, 2), None, [run], describe_machine())[1] == run.run


def test_a_pass_never_takes_the_name_of_one_that_is_stored():
    execute(1, 2)
    second = execute(1, 2)
    assert identify(make_plan(), ShardSpec(1, 2), None, [second], describe_machine())[1].endswith("-3")


@pytest.mark.parametrize(("kind", "times_measured"), [("nightly", 6), ("compare", 7)])
def test_only_a_night_resumes_unsplit(measured, kind, times_measured):
    with pytest.raises(KeyboardInterrupt):
        execute(1, 1, make_plan(kind), progress=StopAfterOneRow())
    run = execute(1, 1, make_plan(kind))
    assert (run.complete, len(run.rows), len(measured)) == (True, 6, times_measured)
    assert execute(1, 1, make_plan(kind)).run != run.run


def test_the_next_night_starts_afresh():
    plan = make_plan("nightly")
    run = execute(1, 1, plan)
    run.shards[0].state = "interrupted"
    assert identify(plan, ShardSpec(), None, [run], describe_machine())[1] == run.run
    run.started_at -= JOINS_WITHIN + timedelta(minutes=1)
    assert identify(plan, ShardSpec(), None, [run], describe_machine())[1] != run.run


def test_the_heading_names_the_machines_that_measured_the_rows():
    rows = [make_row(case=name, machine=Machine(cpu=f"Synthetic {name}")) for name in "ab"]
    assert setting(make_run(rows))[-1] == "1 thread, Synthetic a; Synthetic b"


def test_many_missing_shards_make_a_short_sentence():
    shards = [Shard(index=index, state="finished", planned_rows=0) for index in range(1, 100, 2)]
    (caution,) = cautions(make_run(complete=False, shard_count=10**9, shards=shards))
    assert caution.endswith("Missing shards: 2, 4, 6, 8, 10, 12, 14, 16 and 42 more.")


def test_a_night_that_was_killed_before_its_alerts_is_not_measured_twice(measured, monkeypatch):
    first = execute(1, 1, make_plan("nightly"))
    second = execute(1, 1, make_plan("nightly"))
    assert second.run != first.run, "its process is still there"
    monkeypatch.setattr("fusewatch.db.queries.runs.is_alive", lambda *_, **__: False)
    measured.clear()
    assert (execute(1, 1, make_plan("nightly")), measured) == (second, [])
    with Database("results.db") as database:
        update_alerts(database)
    assert execute(1, 1, make_plan("nightly")).run not in (first.run, second.run)
