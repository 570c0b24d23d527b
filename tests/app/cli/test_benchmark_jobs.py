"""A benchmark through the jobs. Its driver prints what a file says, so every figure is synthetic."""

import gzip
import json

import pytest

from support.commands import fusewatch, fusewatch_json
from support.repositories import commit, git, make_repository

CONFIG = 'budget = 0.01\n[[benchmark]]\nname = "b"\ncommand = "cat results.json"\n'


def results(gemm_ms=10, top1=76, size_mb=100):
    accuracy = {"name": "top1", "unit": "%", "value": top1, "better": "higher"}
    entries = [
        {"name": "gemm", "unit": "ms", "value": gemm_ms},
        {"name": "net", "unit": "ms", "value": 5, "metrics": [accuracy]},
        {"name": "binary", "unit": "MB", "value": size_mb, "better": "lower"},
    ]
    return {"results.json": json.dumps(entries)}


def repository_in(folder):
    return make_repository(
        folder, {"fusewatch.toml": CONFIG, ".gitignore": ".fusewatch\n*.db*\n", **results()}
    )


def test_a_pull_request_runs_its_own_command_and_is_told_so(tmp_path):
    repository = repository_in(tmp_path)
    git(repository, "switch", "-c", "change")
    moved = {"results.json": None, "other.json": results(gemm_ms=12)["results.json"]}
    commit(repository, moved | {"fusewatch.toml": CONFIG.replace("results.json", "other.json")})
    run = fusewatch_json("pr", "--base", "main", cwd=repository, status=1)
    assert [row["speed"] for row in run["rows"]] == ["slower", "same", "same"]
    assert 'b: command "cat results.json" → "cat other.json"' in run["notes"][0]


def test_nights_raise_confirmed_alerts_on_the_rate_and_on_its_own_metrics(tmp_path):
    repository = repository_in(tmp_path / "repository")
    first = fusewatch_json("nightly", cwd=repository)
    assert {row["new"]["variant"] for row in first["rows"]} == {"fused"}
    commit(repository, results(gemm_ms=12, top1=70, size_mb=130))
    fusewatch("nightly", cwd=repository, status=1)
    alerts = fusewatch_json("alerts", "list", cwd=repository)["alerts"]
    assert {(each["case"], each["kind"], each["confirmed"]) for each in alerts} == {
        ("b/gemm", "rate", True),
        ("b/net", "top1 (%, higher)", True),
        ("b/binary", "value (MB, lower)", True),
    }
    fusewatch("publish", tmp_path / "site", cwd=repository)
    pages = "".join(gzip.decompress(each.read_bytes()).decode() for each in tmp_path.glob("site/case-*.data"))
    assert "Top1 in %, run by run" in pages
    assert "Value in MB, run by run" in pages


@pytest.mark.integration
def test_bisect_follows_the_row_and_the_metric_that_got_worse(tmp_path):
    repository = repository_in(tmp_path)
    good = git(repository, "rev-parse", "HEAD")
    commit(repository, {"note": "1"})
    bad = commit(repository, results(top1=60))
    commit(repository, {"note": "2"})
    done = fusewatch("bisect", "b", "--good", f"git:{good}", "--bad", "git:HEAD", cwd=repository, status=None)
    assert f"First bad commit: git:{bad[:12]}" in done.stdout
    assert "fusewatch explain" not in done.stdout


@pytest.mark.integration
def test_a_metric_that_the_yardstick_lacks_has_a_history_all_the_same(tmp_path):
    repository = repository_in(tmp_path)
    commit(repository, {"results.json": json.dumps([{"name": "net", "unit": "ms", "value": 5}])})
    fusewatch("nightly", cwd=repository)
    for top1, status in ((76, 0), (60, 1)):
        commit(repository, results(top1=top1))
        fusewatch("nightly", cwd=repository, status=status)
    assert [each["kind"] for each in fusewatch_json("alerts", "list", cwd=repository)["alerts"]] == [
        "top1 (%, higher)"
    ]


@pytest.mark.integration
def test_its_own_metrics_survive_a_trip_through_csv(tmp_path):
    repository = repository_in(tmp_path)
    commit(repository, results(top1=70, size_mb=130))
    before = fusewatch_json("compare", "--old", "git:HEAD~1", "--new", "git:HEAD", cwd=repository, status=1)
    (tmp_path / "run.csv").write_text(
        fusewatch("report", "--format", "csv", cwd=repository, status=None).stdout
    )
    fusewatch("import", "run.csv", "--db", "other.db", cwd=repository)
    after = fusewatch_json("report", "--db", "other.db", cwd=repository, status=None)
    for key in ("metrics", "gate", "benchmark"):
        assert [row[key] for row in after["rows"]] == [row[key] for row in before["rows"]]
