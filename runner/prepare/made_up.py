"""Seeded, plausible values for one input."""

import math
import re
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fusewatch.db.errors import InputError
from fusewatch.runner.prepare.dimensions import Dimensions
from fusewatch.runner.prepare.roles import Role

_WORDS = ("the", "quick", "model", "runs", "on", "every", "core", "today")
_IGNORING_MASK = "padding_mask"
_MASK = r"mask(?!ed)"
_KINDS = r"token_type|segment_?id|^sid$"
_FACTORS = r"^(speed|scales?|temperature)$|_scale$"
# The first pattern that is found in an input's name gives all its elements.
_CONSTANTS = {
    # In torch, true means "ignore this place".
    f"{_IGNORING_MASK}|{_KINDS}|use_cache": 0,
    f"{_MASK}|{_FACTORS}": 1,
    r"^(sr|sampl(e|ing)_rate)$": 16_000,
}
# Enough to pass the bounds of a Clip, and to bring the epsilon of a norm into play.
_SCALES = {"usual": 1, "large": 6, "small": 1 / 64}

Spread = Literal["usual", "large", "small", "positive"]


def is_mask(name: str) -> bool:
    return re.search(_MASK, name.lower()) is not None


def padding_value(mask: str) -> int:
    return int(_IGNORING_MASK in mask.lower())


def is_switch(name: str) -> bool:
    """Whether the input often stays at one default, such as token types that are all zero."""
    return re.search(f"{_KINDS}|position", name.lower()) is not None


def is_length(name: str) -> bool:
    return re.search(r"len(gth)?s?$", name.lower()) is not None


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
    name: str, dtype: np.dtype[Any], dimensions: Dimensions, role: Role, random: np.random.Generator
) -> NDArray[Any]:
    shape = dimensions.shapes[name]
    if name == "use_cache_branch":
        return np.broadcast_to(dimensions.past > 0, shape)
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
        return _whole_numbers(name, dtype, dimensions, role, random)
    return random.standard_normal(shape, dtype=np.float32)


def map_keys(dtype: np.dtype[Any], role: Role) -> list[str | int]:
    return role.categories or [*(_WORDS if dtype.kind == "U" else range(len(_WORDS)))]


def varied(
    name: str,
    usual: NDArray[Any],
    dtype: np.dtype[Any],
    role: Role,
    spread: Spread,
    random: np.random.Generator,
) -> NDArray[Any]:
    """Plausible values made less tame: switches leave their defaults, and numbers get the given spread."""
    lowered, shape = name.lower(), usual.shape
    if role.categories or role.shapes_op or dtype.kind in "Ub" or is_length(name):
        return usual
    if re.search(_KINDS, lowered):
        return random.integers(role.table_rows or 2, size=shape)
    if re.search(_FACTORS, lowered):
        return usual * random.uniform(0.75, 1.25, shape) if dtype.kind == "f" else usual
    if any(re.search(pattern, lowered) for pattern in _CONSTANTS):
        return usual
    if "position" in lowered and dtype.kind != "f":
        # Each row starts elsewhere, as in a batch that is padded on the left.
        starts = 3 + np.arange(len(usual)).reshape(-1, *[1] * (usual.ndim - 1)) if usual.ndim > 1 else 3
        return np.asarray((usual + starts) % (role.table_rows or np.iinfo(dtype).max))
    if role.is_index:
        return usual if role.table_rows else random.integers(2, size=shape)
    if dtype.kind == "f":
        return np.asarray(
            random.random(shape, np.float32) if spread == "positive" else usual * _SCALES[spread]
        )
    if dtype.itemsize == 1 or spread == "positive":
        return usual
    low, high = {"usual": (0, 10), "large": (-1000 * (dtype.kind == "i"), 1000), "small": (0, 2)}[spread]
    return random.integers(low, high, shape)


def _whole_numbers(
    name: str, dtype: np.dtype[Any], dimensions: Dimensions, role: Role, random: np.random.Generator
) -> NDArray[Any]:
    shape = dimensions.shapes[name]
    if "position" in name.lower() and shape:
        places = dimensions.past + np.arange(shape[-1])
        return np.broadcast_to(places % role.table_rows if role.table_rows else places, shape)
    if is_length(name):
        return np.broadcast_to(dimensions.length, shape)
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
