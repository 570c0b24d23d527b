"""Seeded, plausible values for one input."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewatch.db.errors import InputError
from fusewatch.runner.prepare.roles import Role

_WORDS = ("the", "quick", "model", "runs", "on", "every", "core", "today")
# The first pattern that is found in an input's name gives all its elements.
_CONSTANTS = {
    # In torch, true means "ignore this place".
    r"padding_mask|token_type|segment_?id|use_cache|^sid$": 0,
    r"mask(?!ed)|^(speed|scales?|temperature)$|_scale$": 1,
    r"^(sr|sampl(e|ing)_rate)$": 16_000,
}


def within(
    name: str, low: float, high: float, dtype: np.dtype[Any], shape: list[int], random: np.random.Generator
) -> NDArray[Any]:
    try:
        if dtype.kind != "f":
            return random.integers(math.ceil(low), math.floor(high), shape, dtype, endpoint=True)
        if max(-low, high) > float(np.finfo(dtype).max):
            raise OverflowError
        return random.uniform(low, high, shape)
    except (ValueError, TypeError, OverflowError) as error:
        kind = "text" if dtype.kind == "U" else dtype
        raise InputError(
            f"Input {name!r} is {kind}, which the range [{low:g}, {high:g}] does not suit."
        ) from error


def plausible(
    name: str, dtype: np.dtype[Any], shape: list[int], length: int, role: Role, random: np.random.Generator
) -> NDArray[Any]:
    """`length` is that of the sequences in the model's other inputs."""
    if role.categories and isinstance(role.categories[0], str) == (dtype.kind == "U"):
        return np.asarray(random.choice(role.categories, shape))
    if dtype.kind == "U":
        return np.asarray(random.choice(_WORDS, shape))
    for pattern, constant in _CONSTANTS.items():
        if re.search(pattern, name.lower()):
            return np.broadcast_to(constant, shape)
    if dtype.kind == "b":
        return random.integers(2, size=shape, dtype=bool)
    # Keras takes token ids as floats, and casts them.
    if dtype.kind in "iu" or role.is_index:
        return _whole_numbers(name, dtype, shape, length, role, random)
    return random.standard_normal(shape, dtype=np.float32)


def map_keys(dtype: np.dtype[Any], role: Role) -> list[str | int]:
    return role.categories or [*(_WORDS if dtype.kind == "U" else range(len(_WORDS)))]


def _whole_numbers(
    name: str, dtype: np.dtype[Any], shape: list[int], length: int, role: Role, random: np.random.Generator
) -> NDArray[Any]:
    if "position" in name.lower() and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (role.table_rows or shape[-1] or 1), shape)
    if re.search(r"len(gth)?s?$", name.lower()):
        return np.broadcast_to(length, shape)
    if role.table_rows:
        exact = 2 ** np.finfo(dtype).nmant if dtype.kind == "f" else np.iinfo(dtype).max + 1
        return random.integers(min(role.table_rows, exact), size=shape)
    if role.shapes_op:
        raise InputError(
            f"Input {name!r} gives {role.shapes_op} a shape, axis or count, so it cannot be made up. "
            f'Set `values = {{ "{name}" = ... }}` for this model.'
        )
    if role.is_index:
        return np.zeros(shape, dtype)
    if dtype.itemsize == 1:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    # Small, and never zero, in case it is a divisor.
    return random.integers(1, 10, shape, dtype)
