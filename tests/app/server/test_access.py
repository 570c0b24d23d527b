import hmac
import subprocess
import sys
import time

import pytest

from fusewatch.app.server.access import LOGIN_LASTS_S, Access
from fusewatch.app.server.serving import access_at, serve
from fusewatch.db import InputError
from support.runs import make_row, make_run
from support.serving import BEARER, TOKEN, site, upload

COOKIE = "fusewatch_login"
RUN = make_run([make_row()])
HOSTS = frozenset({"localhost", "::1"})
ROUTES = [
    *(("GET", path) for path in ("/", "/_dash-layout", "/api/v1/runs", "/api/v1/absent")),
    *(("POST", path) for path in ("/_dash-update-component", "/api/v1/runs")),
]
OPEN_ROUTES = [("GET", "/health"), ("GET", "/login"), ("GET", "/assets/dashboard.css")]


def statuses(client, routes, headers=None):
    return {
        client.open(path, method=method, headers=headers, buffered=True).status_code
        for method, path in routes
    }


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"Authorization": "Bearer "}, 401),
        ({"Authorization": f"Bearer {TOKEN}é"}, 401),
        ({"Cookie": f"{COOKIE}={TOKEN}"}, 401),
        (BEARER, 201),
    ],
)
def test_who_may_write(database, headers, status):
    reply = upload(site(database, token=TOKEN, private=False), RUN, headers)
    assert (reply.status_code, database.run_count()) == (status, status == 201)
    assert status == 201 or "FUSEWATCH_TOKEN" in reply.json["error"]


@pytest.mark.parametrize(
    ("address", "prefix", "names", "private", "any_host"),
    [
        ("127.0.0.1", None, [], None, False),
        ("::1", None, [], None, False),
        ("127.0.0.1", "/", [], True, False),
        ("127.0.0.1", None, ["perf.example.invalid"], True, False),
        ("0.0.0.0", None, [], True, True),
        ("::", None, [], True, True),
        ("192.0.2.1", None, ["perf.example.invalid"], True, False),
    ],
)
def test_only_plain_loopback_is_open_to_readers_unasked(address, prefix, names, private, any_host):
    access = access_at(address, address, prefix, names, TOKEN, None)
    assert (access.private, access.hosts is None) == (private, any_host)
    assert any_host or access.hosts >= {address, "localhost", *names}
    assert access_at(address, address, prefix, names, TOKEN, False).private is False


@pytest.mark.parametrize("header", ["Forwarded", "Via", "X-Real-IP", "X-Forwarded-Proto"])
@pytest.mark.parametrize(("private", "status"), [(None, 401), (False, 200)])
def test_a_proxy_that_gives_itself_away_reads_only_a_public_server(database, header, private, status):
    client = site(database, token=TOKEN, private=private)
    assert client.get("/api/v1/runs", headers={header: "x"}).status_code == status


def test_the_constant_time_comparison_alone_decides(monkeypatch):
    access = Access(TOKEN)
    login = access.new_login()
    for answer, token, cookie in ((False, TOKEN, login), (True, "x", f"9{login}")):
        monkeypatch.setattr(hmac, "compare_digest", lambda *_, answer=answer: answer)
        assert (access.is_token(token), access.is_login(cookie)) == (answer, answer)


def test_reading_is_open_and_triage_is_not(database):
    client = site(database, token=TOKEN)
    assert client.get("/api/v1/runs").status_code == 200
    assert client.post("/api/v1/alerts/any/triage", json={"triage": "dismissed"}).status_code == 401


def test_only_its_own_names_are_answered(database):
    client = site(database, hosts=HOSTS)
    for host in ("localhost:8050", "LOCALHOST", "[::1]:8050"):
        assert client.get("/_dash-layout", headers={"Host": host}).status_code == 200
    rebound = {"Host": "localhost.example.invalid", "X-Forwarded-Host": "localhost"}
    assert statuses(client, ROUTES + OPEN_ROUTES, rebound) == {400}


