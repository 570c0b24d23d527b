"""Synthetic slices: what a round makes of them, and how later rounds are paced for them."""

import numpy as np
import pytest

from fusewatch.runner.timing.calls import Calls, SideRound, Slice, observe
from fusewatch.runner.timing.pace import Pace, for_cold_caches, for_slow_signs, for_stalls, for_warm_up
from fusewatch.runner.timing.profiles import adding_up
from fusewatch.runner.timing.stopping import Rule
from fusewatch.runner.worker.meters import without_waits

RULE = Rule(3, 30, 1, {"tail_latency": 25, "memory_growth": 50})


def side(call_ms, calls=400, cold=0, memory=lambda call: 50, seed=0, noise=0.01):
    """`call_ms` and `memory` are functions of the call's number. A slice has `cold` calls and one more."""
    wobble = np.random.default_rng(seed).lognormal(0, noise, calls)
    times = [call_ms(call + 1) * wobble[call] / 1e3 for call in range(calls)]
    slices = [
        Slice([times[at + cold]], times[at : at + cold], memory_mb=memory(at))
        for at in range(0, calls, cold + 1)
    ]
    return SideRound(batch=1, slices=slices)


def steady(call):
    return 10


@pytest.mark.parametrize("cold", [0, 1, 3])
@pytest.mark.parametrize("at", [0, 1])
def test_the_rate_is_total_calls_over_total_time_whichever_call_stalls(cold, at):
    found = observe(side(steady, cold=cold), side(lambda call: 10 + 200 * (call % 40 == at), cold=cold))
    assert (found["rate"].old, found["rate"].new) == pytest.approx((100, 1e3 / 15), rel=0.06)


def test_cold_calls_count_as_usual_ones():
    calls = Calls(side(lambda call: 30 if call % 2 else 10, cold=1).slices)
    assert (calls.mean_s, calls.stall_share) == (pytest.approx(0.01, rel=0.01), 0)


def test_a_tail_shows_at_the_same_mean():
    found = observe(side(steady), side(lambda call: 19.5 if call % 20 == 0 else 9.5))
    assert found["rate"].new == pytest.approx(found["rate"].old, rel=0.01)
    assert found["tail_latency"].new == pytest.approx(19.5, rel=0.03)


@pytest.mark.parametrize(
    ("memory", "mb_per_s"),
    [
        pytest.param(lambda call: 50 + 0.1 * call, 10, id="leak"),
        pytest.param(lambda call: 50 + 0.1 * min(call, 90), 0, id="a cache that fills"),
        pytest.param(lambda call: 50 + call % 50, 0, id="a collector"),
        pytest.param(lambda call: 50 - 0.1 * call, 0, id="shrinking"),
    ],
)
def test_memory_growth(memory, mb_per_s):
    assert side(steady, memory=memory).values()["memory_growth"] == pytest.approx(mb_per_s, rel=0.02)


def test_several_threads_count_only_the_quiet_pairs():
    quiet, crowded = Slice([0.01], cpu_s=0.02), Slice([0.04], cpu_s=0.04, waited_s=0.04)
    mixed = observe(SideRound(1, [quiet] * 16), SideRound(1, [quiet] * 4 + [crowded] * 12))["rate"]
    assert (mixed.new / mixed.old, mixed.disturbance) == (1, 0)
    assert observe(SideRound(1, [quiet] * 12), SideRound(1, [crowded] * 12))["rate"].disturbance > 0


def test_a_neighbours_turn_comes_off_the_call_that_it_hit():
    assert without_waits([1, 1, 5, 1], own_s=4) == [1, 1, 1, 1]
    assert without_waits([1, 1, 9, 1], own_s=8) == [1, 1, 5, 1]
    assert without_waits([5], own_s=2) == [2]
    assert without_waits([1, 2], own_s=3.1) == [1, 2]


@pytest.mark.parametrize("tunes", ["old", "new"])
def test_a_side_that_tunes_itself_is_warmed_up_past_that(tunes):
    sides = [side(steady, 80), side(lambda call: 12 if call <= 40 else 9, 80, seed=1)]
    assert 40 <= for_warm_up(Pace(), *sides[:: 1 if tunes == "new" else -1], 3).warm_up_calls <= 55


def test_a_stall_early_in_a_process_and_never_again_is_warm_up():
    assert (
        10
        <= for_warm_up(Pace(), side(steady), side(lambda call: 10 + 900 * (call == 10)), 3).warm_up_calls
        < 20
    )
    assert for_warm_up(Pace(), side(steady), side(lambda call: 10 + 900 * (call == 300), seed=1), 3) == Pace()


def test_stalls_noise_and_a_machines_drift_are_no_warm_up():
    for seed in range(50):
        drift, stalls = (lambda call: 10 + 5 * (call < 30)), (lambda call: 10 + 50 * (call % 10 == 0))
        for old, new in ((drift, drift), (steady, stalls)):
            sides = side(old, 80, seed=seed, noise=0.05), side(new, 80, seed=100 + seed, noise=0.05)
            assert for_warm_up(Pace(), *sides, 3) == Pace()


def test_rounds_hold_a_rare_stall_and_start_anywhere_between_two():
    pace = for_stalls(Pace(), side(lambda call: 10 + 600 * (call == 1000), 1024), 3)
    assert pace.calls == pace.calls_per_stall == 1024
    assert (pace.calls_of(0.01), pace.calls_of(1)) == (1024, 21)
    starts = sorted(pace.offset(index, 0.01) for index in range(8))
    assert max(np.diff([*starts, 1024])) < 200
    assert for_stalls(Pace(), side(lambda call: 10 + 30 * (call == 1000), 1024), 3) == Pace()


def test_a_leak_or_a_rare_slow_call_keeps_the_rounds_long():
    old = side(steady, 150)
    for new in (
        side(steady, 150, memory=lambda call: call),
        side(lambda call: 10 + 8 * (call % 50 == 0), 150),
    ):
        assert for_slow_signs(Pace(), old, new, RULE, with_tail=True).calls == 150
    assert for_slow_signs(Pace(), old, side(lambda call: 20, 150), RULE, with_tail=True) == Pace()


@pytest.mark.parametrize(("cold_ms", "rewarms"), [(10.1, False), (11, True)])
def test_the_caches_are_won_back_only_where_that_matters(cold_ms, rewarms):
    both = side(lambda call: cold_ms if call % 2 else 10, cold=1)
    assert for_cold_caches(Pace(), both, both).rewarms == rewarms


@pytest.mark.parametrize(
    ("times", "wanted"),
    [
        pytest.param({"Conv": 30, "Relu": 10}, {"Conv": 6, "Relu": 2}, id="inflated by a neighbour"),
        pytest.param({"Conv": 7.5, "Relu": 2.3}, {"Conv": 6.1224, "Relu": 1.8776}, id="nearly all"),
        pytest.param({"Conv": 2.5}, {"(between ops)": 6, "Conv": 2}, id="mostly elsewhere"),
        pytest.param({}, {}, id="no profile"),
    ],
)
def test_times_by_op_add_up_to_the_call(times, wanted):
    assert adding_up(times, profiled_ms=10, call_ms=8) == wanted
