"""Puts seeded values in place of a cut's trained weights and stored inputs, wherever the fault stays."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewatch.runner.reduce.cuts import Cut, holds_weights, rounded

# Beyond this many tensors, they are only tried all at once.
MAX_TRIED_ALONE = 24
SPREADS = ("alike", "normal", "positive", "small")


def seed_private_values(cut: Cut, attempt: Callable[[Cut], bool]) -> Cut:
    """Returns the last cut that `attempt` took, or else the given one."""

    def replaced(names: list[str], ways: Callable[[str, int], NDArray[Any]], count: int) -> None:
        nonlocal cut
        for group in _all_then_each(names):
            tries = (cut.with_leaves({name: ways(name, way) for name in group}) for way in range(count))
            if taken := next(filter(attempt, tries), None):
                cut = taken
                if group == names:
                    return

    # A single number may be a trained scale. Unless the fault needs all of it, two digits are left.
    numbers = [name for name in cut.leaves if name not in cut.private and _has_many_digits(cut.values[name])]
    replaced(
        numbers, lambda name, _: np.full_like(cut.values[name], rounded(cut.values[name].flat[:1])[0]), 1
    )
    replaced(
        private_leaves(cut),
        lambda name, way: _seeded(cut.values[name], SPREADS[way], cut.leaves.index(name)),
        len(SPREADS),
    )
    return cut


def private_leaves(cut: Cut) -> list[str]:
    return [name for name in cut.leaves if name in cut.private]


def what_is_private(cut: Cut) -> list[str]:
    """Describes what would still give the user's values away."""
    tensors = (
        f"{'a constant' if name in cut.constants else 'an input'} of {value.dtype}{list(value.shape)}"
        for name in private_leaves(cut)
        for value in [cut.values[name]]
    )
    return [
        *tensors,
        *(f"the attributes of {step.node.op_type}" for step in cut.steps if holds_weights(step.node)),
    ]


def _all_then_each(names: list[str]) -> Iterator[list[str]]:
    if names:
        yield names
    yield from ([name] for name in names if 1 < len(names) <= MAX_TRIED_ALONE)


def _has_many_digits(value: NDArray[Any]) -> bool:
    first = value.flat[:1]
    is_one_number = value.dtype.kind == "f" and value.size and (value == first[0]).all()
    return bool(is_one_number and np.isfinite(first[0]) and first != rounded(first))


def _seeded(real: NDArray[Any], spread: str, seed: int) -> NDArray[Any]:
    """Of the real values, these keep at most their sign and their order of magnitude."""
    random = np.random.default_rng(seed)
    if real.dtype.kind in "UO":
        return np.asarray(random.choice(["red", "green", "blue"], real.shape))
    if real.dtype.kind == "b":
        return np.asarray(random.random(real.shape) < (1 if spread == "positive" else 0.5))
    numbers = np.nan_to_num(real.astype(np.float64), posinf=0, neginf=0)
    is_signed = spread != "positive" and (spread == "normal" or bool((numbers < 0).any()))
    if "int" in real.dtype.name:
        # A power of two below the largest, so that an index stays inside its table.
        limit = (
            2 ** int(math.log2(max(np.abs(numbers).max(initial=0), 2)))
            if spread in ("alike", "positive")
            else 2
        )
        low = -limit if (numbers < 0).any() and is_signed else int(spread == "positive")
        return np.asarray(random.integers(low, limit, real.shape)).astype(real.dtype)
    magnitude = float(np.abs(numbers).mean()) if numbers.size else 0
    scale = {"alike": 10 ** round(math.log10(magnitude or 1)), "small": 0.02}.get(spread, 1)
    drawn = random.standard_normal(real.shape)
    return np.asarray(scale * (drawn if is_signed else np.abs(drawn))).astype(real.dtype)
