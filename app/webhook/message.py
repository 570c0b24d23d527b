"""A group of alerts as a Slack message."""

import html

from fusewatch.app.tables.alerts import commit_range, sentence
from fusewatch.app.tables.text import clipped, count
from fusewatch.runner.history.groups import Group, worst_first

# What Slack advises for `text`.
MAX_CHARS = 4000
# Escaping can make a line five times as long.
MAX_LINE_CHARS = 250


def message_for(group: Group) -> dict[str, object]:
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
    """Slack reads &, < and > as markup. A service that imitates it may take a bare @name for a mention."""
    return html.escape(clipped(line, MAX_LINE_CHARS), quote=False).replace("@", "@\u200b")
