import gc
import re

import pytest
from dashboard import page_call

from fusewatch.app.dashboard.application import create_app
from fusewatch.app.dashboard.charts import plotly_script
from fusewatch.app.dashboard.routes import ROUTES, page_at
from fusewatch.app.dashboard.site import Site
from fusewatch.db import Database, JobError
from fusewatch.db.document import Comparison
from support.serving import site
from support.showcase import interrupted_with_two_pairs


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "results.db") as database:
        yield database


def page(database, path, search=""):
    return page_at(Site(database), path, search).markup


@pytest.mark.parametrize("path", ["/", "/cases", "/compare", "/fusion", "/alerts", "/runs"])
def test_an_empty_database_shows_the_command_to_run(database, path):
    assert re.search("fusewatch (run|nightly)", page(database, path))


@pytest.mark.parametrize(
    ("path", "search"),
    [
        ("/runs/absent", ""),
        ("/runs/%00", ""),
        ("/elsewhere", ""),
        ("/runs", "?page=0"),
        ("/runs", "?page=two"),
        ("/runs", "?page=" + "9" * 5000),
        ("/runs", "?kind=weekly"),
        ("/alerts", "?state=shut"),
        ("/alerts", "?group=%00"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unknown_address_gets_a_plain_message(database, path, search):
    database.add_runs([interrupted_with_two_pairs()])
    assert page_at(Site(database), path, search).title == "Not found"


def test_a_page_frees_its_rows_without_the_garbage_collector(database):
    def rows_in_memory():
        return sum(type(each) is Comparison for each in gc.get_objects())

    database.add_runs([interrupted_with_two_pairs()])
    gc.disable()
    try:
        before = rows_in_memory()
        assert "data-key" in page(database, "/compare")
        assert rows_in_memory() == before
    finally:
        gc.enable()


def test_a_database_that_is_away_is_named_only_in_the_log(database, monkeypatch, caplog):
    def away(*_):
        raise JobError("Cannot use db.example.invalid")

    client = site(database)
    monkeypatch.setattr("fusewatch.db.engines.Connections._begin", away)
    replies = [
        *(client.post("/_dash-update-component", json=page_call(path, "?name=a")).text for path in ROUTES),
        client.get("/compare/csv?run=a").text,
        client.post("/triage", json={"key": "a", "seen": "", "action": "dismissed"}).text,
    ]
    assert all("cannot use its database" in reply and "example.invalid" not in reply for reply in replies)
    assert caplog.text.count("db.example.invalid") == len(replies)


def test_behind_a_prefix_every_address_has_it(database):
    client = create_app(database, "/perf/").server.test_client()
    found = re.findall(
        r'(?:href|src|action|data-cases|data-plotly|data-triage)="([^#"]+)"', client.get("/").text
    )
    assert {"/perf/assets/icon.svg", "/perf/alerts", "/perf/logout"} <= set(found)
    assert all(each.startswith("/perf/") for each in found)


def test_plotly_still_has_the_line_that_is_left_out_of_it():
    assert plotly_script().count(b".register([])") == 1
