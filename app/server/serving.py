"""Serves the dashboard, the API, the login form and the health route with waitress, behind the guards."""

import copy
import ipaddress
import logging
import re
import secrets
import socket
import threading
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any
from wsgiref.types import WSGIApplication

import httpx
from flask import Blueprint
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.server import BaseWSGIServer, create_server
from waitress.utilities import RequestEntityTooLarge
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from fusewatch.app.dashboard.application import create_app, prepare_pages
from fusewatch.app.dashboard.site import Kept, collect_garbage_seldom
from fusewatch.app.server.access import Access
from fusewatch.app.server.api import MOUNT, UPLOAD_PATH, create_api
from fusewatch.app.server.errors import MAX_SMALL_BYTES, refusal, too_large
from fusewatch.app.server.guards import guard, login_routes, restrict_browser
from fusewatch.app.server.protocol import Refusal, registered
from fusewatch.app.untrusted import MAX_BYTES
from fusewatch.app.webhook import parse_webhook
from fusewatch.db import Database
from fusewatch.db.errors import InputError, JobError

log = logging.getLogger(__name__)

# Readers go on while a few uploads wait their turn. The database's pool has a connection for each.
THREADS = 8
# Nothing slows a guesser down, so the token has to be beyond guessing.
SAFE_TOKEN_CHARS = 16


def create_site(
    database: Database,
    access: Access,
    prefix: str = "/",
    webhook: httpx.URL | None = None,
    kept: Kept | None = None,
) -> WSGIApplication:
    dashboard, api = create_app(database, prefix, kept), create_api(database, webhook)
    dashboard.server.register_blueprint(login_routes(prefix))
    dashboard.server.register_blueprint(_health_routes(database))
    restrict_browser(dashboard)
    for server in (dashboard.server, api):
        guard(server, access, prefix)
    return DispatcherMiddleware(dashboard.server, {MOUNT: api})


def _health_routes(database: Database) -> Blueprint:
    routes = Blueprint("health", __name__)
    routes.register_error_handler(JobError, refusal)

    @routes.get("/health")
    def health() -> dict[str, str]:
        database.run_count()
        return {"status": "ok"}

    return routes


class _TooLarge(RequestEntityTooLarge):
    # The stubs say that the body is text, but waitress sends bytes.
    def to_response(self, ident: str | None = None) -> tuple[str, list[tuple[str, str]], Any]:
        body = Refusal(error=self.body).model_dump_json().encode()
        return f"{self.code} {self.reason}", [("Content-Type", "application/json")], body


class _Parser(HTTPRequestParser):
    path: str
    _limit = MAX_SMALL_BYTES

    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        if self.path in (UPLOAD_PATH, self.adj.url_prefix + UPLOAD_PATH):
            self._limit = MAX_BYTES
        self.adj = copy.copy(self.adj)
        self.adj.max_request_body_size = self._limit + 1

    def received(self, data: bytes) -> int:
        consumed = super().received(data)
        if isinstance(self.error, RequestEntityTooLarge):
            self.error = _TooLarge(too_large(self._limit))
            # Waitress would still ask for the body.
            self.expect_continue = False
        return consumed


class LimitedChannel(HTTPChannel):
    parser_class = _Parser


def serve(
    database: Database,
    host: str,
    port: int,
    *,
    prefix: str | None = None,
    allowed_hosts: Collection[str] = (),
    token: str | None = None,
    private: bool | None = None,
    webhook: str | None = None,
) -> None:
    """Prints the address, then serves until interrupted. Port 0 picks a free one, and no token makes one."""
    root, names = _checked_prefix(prefix or "/"), {_checked_name(name) for name in allowed_hosts}
    with _listen(host, port) as listener, ExitStack() as stack:
        address, port = listener.getsockname()[:2]
        access = access_at(host, address, prefix, names, token or secrets.token_hex(24), private)
        is_reachable = not ipaddress.ip_address(address).is_loopback or prefix is not None or names
        if is_reachable and token is not None and len(token) < SAFE_TOKEN_CHARS:
            raise InputError(
                f"FUSEWATCH_TOKEN has under {SAFE_TOKEN_CHARS} characters, so it could be guessed. "
                "`openssl rand -hex 32` makes a good one."
            )
        kept = Kept()
        server = create_server(
            create_site(database, access, root, parse_webhook(webhook) if webhook else None, kept),
            sockets=[listener],
            threads=THREADS,
            # It takes the prefix off a path, unless the proxy already has.
            url_prefix=root.rstrip("/"),
            # They never let anybody in, but they give a proxy away.
            clear_untrusted_proxy_headers=False,
        )
        assert isinstance(server, BaseWSGIServer)
        server.channel_class = LimitedChannel
        # A browser asks for all of a page's scripts at once, and waitress would warn of each that waits.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        lines = [f"The dashboard is at {_origin(address, port)}{root}"]
        if token is None:
            stack.enter_context(registered(address, port, access.token))
            lines.append(f"Log in with {_origin(_to_visit(address), port)}{root}login?token={access.token}")
        print("\n".join(lines), flush=True)
        if access.private and private is None:
            log.info("Others can reach this server, so reading needs the token too. --public opens it.")
        collect_garbage_seldom()
        threading.Thread(target=prepare_pages, args=(database, kept), daemon=True).start()
        server.run()


def access_at(
    host: str, address: str, prefix: str | None, names: Collection[str], token: str, private: bool | None
) -> Access:
    """Who may read a server that was given `host` and listens on `address`, and by which names."""
    on_loopback = ipaddress.ip_address(address).is_loopback
    if private is None and (not on_loopback or prefix is not None or names):
        private = True
    own_names = {"localhost", "127.0.0.1", "::1", host.lower(), address}
    return Access(token, private, frozenset({*names, *own_names}) if on_loopback or names else None)


def _origin(address: str, port: int) -> str:
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def _to_visit(address: str) -> str:
    """Browsers refuse the addresses that mean all of a machine's."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)


def _checked_prefix(prefix: str) -> str:
    """With a slash at each end."""
    segments = [segment for segment in prefix.split("/") if segment]
    if not all(re.fullmatch(r"[\w~.-]+", segment, re.ASCII) and segment.strip(".") for segment in segments):
        raise InputError(f"--prefix is a path such as /perf, of letters, digits and ._~-, not {prefix!r}.")
    return "/".join(["", *segments, ""])


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+|\[[0-9a-fA-F:]+\]", name, re.ASCII):
        raise InputError(f"--allow-host is a name such as perf.example.com, with no port, not {name!r}.")
    return name.strip("[]").lower()


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"--port must be from 0 to 65535, not {port}.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (socket.gaierror, UnicodeError) as error:
        raise InputError(f"--host {host!r} is neither an address nor a known name: {error}") from error
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        raise JobError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. "
            "Choose another --port (0 picks a free one) or --host."
        ) from error
