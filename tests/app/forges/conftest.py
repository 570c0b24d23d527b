import json
import logging

import pytest

from fusewatch.app.forges.posting import post_result
from support.github_stand_in import REPOSITORY, TOKEN, GitHubStandIn
from support.posting import FIRST


@pytest.fixture
def github(monkeypatch, tmp_path, caplog):
    """The stand-in, with pull request 7 open, and the environment that points at it."""
    monkeypatch.setattr(logging.getLogger("fusewatch"), "propagate", True)
    caplog.set_level(logging.INFO, "fusewatch")
    with GitHubStandIn() as stand_in:
        stand_in.open_pull(7, FIRST)
        monkeypatch.setenv("GITHUB_API_URL", stand_in.url)
        monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
        monkeypatch.setenv("no_proxy", "*")
        # Loading the usual certificates would take most of each test's time.
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
        yield stand_in


@pytest.fixture
def waits():
    return []


@pytest.fixture
def post(tmp_path, waits):
    def post(run, number=None, dashboard_url=None, sleep=waits.append):
        path = tmp_path / "result.json"
        path.write_text(run.model_dump_json(), encoding="utf-8")
        post_result(path, number, dashboard_url, sleep)

    return post


@pytest.fixture
def set_event(monkeypatch, tmp_path):
    def set_event(name, payload):
        (tmp_path / "event.json").write_text(json.dumps(payload))
        monkeypatch.setenv("GITHUB_EVENT_NAME", name)
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))

    return set_event
