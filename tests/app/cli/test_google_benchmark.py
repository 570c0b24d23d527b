"""The example's real Google Benchmark program, built at each commit of a pull request."""

from pathlib import Path

import pytest

from support.commands import fusewatch_json
from support.repositories import commit, git, make_repository

EXAMPLE = Path(__file__).parents[3] / "examples/google-benchmark"


@pytest.mark.integration
def test_a_kernel_that_does_four_times_the_work_is_slower(tmp_path):
    files = {name: (EXAMPLE / name).read_text() for name in ("products.cc", "fusewatch.toml")}
    repository = make_repository(tmp_path, files)
    git(repository, "switch", "-c", "change")
    commit(repository, {"products.cc": files["products.cc"].replace(": 19,", ": 76,")})
    rows = fusewatch_json("pr", "--base", "main", "--budget", "5", cwd=repository, status=1)["rows"]
    row = next(each for each in rows if each["new"]["variant"] == "fused")
    assert (row["case"], row["speed"]) == ("kernels/products/64", "slower")
    assert -85 < row["diff_pct"] < -60
