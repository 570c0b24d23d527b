"""The accuracy verdict of a row whose new side ran, and a changed model's loss. Pure functions."""

import math
from collections.abc import Collection
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fusewatch.db.document import Accuracy, Loss, OutputCheck
from fusewatch.runner.accuracy.tolerance import finite_or_none, pieces
from fusewatch.runner.worker.tensors import Tensors

# A side that was already out has got worse when its RMS error grows by more than this factor.
WORSE_FACTOR = 2


def judge_outputs(
    old: list[OutputCheck], new: list[OutputCheck], known_failure: str | None, new_nans: Collection[str]
) -> tuple[Accuracy, str | None]:
    """Returns the verdict on one check, and its message.

    `new_nans` are the outputs with NaN or infinity where neither the reference nor the old side has it.
    """
    before = {check.name: check for check in old if not check.passed and not check.unstable}
    out = [check for check in new if not check.passed]
    if not out:
        return ("fixed" if before else "passed"), None
    wrong = [check for check in out if not check.unstable]
    if any(check.name in new_nans for check in out) or any(
        _has_new_fault(check, before.get(check.name)) for check in wrong
    ):
        if known_failure is None:
            return "failed", None
        return "failed", "`known_failure` excuses wrong values, but no new NaN, shape, type or error."
    if known_failure is not None:
        return "known", known_failure
    if any(_is_worse(check, before.get(check.name)) for check in wrong):
        return "failed", None
    if wrong:
        return "known", "The old side is out alike."
    return "unstable", "The reference moves as far when its weights and inputs move by one rounding."


def _has_new_fault(new: OutputCheck, old: OutputCheck | None) -> bool:
    """Tells whether the new side has a fault, other than wrong values, that the old side lacks."""
    if new.fault == "values":
        return False
    if old is None or old.fault != new.fault:
        return True
    # The detail holds the shape or the type. NaNs are compared by place, and errors change their wording.
    return new.fault not in ("nan", "error") and new.detail != old.detail


def _is_worse(new: OutputCheck, old: OutputCheck | None) -> bool:
    if old is None:
        return True
    if new.fault == "error":
        return False
    return values_are_out(new) and _rms(new) > WORSE_FACTOR * _rms(old)


def values_are_out(check: OutputCheck) -> bool:
    """Beside another fault, such as a shape, the errors may be within their limits."""
    return check.fault == "values" or (check.element_error or 0) > 1 or _rms(check) > (check.rms_limit or 0)


def _rms(check: OutputCheck) -> float:
    return math.inf if check.rms_error is None else check.rms_error


def loss_of(outputs: Tensors, other: Tensors, against: Literal["source", "old"]) -> Loss | None:
    """Returns the loss of the output that moved most, among the numbers that have one shape in both."""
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
