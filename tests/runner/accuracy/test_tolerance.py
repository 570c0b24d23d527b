import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fusewatch.runner.accuracy.tolerance import Limits, check_outputs, coarsest, outputs_with_new_nans
from fusewatch.runner.config.schema import Tolerance

NAN, INF = np.nan, np.inf


def check(got, wanted, precision="fp32", **own):
    (result,) = check_outputs(
        {"y": np.asarray(got)}, {"y": np.asarray(wanted)}, Limits(precision, Tolerance(**own))
    )
    return result


def ones_but_one(value):
    return np.r_[value, np.ones(9_999)]


def test_errors_stand_beside_their_limits():
    result = check([2.0, -4.03], [2.0, -4.0])
    assert (result.passed, result.fault) == (False, "values")
    assert result.max_abs_error == pytest.approx(0.03)
    assert result.element_error == pytest.approx(0.03 / (1e-3 + 4e-3), rel=0.01)
    assert result.rms_error == pytest.approx(0.03 / 2**0.5 / 4)
    assert (result.rtol, result.atol, result.rms_limit) == (1e-3, None, 1e-3)


@pytest.mark.parametrize(
    ("precision", "allowed"), [("fp64", 2e-3), ("fp32", 2e-3), ("fp16", 4e-2), ("bf16", 8e-2), ("int8", 0.2)]
)
def test_one_element_can_fail_an_output(precision, allowed):
    wanted = np.resize([1.0, -1.0], 10_000)
    for share, passes in ((0.99, True), (1.01, False)):
        assert check(np.r_[1 + share * allowed, wanted[1:]], wanted, precision).passed == passes


@pytest.mark.parametrize(
    ("precision", "limit"), [("fp32", 1e-3), ("fp16", 1e-2), ("bf16", 2e-2), ("int8", 2e-2)]
)
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_small_error_in_every_element_fails_at_any_scale(precision, limit, scale):
    wanted = scale * np.resize([1.0, -1.0], 10)
    assert check(wanted * (1 + 0.99 * limit), wanted, precision).passed
    assert not check(wanted * (1 + 1.01 * limit), wanted, precision).passed


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize(
    ("shape", "scores", "size"),
    [
        ((200, 40), np.s_[:, 20:], 1e-2),
        ((1, 85, 840), np.s_[:, 4], 1e-2),
        ((300, 6), np.s_[:, 4], 1e-2),
        ((5000,), np.s_[4900:], 1e-2),
        ((1500,), np.s_[4::5], 1),
        ((1, 5), np.s_[:, 4], 1),
    ],
)
def test_a_small_part_counts_beside_a_large_one(precision, shape, scores, size):
    wanted = 1000 * normal(*shape)
    wanted[scores] = size * np.random.default_rng(1).uniform(0.5, 1, wanted[scores].shape)
    got = wanted.copy()
    got[scores] = 0
    assert check(got, wanted, precision).fault == "values"


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize(("floor", "spread", "peak"), [(3e-5, 1e-6, 0.01), (0, 1, 8), (-100, 1, 8)])
def test_one_moved_peak_among_many_counts(precision, floor, spread, peak):
    wanted = floor + spread * normal(1, 32_000)
    got = wanted.copy()
    wanted[0, 7] += peak
    got[0, 31_000] += peak
    assert check(got, wanted, precision).fault == "values"


def test_the_huge_values_of_masked_places_hide_nothing():
    wanted = np.where(np.random.default_rng(1).random((64, 64)) < 0.9, -1e30, normal(64, 64))
    assert check(np.where(wanted > -1e30, wanted + 0.01, wanted), wanted).fault == "values"


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4, 1e8])
@pytest.mark.parametrize("rows", [1, 512])
def test_rounding_passes_however_large_the_output(scale, rows):
    left, right = normal(rows, 256).astype("f"), normal(256, 512).astype("f")
    assert check((left * np.float32(scale)) @ right, (left @ right) * np.float32(scale)).passed


def test_a_quantised_case_that_allows_a_larger_rms_error_allows_its_elements_more():
    wanted = normal(100, 100)
    got = wanted + 0.1 * wanted[::-1]
    assert not check(got, wanted, "int8").passed
    assert check(got, wanted, "int8", rms=0.1).passed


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
    checks = check_outputs(dict.fromkeys(names, np.ones(1)), reference, Limits("fp32", Tolerance()))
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
    (check,) = check_outputs({"y": got}, {"y": wanted}, Limits("fp32", Tolerance()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < got.nbytes
    assert (check.fault, check.max_abs_error) == ("values", 3)
    assert check.rms_error == pytest.approx(np.sqrt(np.mean(errors**2)) / 1000)
