"""The stopping rule on recorded timings, in which both sides are the same model.

The file holds 160 rounds from one core of a shared VM: MiniLM-L6 in fp32 and int8, and ResNet-50.
"""

import dataclasses
import random
from pathlib import Path

import pandas as pd
import pytest

from fusewatch.runner.timing.calls import SideRound, Slice, observe
from fusewatch.runner.timing.stopping import Rule

REPLAYS = 2_000
ROWS = 34
DEFAULTS = Rule(threshold_pct=3, budget_s=30, rows=ROWS)


@pytest.fixture(scope="module")
def recorded():
    """For each model, its rounds and the seconds that each took."""
    calls = pd.read_csv(Path(__file__).with_name("same-vs-same.csv"))
    models = {}
    for (model, _), part in calls.groupby(["model", "pair"]):
        old, new = part.old_us.to_numpy() / 1e6, part.new_us.to_numpy() / 1e6
        sides = (SideRound(1, [Slice([call]) for call in side]) for side in (old, new))
        models.setdefault(model, []).append((observe(*sides)["rate"], old.sum() + new.sum()))
    return list(models.values())


def replay(recorded, chance, rule=DEFAULTS, true_ratio=1.0):
    rounds, observations, spent = chance.choice(recorded), [], 0
    while True:
        observation, seconds = chance.choice(rounds)
        observations.append(dataclasses.replace(observation, new=observation.new * true_ratio))
        spent += seconds
        if not rule.wants_another_round("rate", observations, spent < rule.budget_s):
            rate = rule.change("rate", observations)
            return rate.verdict, rate


def holds(rate, truth_pct):
    return rate.low_pct <= truth_pct <= rate.high_pct


def test_unchanged_tables_are_not_flagged_and_their_intervals_hold_zero(recorded):
    chance = random.Random(1)
    tables = [[replay(recorded, chance) for _ in range(ROWS)] for _ in range(REPLAYS)]
    flagged = sum(any(verdict != "same" for verdict, _ in table) for table in tables)
    covered = sum(holds(rate, 0) for table in tables for _, rate in table)
    print(
        f"tables with a flag: {flagged} of {REPLAYS}; intervals that hold 0: {covered / REPLAYS / ROWS:.1%}"
    )
    assert flagged <= 0.002 * REPLAYS
    assert covered >= 0.99 * REPLAYS * ROWS


def test_one_slowdown_among_many_rows_is_caught_and_its_interval_holds_it(recorded):
    chance = random.Random(2)
    rows = [replay(recorded, chance, true_ratio=100 / 105) for _ in range(REPLAYS)]
    caught = sum(verdict == "worse" for verdict, _ in rows)
    covered = sum(holds(rate, 100 * (100 / 105 - 1)) for _, rate in rows)
    print(f"caught: {caught} of {REPLAYS}; intervals that hold the truth: {covered / REPLAYS:.1%}")
    assert caught >= 0.995 * REPLAYS
    assert covered >= 0.97 * REPLAYS


def test_a_tight_threshold_does_not_buy_false_alarms(recorded):
    chance, rule = random.Random(3), Rule(threshold_pct=0.01, budget_s=30, rows=1)
    verdicts = [replay(recorded, chance, rule)[0] for _ in range(500)]
    assert sum(verdict in ("worse", "better") for verdict in verdicts) <= 0.01 * len(verdicts)
