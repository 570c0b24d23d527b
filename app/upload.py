"""Sends a run to a server, with the related runs without which it would be read differently."""

import gzip
import time
from collections.abc import Callable, Collection
from contextlib import suppress

import httpx
from pydantic import ValidationError

from fusewatch.app.http import RetryPolicy, TransientError, quoted, web_url
from fusewatch.app.server.protocol import Receipt, Refusal, configured_token, find_local_server
from fusewatch.app.tables.text import count
from fusewatch.db import Database
from fusewatch.db.document import Run
from fusewatch.db.errors import InputError, JobError

# The server answers once it has updated the alerts, and other uploads may be ahead.
TIMEOUT = httpx.Timeout(300, connect=10)
MAX_ATTEMPTS = 4
MAX_WAIT_S = 60
MAX_QUOTED_CHARS = 500
MAX_REPLY_BYTES = 4 << 20

# Of each kind of run, how many of the latest are searched.
SEARCHED = 10_000


class ConflictError(JobError):
    """The server holds another run under this id, so sending it again would not help."""


class Server:
    def __init__(self, address: str, sleep: Callable[[float], None] = time.sleep) -> None:
        self._url = _upload_url(address)
        self._configured_token = self._token = configured_token()
        self._retries = RetryPolicy(MAX_ATTEMPTS, sleep, MAX_WAIT_S)

    def upload(self, run: Run, more: bool = False) -> Receipt:
        """Sends the run. Sending it again adds nothing, so a request that may have landed is repeated too.

        With `more`, the server leaves the search for alerts to a later upload.
        """
        body = gzip.compress(run.model_dump_json().encode(), compresslevel=6)
        return self._retries.call(lambda: self._upload_once(body, more), "The upload failed")

    def _upload_once(self, body: bytes, more: bool) -> Receipt:
        try:
            reply, content = self._post(body, more)
        except httpx.HTTPError as error:
            cause = self._quoted(str(error) or type(error).__name__)
            raise TransientError(f"the server gave no reply ({cause}).") from None
        if reply.is_success:
            return _receipt(reply, content)
        cause = self._refusal(reply, content)
        if reply.status_code in (408, 429) or reply.is_server_error:
            raise TransientError(cause, reply)
        raise ConflictError(cause) if reply.status_code == 409 else JobError(cause)

    def _post(self, body: bytes, more: bool) -> tuple[httpx.Response, bytes]:
        # For each attempt, since the server may have been restarted, or another taken its port.
        url, self._token = find_local_server(self._url) or (self._url, self._configured_token)
        host = self._url.netloc.decode()
        headers = {"Host": host, "Content-Type": "application/json", "Content-Encoding": "gzip"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        # The environment's proxy could read the token in a plain request, but only tunnels an encrypted one.
        encrypted = self._url.scheme == "https"
        with httpx.stream(
            "POST",
            url,
            params={"more": "true"} if more else None,
            content=body,
            headers=headers,
            timeout=TIMEOUT,
            trust_env=encrypted,
        ) as reply:
            content = bytearray()
            for piece in reply.iter_bytes():
                content += piece
                if len(content) > MAX_REPLY_BYTES:
                    raise JobError(f"the reply is larger than the limit of {MAX_REPLY_BYTES >> 20} MiB.")
        return reply, bytes(content)

    def _refusal(self, reply: httpx.Response, content: bytes) -> str:
        answered = f"the server answered {reply.status_code}"
        if reply.has_redirect_location:
            target = self._quoted(reply.headers["location"])
            return f"{answered}, a redirect to {target}, which the token does not follow."
        if reply.status_code in (404, 405):
            return f"{answered}, so it takes no uploads there. Give the dashboard's address, with its prefix."
        try:
            return f"{answered}: {self._quoted(Refusal.model_validate_json(content).error)}"
        except ValidationError:
            return f"{answered}."

    def _quoted(self, text: str) -> str:
        return quoted(text, self._token, MAX_QUOTED_CHARS)


def _receipt(reply: httpx.Response, content: bytes) -> Receipt:
    try:
        receipt = Receipt.model_validate_json(content)
    except ValidationError:
        raise JobError(f"what answered {reply.status_code} there is no Fusewatch server.") from None
    if receipt.differing_rows:
        raise ConflictError(
            f"the server left out {count(receipt.differing_rows, 'row')} that it holds another result for."
        )
    return receipt


def _upload_url(address: str) -> httpx.URL:
    if (url := web_url(address)) and not (url.userinfo or url.query or url.fragment):
        # A path that was escaped may hold what httpx refuses in a plain one.
        with suppress(httpx.InvalidURL):
            return url.copy_with(path=f"{url.path.rstrip('/')}/api/v1/runs")
    # It is not repeated, since it may hold a password.
    raise InputError(
        "--upload takes the dashboard's http:// or https:// address, with no login or query in it. "
        "The token goes in FUSEWATCH_TOKEN."
    )


def upload_imported(database: Database, run_ids: Collection[str], address: str) -> str:
    """Sends the runs of an import, stored before or not, and says what the server made of them."""
    server, rows = Server(address), 0
    alerts: set[str] = set()
    with database.reading_history() as reader:
        dated = sorted(map(reader.find, run_ids), key=lambda run: (run.at, run.id))
    for sent, run in enumerate(dated):
        try:
            # Half of a history would raise alerts that the rest withdraws.
            receipt = server.upload(database.run(run.document.run), more=run is not dated[-1])
        except JobError as error:
            raise JobError(
                f"The upload stopped after {sent:,} of {count(len(dated), 'run')}: {error}\n"
                "All of them are stored here, and the same command sends what the server lacks."
            ) from None
        rows += receipt.new_rows
        alerts |= set(receipt.new_alerts)
    raised = f" The server raised {count(len(alerts), 'new alert')}." if alerts else ""
    return f"Uploaded {count(len(dated), 'run')}: {count(rows, 'new row')}.{raised}"


def related_runs(database: Database, run: Run) -> list[str]:
    """Returns the ids of a nightly's confirmations and moves of the yardstick, oldest first.

    They are sent ahead of the nightly, which is judged as soon as it arrives.
    """
    if run.kind != "nightly":
        return []
    confirmations = [
        each for each in database.latest_of_kind("confirm", SEARCHED) if each.confirms == run.run
    ]
    return [each.run for each in reversed(confirmations + _yardstick_moves(database, run))]


def _yardstick_moves(database: Database, night: Run) -> list[Run]:
    """Returns the moves since the last night that finished, as an interrupted one has sent nothing."""
    moves = [
        each
        for each in database.latest_of_kind("yardstick", SEARCHED)
        if (each.zoo, each.filter) == (night.zoo, night.filter)
    ]
    if not moves or night.started_at is None:
        return moves
    earlier_nights = (
        each.started_at
        for each in database.latest_of_kind("nightly", SEARCHED)
        if (each.zoo, each.filter) == (night.zoo, night.filter)
        and each.state == "finished"
        and each.started_at
        if each.started_at < night.started_at
    )
    since = max(earlier_nights, default=None)
    return [move for move in moves if not (since and move.started_at and move.started_at < since)]
