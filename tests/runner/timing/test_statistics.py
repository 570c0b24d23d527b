import math

import numpy as np
import pytest
from scipy import stats

from fusewatch.runner.timing.statistics import Observation, Pair, Slice, estimate, observe, observe_rates
from fusewatch.runner.timing.stopping import Rule

RULE = Rule(threshold_pct=3, budget_s=30, rows=1)


def rounds_at(*diffs_pct):
    return estimate([Observation(0, math.log1p(diff / 100)) for diff in diffs_pct])


def test_equal_rounds_give_students_interval():
    changes = np.array([0.02, 0.07, -0.01, 0.05, 0.03])
    expected = stats.ttest_1samp(changes, 0).confidence_interval()
    found = estimate([Observation(1, 1 + change) for change in changes]).interval_pct()
    assert found == pytest.approx(100 * np.expm1([expected.low, expected.high]))


def test_rounds_that_agree_exactly_still_leave_an_interval():
    low, high = rounds_at(1, 1, 1).interval_pct()
    assert high - low > 2


def test_a_round_is_a_trimmed_mean_that_stalls_do_not_move():
    old, new = np.full(12, 100.0), np.full(12, 95.0)
    old[0], new[5] = 10, 7
    old[8], new[8] = 10, 9.5
    found = observe(old, new)
    assert (math.exp(found.old), math.exp(found.new)) == pytest.approx((100, 95))


def test_swapping_the_sides_mirrors_a_round():
    old, new = np.random.default_rng(0).lognormal(size=(2, 14))
    forward, backward = observe(old, new), observe(new, old)
    assert (forward.old, forward.new, forward.variance) == pytest.approx(
        (backward.new, backward.old, backward.variance)
    )


def test_a_disturbed_round_neither_moves_the_estimate_nor_counts_as_evidence():
    calm, wild = Observation(0, 0), Observation(0, 0.4, variance=0.01, disturbance=0.09)
    assert abs(estimate([calm, wild, wild]).diff_pct) < 0.1
    assert RULE.verdict(estimate([calm, wild, wild])) == "unsure"
    assert RULE.verdict(estimate([calm, wild, wild, calm, calm])) == "same"


@pytest.mark.parametrize(
    ("diffs", "verdict"),
    [
        ((-50, -50), "unsure"),
        ((-50, -50, -50), "slower"),
        ((50, 50, 50), "faster"),
        ((0.2, -0.1, 0.4), "same"),
        ((-2,) * 20, "same"),
        ((-20, 10, -15), "unsure"),
    ],
)
def test_verdicts(diffs, verdict):
    assert RULE.verdict(rounds_at(*diffs)) == verdict


def test_a_larger_table_needs_more_evidence():
    rate = rounds_at(-5, -4.5, -5.2, -4.8)
    assert RULE.verdict(rate) == "slower"
    assert Rule(3, 30, rows=1000).verdict(rate) == "unsure"


@pytest.mark.parametrize(("diffs", "rounds"), [((-20, 5), 8), ((20, -5), 3)])
def test_past_the_budget_only_a_row_that_looks_slower_goes_on(diffs, rounds):
    wanted = [RULE.wants_another_round(rounds_at(*(diffs * 5)[:n]), spent_s=99) for n in range(1, 10)]
    assert wanted.index(False) + 1 == rounds


def test_one_thread_is_forgiven_the_time_that_others_took_but_not_its_sleep_or_its_own_threads():
    assert Slice([0.02], cpu_s=0.01, waited_s=0.01).calls_per_second(1) == pytest.approx(100)
    assert Slice([0.02], cpu_s=0.01, waited_s=0).calls_per_second(1) == pytest.approx(50)
    assert Slice([0.02], cpu_s=0.02, waited_s=0.02).calls_per_second(1) == pytest.approx(50)


def test_several_threads_count_only_the_quiet_pairs():
    quiet, crowded = Slice([0.01], 0.02, 0), Slice([0.04], 0.04, 0.04)
    mixed = observe_rates([Pair(quiet, quiet)] * 4 + [Pair(quiet, crowded)] * 12, threads=2)
    assert (mixed.new - mixed.old, mixed.disturbance) == (0, 0)
    assert observe_rates([Pair(quiet, crowded)] * 12, threads=2).disturbance > 0
