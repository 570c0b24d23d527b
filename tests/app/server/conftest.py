import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fusewatch.db import Database
from support.serving import site


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "server.db") as database:
        yield database


@pytest.fixture
def client(database):
    return site(database)


class _Scripted(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, self.headers, body))
        status, headers, reply = self.server.replies.pop(0) if self.server.replies else (200, {}, "ok")
        if status is None:
            return
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def stand_in():
    """A server on loopback that gives the replies it was handed. A status of None hangs up."""
    with HTTPServer(("127.0.0.1", 0), _Scripted) as server:
        server.requests, server.replies = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()
