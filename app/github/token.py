"""The forge's token, which is kept out of whatever is posted or logged."""

import os

from fusewatch.runner.processes.redaction import redacted


def current_token() -> str:
    return os.environ.get("GITHUB_TOKEN", "").strip()


def without_token(text: str) -> str:
    # Not every variable with a secret's name: a CACHE_KEY may equal a commit or a case in the result.
    return redacted(text, [current_token()])
