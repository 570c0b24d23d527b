"""All series here are synthetic."""

import numpy as np
import pytest

from fusewatch.runner.history.steps import find_changes, noise_sd

NIGHTS = np.arange(120)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def noisy(rng, levels):
    """1% noise, and 3% of nights are 10% low."""
    return levels * rng.normal(1, 0.01, len(levels)) * np.where(rng.random(len(levels)) < 0.03, 0.9, 1)


def stepped(rng, pct):
    night = int(rng.integers(10, 110))
    return noisy(rng, np.where(night > NIGHTS, 1, 1 + pct / 100)), night


def places(values, threshold=3):
    return [(each.kind, each.last_good, each.first_bad) for each in find_changes(values, threshold)]


def test_at_most_one_flat_series_in_200_has_a_change(rng):
    assert sum(bool(find_changes(noisy(rng, np.ones(120)), 2)) for _ in range(1000)) <= 5


@pytest.mark.parametrize("pct", [-3, 3])
def test_94_in_100_small_steps_are_placed_within_one_night(rng, pct):
    placed = sum(
        any(kind == "step" and abs(first_bad - night) <= 1 for kind, _, first_bad in places(values, 2))
        for values, night in (stepped(rng, pct) for _ in range(500))
    )
    assert placed >= 470


def test_a_zoo_replayed_night_by_night_has_at_most_one_false_change(rng):
    zoo = [noisy(rng, np.ones(120)) for _ in range(100)]
    raised = {
        (at, *place) for at, values in enumerate(zoo) for n in NIGHTS for place in places(values[: n + 1])
    }
    assert len(raised) <= 1


def test_a_drop_of_five_percent_is_reported_by_its_fourth_night(rng):
    steps = [stepped(rng, -5) for _ in range(500)]
    assert sum(bool(places(values[: night + 4])) for values, night in steps) >= 475
    assert not any(places(values[: night + 1]) for values, night in steps)


def test_a_change_is_never_withdrawn_or_moved(rng):
    for _ in range(6):
        moves = rng.choice([0, -0.03, 0.03, -0.06, 0.5], 120, p=[0.94, 0.02, 0.02, 0.01, 0.01])
        values = noisy(rng, np.exp(np.cumsum(moves) + rng.choice([0, -0.001]) * NIGHTS))
        earlier = []
        for night in NIGHTS:
            tonight = places(values[: night + 1])
            assert tonight[: len(earlier)] == earlier
            earlier = tonight
        assert earlier
        assert all(abs(each.diff_pct) >= 3 for each in find_changes(values, 3))


@pytest.mark.parametrize(
    "levels",
    [1 - 0.05 * NIGHTS / 120, 1 + 0.12 * NIGHTS / 120, 0.985 ** (NIGHTS // 25)],
    ids=["slow", "up", "stairs"],
)
def test_what_adds_up_to_the_threshold_is_one_creep(rng, levels):
    found = [find_changes(noisy(rng, levels), 3) for _ in range(100)]
    assert sum([each.kind for each in changes] == ["creep"] for changes in found) >= 95
    assert all((each.diff_pct > 0) == (levels[-1] > 1) for changes in found for each in changes)


@pytest.mark.parametrize(
    "levels", [0.999**NIGHTS, 0.995**NIGHTS, 0.98 ** (NIGHTS // 20), 0.99 ** (NIGHTS // 5)]
)
def test_creep_without_noise_is_one_creep(levels):
    (creep,) = find_changes(levels, 3)
    assert creep.kind == "creep"
    assert levels[creep.last_good] > 0.98
    assert levels[creep.first_bad] == pytest.approx(0.97 * creep.before, abs=0.012)
    assert creep.after == pytest.approx(levels[-1], rel=0.06)


def test_a_step_during_creep_is_told_from_it(rng):
    values = noisy(rng, (1 - 0.001 * NIGHTS) * np.where(NIGHTS < 80, 1, 0.8))
    assert [first_bad for kind, _, first_bad in places(values) if kind == "step"] == [80]


def test_a_step_has_its_levels_and_its_recovery():
    drop, recovery = find_changes([200] * 10 + [180] * 6 + [200] * 4, 3)
    assert (drop.kind, drop.last_good, drop.first_bad) == ("step", 9, 10)
    assert (drop.before, drop.after, drop.diff_pct) == pytest.approx((200, 180, -10))
    assert (recovery.first_bad, recovery.after) == (16, pytest.approx(200))


@pytest.mark.parametrize("before", [2, 3, 5])
@pytest.mark.parametrize("after", [2, 3])
@pytest.mark.parametrize("factor", [0.4, 1.6])
def test_a_leap_needs_two_nights_only(rng, before, after, factor):
    values = np.array([1] * before + [factor] * after) * rng.normal(1, 0.003, before + after)
    assert places(values) == [("step", before - 1, before)]


def test_leaps_that_follow_closely_are_each_found():
    assert [place[2] for place in places([9] * 4 + [4] * 2 + [9] * 2 + [2] * 5)] == [4, 6, 8]


@pytest.mark.parametrize(
    "values",
    [
        [],
        [1],
        [1, 2, 3],
        [7] * 200,
        [1e-300] * 20,
        [10, 10, 10, 10, 4],
        [4, 10, 10, 10, 10, 10, 10, 10],
        [100] * 30 + [90] * 3 + [100] * 30,
        [100] * 30 + [97.5] * 60,
        [100] * 20 + [50] + [100] * 20 + [50, 50] + [100] * 5,
    ],
)
def test_these_hold_no_change(values):
    assert places(values) == []


@pytest.mark.parametrize(("centre", "most"), [(20, 1), (20.3, 5), (20.5, 15)])
def test_a_coarse_figure_that_flips_between_neighbours_seldom_has_a_change(rng, centre, most):
    # In the first weeks, a few nights at one value and then a few at the other look just like a step.
    assert sum(bool(places(np.round(rng.normal(centre, 0.25, 120)))) for _ in range(100)) <= most


def test_a_step_in_a_coarse_figure_is_found(rng):
    assert places(np.round(rng.normal(np.where(NIGHTS < 60, 20, 24), 0.25))) == [("step", 59, 60)]


def test_every_step_of_a_long_series_is_found(rng):
    found = places(noisy(rng, 1 - 0.08 * (np.arange(10_000) // 500 % 2)))
    assert [first_bad for _, _, first_bad in found] == pytest.approx(range(500, 10_000, 500), abs=2)


def test_noise_ignores_steps_and_outliers(rng):
    assert noise_sd(noisy(rng, np.repeat([1, 2, 1.5, 3], 500))) == pytest.approx(0.01, rel=0.1)
    assert noise_sd([]) == noise_sd([5]) == noise_sd([5, 5, 5, 9, 9]) == 0


@pytest.mark.parametrize("figure", [0, -1, float("nan"), float("inf")])
def test_a_figure_that_is_no_measurement_is_refused(figure):
    with pytest.raises(ValueError, match="positive"):
        find_changes([1, figure], 3)


def test_a_step_after_a_short_level_is_no_hop_though_the_level_before_lay_near(rng):
    levels = np.repeat([1, 1.035, 1.2], [50, 10, 40])
    assert ("step", 59, 60) in places(levels * rng.normal(1, 0.005, len(levels)))
