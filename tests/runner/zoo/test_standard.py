import re
from pathlib import Path

import pytest

from fusewatch.runner.zoo.architectures import NAMES
from fusewatch.runner.zoo.cases import HubSource, SeededSource
from fusewatch.runner.zoo.selection import Selection
from support.commands import fusewatch, fusewatch_json

MANUAL = Path(__file__).parents[3] / "docs/models.md"


def test_it_is_listed_without_fetching_anything(tmp_path):
    empty = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub"), "FUSEWATCH_CACHE": str(tmp_path)}
    cases = fusewatch_json("zoo", "list", "standard", cwd=tmp_path, env=empty)["cases"]
    assert len(cases) >= 24
    assert {case["precision"] for case in cases} == {"fp32", "fp16", "int8"}
    assert all(case["batch"] for case in cases)
    assert not list(tmp_path.iterdir())


def test_its_cases_are_pinned_labelled_described_and_reachable_by_name():
    for case in Selection(zoo="standard").cases():
        if isinstance(case.source, HubSource):
            assert re.fullmatch("[0-9a-f]{40}", case.source.revision)
        seeded = isinstance(case.source, SeededSource) and case.source.name in NAMES
        assert case.name.startswith("seeded-") == seeded
        assert f"`{case.name}`" in MANUAL.read_text()
        assert case in Selection([case.name]).cases()


@pytest.mark.integration
def test_a_published_model_is_fetched_and_then_runs_offline(tmp_path):
    assert (
        "minilm-int8 is at" in fusewatch("zoo", "fetch", "standard", "-k", "minilm-int8", cwd=tmp_path).stderr
    )
    arguments = ("run", "minilm-int8", "--budget", 1, "--fail-on", "never")
    (row,) = fusewatch_json(*arguments, cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"})["rows"]
    assert (row["precision"], row["shapes"]["input_ids"], row["accuracy"]) == ("int8", [1, 128], "passed")
