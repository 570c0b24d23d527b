"""The GitHub Actions event that started this job."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fusewatch.db.errors import InputError

ACCEPT_LABEL = "fusewatch-accept"
# GitHub sends no payload over 25 MB.
MAX_EVENT_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Event:
    name: str | None
    payload: dict[str, Any]

    def at(self, *keys: str) -> Any:
        """The value under these keys, or None."""
        value: Any = self.payload
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def accepts_its_head(self) -> bool:
        """Whether the label came with this event. One that is just still there was for an earlier commit."""
        if self.at("action") == "labeled":
            return bool(self.at("label", "name") == ACCEPT_LABEL)
        labels = self.at("pull_request", "labels") or []
        return self.at("action") == "opened" and any(label.get("name") == ACCEPT_LABEL for label in labels)


def current_event() -> Event:
    """Outside GitHub Actions it has no name and is empty."""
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
