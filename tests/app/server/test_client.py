import gzip
import socket

import pytest

from fusewatch.app.upload import MAX_REPLY_BYTES, Server, related_runs
from fusewatch.db import InputError, JobError, Run
from support.nights import Nights, nightly_row
from support.runs import make_row, make_run
from support.serving import TOKEN

RUN = make_run([make_row()])
COUNTS = {"new_rows": 1, "known_rows": 0, "differing_rows": 0, "new_alerts": [], "recovered_alerts": []}
RECEIPT = (201, {}, {"run": RUN.run, **COUNTS})


@pytest.fixture(autouse=True)
def _token(monkeypatch):
    monkeypatch.setenv("FUSEWATCH_TOKEN", f"{TOKEN}\n")


def test_it_tries_again_and_sends_the_run_under_the_prefix(stand_in):
    stand_in.replies += [(None, {}, ""), (503, {"Retry-After": "7"}, ""), RECEIPT]
    waits = []
    assert Server(f"{stand_in.url}/perf/", waits.append).upload(RUN).new_rows == 1
    path, headers, body = stand_in.requests[-1]
    assert (waits, path, headers["Authorization"]) == ([1, 7], "/perf/api/v1/runs", f"Bearer {TOKEN}")
    assert Run.model_validate_json(gzip.decompress(body)) == RUN


@pytest.mark.parametrize(
    ("reply", "attempts", "cause"),
    [
        ((500, {}, {"error": f"Bearer {TOKEN}"}), 4, "500: Bearer .hidden"),
        ((429, {"Retry-After": "3600"}, ""), 1, "429"),
        ((401, {}, {"error": "wrong\n::error::token"}), 1, "401: wrong ::error"),
        ((307, {"Location": "/elsewhere"}, ""), 1, "redirect to /elsewhere"),
        ((405, {}, "the dashboard's own page"), 1, "405.*with its prefix"),
        ((409, {}, {"error": "another result"}), 1, "409: another result"),
        ((200, {}, RECEIPT[2] | {"differing_rows": 2}), 1, "left out 2 rows"),
        ((200, {}, "a proxy's own page"), 1, "no Fusewatch server"),
        ((200, {}, "x" * MAX_REPLY_BYTES), 1, "larger than the limit of 4 MiB"),
    ],
)
def test_it_gives_up_with_the_cause_and_without_the_token(stand_in, reply, attempts, cause):
    stand_in.replies += [reply] * 9
    with pytest.raises(JobError, match=cause) as failure:
        Server(stand_in.url, lambda _: None).upload(RUN)
    assert len(stand_in.requests) == attempts
    assert TOKEN not in str(failure.value)


def test_a_server_that_is_away_is_tried_four_times():
    waits = []
    # Bound and not listening, so the port is ours and refuses.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(JobError, match=r"no reply .*refused"):
            Server(f"http://127.0.0.1:{closed.getsockname()[1]}", waits.append).upload(RUN)
    assert waits == [1, 2, 4]


def test_a_plain_request_does_not_go_through_the_environments_proxy(stand_in, monkeypatch):
    monkeypatch.setenv("http_proxy", stand_in.url)
    monkeypatch.setenv("no_proxy", "")
    stand_in.replies.append(RECEIPT)
    Server(stand_in.url).upload(RUN)
    # A proxy is asked for the whole URL.
    assert stand_in.requests[0][0] == "/api/v1/runs"


@pytest.mark.parametrize(
    "address",
    ["", "host:8050", "ftp://host", "http://", "http://a:word@host", "http://host?word", "http://h:99999"],
)
def test_a_wrong_address_is_refused_and_not_repeated(address):
    with pytest.raises(InputError, match="--upload") as failure:
        Server(address)
    assert "word" not in str(failure.value)


def test_a_token_that_no_header_can_hold_is_refused(monkeypatch):
    monkeypatch.setenv("FUSEWATCH_TOKEN", "two\nlines")
    with pytest.raises(InputError, match="FUSEWATCH_TOKEN"):
        Server("http://localhost")


def test_a_nightly_takes_the_moves_since_the_last_finished_night_and_its_own_confirmations(database):
    nights = Nights(database)
    nights.tie("y0", "y1", 1)
    nights.store(nightly_row())
    nights.confirm(1, "same")
    nights.tie("y1", "y2", 1)
    nights.store(nightly_row(), state="interrupted")
    tonight = nights.store(nightly_row())
    nights.confirm(1, "same")
    assert related_runs(database, tonight) == ["tie-1", "confirm-3"]
