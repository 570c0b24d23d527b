"""A real `fusewatch serve` on loopback, and the real command line."""

import gzip
import http.client
import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from fusewatch.app.cli.measuring import upload_run
from fusewatch.app.dashboard.routes import page_at
from fusewatch.app.dashboard.site import Site
from fusewatch.app.untrusted import MAX_BYTES
from fusewatch.db import Database
from fusewatch.db.document import Shard
from support.browser import chromium, visit
from support.commands import fusewatch, fusewatch_json
from support.models import HEADER, RELU, write_model
from support.nights import Nights, nightly_row
from support.repositories import commit, make_repository
from support.runs import make_result, make_row, make_run
from support.serving import BEARER, TOKEN, served

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "results.db"
    with served(path, "--prefix", "/perf", token=TOKEN) as address:
        yield address


@pytest.fixture
def web(address):
    with httpx.Client(base_url=address, headers=BEARER, trust_env=False, timeout=60) as web:
        yield web


def test_the_prefix_may_be_passed_on_or_taken_off(address, web):
    for root in (address, address.removesuffix("/perf")):
        assert web.get(f"{root}/health").json() == {"status": "ok"}
        assert "runs" in web.get(f"{root}/api/v1/runs").json()
        page = web.get(f"{root}/runs?page=1", headers={"Authorization": "", "Accept": "text/html"})
        assert page.headers["Location"] == "/perf/login?next=%2Fperf%2Fruns%3Fpage%3D1"
    assert web.get("health", headers={"Host": "other.example.invalid"}).status_code == 400


@pytest.mark.parametrize(
    ("path", "length"),
    [("/api/v1/runs", MAX_BYTES + 1), ("/_dash-update-component", 2**20 + 1), ("/login", 2**20 + 1)],
)
def test_an_oversized_body_is_refused_before_it_is_sent(address, path, length):
    url = httpx.URL(address)
    connection = http.client.HTTPConnection(url.host, url.port, timeout=20)
    connection.request("POST", url.path + path, headers={"Content-Length": length, "Expect": "100-continue"})
    with connection.getresponse() as reply:
        assert reply.status == 413
        assert f"{length // 2**20} MiB" in json.load(reply)["error"]


def test_a_small_body_that_inflates_too_far_is_refused(web):
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    reply = web.post("api/v1/runs", content=gzip.compress(bytes(2 * MAX_BYTES), 1), headers=headers)
    assert (reply.status_code, "32 MiB" in reply.json()["error"]) == (413, True)


def test_a_prefix_that_starts_like_the_api_keeps_the_uploads_limit(tmp_path):
    run = make_run([make_row(new=make_result(log="x" * 2**21))]).model_dump(mode="json")
    with served(tmp_path / "results.db", "--prefix", "/a", token=TOKEN) as address:
        statuses = [
            httpx.post(
                f"{root}/api/v1/runs", json=run, headers=BEARER, trust_env=False, timeout=60
            ).status_code
            for root in (address, address.removesuffix("/a"))
        ]
    assert statuses == [201, 200]


def test_large_shards_that_arrive_together_join(web):
    def send(index):
        rows = [make_row(case=f"case{index}", shard=index, new=make_result(log="x" * 2**21))]
        shards = [Shard(index=index, state="finished", planned_rows=1)]
        run = make_run(rows, run="split", shards=shards, shard_count=12, complete=False)
        return web.post("api/v1/runs", json=run.model_dump(mode="json")).status_code

    with ThreadPoolExecutor(12) as pool:
        assert sorted(pool.map(send, range(1, 13))) == [200] * 11 + [201]
    joined = web.get("api/v1/runs/split").json()
    assert (joined["complete"], len(joined["rows"])) == (True, 12)


def test_a_failed_upload_prints_the_run_and_the_command_that_sends_it_later(address, web, tmp_path):
    model = write_model(tmp_path / "relu.onnxtxt", RELU)
    options = ["--budget", "0.1", "--db", "my results.db", "--upload", address, "--format", "json"]
    failed = fusewatch("run", model, *options, cwd=tmp_path, env={"FUSEWATCH_TOKEN": "mistaken"}, status=3)
    assert "401" in failed.stderr
    assert "mistaken" not in failed.stderr
    later = shlex.split(failed.stderr.partition("To send it later: fusewatch ")[2])
    for added in ("1 new row", "0 new rows"):
        assert added in fusewatch(*later, cwd=tmp_path, env={"FUSEWATCH_TOKEN": TOKEN}).stderr
    printed = json.loads(failed.stdout)
    assert web.get(f"api/v1/runs/{printed['run']}").json() == printed


