import math

import numpy as np
import pytest
from scipy import stats

from fusewatch.runner.timing.statistics import Observation, estimate
from fusewatch.runner.timing.stopping import LEAST_SHARE_OF_LOOK, TABLE_ERROR_RATE, Rule

RULE = Rule(threshold_pct=3, budget_s=30, rows=1)


def rounds_at(*diffs_pct):
    return [Observation(1, 1 + diff / 100) for diff in diffs_pct]


def verdict(rounds, rule=RULE):
    return rule.change("rate", rounds).verdict


def test_equal_rounds_give_students_interval():
    changes = np.array([0.02, 0.07, -0.01, 0.05, 0.03])
    expected = stats.ttest_1samp(changes, 0).confidence_interval()
    found = estimate([Observation(2, 2 * math.exp(change)) for change in changes]).interval_pct()
    assert found == pytest.approx(100 * np.expm1([expected.low, expected.high]))


def test_rounds_that_agree_exactly_still_leave_an_interval():
    low, high = estimate(rounds_at(1, 1, 1)).interval_pct()
    assert high - low > 2


def test_a_disturbed_round_neither_moves_the_estimate_nor_counts_as_evidence():
    calm, wild = Observation(1, 1), Observation(1, 1.5, variance=0.01, disturbance=0.09)
    assert abs(estimate([calm, wild, wild]).diff_pct) < 0.1
    assert verdict([calm, wild, wild]) == "unsure"
    assert verdict([calm, wild, wild, calm, calm]) == "same"


@pytest.mark.parametrize(
    ("diffs", "wanted"),
    [
        ((-50, -50, -50), "worse"),
        ((50, 50, 50), "better"),
        ((0.2, -0.1, 0.4), "same"),
        ((-2,) * 20, "same"),
        ((-20, 10, -15), "unsure"),
        ((-9, -33) * 8, "worse"),
    ],
)
def test_verdicts(diffs, wanted):
    assert verdict(rounds_at(*diffs)) == wanted


def test_a_larger_table_needs_more_evidence():
    rounds = rounds_at(-3.5, -3.2, -3.6, -3.3)
    assert verdict(rounds) == "worse"
    assert verdict(rounds, Rule(3, 30, rows=1000)) == "unsure"


@pytest.mark.parametrize(("diffs", "rounds"), [((-20, 5), 8), ((20, -5), 3), ((-9, -33), 18)])
def test_past_the_budget_only_a_row_that_looks_slower_goes_on(diffs, rounds):
    rule = Rule(3, 30, rows=34)
    wanted = [rule.wants_another_round("rate", rounds_at(*(diffs * 15)[:n]), False) for n in range(1, 31)]
    assert wanted.index(False) + 1 == rounds


def test_looking_after_every_round_keeps_a_false_slower_under_its_share():
    """With no threshold and no floor under the scatter to help."""
    sums, looks = np.random.default_rng(0).standard_normal((50_000, 120)), np.arange(3, 121)
    squares, sums = (each.cumsum(axis=1)[:, 2:] for each in (sums**2, sums))
    t = sums / looks / np.sqrt((squares - sums**2 / looks) / (looks - 1) / looks)
    rates = TABLE_ERROR_RATE * np.maximum(2 / (looks * (looks - 1)), LEAST_SHARE_OF_LOOK)
    assert (t < stats.t.ppf(rates / 2, looks - 1)).any(axis=1).mean() < 0.008


@pytest.mark.parametrize(
    ("skews_pct", "diff_pct"),
    [
        pytest.param((0.9, -0.5, 0.6, -0.2), 0, id="hiccups on either side"),
        pytest.param((-0.4, -0.5, -0.4, -0.3), -0.4, id="small slow calls in every round"),
        pytest.param((0, 0, -8, 0), -2, id="one large stall"),
    ],
)
def test_the_outlying_pairs_count_unless_they_are_chance(skews_pct, diff_pct):
    rounds = [Observation(1, math.exp(skew / 100), skew=skew / 100) for skew in skews_pct]
    assert estimate(rounds).diff_pct == pytest.approx(diff_pct, abs=0.03)
