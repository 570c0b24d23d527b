import gzip
import json
from datetime import timedelta

import pytest

from fusewatch.app.untrusted import MAX_BYTES
from fusewatch.db import JobError
from fusewatch.db.document import Machine, Run, Shard
from support.nights import Nights, nightly_row
from support.runs import make_result, make_row, make_run
from support.serving import upload

DOCUMENT = make_run([make_row()]).model_dump_json().encode()


@pytest.fixture
def nights(database):
    nights = Nights(database)
    nights.play(8, nightly_row())
    nights.play(1, nightly_row(accuracy="failed"))
    return nights


def get(client, path, **query):
    reply = client.get(f"/api/v1/{path}", query_string=query)
    assert reply.status_code == 200, reply.text
    return reply.json


def test_runs_come_in_pages(client, nights):
    first = get(client, "runs", limit=5)
    last = get(client, "runs", limit=5, offset=first["next_offset"])
    assert [each["run"] for each in first["runs"] + last["runs"]] == [f"night-{n}" for n in range(8, -1, -1)]
    assert (last["total"], last["next_offset"], first["runs"][0]["verdict"]) == (9, None, "regressed")


def test_what_a_run_does_not_know_is_null(client):
    assert get(client, "runs")["runs"] == []
    upload(client, Run(run="a/b c", complete=True, paired=False))
    [listed] = get(client, "runs")["runs"]
    assert [listed[key] for key in ("started_at", "threads", "cpu")] == [None] * 3
    assert get(client, "runs/a%2Fb%20c")["run"] == "a/b c"


def test_two_runs_are_compared(client, database):
    database.add_runs(
        [
            make_run([nightly_row(1)], run="before"),
            make_run([nightly_row(0.5)], run="after"),
            make_run([nightly_row(1)], run="elsewhere", machine=Machine(cpu="Other")),
        ]
    )
    compared = get(client, "comparison", old="before", new="after")
    assert (compared["paired"], compared["rows"][0]["diff_pct"]) == (False, -50)
    assert "any_machine" in client.get("/api/v1/comparison?old=before&new=elsewhere").json["error"]
    assert get(client, "comparison", old="before", new="elsewhere", any_machine="true")["rows"]


def test_a_series_is_read_backwards_in_windows(client, nights):
    assert get(client, "series", case="absent")["series"] == []
    [series] = get(client, "series", case="resnet")["series"]
    assert (series["variant"], series["shapes"]) == ("fused", {"x": [1, 3, 32, 32]})
    late = get(client, f"series/{series['id']}", limit=5)
    early = get(client, f"series/{series['id']}", limit=4, before=late["next_before"])
    assert [point["commit"] for point in early["points"] + late["points"]] == [f"c{n}" for n in range(9)]
    assert early["next_before"] is None
    assert late["points"][-1]["rate_new"] == nights.latest.rows[0].rate_new


def test_an_alert_is_listed_and_triaged(client, database, nights):
    [alert] = get(client, "alerts", state="open")["alerts"]
    assert get(client, f"series/{alert['series']}")["case"] == "resnet"
    path = f"/api/v1/alerts/{alert['group']}/triage"
    for wrong in (
        {"triage": "fixed"},
        {"triage": "dismissed", "link": "javascript:1"},
        [],
        {"state": "open"},
    ):
        assert client.post(path, json=wrong).status_code == 400
    reply = client.post(path, json={"triage": "acknowledged", "note": "<b>known</b>"})
    assert reply.json["alerts"][0]["state"] == "acknowledged"
    assert database.alerts()[0].note == "<b>known</b>"
    assert get(client, "alerts", state="open")["alerts"] == []


def test_a_mistake_gets_json_and_its_status(client):
    for method, path, status in [
        ("GET", "v1/runs/absent", 404),
        ("GET", "v1/runs/%00%ff", 404),
        ("GET", "v1/series/absent", 404),
        ("GET", "v1/comparison?old=a&new=b", 404),
        ("POST", "v1/alerts/absent/triage", 404),
        ("GET", "v2/runs", 404),
        ("DELETE", "v1/runs", 405),
        ("GET", "v1/comparison?old=a", 400),
        ("GET", "v1/runs?limit=1001", 400),
        ("GET", f"v1/runs?offset={'9' * 30}", 400),
        ("GET", "v1/runs?page=2", 400),
        ("GET", "v1/alerts?state=shut", 400),
        ("GET", "v1/series/any?before=soon", 400),
    ]:
        reply = client.open(f"/api/{path}", method=method, json={"triage": "open"})
        assert (path, reply.status_code, list(reply.json)) == (path, status, ["error"])


