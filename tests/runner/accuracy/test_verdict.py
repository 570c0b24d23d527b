import numpy as np
import pytest

from fusewatch.runner.accuracy.tolerance import Limits, check_outputs, outputs_with_new_nans
from fusewatch.runner.accuracy.verdict import judge_outputs
from fusewatch.runner.config.schema import Tolerance

NAN = np.nan
RIGHT = [1.0, 1.0, 1.0]
OUT = [1.0, 1.0, 1.1]


def judge(old, new, known_failure=None, unstable=()):
    """A side is the values of `y`, or a dict of outputs. The reference is all ones."""
    old, new = (side if isinstance(side, dict) else {"y": side} for side in (old, new))
    old, new = ({name: np.asarray(values) for name, values in side.items()} for side in (old, new))
    reference = {name: np.array(RIGHT) for name in old}
    checks = [check_outputs(side, reference, Limits("fp32", Tolerance())) for side in (old, new)]
    for check in checks[1]:
        check.unstable = check.name in unstable and check.fault == "values"
    return judge_outputs(*checks, known_failure, outputs_with_new_nans(new, old, reference))[0]


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (RIGHT, RIGHT, "passed"),
        (RIGHT, OUT, "failed"),
        (OUT, RIGHT, "fixed"),
        (OUT, OUT, "known"),
        (OUT, [1, 1, 1.19], "known"),
        (OUT, [1, 1, 1.21], "failed"),
        ({"a": OUT, "b": RIGHT}, {"a": RIGHT, "b": OUT}, "failed"),
        ([NAN, 1, 1], [NAN, 1, 1], "known"),
        ([NAN, 1, 1], [NAN, 1, 1 + 1e-7], "known"),
        ([NAN, 1, 1], [NAN, 1, 1.1], "failed"),
        ([NAN, NAN, 1], [NAN, 1, 1], "known"),
        ([NAN, NAN, NAN], OUT, "known"),
        ([RIGHT], [RIGHT], "known"),
        (np.float32(RIGHT), np.float32(RIGHT), "known"),
        (np.float32(RIGHT), np.float32(OUT), "failed"),
    ],
)
def test_verdicts(old, new, verdict):
    assert judge(old, new) == verdict


def test_known_failure_excuses_values_and_does_not_touch_a_pass():
    assert judge(RIGHT, OUT, "reported") == "known"
    assert judge([NAN, 1, 1], [NAN, 1, 1.1], "reported") == "known"
    assert judge(RIGHT, RIGHT, "reported") == "passed"


def test_an_unstable_output_excuses_only_itself():
    old = {"a": RIGHT, "b": RIGHT}
    assert judge(old, {"a": OUT, "b": RIGHT}, unstable={"a"}) == "unstable"
    assert judge(old, {"a": OUT, "b": OUT}, unstable={"a"}) == "failed"
    assert judge(old, old, unstable={"a"}) == "passed"


@pytest.mark.parametrize("excuse", [{"known_failure": "reported"}, {"unstable": {"y"}}])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (RIGHT, [NAN, 1, 1]),
        (OUT, [1, 1, np.inf]),
        ([NAN, 1, 1], [1, NAN, 1]),
        ([np.inf, 1, 1], [NAN, 1, 1]),
        ([RIGHT], [[NAN, 1, 1]]),
        (OUT, [RIGHT]),
        ([RIGHT], [[RIGHT]]),
        (OUT, np.float32(RIGHT)),
        (OUT, {}),
    ],
)
def test_nothing_excuses_a_new_nan_shape_or_type(old, new, excuse):
    assert judge(old, new, **excuse) == "failed"
