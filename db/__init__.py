"""Stores runs, in SQLite or PostgreSQL."""

import importlib
from typing import TYPE_CHECKING

from fusewatch.db.errors import InputError, JobError

if TYPE_CHECKING:
    from fusewatch.db.database import Database
    from fusewatch.db.document import Comparison, Run

__all__ = ["Comparison", "Database", "InputError", "JobError", "Run"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        # Every layer imports this package for its errors, and should not wait for pydantic or SQLAlchemy.
        if name in __all__:
            home = "database" if name == "Database" else "document"
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
