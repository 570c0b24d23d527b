"""Calls a model again and again on one input, to catch a fault that shows only now and then."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import numpy as np

from .tensors import Tensors

# Calls that differ at all may differ by far once in a while, so they go on for this many times as long.
LONGER_IF_VARIED = 10


def furthest_call(call: Callable[[], Tensors], expected: Tensors, seconds: float, calls: int) -> Tensors:
    """The outputs that lie furthest from `expected`.

    It stops after `calls` calls or `seconds`, whichever comes first, but not before the second call.
    """
    start, factor = time.perf_counter(), 1
    furthest: Tensors = {}
    distances: list[float] = []
    while len(distances) < 2 or (
        len(distances) < factor * calls and time.perf_counter() - start < factor * seconds
    ):
        outputs = call()
        distance = _distance(outputs, expected)
        if distance > max(distances, default=-1):
            # A back end may reuse its buffers.
            furthest = {name: tensor.copy() for name, tensor in outputs.items()}
        distances.append(distance)
        factor = factor if distance == distances[0] else LONGER_IF_VARIED
    return furthest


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
