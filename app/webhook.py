"""Announces each group of alerts once, to a Slack-compatible webhook.

Whoever knows the webhook's URL can post there, so no message here repeats any of it.
"""

import html
import logging
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import httpx

from fusewatch.app.http import RetryPolicy, TransientError, web_url
from fusewatch.app.tables.alerts import commit_range, sentence
from fusewatch.app.tables.text import clipped, count
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.history.groups import Group, groups_of, worst_first

if TYPE_CHECKING:
    from fusewatch.db import Database

log = logging.getLogger(__name__)

# What Slack advises for `text`.
MAX_CHARS = 4000
# Escaping can make a line five times as long.
MAX_LINE_CHARS = 250

TIMEOUT_S = 10.0
MAX_ATTEMPTS = 3
MAX_WAIT_S = 60
# Slack names a fault in one word, such as channel_is_archived. Other replies may quote the URL.
_FAULT = re.compile(r"[a-z]{2,20}(_[a-z]{2,20}){1,5}")

# Slack takes one message a second.
PAUSE_S = 1.0
# Years of imported history should not flood a channel.
MAX_MESSAGES = 20


def parse_webhook(address: str) -> httpx.URL:
    if url := web_url(address):
        return url
    raise InputError("The webhook (--webhook or FUSEWATCH_WEBHOOK) must be an http:// or https:// URL.")


def announce(database: "Database", url: httpx.URL, sleep: Callable[[float], None] = time.sleep) -> None:
    """Posts the groups that are due, newest first. A failure is only a warning, and leaves them due."""
    retries = RetryPolicy(MAX_ATTEMPTS, sleep, MAX_WAIT_S)
    due = [group for group in groups_of(database.alerts()) if _is_due(group)]
    for index, group in enumerate(due[:MAX_MESSAGES]):
        if index:
            sleep(PAUSE_S)
        with database.writing_alerts() as writer:
            if not writer.claim_announcement(group.id):
                continue
        sent = False
        try:
            retries.call(partial(_post, url, _message_for(group)), "The webhook failed")
            sent = True
        except JobError as error:
            log.warning("The webhook failed: %s The alerts are stored, and are announced next time.", error)
            return
        finally:
            with database.writing_alerts() as writer:
                writer.end_announcement(group.id, sent)
    if len(due) > MAX_MESSAGES:
        log.info("Older groups left to announce next time: %d.", len(due) - MAX_MESSAGES)


def _is_due(group: Group) -> bool:
    is_open = any(alert.state == "open" for alert in group.alerts)
    return is_open and not any(alert.announced_at for alert in group.alerts)


def _post(url: httpx.URL, message: Mapping[str, object]) -> None:
    try:
        reply = httpx.post(url, json=message, timeout=TIMEOUT_S)
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise TransientError(f"it cannot be reached ({type(error).__name__}).") from None
    except httpx.HTTPError as error:
        # The message may have landed, so it is not repeated at once.
        raise JobError(f"it gave no reply ({type(error).__name__}).") from None
    if reply.is_success:
        return
    fault = f" ({reply.text})" if _FAULT.fullmatch(reply.text) and reply.text not in str(url) else ""
    cause = f"it answered {reply.status_code}{fault}."
    if reply.status_code == 429 or reply.is_server_error:
        raise TransientError(cause, reply)
    raise JobError(cause)


def _message_for(group: Group) -> dict[str, object]:
    alerts = worst_first(alert for alert in group.alerts if alert.state == "open")
    lines = [_escaped(f"Fusewatch: {count(len(alerts), 'new alert')}, {commit_range(group)}")]
    ending = _escaped(f"Acknowledge with: fusewatch alerts ack {group.id}")
    room = MAX_CHARS - len(f"{lines[0]}\nand {len(alerts):,} more\n{ending}")
    for shown, alert in enumerate(alerts):
        line = _escaped(f"• {sentence(alert)}")
        room -= len(line) + 1
        if room < 0:
            lines.append(f"and {len(alerts) - shown:,} more")
            break
        lines.append(line)
    return {
        "text": "\n".join([*lines, ending]),
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _escaped(line: str) -> str:
    """Escapes Slack's markup, and @name, which a service that imitates Slack may take for a mention."""
    return html.escape(clipped(line, MAX_LINE_CHARS), quote=False).replace("@", "@\u200b")
