"""Finds the function or class that a variant names."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from . import shipped


def move_to(home: str) -> Path:
    """Relative paths start from the side's own copy of the repository. Installed modules come first."""
    os.chdir(home)
    sys.path.append(home)
    return Path(home)


def load(name: str, known: dict[str, str]) -> Any:
    """`name` is a key of `known`, MODULE:NAME or FILE.py:NAME."""
    where, _, attribute = known.get(name, name).rpartition(":")
    if name in known:
        module = importlib.import_module(where, shipped.__name__)
    else:
        module = _import_file(Path(where)) if where.endswith(".py") else importlib.import_module(where)
    if not hasattr(module, attribute):
        raise LookupError(f"{Path(where).name} has no {attribute}")
    return getattr(module, attribute)


def _import_file(path: Path) -> ModuleType:
    name = f"fusewatch_variant_{path.stem}"
    if name not in sys.modules:
        # As for a script, the files beside it can be imported.
        sys.path.insert(0, str(path.parent))
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]
