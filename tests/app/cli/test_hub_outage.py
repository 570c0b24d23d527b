"""A download that fails is the change's fault only if the change named a model that the hub refuses."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import onnx.parser
import pytest

from fusewatch.app.forges.comment_text import render_comment, status_description
from fusewatch.runner.zoo.fetching import DownloadError, OutageError, download_file
from support.commands import fusewatch, fusewatch_json
from support.models import HEADER, RELU
from support.posting import pull_result, slower_row
from support.repositories import commit, git, make_repository
from support.runs import make_row

pytestmark = pytest.mark.integration

MODEL = onnx.parser.parse_model(HEADER + RELU).SerializeToString()
NO_REPOSITORY = 401, {"X-Error-Code": "RepoNotFound"}


class _Hub(BaseHTTPRequestHandler):
    """Serves one model under `org/net`, unless the server has an `answer` for everything."""

    def do_HEAD(self):
        found = 200, {"X-Repo-Commit": "c0ffee00" * 5, "ETag": '"net"', "Content-Length": len(MODEL)}
        status, headers = self.server.answer or (found if "/org/net/" in self.path else NO_REPOSITORY)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        return status

    def do_GET(self):
        if self.do_HEAD() == 200:
            self.wfile.write(MODEL)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.answer, server.url = None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        for name, value in {"HF_ENDPOINT": server.url, "HF_HOME": tmp_path / "hub", "no_proxy": "*"}.items():
            monkeypatch.setenv(name, str(value))
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("answer", "is_outage"),
    [
        ((503, {}), True),
        ((429, {}), True),
        ((403, {}), True),
        ((200, {}), True),
        (None, True),
        (NO_REPOSITORY, False),
        ((403, {"X-Error-Code": "GatedRepo"}), False),
        ((404, {"X-Error-Code": "EntryNotFound"}), False),
        ((404, {"X-Error-Code": "RevisionNotFound"}), False),
    ],
)
def test_an_outage_is_told_from_a_refusal(hub, monkeypatch, tmp_path, answer, is_outage):
    template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("time.sleep", lambda _: None)
    hub.answer = answer
    if answer is None:
        hub.shutdown()
        hub.server_close()
    with pytest.raises(DownloadError) as error:
        download_file("org/net", "m.onnx", None)
    assert isinstance(error.value, OutageError) == is_outage


def listing(organisation="org"):
    return {"fusewatch.toml": f'[[model]]\nname = "net"\nsource = "hf:{organisation}/net/m.onnx"\n'}


@pytest.mark.parametrize(
    ("base", "head", "answer", "verdict"),
    [
        (listing(), {}, (403, {}), "check"),
        (listing(), listing("moved"), (403, {}), "check"),
        (listing("deleted"), {}, None, "check"),
        (listing(), listing("typo"), None, "regressed"),
        ({}, listing("typo"), None, "regressed"),
    ],
    ids=["outage", "outage hides a new name", "gone for the base too", "broken name", "broken first listing"],
)
def test_only_a_name_that_the_change_broke_is_red(hub, tmp_path, base, head, answer, verdict):
    folder = make_repository(tmp_path / "repository", base)
    git(folder, "switch", "--create", "change")
    commit(folder, head)
    hub.answer = answer
    done = fusewatch("pr", "--base", "main", cwd=folder, status=int(verdict == "regressed"))
    assert json.loads((folder / "fusewatch-result.json").read_text())["verdict"] == verdict
    first_line = "**1 of 1 row not measured (net), since a download failed.**"
    assert (done.stdout.splitlines()[2] == first_line) == (verdict == "check")
    assert "Could not download" in done.stdout


def test_a_night_without_its_model_fails_raises_no_alert_and_compares_as_check(hub, tmp_path):
    folder = make_repository(tmp_path / "repository", listing())
    night = ["nightly", "--build=git:HEAD", "--yardstick=git:HEAD", "--budget=1", "--threshold=90"]
    good = fusewatch_json(*night, cwd=folder)
    hub.answer = 403, {}
    done = fusewatch(*night, "--format", "json", cwd=folder, env={"HF_HOME": tmp_path / "cold"}, status=3)
    assert "2 of 2 rows not measured (net)" in done.stderr
    assert "No alerts." in fusewatch("alerts", "list", cwd=folder).stderr
    for new, old in [(json.loads(done.stdout), good), (good, json.loads(done.stdout))]:
        report = fusewatch_json("report", new["run"], "--against", old["run"], cwd=folder)
        assert (report["verdict"], report["rows"][0]["unmeasured"]) == ("check", "undownloaded")


def undownloaded(case):
    return make_row(case=case, speed="skipped", accuracy="skipped", unmeasured="undownloaded")


def test_rows_that_passed_do_not_make_the_run_ok_and_a_slower_one_stays_red():
    assert status_description(pull_result(make_row(), *map(undownloaded, "xyz"))) == (
        "Check results before merge: 3 of 4 rows not measured (x, y and 1 more), since a download failed"
    )
    assert status_description(pull_result(slower_row(), undownloaded("x"))).startswith("Not recommended")


@pytest.mark.parametrize("name", ["@all", "GH-1", "🦓", "n" * 5000])
def test_a_name_that_would_act_stays_out_of_the_first_line(name):
    first_line = render_comment(pull_result(undownloaded(name)), max_chars=1000).splitlines()[2]
    assert first_line == "**1 of 1 row not measured, since a download failed.**"
