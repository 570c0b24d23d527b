"""The environment that children get. This is hygiene and no sandbox: a build is code that the user chose."""

import os
import re

from fusewatch.runner.processes.cache_root import cache_root
from fusewatch.runner.processes.redaction import KNOWN_TOKEN, SECRET_NAME

_PRIVATE_NAME = re.compile(r"^(FUSEWATCH|DATABASE|DB|POSTGRES|GIT_CONFIG)_|^PG[A-Z]+$", re.IGNORECASE)
# Whatever the name: a URL with a login, or a database address.
_PRIVATE_VALUE = re.compile(r"://[^/\s]*@|^(postgres(ql)?|sqlite)(\+\w+)?://|\bpassword=")


def without_secrets() -> dict[str, str]:
    """Our environment less tokens, passwords and database addresses."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not (SECRET_NAME.search(name) or _PRIVATE_NAME.search(name))
        and not (KNOWN_TOKEN.search(value) or _PRIVATE_VALUE.search(value))
    }
    return kept | {
        # Absolute, since a child may work in another folder.
        "FUSEWATCH_CACHE": str(cache_root()),
        # Users' models are private, and the runtime's Linux wheel reports home unless told not to.
        "ORT_DISABLE_TELEMETRY": "1",
    }
