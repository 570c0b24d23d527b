"""The public functions, called as the manual shows them."""

from pathlib import Path

import pytest

from fusewatch.db import Database, InputError
from fusewatch.runner import compare, run
from fusewatch.runner.fusion import fuse
from support.models import RELU, write_model


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "relu.onnxtxt", RELU)
    (tmp_path / "mine.toml").write_text("model.source = 'relu.onnxtxt'")
    (tmp_path / "loose.toml").write_text("threshold = 90")
    with Database("results.db") as database:
        yield database


@pytest.mark.integration
@pytest.mark.usefixtures("short_rounds")
def test_files_are_named_by_paths_or_by_text(database):
    sides = {"old": "current", "new": "current"}
    result = compare(zoo=Path("mine.toml"), config="loose.toml", **sides, budget=0.1, database=database)
    [row] = result.rows
    assert (result.zoo, row.case, row.accuracy, row.threshold_pct) == ("mine", "relu", "passed", 90)
    assert "--zoo mine.toml" in row.reproduce
    assert database.run() == result


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [({"variants": "unfused,fused"}, "list of names"), ({"threads": 0}, "threads")],
)
def test_a_wrong_call_is_an_input_error(database, keywords, cause):
    with pytest.raises(InputError, match=cause):
        run("relu.onnxtxt", database=database, **keywords)
    assert database.runs().empty


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"dims": {"batch": -1}}, "whole number"),
        ({"dims": {"batch": "1"}}, "whole number"),
        ({"disabled_passes": "products"}, "list of names"),
        ({"name": "a/b"}, "slash"),
        ({"folder": "mine.toml/out"}, "mine.toml is a file"),
    ],
)
def test_a_wrong_call_of_fuse_writes_nothing(database, keywords, cause):
    with pytest.raises(InputError, match=cause):
        fuse("relu.onnxtxt", **{"folder": "out"} | keywords)
    assert not Path("out").exists()
