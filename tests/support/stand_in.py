"""A server on loopback that keeps its requests and fails on demand. A forge's stand-in gives it routes."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@dataclass
class Fault:
    """Answers in place of the next `times` requests that match. A status of None is silence."""

    request: str
    status: int | None
    headers: dict = field(default_factory=dict)
    message: str = "Server Error"
    times: int = 1
    after_write: bool = False


class StandIn:
    """`route(method, url, headers, body)` returns a status, a document or bytes, and maybe headers."""

    usual_headers = {}

    def __init__(self):
        self.requests, self.faults = [], []
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.origin = self.link_origin = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def fail(self, *arguments, **how):
        self.faults.append(Fault(*arguments, **how))

    @property
    def writes(self):
        return [line for line in self.requests if not re.match("GET |POST /api/graphql", line)]

    def serve(self, method, target, headers, body):
        """Status, document and headers, or None for no reply."""
        self.requests.append(line := f"{method} {target}")
        fault = next((each for each in self.faults if each.times and re.match(each.request, line)), None)
        if fault is None or fault.after_write:
            reply = (*self.route(method, urlsplit(target), headers, body), {})[:3]
        if fault is None:
            return reply
        fault.times -= 1
        if fault.status is None:
            self._closing.wait()
            return None
        return fault.status, {"message": fault.message}, fault.headers


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        stand_in, body = self.server.stand_in, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not body or self.headers["Content-Type"] == "application/json":
            body = json.loads(body or "{}")
        if (reply := stand_in.serve(self.command, self.path, self.headers, body)) is None:
            return
        status, content, headers = reply
        if not isinstance(content, bytes):
            content = b"" if content is None else json.dumps(content).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json"} | stand_in.usual_headers
        for name, value in (usual | headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _answer

    def log_message(self, *_):
        """Requests are kept in `requests` instead."""
