"""Calls a model again and again on one input, to catch a fault that shows only now and then."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import numpy as np

from .tensors import Tensors


def furthest_call(
    call: Callable[[], Tensors], expected: Tensors, seconds: float, calls: int
) -> tuple[Tensors, bool]:
    """The outputs that lie furthest from `expected`, and whether the calls differed from each other.

    It stops after `calls` calls or `seconds`, whichever comes first, but not before the second call.
    """
    deadline = time.perf_counter() + seconds
    furthest: Tensors = {}
    distances: list[float] = []
    while len(distances) < 2 or (len(distances) < calls and time.perf_counter() < deadline):
        outputs = call()
        distance = _distance(outputs, expected)
        if distance > max(distances, default=-1):
            # A back end may reuse its buffers.
            furthest = {name: tensor.copy() for name, tensor in outputs.items()}
        distances.append(distance)
    return furthest, len(set(distances)) > 1


def _distance(outputs: Tensors, expected: Tensors) -> float:
    total = 0.0
    for name, wanted in expected.items():
        got = outputs.get(name)
        if got is None or got.shape != wanted.shape or got.dtype.kind != wanted.dtype.kind:
            return math.inf
        differs = got != wanted
        if wanted.dtype.kind != "f":
            total += float(np.count_nonzero(differs))
        elif (differs := differs & ~(np.isnan(got) & np.isnan(wanted))).any():
            ours, theirs = got[differs].astype(float), wanted[differs].astype(float)
            with np.errstate(all="ignore"):
                scale = np.abs(theirs) + np.abs(theirs).mean() + np.abs(ours)
                total += float(np.nan_to_num(np.abs(ours - theirs) / scale, nan=1).max())
    return total
