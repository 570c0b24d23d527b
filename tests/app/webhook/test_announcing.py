import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fusewatch.app.cli.alerts import tell_of_new_alerts
from fusewatch.app.webhook import announce, parse_webhook
from fusewatch.db import Database, InputError
from support.nights import Nights
from support.nights import nightly_row as row

SECRET = "secret_path"


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, headers, body = self.server.faults.pop(0) if self.server.faults else (200, {}, "ok")
        if status is None:
            return
        if status == 200:
            self.server.messages.append(message)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(monkeypatch):
    """A stand-in for Slack on loopback."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), _Hook) as server:
        server.messages, server.faults, server.waits = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}/services/{SECRET}"
        server.announce = lambda database: announce(database, parse_webhook(server.url), server.waits.append)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def nights(tmp_path):
    with Database(tmp_path / "results.db") as database:
        nights = Nights(database)
        nights.play(1, row())
        yield nights


@pytest.fixture
def failed(nights):
    nights.play(1, row(accuracy="failed"))
    return nights.database


def test_a_night_says_and_announces_what_is_new_once(nights, hook, capsys):
    news = []
    for accuracy in ("failed", "failed", "passed"):
        nights.store(row(accuracy=accuracy), row(case="bert", batch=8, accuracy="passed"))
        news.append(tell_of_new_alerts(nights.database, hook.url))
    (alert,) = nights.database.alerts()
    assert news == [True, False, False]
    assert [message["text"] for message in hook.messages] == [
        "Fusewatch: 1 new alert, c0..c1\n• resnet, fused: out of tolerance\n"
        f"Acknowledge with: fusewatch alerts ack {alert.group}"
    ]
    said = f" in group {alert.group}, c0..c1:\n  {alert.id}  resnet, fused: out of tolerance\n"
    assert capsys.readouterr() == ("", f"New{said}Recovered{said}")


def test_groups_go_out_a_second_apart_and_only_while_open(nights, hook):
    for broken in ("a", "b", "bc"):
        nights.play(1, row(), *(row(case=c, accuracy="failed" if c in broken else "passed") for c in "abc"))
    hook.announce(nights.database)
    hook.announce(nights.database)
    assert [message["text"].splitlines()[1][:3] for message in hook.messages] == ["• c", "• b"]
    assert hook.waits == [1]


def test_names_stay_text_and_a_large_group_fits(nights, hook):
    names = [f"<!channel> @here *{number}* &\n" for number in range(300)]
    nights.play(1, row(), *(row(case=name, accuracy="failed") for name in names))
    hook.announce(nights.database)
    (message,) = hook.messages
    lines = message["text"].splitlines()
    assert lines[1] == "• &lt;!channel&gt; @\u200bhere *0* &amp; , fused: out of tolerance"
    assert lines[-2] == f"and {300 - (len(lines) - 3)} more"
    assert 3800 < len(message["text"]) <= 4000 and message["mrkdwn"] is False


def test_a_rate_limit_and_a_server_error_are_waited_out(failed, hook):
    hook.faults = [(429, {"Retry-After": "30"}, ""), (503, {}, "")]
    hook.announce(failed)
    assert (len(hook.messages), hook.waits) == (1, [30, 2])


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        ([(410, {}, "channel_is_archived")], "410 (channel_is_archived)."),
        ([(404, {}, f"Cannot POST /services/{SECRET}")], "404."),
        ([(404, {}, SECRET)], "404."),
        ([(302, {"Location": "/elsewhere"}, "")], "302."),
        ([(429, {"Retry-After": "3600"}, "")], "429."),
        ([(500, {}, "")] * 3, "500."),
        ([(None, {}, "")], "no reply"),
    ],
)
def test_a_failure_names_its_cause_and_is_made_up_for_next_time(failed, hook, monkeypatch, faults, cause):
    warnings = []
    monkeypatch.setattr("logging.Logger.warning", lambda _, text, *parts: warnings.append(text % parts))
    hook.faults = list(faults)
    hook.announce(failed)
    assert hook.messages == [] and cause in warnings[-1] and SECRET not in str(warnings)
    hook.announce(failed)
    assert len(hook.messages) == 1


def test_a_group_that_another_process_announces_is_left_until_that_must_have_died(failed, hook, monkeypatch):
    with failed.writing_alerts() as writer:
        assert writer.claim_announcement(failed.alerts()[0].group)
    hook.announce(failed)
    assert hook.messages == []
    monkeypatch.setattr("fusewatch.db.writes.alerts.CLAIM_LASTS", timedelta(0))
    hook.announce(failed)
    assert len(hook.messages) == 1


@pytest.mark.parametrize("start", ["", "ftp://host/", "https:///", "http://host:port/", "http://a..b/"])
def test_a_wrong_address_is_refused_without_repeating_it(start):
    with pytest.raises(InputError, match="must be an http") as refusal:
        parse_webhook(start + SECRET)
    assert SECRET not in str(refusal.value)
