import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusewatch.runner.explain.search import Cure, fastest_cure, smallest_cure

NAMES = [f"n{index}" for index in range(12)]


def all_active(disabled, besides=()):
    return [name for name in NAMES if name not in disabled and name not in besides]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.frozensets(st.sampled_from(NAMES), min_size=1, max_size=3), min_size=1, max_size=4))
def test_the_cure_is_one_of_the_smallest(real_cures):
    found = smallest_cure(NAMES, lambda off: any(cure <= off for cure in real_cures), all_active)
    assert frozenset(found.culprits) in real_cures
    assert len(found.culprits) == min(map(len, real_cures))


def test_nothing_is_blamed_when_nothing_cures():
    assert smallest_cure(NAMES, lambda off: False, all_active) is None


def test_a_culprit_that_the_log_never_shows_is_found():
    assert smallest_cure(NAMES, lambda off: "n7" in off, lambda off: []) == Cure(["n7"], [])


def test_other_single_cures_are_listed():
    assert smallest_cure(NAMES, lambda off: bool(off & {"n2", "n9"}), all_active) == Cure(["n2"], [["n9"]])


def find_slow(gain_of, active):
    return fastest_cure(gain_of, lambda off: gain_of(off) > 0.8, active)


def test_a_slowdown_is_found_among_optimizers_that_help():
    def gain_of(off):
        return ("n3" in off) - 2 * len(off - {"n3"})

    assert find_slow(gain_of, all_active).culprits == ["n3"]


def test_a_second_slow_fusion_that_takes_over_is_disabled_too():
    def active(off, besides=()):
        slow = itertools.islice((name for name in ("first", "second") if name not in off), 1)
        return [name for name in (*slow, "useful") if name not in besides]

    assert find_slow(lambda off: {"first", "second"} == off, active).culprits == ["first", "second"]


@pytest.mark.parametrize(
    ("gains", "cure"),
    [
        ({"norm": 1.1, "skip": 1.0}, Cure(["skip"], [["norm"]])),
        ({"norm": 1.0, "skip": 1.1}, Cure(["skip"], [])),
        ({"norm": 1.0, "skip": 0.1}, Cure(["norm"], [])),
    ],
)
def test_the_slow_fusion_is_named_before_one_that_only_feeds_it(gains, cure):
    def active(off):
        return [] if "norm" in off else ["norm"] if "skip" in off else ["skip", "norm"]

    assert find_slow(lambda off: max(map(gains.get, off), default=0), active) == cure


def test_two_causes_of_half_the_slowdown_each_are_both_named():
    assert find_slow(lambda off: len(off & {"n1", "n5"}) / 2, all_active).culprits == ["n1", "n5"]


def test_a_slow_kernel_is_blamed_on_no_optimizer():
    assert find_slow(lambda off: 0.05 * len(off), all_active) is None


def test_a_lucky_rough_timing_is_not_built_on():
    timed, settled = set(), set()

    def gain_of(off):
        timed.add(off)
        return 0.6 if off == {"n4"} and off not in settled else 0

    def cures(off):
        settled.add(off)
        return False

    assert fastest_cure(gain_of, cures, all_active) is None
    assert settled == {frozenset({"n4"})}
    assert max(map(len, timed)) == 1