def test_off_loopback_any_name_is_answered(client):
    reply = client.get("/", headers={"Host": "perf.example.invalid"})
    assert reply.status_code == 200
    assert "default-src 'self'" in reply.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example.invalid"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_another_site_is_refused_on_every_route(client, headers):
    assert statuses(client, [*ROUTES, *OPEN_ROUTES, ("POST", "/login")], headers) == {403}


def test_a_link_from_another_site_opens_but_its_form_does_not_post(client):
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert client.get("/runs", headers=headers).status_code == 200
    assert upload(client, RUN, headers).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://localhost"},
        {"Origin": "https://perf.example.invalid", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "http://perf.example.invalid", "X-Forwarded-Host": "perf.example.invalid"},
    ],
)
def test_its_own_page_is_let_in_directly_or_through_a_proxy(database, headers):
    assert upload(site(database, token=TOKEN), RUN, headers | BEARER).status_code == 201


def test_private_shows_nothing_without_the_token(database):
    client = site(database, token=TOKEN, private=True)
    assert statuses(client, ROUTES) == {401}
    assert statuses(client, OPEN_ROUTES) == {200}
    assert client.get("/api/v1/runs", headers=BEARER).status_code == 200


def test_logging_in_leads_back_to_the_page_and_lasts_until_logging_out(database):
    client = site(database, token=TOKEN, private=True)
    form = client.get("/case?name=a%26b", headers={"Accept": "text/html"}).location
    assert client.post(form, data={"token": "wrong"}).status_code == 403
    assert client.get_cookie(COOKIE) is None
    assert client.post(form, data={"token": TOKEN}).location == "/case?name=a%26b"
    cookie = client.get_cookie(COOKIE)
    assert (cookie.http_only, cookie.same_site, cookie.secure) == (True, "Lax", False)
    assert TOKEN not in cookie.decoded_value
    assert upload(client, RUN).status_code == 201
    client.post("/logout")
    assert client.get("/api/v1/runs").status_code == 401


def test_a_login_over_https_stays_there_and_under_the_prefix(database):
    client = site(database, "/perf/", token=TOKEN)
    client.post("/login", data={"token": TOKEN}, headers={"Origin": "https://localhost"})
    assert client.get_cookie(COOKIE, path="/perf/").secure


def test_logging_in_never_leads_to_another_site(database):
    client = site(database, token=TOKEN)
    for wanted in (
        "//example.invalid",
        "/\\example.invalid",
        "/\t/example.invalid",
        "http://example.invalid",
    ):
        assert client.post("/login", query_string={"next": wanted}, data={"token": TOKEN}).location == "/"


def test_only_the_right_link_logs_in_and_each_port_keeps_its_own_login(database):
    client = site(database, token=TOKEN)
    for wrong in ("", "wrong"):
        assert client.get("/login", query_string={"token": wrong}).status_code == 403
    assert upload(client, RUN).status_code == 401
    for port in (8050, 8051):
        reply = client.get("/login", query_string={"token": TOKEN}, base_url=f"http://localhost:{port}")
        assert reply.location == "/"
    assert client.get_cookie(f"{COOKIE}_8050") and client.get_cookie(f"{COOKIE}_8051")


def test_a_login_ends_with_its_time_or_its_token(monkeypatch):
    access = Access(TOKEN)
    login = access.new_login()
    assert access.is_login(login)
    assert not access.is_login(f"9{login}")
    assert not Access("another").is_login(login)
    later = time.time() + LOGIN_LASTS_S + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not access.is_login(login)


@pytest.mark.parametrize(
    ("given", "option"),
    [
        ({"port": 70000}, "--port"),
        ({"host": "a..b"}, "--host"),
        ({"prefix": "/a/../b"}, "--prefix"),
        ({"prefix": "https://example.invalid/perf"}, "--prefix"),
        ({"allowed_hosts": ["example.invalid:443"]}, "--allow-host"),
    ],
)
def test_a_wrong_option_is_named(database, given, option):
    with pytest.raises(InputError, match=option):
        serve(database, **{"host": "127.0.0.1", "port": 0} | given)


def test_the_runtime_is_never_imported():
    code = "import sys, fusewatch.app.server.serving; sys.exit('onnxruntime' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
