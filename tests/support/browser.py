"""A real dashboard process on loopback, and headless Chromium to visit it."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from support.serving import TOKEN, printed_address

SERVE = f"""
import sys
from fusewatch.app.server.serving import serve
from fusewatch.db import Database
serve(Database(sys.argv[1]), "127.0.0.1", 0, token={TOKEN!r})
"""
AXE = Path(__file__).parents[2] / "build/tools/node_modules/axe-core/axe.min.js"
# Without these Chromium calls home on its own account.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def dashboard(database_path):
    """Yields the address that the server printed, without its last slash."""
    command = [sys.executable, "-c", SERVE, str(database_path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield printed_address(server)
        finally:
            server.terminate()


@contextmanager
def file_server(folder):
    """Yields the address of the folder, which a plain file server shows under a prefix."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{folder.name}"
        finally:
            server.shutdown()


@contextmanager
def chromium():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.fail("Browser tests need Chromium: put it on PATH, or its path in CHROMIUM.")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=FLAGS) as browser,
    ):
        yield browser


@contextmanager
def visit(browser, address, path, width=1280, theme="light", logged_in=True, refusals=()):
    """Yields a page, and fails afterwards if it asked for another host, or logged an error.

    `refusals` are the statuses of requests that are meant to fail.
    """
    faults = []

    def refuse(route):
        faults.append(f"outside request: {route.request.url}")
        route.abort()

    with browser.new_context(viewport={"width": width, "height": 900}, color_scheme=theme) as context:
        context.route(lambda url: not f"{url}/".startswith(f"{address}/"), refuse)
        if logged_in:
            context.request.get(f"{address}/login", params={"token": TOKEN}, max_redirects=0)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.goto(address + path)
        page.wait_for_selector("h1")
        yield page
    expected = [f"status of {each}" if isinstance(each, int) else each for each in refusals]
    faults = [fault for fault in faults if not any(each in fault for each in expected)]
    assert not faults, faults


def accessibility_faults(page):
    """What axe-core rates serious or critical on the page as it is now."""
    if not AXE.exists():
        pytest.fail("This test needs axe-core: npm install --prefix build/tools --no-save axe-core@4")
    if not page.evaluate("'axe' in window"):
        # The page's content security policy would refuse it as a script element.
        page.evaluate(AXE.read_text())
    violations = page.evaluate("axe.run({resultTypes: ['violations']}).then((found) => found.violations)")
    return [
        f"{violation['id']}: {node['html'][:200]} {node['failureSummary']}"
        for violation in violations
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"][:3]
    ]
