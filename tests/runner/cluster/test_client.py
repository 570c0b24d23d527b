import sys
from datetime import timedelta
from pathlib import Path

import pytest

from fusewatch.db import Database, InputError
from fusewatch.db.document import Machine
from fusewatch.runner.cluster import cluster_at
from fusewatch.runner.cluster.client import OpenCase, earlier_kinds
from fusewatch.runner.config.schema import ModelSettings
from fusewatch.runner.zoo.cases import cases_of
from support.runs import STARTED_AT, make_row, make_run


@pytest.mark.parametrize("address", ["", "127.0.0.1", "http://127.0.0.1:1", "127.0.0.1:x", "127.0.0.1:99999"])
def test_what_is_no_address_is_refused(address):
    with pytest.raises(InputError, match="tcp://HOST:8786"):
        cluster_at(address)


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed.comm.addressing", None)
    with pytest.raises(InputError, match="its `cluster` extra"):
        cluster_at("tcp://127.0.0.1:8786")


def test_a_case_waits_for_its_kind_only_while_that_is_there():
    kept, new = OpenCase("kept", None, ["gone", "a", "b"]), OpenCase("new", None, [])
    assert [case.choose_kind({"a": 0, "b": 1}) for case in (kept, new)] == [None, "b"]
    assert kept.choose_kind({"b": 1}) == "b"
    assert new.choose_kind({"a": 0, "b": 0}) is None


def test_the_kinds_that_measured_a_case_come_latest_first(tmp_path):
    old, lab, laptop = (Machine(cpu=f"Synthetic {name}") for name in ("old", "lab", "laptop"))
    nights = [
        {"rows": [make_row(case="a")], "machine": old},
        {"rows": [make_row(case="a", machine=lab), make_row(case="b", batch=8, machine=old)]},
        {"rows": [make_row(case="a")], "machine": laptop},
    ]
    cases = [
        *cases_of(ModelSettings(source="a.onnx"), Path(), ()),
        *cases_of(ModelSettings(source="b.onnx", batch=[8, 1]), Path(), ()),
    ]
    with Database(tmp_path / "results.db") as database:
        assert earlier_kinds(database, cases) == [[], [], []]
        database.add_runs(
            make_run(run=str(day), started_at=STARTED_AT + timedelta(days=day), **night)
            for day, night in enumerate(nights)
        )
        assert earlier_kinds(database, cases) == [
            [laptop.kind, lab.kind, old.kind],
            [old.kind],
            [],
        ]


def test_a_case_keeps_its_kind_however_many_runs_lack_it(tmp_path):
    lab = Machine(cpu="Synthetic lab")
    with Database(tmp_path / "results.db") as database:
        database.add_runs([make_run([make_row(case="a")], machine=lab)])
        database.add_runs(
            make_run(run=str(day), started_at=STARTED_AT + timedelta(day)) for day in range(1, 250)
        )
        assert earlier_kinds(database, cases_of(ModelSettings(source="a.onnx"), Path(), ())) == [[lab.kind]]
