"""The GitHub Actions job: the event that started it, and the summary on its page."""

import json
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fusewatch.db.errors import InputError

log = logging.getLogger(__name__)

ACCEPT_LABEL = "fusewatch-accept"
# GitHub sends no payload over 25 MB.
MAX_EVENT_BYTES = 32 * 2**20

# GitHub drops a step's whole summary if it is larger.
MAX_SUMMARY_BYTES = 2**20
MIN_USEFUL_BYTES = 2**14


@dataclass(frozen=True)
class Event:
    name: str | None
    payload: dict[str, Any]

    def at(self, *keys: str) -> Any:
        """Returns the value under these keys, or None."""
        value: Any = self.payload
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def accepts_its_head(self) -> bool:
        """Whether the accepting label came with this event, and is not left from an earlier commit."""
        if self.at("action") == "labeled":
            return bool(self.at("label", "name") == ACCEPT_LABEL)
        labels = self.at("pull_request", "labels") or []
        return self.at("action") == "opened" and any(label.get("name") == ACCEPT_LABEL for label in labels)


def current_event() -> Event:
    """Reads the job's event. Outside GitHub Actions it has no name and is empty."""
    name, path = os.environ.get("GITHUB_EVENT_NAME"), os.environ.get("GITHUB_EVENT_PATH")
    if not path:
        return Event(name, {})
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_EVENT_BYTES + 1)
        if len(content) > MAX_EVENT_BYTES:
            raise InputError(f"GITHUB_EVENT_PATH is larger than the limit of {MAX_EVENT_BYTES >> 20} MiB.")
        return Event(name, json.loads(content))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"GITHUB_EVENT_PATH names no JSON file: {error}") from error


def write_step_summary(render: Callable[[int], str]) -> None:
    """Adds `render(bytes left)` to the summary. It never fails a job, and does nothing outside one."""
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    if not name:
        return
    try:
        with Path(name).open("ab") as summary:
            gap = b"\n\n" if summary.tell() else b""
            room = MAX_SUMMARY_BYTES - summary.tell() - len(gap)
            if room < MIN_USEFUL_BYTES:
                log.warning("The step summary is full, so the result was not added to it.")
                return
            summary.write(gap + render(room).encode())
    except OSError as error:
        log.warning("The step summary cannot be written: %s", error)
