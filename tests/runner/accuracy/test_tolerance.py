import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fusewatch.runner.accuracy.tolerance import check_outputs, coarsest, outputs_with_new_nans
from fusewatch.runner.config.schema import Tolerance

NAN, INF = np.nan, np.inf


def check(got, wanted, precision="fp32", **own):
    (result,) = check_outputs({"y": np.asarray(got)}, {"y": np.asarray(wanted)}, precision, Tolerance(**own))
    return result


def ones_but_one(value):
    return np.r_[value, np.ones(9_999)]


def test_errors_stand_beside_their_limits():
    result = check([2.0, -4.03], [2.0, -4.0])
    assert (result.passed, result.fault) == (False, "values")
    assert result.max_abs_error == pytest.approx(0.03)
    assert result.element_error == pytest.approx(0.03 / (1e-3 + 4e-3))
    assert result.rms_error == pytest.approx(0.03 / 2**0.5 / 4)
    assert (result.rtol, result.atol, result.rms_limit) == (1e-3, 1e-3, 1e-3)


@pytest.mark.parametrize(
    ("precision", "allowed"), [("fp64", 2e-3), ("fp32", 2e-3), ("fp16", 8e-2), ("bf16", 8e-2)]
)
def test_one_element_can_fail_an_output(precision, allowed):
    assert check(ones_but_one(1 + 0.99 * allowed), ones_but_one(1), precision).passed
    assert not check(ones_but_one(1 + 1.01 * allowed), ones_but_one(1), precision).passed


@pytest.mark.parametrize(
    ("precision", "limit"),
    [("fp64", 1e-3), ("fp32", 1e-3), ("fp16", 8e-2), ("bf16", 8e-2), ("int8", 2e-2), ("int4", 2e-2)],
)
def test_rms_catches_outputs_too_small_for_the_absolute_limit(precision, limit):
    wanted = np.full(10, 1e-6)
    assert check(wanted * (1 + 0.99 * limit), wanted, precision).passed
    assert not check(wanted * (1 + 1.01 * limit), wanted, precision).passed


def test_quantised_models_have_no_limit_for_single_elements():
    result = check(ones_but_one(2), ones_but_one(1), "int8")
    assert result.passed
    assert result.element_error is None


def test_a_case_replaces_only_the_limits_that_it_names():
    assert not check([1.1], [1.0], atol=0.2).passed
    assert check([1.1], [1.0], atol=0.2, rms=0.2).passed
    assert not check([1 + 1e-9], [1.0], rtol=0, atol=0).passed
    assert check([0.0], [0.0], rtol=0, atol=0, rms=0).passed


@pytest.mark.parametrize(
    ("got", "wanted"),
    [([30_001], [30_000]), ([2**62 + 1], [2**62]), ([True], [False]), (["cat"], ["horse"])],
)
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_what_is_no_float_is_exact(got, wanted, precision):
    assert check(wanted, wanted, precision).passed
    result = check(got, wanted, precision, rtol=0.5, rms=0.5)
    assert (result.fault, result.detail) == ("values", "1 of 1 elements differ")


@pytest.mark.parametrize(
    ("got", "wanted", "dtype", "distance"),
    [(2**62 + 2, 2**62, "int64", 2), (-128, 127, "int8", 255), (0, 255, "uint8", 255), (1, -1, "int32", 2)],
)
def test_integers_may_be_given_an_absolute_limit(got, wanted, dtype, distance):
    got, wanted = np.array([got], dtype), np.array([wanted], dtype)
    assert check(got, wanted, atol=distance).passed
    result = check(got, wanted, atol=distance - 1)
    assert (result.passed, result.max_abs_error) == (False, distance)


@pytest.mark.parametrize(
    ("got", "wanted", "fault"),
    [
        ([NAN, INF, -INF, 1], [NAN, INF, -INF, 1], None),
        ([NAN, 1], [1, NAN], "nan"),
        ([1.0], [NAN], "nan"),
        ([INF], [-INF], "nan"),
        ([INF], [NAN], "nan"),
        ([NAN, 2], [NAN, 1], "values"),
        ([[1.0]], [1.0], "shape"),
        (np.float32([1]), np.float64([1]), "type"),
        (["1"], [1], "type"),
        (np.zeros((0, 3)), np.zeros((0, 3)), None),
        (1.0, 2.0, "values"),
        ([1e-9], [0.0], None),
        ([1e308], [-1e308], "values"),
    ],
)
def test_faults(got, wanted, fault):
    result = check(got, wanted)
    assert (result.fault, result.passed) == (fault, fault is None)


def test_an_output_of_nothing_but_nan_has_unknown_errors():
    result = check([NAN, NAN], [1.0, 2.0])
    assert (result.max_abs_error, result.rms_error) == (None, None)


@pytest.mark.parametrize(
    ("names", "faults"),
    [
        (["y[0]"], {"y[1]": "missing"}),
        (["y[0]", "y[1]", "y[2]"], {"y[2]": "shape"}),
        (["y[0]", "y[1]", "added", "added_sequence[0]"], {}),
    ],
)
def test_a_sequence_keeps_its_length_but_a_model_may_gain_outputs(names, faults):
    reference = dict.fromkeys(["y[0]", "y[1]"], np.ones(1))
    checks = check_outputs(dict.fromkeys(names, np.ones(1)), reference, "fp32", Tolerance())
    assert {each.name: each.fault for each in checks if not each.passed} == faults


def test_the_coarser_side_sets_the_limits():
    assert coarsest("fp32", "fp16") == "fp16"
    assert coarsest("int8", "fp16") == "int8"


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.sampled_from(["f2", "f4", "f8", "i8", "u1"]).flatmap(lambda dtype: arrays(dtype, (2, 3))))
@pytest.mark.filterwarnings("error")
def test_any_values_match_themselves_and_give_finite_figures(pair):
    got, wanted = pair
    assert check(got, got).passed
    assert not outputs_with_new_nans({"y": got}, {"y": got}, {"y": wanted})
    result = check(got, wanted)
    assert json.loads(json.dumps(result.model_dump(), allow_nan=False))["passed"] == result.passed


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_large_output_is_checked_in_less_memory_than_it_takes(dtype):
    random = np.random.default_rng(0)
    wanted = random.integers(-1000, 1000, 3_000_001).astype(dtype)
    errors = np.where(random.random(wanted.size) < np.linspace(0, 0.5, wanted.size), 3, 0)
    got = (wanted + errors).astype(dtype)
    tracemalloc.start()
    (check,) = check_outputs({"y": got}, {"y": wanted}, "fp32", Tolerance())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < got.nbytes
    assert (check.fault, check.max_abs_error) == ("values", 3)
    assert check.rms_error == pytest.approx(np.sqrt(np.mean(errors**2)) / 1000)
