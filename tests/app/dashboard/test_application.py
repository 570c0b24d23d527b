import gc
import re

import pytest
from plotly.io.json import to_json_plotly

from fusewatch.app.dashboard.application import ROUTES, create_app, page_at
from fusewatch.db import Database, JobError
from fusewatch.db.document import Comparison
from support.serving import site
from support.showcase import interrupted_with_two_pairs


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "results.db") as database:
        yield database


def page(database, path, search=""):
    return to_json_plotly(page_at(database, path, search))


@pytest.mark.parametrize("path", ["/", "/compare", "/fusion", "/alerts", "/runs"])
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
        ("/runs", "?chosen=%00"),
        ("/alerts", "?state=shut"),
        ("/alerts", "?group=%00"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unknown_address_gets_a_plain_message(database, path, search):
    database.add_runs([interrupted_with_two_pairs()])
    assert page_at(database, path, search)[0].children == "Not found"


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


def callback(client, outputs, input_, state):
    """Each is "id.property", and the last two come with their values."""

    def field(name, *value):
        return dict(zip(("id", "property", "value"), (*name.split("."), *value), strict=False))

    body = {
        "output": f"..{'...'.join(outputs)}..",
        "outputs": [*map(field, outputs)],
        "inputs": [field(*input_)],
        "state": [field(*state)],
    }
    return client.post("/_dash-update-component", json=body).text


def test_a_database_that_is_away_is_named_only_in_the_log(database, monkeypatch, caplog):
    def away(*_):
        raise JobError("Cannot use db.example.invalid")

    client = site(database)
    monkeypatch.setattr("fusewatch.db.engines.Connections._begin", away)
    triage = ("triage-request.data", {"key": "a", "action": "dismissed"})
    replies = [
        *(page(database, path, "?name=a") for path in ROUTES),
        client.get("/compare/csv?run=a").text,
        callback(
            client,
            ["runs-list.children", "runs-poll.disabled"],
            ("runs-poll.n_intervals", 1),
            ("runs-query.data", {}),
        ),
        callback(
            client, ["triage-outcome.children", "alerts-list.children"], triage, ("alerts-query.data", {})
        ),
    ]
    assert all("cannot use its database" in reply and "example.invalid" not in reply for reply in replies)
    assert caplog.text.count("db.example.invalid") == len(replies)


def test_behind_a_prefix_every_address_has_it(database):
    client = create_app(database, "/perf/").server.test_client()
    in_index = re.findall(r'(?:href|src)="([^"]+)"', client.get("/").text)
    in_frame = re.findall(r'"href":"([^#"]+)"', client.get("/_dash-layout").text.replace(r"\u002f", "/"))
    assert "/perf/assets/icon.svg" in in_index
    assert "/perf/alerts" in in_frame
    assert all(each.startswith("/perf/") for each in in_index + in_frame)
