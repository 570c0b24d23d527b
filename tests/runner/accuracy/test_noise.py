"""What the reference's own movement excuses, on synthetic outputs."""

import numpy as np
import pytest

from fusewatch.runner.accuracy.noise import excess_over_noise, excused
from fusewatch.runner.accuracy.tolerance import Limits, check_outputs
from fusewatch.runner.accuracy.verdict import loss_of
from fusewatch.runner.config.schema import Tolerance


@pytest.fixture
def normal():
    return np.random.default_rng(0).standard_normal


def outcome(got, wanted, reruns, precision="fp32", boosted=(), **own):
    limits = Limits(precision, Tolerance(**own))
    (check,) = check_outputs({"y": got}, {"y": wanted}, limits)
    assert not check.passed
    excess = excess_over_noise(got, wanted, reruns, boosted, limits)
    if not excess.is_excused:
        return "failed"
    return "unstable" if excused(check, excess, limits).unstable else "passed"


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_noise_excuses_as_much_noise_and_no_more(normal, precision, scale):
    wanted = scale * normal((64, 64))

    def noisy(size=0.3):
        return wanted + size * scale * normal(wanted.shape)

    reruns = [noisy() for _ in range(2)]
    assert outcome(noisy(), wanted, reruns, precision) == "unstable"
    assert outcome(noisy(0.9), wanted, reruns, precision) == "failed"
    assert outcome(-wanted, wanted, reruns, precision) == "failed"
    spiked = noisy()
    spiked[5, 5] += 10 * scale
    assert outcome(spiked, wanted, reruns, precision) == "failed"


def test_a_noisy_part_excuses_nothing_in_a_quiet_one(normal):
    wanted = normal((64, 64))

    def noisy(shift=0.0):
        return wanted + np.c_[0.3 * normal((64, 32)), np.full((64, 32), shift)]

    reruns = [noisy() for _ in range(2)]
    assert outcome(noisy(), wanted, reruns) == "unstable"
    assert outcome(noisy(0.05), wanted, reruns) == "failed"


def test_the_rounding_of_a_quantised_model_passes_unless_the_case_set_its_own_limits(normal):
    wanted = normal((64, 64))
    got, *reruns = (wanted + 0.05 * normal(wanted.shape) for _ in range(3))
    assert outcome(got, wanted, reruns, "int8") == "passed"
    assert outcome(got, wanted, reruns, "int8", rtol=0.01, atol=0.01) == "unstable"


def test_a_label_is_excused_only_by_a_tie_that_the_reference_breaks_too():
    wanted = np.arange(100)
    flipped, elsewhere = np.where(wanted == 7, 42, wanted), np.where(wanted == 90, 42, wanted)
    assert outcome(flipped, wanted, [wanted, wanted]) == "failed"
    assert outcome(flipped, wanted, [wanted, wanted], boosted=[flipped]) == "unstable"
    assert outcome(elsewhere, wanted, [flipped, wanted]) == "failed"


def test_a_shape_may_move_only_about_as_far_as_that_of_the_reference():
    wanted, reruns = np.ones(1000), [np.ones(998), np.ones(1001)]
    assert outcome(np.ones(1004), wanted, reruns) == "unstable"
    assert outcome(np.ones(900), wanted, reruns) == outcome(np.ones((1, 1000)), wanted, reruns) == "failed"
    assert outcome(np.ones(1001), wanted, [wanted]) == "failed"


def test_the_loss_is_that_of_the_output_that_moved_most():
    source = {"near": np.array([1.0, 0]), "far": np.array([3.0, 0]), "label": np.array([1])}
    converted = {"near": np.array([1.0, 0.01]), "far": np.array([3.0, 4]), "label": np.array([9])}
    loss = loss_of(converted, source, "source")
    assert (loss.output, loss.relative_error, loss.cosine) == (
        "far",
        pytest.approx(4 / 3),
        pytest.approx(0.6),
    )
