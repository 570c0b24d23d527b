"""Named tensors on disk, without pickles, as they pass between processes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

Tensors = dict[str, "np.ndarray[Any, Any]"]

# For a case's inputs together, and again for its outputs, which the main process holds in memory.
MAX_TENSOR_BYTES = 8 << 30


def save_tensors(path: str | Path, values: Mapping[str, Any]) -> None:
    flat = flattened(values)
    if sum(tensor.nbytes for tensor in flat.values()) > MAX_TENSOR_BYTES:
        raise ValueError(f"the tensors to compare pass the limit of {MAX_TENSOR_BYTES >> 30} GiB")
    # Names are data: as keywords they could collide with those of savez.
    np.savez(path, *flat.values(), names=np.array(list(flat), dtype=str))


def load_tensors(path: str | Path) -> Tensors:
    with np.load(path, allow_pickle=False) as archive:
        return {str(name): archive[f"arr_{index}"] for index, name in enumerate(archive["names"])}


def digest_of_tensors(tensors: Tensors) -> str:
    # Imported here, as OpenSSL would add to every worker's time and memory.
    import hashlib

    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(repr((name, tensor.shape, tensor.dtype)).encode())
        digest.update(np.ascontiguousarray(tensor).ravel().view(np.uint8).data)
    return digest.hexdigest()


def flattened(values: Mapping[str, Any]) -> Tensors:
    """Flattens a sequence into NAME[0], NAME[1] and so on, and a map into NAME.keys and NAME.values."""
    return dict(pair for name, value in values.items() for pair in _flatten(name, value))


def item_names(sequence: str, tensors: Tensors) -> list[str]:
    names = (f"{sequence}[{index}]" for index in itertools.count())
    return list(itertools.takewhile(tensors.__contains__, names))


def unflattened(tensors: Tensors, types: Mapping[str, str]) -> dict[str, Any]:
    """Puts together the sequences and maps among `types`, which are spelled as in "seq(tensor(float))"."""
    values: dict[str, Any] = dict(tensors)
    for name, kind in types.items():
        if "seq(" in kind:
            values[name] = [values.pop(item) for item in item_names(name, tensors)]
        elif "map(" in kind:
            values[name] = dict(zip(*(values.pop(f"{name}.{part}").tolist() for part in ("keys", "values"))))
    return values


def _flatten(name: str, value: Any) -> Iterator[tuple[str, np.ndarray[Any, Any]]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten(f"{name}[{index}]", item)
    elif isinstance(value, dict):
        yield f"{name}.keys", np.array(list(value))
        yield f"{name}.values", np.array(list(value.values()))
    elif value is not None:
        array = np.asarray(value)
        yield name, array.astype(str) if array.dtype == object else array
