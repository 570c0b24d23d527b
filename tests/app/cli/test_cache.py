import csv
import json
import os
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fusewatch.app.cli.models import cache_app
from fusewatch.db.errors import InputError
from fusewatch.runner.cache import INVENTORY, LABEL, Recipe, open_cached


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWATCH_CACHE", str(tmp_path))
    return lambda *arguments: CliRunner().invoke(cache_app, arguments, catch_exceptions=False)


def use(name):
    return open_cached(
        Recipe(name, "release", name, lambda to: (to / "a").write_bytes(bytes(2_000_000)), Path)
    )


def last_used(name, days_ago):
    with use(name) as folder:
        pass
    os.utime(folder / LABEL, (time.time() - days_ago * 86400,) * 2)
    return folder


def names(cache):
    return [build["name"] for build in json.loads(cache("list", "--format", "json").stdout)["entries"]]


def test_list_in_every_format(cache):
    last_used("a==1", 3)
    with use("b==1"):
        builds = json.loads(cache("list", "--format", "json").stdout)["entries"]
    facts = [
        (each["name"], each["kind"], round(each["size_bytes"] / 1e6, 1), each["in_use"]) for each in builds
    ]
    assert facts == [("b==1", "release", 2.0, True), ("a==1", "release", 2.0, False)]
    rows = csv.DictReader(cache("list", "--format", "csv").stdout.splitlines())
    assert [row["last_used"] for row in rows][1] == builds[1]["last_used"]
    assert cache("list").stdout.splitlines()[2].split()[:3] == ["a==1", "release", "2.0"]
    assert cache("list", "--format", "markdown").stdout.startswith("| Name | Kind |")


def test_prune_goes_by_the_last_use_and_spares_what_is_in_use(cache):
    for name, days in {"new": 1, "week": 7, "old": 31, "used again": 40}.items():
        last_used(name, days)
    (last_used("interrupted", 0) / INVENTORY).unlink()
    with use("used again"):
        assert "Freed 4.0 MB" in cache("prune").stderr
        assert names(cache) == ["used again", "new", "week"]
        cache("prune", "--older-than", "5")
        assert names(cache) == ["used again", "new"]
        assert "Kept used again, which is in use." in cache("prune", "--all").stderr
        assert names(cache) == ["used again"]


@pytest.mark.parametrize("flags", [["--older-than=-1"], ["--older-than=nan"], ["--all", "--older-than=1"]])
def test_prune_refuses_a_bad_age(cache, flags):
    with pytest.raises(InputError, match="--older-than"):
        cache("prune", *flags)
