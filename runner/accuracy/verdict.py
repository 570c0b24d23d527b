"""The accuracy verdict of a row whose new side ran. Pure functions."""

import functools
import math
from collections.abc import Callable, Collection

from fusewatch.db.document import Accuracy, OutputCheck

# A side that was already out has got worse when its RMS error grows by more than this factor.
WORSE_FACTOR = 2


def judge_outputs(
    old: list[OutputCheck],
    new: list[OutputCheck],
    known_failure: str | None,
    unstable_outputs: Callable[[list[OutputCheck]], Collection[str]],
    new_nans: Collection[str],
) -> tuple[Accuracy, str | None]:
    """Returns the verdict and its message. `unstable_outputs` is costly, and asked only when it matters.

    `new_nans` are the outputs with NaN or infinity where neither the reference nor the old side has it.
    """
    before = {check.name: check for check in old if not check.passed}
    out = [check for check in new if not check.passed]
    if not out:
        return ("fixed" if before else "passed"), None
    unstable = functools.cache(lambda: unstable_outputs(out))
    faults = [check for check in out if _has_new_fault(check, before.get(check.name))]
    if any(check.name in new_nans for check in out) or any(
        check.fault != "shape" or check.name not in unstable() for check in faults
    ):
        if known_failure is None:
            return "failed", None
        return "failed", "`known_failure` excuses wrong values, but no new NaN, shape or type."
    if known_failure is not None:
        return "known", known_failure
    if any(_is_worse(check, before.get(check.name)) for check in out if check.name not in unstable()):
        return "failed", None
    if any(check.name in unstable() for check in out):
        return "unstable", "The reference is out too, when run again or when its inputs move by one ulp."
    return "known", "The old side is out alike."


def unstable_among(out: list[OutputCheck], reruns: list[OutputCheck]) -> set[str]:
    """`reruns` hold the reference to itself. Only a shape that moves there excuses another shape."""
    moved = {check.name for check in reruns if not check.passed}
    reshaped = {check.name for check in reruns if check.fault == "shape"}
    return {check.name for check in out if check.name in (reshaped if check.fault == "shape" else moved)}


def _has_new_fault(new: OutputCheck, old: OutputCheck | None) -> bool:
    """One that wrong values do not explain."""
    if new.fault == "values":
        return False
    if old is None or old.fault != new.fault:
        return True
    # The detail holds the shape or the type. NaNs are compared by place, not by their number.
    return new.fault != "nan" and new.detail != old.detail


def _is_worse(new: OutputCheck, old: OutputCheck | None) -> bool:
    if old is None:
        return True
    # Beside a fault that both sides have, errors within the limits are no news.
    values_are_out = new.fault == "values" or (new.element_error or 0) > 1 or _rms(new) > (new.rms_limit or 0)
    return values_are_out and _rms(new) > WORSE_FACTOR * _rms(old)


def _rms(check: OutputCheck) -> float:
    return math.inf if check.rms_error is None else check.rms_error
