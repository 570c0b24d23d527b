"""Where Fusewatch keeps files of its own."""

import os
from pathlib import Path

import platformdirs


def cache_root() -> Path:
    return Path(os.environ.get("FUSEWATCH_CACHE") or platformdirs.user_cache_dir("fusewatch")).resolve()
