"""The site in this process, and `fusewatch serve` in one of its own."""

import os
import re
import subprocess
from contextlib import contextmanager

from werkzeug.test import Client

from fusewatch.app.server.access import Access
from fusewatch.app.server.serving import create_site
from support.commands import FUSEWATCH

TOKEN = "synthetic=token-for-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def site(database, prefix="/", **access):
    """Its client is logged in, unless a `token` is given."""
    client = Client(create_site(database, Access(**{"token": TOKEN} | access), prefix))
    if "token" not in access:
        client.get("/login", query_string={"token": TOKEN})
    return client


def upload(client, run, headers=None):
    body = run.model_dump_json()
    return client.post("/api/v1/runs", data=body, content_type="application/json", headers=headers)


@contextmanager
def server_process(database_path, *options, token=""):
    command = [FUSEWATCH, "serve", "--port", "0", "--db", str(database_path), *options]
    environment = os.environ | {"FUSEWATCH_TOKEN": token, "FUSEWATCH_WEBHOOK": "", "no_proxy": "127.0.0.1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield server
        finally:
            server.terminate()


def printed_address(server):
    """From the next line that it prints, without a last slash."""
    printed = re.search(r"(http://\S+?)/?$", server.stdout.readline())
    assert printed, "the server printed no address"
    return printed[1]


@contextmanager
def served(database_path, *options, token=""):
    with server_process(database_path, *options, token=token) as server:
        yield printed_address(server)