def test_a_database_that_is_away_is_not_named(client, database, monkeypatch):
    def away():
        raise JobError("Cannot use the database at db.example.invalid")

    assert client.get("/health").json == {"status": "ok"}
    monkeypatch.setattr(database, "run_count", away)
    for path in ("/health", "/api/v1/runs"):
        reply = client.get(path)
        assert reply.status_code == 503
        assert "example.invalid" not in reply.json["error"]


def test_an_upload_is_stored_whole_and_once(client, database):
    new = make_result(log="https://user:word@example.invalid/x\0\x1b", samples_ms=[0.1, 0.2])
    run = make_run([make_row(case="<b>é</b>", new=new)])
    assert upload(client, run).status_code == 201
    again = upload(client, run)
    assert (again.status_code, again.json["new_rows"], again.json["known_rows"]) == (200, 0, 1)
    assert database.run() == run == Run(**get(client, f"runs/{run.run}"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rate_new": 5}, "rate_new 5.0, but"),
        ({"accuracy": "failed"}, "accuracy failed, but"),
        ({"message": "another cause"}, "another message than is stored"),
        ({"new": make_result(p95_ms=9.0)}, "another new than is stored"),
    ],
)
def test_an_upload_with_a_differing_row_is_refused_whole(client, database, change, cause):
    fields = {"message": "a cause", "new": make_result(p95_ms=1.0)}
    upload(client, first := make_run([make_row(**fields)]))
    reply = upload(client, make_run([make_row(case="added"), make_row(**fields | change)]))
    assert (reply.status_code, database.run()) == (409, first)
    assert cause in reply.json["error"]


def test_shards_join_and_a_stranger_does_not(client, database):
    for index in (2, 1):
        shards = [Shard(index=index, state="finished", planned_rows=1)]
        rows = [make_row(case=f"case{index}", shard=index, position=index)]
        upload(client, make_run(rows, shards=shards, shard_count=2, complete=False))
    assert upload(client, make_run([make_row()], shard_count=3)).status_code == 409
    joined = database.run()
    assert (joined.complete, [row.case for row in joined.rows]) == (True, ["case1", "case2"])


@pytest.mark.parametrize(
    ("body", "encoding", "status"),
    [
        pytest.param(gzip.compress(DOCUMENT), "gzip", 201, id="gzip"),
        pytest.param(gzip.compress(DOCUMENT)[:-4], "gzip", 400, id="cut"),
        pytest.param(gzip.compress(DOCUMENT) * 2, "gzip", 400, id="two streams"),
        pytest.param(DOCUMENT, "gzip", 400, id="not gzip"),
        pytest.param(DOCUMENT, "br", 415, id="brotli"),
        pytest.param(gzip.compress(bytes(MAX_BYTES + 1), 1), "gzip", 413, id="inflates too far"),
        pytest.param(b"[" * 100_000, "identity", 400, id="deep"),
        pytest.param(make_run([make_row()] * 2).model_dump_json(), "identity", 400, id="a row twice"),
        pytest.param(make_run([make_row(position=2**70)]).model_dump_json(), "identity", 400, id="too large"),
        pytest.param(
            make_run([make_row(threshold_pct=-100)]).model_dump_json(), "identity", 400, id="threshold"
        ),
    ],
)
def test_a_body_is_stored_or_refused(client, database, body, encoding, status):
    headers = {"Content-Type": "application/json", "Content-Encoding": encoding}
    assert client.post("/api/v1/runs", data=body, headers=headers).status_code == status
    assert database.run_count() == (status == 201)


@pytest.mark.parametrize("threshold", [0, 1e18])
def test_figures_at_the_limits_do_not_stop_the_alerts(client, threshold):
    for night in range(14):
        rates = (1e-12, 1e18) if night < 7 else (1e18, 1e-12)
        new = {"compile_s": -1 if night % 3 else 1e308, "peak_memory_mb": night}
        row = nightly_row(rate_old=rates[0], rate_new=rates[1], threshold_pct=threshold, new=new)
        reply = upload(client, make_run([row], run=f"n{night}", kind="nightly", started_at=None))
        assert reply.status_code == 201, json.loads(reply.text)


def test_a_night_that_is_running_takes_no_place_in_a_window(client, database, nights):
    [series] = get(client, "series")["series"]
    started_at = nights.latest.started_at + timedelta(days=1)
    tonight = make_run(run="tonight", kind="nightly", machine=nights.latest.machine, started_at=started_at)
    with database.recording(tonight, tonight.shards[0]) as recorder:
        recorder.add(nightly_row())
        window = get(client, f"series/{series['id']}", limit=1)
    assert [point["commit"] for point in window["points"]] == ["c8"]
    assert window["next_before"] is not None
    assert get(client, f"series/{series['id']}", limit=1)["points"][0]["run"] == "tonight"
