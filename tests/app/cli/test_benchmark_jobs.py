"""A benchmark through the jobs. Its driver prints what a file says, so every figure is synthetic."""

import gzip
import json
import subprocess
import sys

import pytest

from support.commands import fusewatch, fusewatch_json
from support.repositories import commit, git, make_repository

CONFIG = 'budget = 0.01\n[[benchmark]]\nname = "b"\ncommand = "bash driver.sh results.json"\n'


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
        folder,
        {"fusewatch.toml": CONFIG, "driver.sh": "cat $1", ".gitignore": ".fusewatch\n*.db*\n", **results()},
    )


def test_a_pull_request_runs_its_own_command_and_is_told_so(tmp_path):
    repository = repository_in(tmp_path)
    git(repository, "switch", "-c", "change")
    moved = {"results.json": None, "other.json": results(gemm_ms=12)["results.json"]}
    commit(repository, moved | {"fusewatch.toml": CONFIG.replace("results.json", "other.json")})
    run = fusewatch_json("pr", "--base", "main", cwd=repository, status=1)
    assert [row["speed"] for row in run["rows"]] == ["slower", "same", "same"]
    assert 'b: command "bash driver.sh results.json" → "bash driver.sh other.json"' in run["notes"][0]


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


@pytest.mark.integration
def test_nights_see_an_installed_program_change_although_the_yardstick_runs_it_too(tmp_path):
    installed = tmp_path / "installed.sh"
    config = CONFIG.replace("driver.sh results.json", f"{installed} model.txt")
    repository = make_repository(tmp_path / "repository", {"fusewatch.toml": config, "model.txt": "m"})
    for ms in (10, 10, 30, 30):
        installed.write_text(f"""cat $1 >&2 && echo '[{{"name": "k", "unit": "ms", "value": {ms}}}]'""")
        commit(repository, {})
        (row,) = fusewatch_json("nightly", cwd=repository, status=None)["rows"]
        assert (row["rate_old"], row["rate_new"]) == (None, pytest.approx(1000 / ms))
    assert [each["kind"] for each in fusewatch_json("alerts", "list", cwd=repository)["alerts"]] == ["rate"]


@pytest.mark.integration
def test_a_night_is_not_green_on_what_its_yardstick_fails_or_lacks(tmp_path):
    repository = repository_in(tmp_path)
    failing = {"name": "g", "error": "segv"}
    commit(repository, {"results.json": json.dumps([failing])})
    fusewatch("nightly", cwd=repository, status=None)
    later = {"name": "later", "unit": "ms", "value": 1, "outputs": {"y": [1.5]}}
    commit(repository, {"results.json": json.dumps([failing, later])})
    rows = fusewatch_json("nightly", cwd=repository, status=None)["rows"]
    assert [(row["accuracy"], row["doubt"]) for row in rows] == [("error", None), ("skipped", "unchecked")]


def test_the_working_tree_is_not_taken_for_built(tmp_path):
    repository = make_repository(tmp_path, {"fusewatch.toml": CONFIG + '[build]\nsetup = "make"'})
    refused = fusewatch("compare", "--old", "current", "--new", "current", cwd=repository, status=2)
    assert "git:HEAD" in refused.stderr


@pytest.mark.integration
@pytest.mark.parametrize("part", ["script", "library"])
def test_nights_see_installed_code_change_behind_a_script_of_the_repository(tmp_path, part):
    def install(ms):
        printing = f'echo \'[{{"name": "k", "unit": "ms", "value": {ms}}}]\''
        (tmp_path / "driver.sh").write_text(f"sleep 0.2; {printing}")
        source = f"#include <stdlib.h>\nvoid run() {{ system({json.dumps(f'sleep 0.2; {printing}')}); }}"
        library = tmp_path / f"libdriver-{ms}.0git.so.1"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True
        )
        (tmp_path / "libdriver.so").unlink(missing_ok=True)
        (tmp_path / "libdriver.so").symlink_to(library)

    scripts = {
        "script": f"bash {tmp_path}/driver.sh",
        "library": f"""{sys.executable} -c 'import ctypes; ctypes.CDLL("{tmp_path}/libdriver.so").run()'""",
    }
    repository = make_repository(
        tmp_path / "repository", {"fusewatch.toml": CONFIG, "driver.sh": scripts[part]}
    )
    for ms, status in ((10, 0), (10, 0), (30, 0), (30, 1)):
        install(ms)
        commit(repository, {})
        (row,) = fusewatch_json("nightly", cwd=repository, status=status)["rows"]
        assert row["rate_old"] == row["rate_new"] == pytest.approx(1000 / ms)
    (alert,) = fusewatch_json("alerts", "list", cwd=repository)["alerts"]
    name = {"script": "driver.sh", "library": "libdriver-30.0git.so.1"}[part]
    assert (alert["kind"], alert["installed"], round(alert["diff_pct"])) == ("installed", name, -67)
