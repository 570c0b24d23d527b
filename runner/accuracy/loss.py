"""How far one model's outputs lie from those of another, as after converting it. Pure functions."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fusewatch.db.document import Loss
from fusewatch.runner.accuracy.magnitude import pieces
from fusewatch.runner.accuracy.tolerance import finite_or_none
from fusewatch.runner.worker.tensors import Tensors


def loss_of(outputs: Tensors, other: Tensors, against: Literal["source", "old"]) -> Loss | None:
    """That of the output that moved most, among the numbers that have one shape in both."""
    shared = [
        name
        for name, wanted in other.items()
        if name in outputs and outputs[name].shape == wanted.shape and wanted.size
        if {outputs[name].dtype.kind, wanted.dtype.kind} <= set("fiub")
    ]
    floats = [name for name in shared if other[name].dtype.kind == "f"]
    losses = [_loss(name, outputs[name].ravel(), other[name].ravel(), against) for name in floats or shared]
    return max(losses, key=size_of, default=None)


def size_of(loss: Loss) -> float:
    return math.inf if loss.relative_error is None else loss.relative_error


def _loss(name: str, got: NDArray[Any], wanted: NDArray[Any], against: Literal["source", "old"]) -> Loss:
    sums = np.zeros(4)
    with np.errstate(all="ignore"):
        for place in pieces(wanted.shape):
            known = np.isfinite(wanted[place])
            ours, theirs = got[place][known].astype(np.float64), wanted[place][known].astype(np.float64)
            sums += [ours @ theirs, ours @ ours, theirs @ theirs, np.square(ours - theirs).sum()]
        error = np.sqrt(sums[3] / sums[2]) if sums[3] else 0
        cosine = np.clip(sums[0] / np.sqrt(sums[1] * sums[2]), -1, 1)
    return Loss(
        against=against, output=name, relative_error=finite_or_none(error), cosine=finite_or_none(cosine)
    )
