"""A real `fusewatch serve` that was given no token."""

import socket
import stat
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from fusewatch.app.server.protocol import find_local_server, registered
from fusewatch.app.upload import Server
from fusewatch.db import Database, JobError
from fusewatch.db.document import Machine
from support.browser import chromium, visit
from support.commands import fusewatch
from support.runs import make_row, make_run
from support.serving import printed_address, server_process

pytestmark = pytest.mark.integration

RUN = make_run([make_row()], machine=Machine(system="Linux 6.8 x86_64"), shards=[])


@pytest.fixture(scope="module")
def links(tmp_path_factory):
    with server_process(tmp_path_factory.mktemp("made") / "results.db") as server:
        yield printed_address(server), printed_address(server)


def test_a_visitor_writes_only_after_following_the_link(links):
    address, link = links
    with httpx.Client(base_url=address, trust_env=False, timeout=60) as web:
        document = make_run([make_row()], run="visitor").model_dump(mode="json")
        assert web.post("/api/v1/runs", json=document).status_code == 401
        assert web.post("/api/v1/alerts/any/triage", json={"triage": "dismissed"}).status_code == 401
        assert web.get("/api/v1/runs/visitor").status_code == 404
        assert web.get(link).headers["Location"] == "/"
        assert web.post("/api/v1/runs", json=document).status_code == 201


def test_the_link_logs_a_browser_in_and_leaves_the_address_bar(links):
    address, link = links
    with chromium() as browser, visit(browser, address, link.removeprefix(address), logged_in=False) as page:
        assert page.url == f"{address}/"
        page.goto(f"{address}/login")
        assert page.locator("h1").inner_text() == "You are logged in"


def test_the_same_user_uploads_by_any_name_and_whatever_token_is_set(links, monkeypatch):
    run = RUN.model_copy(update={"run": "own"})
    assert Server(links[0]).upload(run).new_rows == 1
    monkeypatch.setenv("FUSEWATCH_TOKEN", "that-of-another-server")
    assert Server(links[0].replace("127.0.0.1", "localhost")).upload(run).known_rows == 1


def test_another_user_does_not(links, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with pytest.raises(JobError, match="401"):
        Server(links[0]).upload(RUN)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rows": [make_row(accuracy="failed")]}, "accuracy failed"),
        ({"rows": [make_row(case="b")], "machine": Machine(system="Linux 6.8 aarch64")}, "Linux aarch64"),
    ],
)
def test_what_cannot_join_fails_the_upload_and_the_import(links, tmp_path, change, cause):
    Server(links[0]).upload(RUN)
    for name, run in {"a": RUN, "b": RUN.model_copy(update=change)}.items():
        (tmp_path / f"{name}.json").write_text(run.model_dump_json())
        with Database(tmp_path / f"{name}.db") as database:
            database.add_runs([run])
    assert cause in fusewatch("report", "--db", "b.db", "--upload", links[0], cwd=tmp_path, status=3).stderr
    assert cause in fusewatch("import", "b.json", "--db", "a.db", cwd=tmp_path, status=2).stderr


def test_the_token_is_in_a_file_for_its_user_alone_while_it_serves(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with server_process(tmp_path / "results.db") as server:
        printed_address(server)
        (file,) = (tmp_path / "fusewatch/servers").iterdir()
        assert httpx.URL(printed_address(server)).params["token"] in file.read_text()
        assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
    assert not file.exists()


def test_whoever_takes_the_port_of_a_killed_server_gets_no_token(tmp_path):
    seen = []

    class Successor(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append(self.headers["Authorization"])
            self.send_error(400)

    with server_process(tmp_path / "results.db") as server:
        client = Server(address := printed_address(server))
        client.upload(RUN)
        server.kill()
    with HTTPServer(("127.0.0.1", httpx.URL(address).port), Successor) as successor:
        threading.Thread(target=successor.handle_request, daemon=True).start()
        with pytest.raises(JobError, match="400"):
            client.upload(RUN)
    assert seen == [None]


def test_the_token_is_found_only_for_the_address_that_is_listened_on():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        ours = httpx.URL(f"http://127.0.0.1:{port}/perf")
        with registered("127.0.0.1", port, "made-up"):
            assert find_local_server(ours.copy_with(host="localhost")) == (ours, "made-up")
            for other in ({"host": "127.0.0.2"}, {"host": "::1"}, {"port": port + 1}, {"scheme": "https"}):
                assert find_local_server(ours.copy_with(**other)) is None
            listener.close()
            assert find_local_server(ours) is None


def test_a_server_whose_token_cannot_be_saved_says_so_and_serves(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with registered("127.0.0.1", 8050, "made-up"):
        assert "needs it in FUSEWATCH_TOKEN" in caplog.text
