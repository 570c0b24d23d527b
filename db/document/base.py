"""What every part of the document has in common."""

import hashlib
import json
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, FailFast

T = TypeVar("T")
_SORTED = json.JSONEncoder(sort_keys=True)

# A list that stops at its first fault. Collecting the faults of millions of items would take gigabytes.
Items = Annotated[list[T], FailFast()]


class Record(BaseModel):
    """Unknown keys are ignored, since later releases may add some. What is unknown is null, never NaN."""

    model_config = ConfigDict(
        allow_inf_nan=False, serialize_by_alias=True, validate_by_name=True, protected_namespaces=()
    )


def fingerprint(*parts: object) -> str:
    """A short, stable name for JSON-like values. Stored data depends on it, so it must never change."""
    return hashlib.sha256(_SORTED.encode(parts).encode()).hexdigest()[:16]
