"""Alerts and API replies on the synthetic history stay as they are. Keys may be added."""

import json
import os
from pathlib import Path

import pytest

from fusewatch.db import Database
from support.documents import cut_to
from support.serving import site
from synthetic_history import nightly_id, write_history

GOLDEN = Path(__file__).with_name("golden")


@pytest.fixture(scope="module")
def get(tmp_path_factory):
    with Database(tmp_path_factory.mktemp("golden") / "results.db") as database:
        write_history(database, cases=8, nights=90)
        client = site(database)
        yield lambda path: json.loads(client.get(f"/api/v1/{path}").text, parse_float=rounded)


def rounded(number):
    return float(f"{float(number):.9g}")


def alerts(get):
    return [alert | {"raised_at": None} for alert in get("alerts")["alerts"]]


def series(get):
    listed = get("series?case=synthetic-resnet-1")["series"]
    return [get(f"series/{each['id']}?limit=3") for each in listed]


def runs(get):
    return get("runs?limit=8&offset=20")["runs"]


def diffs(get):
    rows = get(f"comparison?old={nightly_id(81)}&new={nightly_id(82)}")["rows"]
    return [{key: row[key] for key in ("id", "case", "rate_old", "rate_new", "diff_pct")} for row in rows]


@pytest.mark.parametrize("read", [alerts, series, runs, diffs])
def test_the_replies_are_the_golden_ones(get, read):
    path, found = GOLDEN / f"{read.__name__}.jsonl", read(get)
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text("".join(json.dumps(each) + "\n" for each in found))
    golden = [json.loads(line) for line in path.read_text().splitlines()]
    assert golden and cut_to(found, golden) == golden