@pytest.mark.parametrize(
    "command",
    ["compare --old current --new current --fail-on never", "pr --base main --fail-on never", "nightly"],
)
def test_each_measuring_command_uploads_what_it_printed(address, web, tmp_path, command):
    config = 'variants = ["fused"]\nbudget = 0.1\n[[model]]\nsource = "relu.onnxtxt"'
    folder = make_repository(
        tmp_path / "repository", {"relu.onnxtxt": HEADER + RELU, "fusewatch.toml": config}
    )
    printed = fusewatch_json(
        *command.split(), "--upload", address, cwd=folder, env={"FUSEWATCH_TOKEN": TOKEN}
    )
    assert len(printed["rows"]) == 1
    assert web.get(f"api/v1/runs/{printed['run']}").json() == printed


def test_a_browser_logs_in_behind_the_prefix(address, web):
    web.post("api/v1/runs", json=make_run([make_row()], run="seen").model_dump(mode="json"))
    with chromium() as browser, visit(browser, address, "/runs", logged_in=False) as page:
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        page.wait_for_selector("a[href^='/perf/runs/seen']")
        assert page.url == f"{address}/runs"


def test_the_server_raises_and_announces_the_same_alerts(tmp_path, stand_in, monkeypatch):
    monkeypatch.delenv("FUSEWATCH_TOKEN", raising=False)
    local, remote = tmp_path / "local.db", tmp_path / "remote.db"
    with Database(local) as database, served(remote, "--webhook", stand_in.url) as address:
        nights, raised = Nights(database), []
        # One night of noise, a yardstick twice as fast, and then a true drop.
        for night, ratio in enumerate([1] * 6 + [0.5, 1, 0.5, 0.5, 0.5, 0.5, 0.25]):
            if night == 8:
                nights.tie("y1", "y2", 2)
            run = nights.store(nightly_row(ratio, yardstick="y1" if night < 8 else "y2"))
            if night in (6, 12):
                nights.confirm(*(1, "same") if night == 6 else (0.5, "slower"))
            nights.update()
            raised += [night] * upload_run(run, str(local), address)
        with Database(remote) as server:
            times = {"raised_at", "announced_at"}
            here, there = ([a.model_dump(exclude=times) for a in db.alerts()] for db in (database, server))
            assert (here, database.run_count()) == (there, server.run_count())
        assert (raised, nights.alarms, len(stand_in.requests)) == ([12], [12], 1)


def test_a_server_that_others_can_reach_refuses_a_short_token(tmp_path):
    command = "serve", "--port", "0", "--prefix", "/perf"
    refused = fusewatch(*command, cwd=tmp_path, env={"FUSEWATCH_TOKEN": "short"}, status=2)
    assert "could be guessed" in refused.stderr


def test_nights_that_each_start_empty_do_not_pass_for_unchanged(tmp_path):
    config = 'budget = 0.01\n[[benchmark]]\nname = "b"\ncommand = "bash driver.sh"\n'
    folder = make_repository(
        tmp_path / "repository", {"fusewatch.toml": config, "driver.sh": "cat results.json"}
    )
    with served(tmp_path / "server.db", token=TOKEN) as address:
        for ms, status in ((1, 0), (2, 3)):
            commit(folder, {"results.json": f'[{{"name": "k", "unit": "ms", "value": {ms}}}]'})
            night = "nightly", "--db", tmp_path / f"{ms}.db", "--upload", address
            done = fusewatch(*night, cwd=folder, env={"FUSEWATCH_TOKEN": TOKEN}, status=status)
    assert "the same --yardstick" in done.stderr
    with Database(tmp_path / "server.db") as database:
        assert "no earlier rate to be compared with" in page_at(Site(database), "/", "").markup
