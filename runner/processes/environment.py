"""The environment that children get. This is hygiene and no sandbox: a build is code that the user chose."""

import os
import re

from fusewatch.runner.processes.cache_root import cache_root

_SECRET_NAME = re.compile(
    r"""
    (^|[_-]) (TOKEN|SECRET|PASS|PASSWD|PASSWORD|PASSPHRASE|KEY|APIKEY|PAT|JWT|CREDENTIAL|AUTH|AUTHORIZATION
              |COOKIE|WEBHOOK|DSN|(DATABASE|DB)_UR[IL]|CONNECTION_STRING) S? ([_-]|$)
    | (TOKEN|SECRET|PASSWORD|_PWD)$
    | ^(FUSEWATCH|DATABASE|DB|POSTGRES|GIT_CONFIG)_ | ^PG[A-Z]+$
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Whatever the name: a URL with a login, a database address, or a token of GitHub or Hugging Face.
_SECRET_VALUE = re.compile(
    r"://[^/\s]*@|^(postgres(ql)?|sqlite)(\+\w+)?://|\bpassword=|\b(gh[pousr]|github_pat|hf)_[A-Za-z0-9]{20}"
)


def without_secrets() -> dict[str, str]:
    """Our environment less tokens, passwords and database addresses."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not _SECRET_NAME.search(name) and not _SECRET_VALUE.search(value)
    }
    return kept | {
        # Absolute, since a child may work in another folder.
        "FUSEWATCH_CACHE": str(cache_root()),
        # Users' models are private, and the runtime's Linux wheel reports home unless told not to.
        "ORT_DISABLE_TELEMETRY": "1",
    }
