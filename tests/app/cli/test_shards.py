"""`--shard` as the jobs of a CI matrix use it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.commands import fusewatch, fusewatch_json
from support.models import RELU, write_model

RUN = ("run", "a=relu.onnxtxt", "b=relu.onnxtxt", "--budget", 0.01, "--fail-on", "never")


@pytest.mark.integration
def test_shards_that_start_together_join_and_the_missing_one_is_named(tmp_path):
    write_model(tmp_path / "relu.onnxtxt", RELU)
    with ThreadPoolExecutor() as jobs:
        parts = list(
            jobs.map(lambda part: fusewatch_json(*RUN, "--shard", part, cwd=tmp_path), ["1/3", "2/3"])
        )
    assert parts[0]["run"] == parts[1]["run"]
    assert "Missing shards: 3." in fusewatch("report", "--format", "markdown", cwd=tmp_path).stdout
    # There are more shards than cases, so the last has nothing to do but report.
    whole = fusewatch_json(*RUN, "--shard", "3/3", cwd=tmp_path)
    assert (whole["run"], whole["complete"]) == (parts[0]["run"], True)
    assert [(row["case"], row["shard"]) for row in whole["rows"]] == [("a", 1), ("b", 2)]


def test_a_shard_without_cases_prints_a_table_and_passes(tmp_path):
    write_model(tmp_path / "relu.onnxtxt", RELU)
    table = fusewatch("run", "relu.onnxtxt", "--shard", "2/2", cwd=tmp_path).stdout
    assert "Missing shards: 1." in " ".join(table.split())


def test_a_wrong_shard_stores_nothing(tmp_path):
    assert "K/N" in fusewatch(*RUN, "--shard", "3/2", cwd=tmp_path, status=2).stderr
    assert not (tmp_path / ".fusewatch").exists()
