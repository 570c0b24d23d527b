"""How a table's time is shared. The rows are synthetic: each needs so many seconds of rounds to settle."""

import contextlib
import math

import pytest

from fusewatch.runner.config.schema import Config, ModelSettings, find_variant
from fusewatch.runner.measure.cases import measure_cases
from fusewatch.runner.measure.plan import Plan, PlannedRow, Side
from fusewatch.runner.timing.rounds import Round
from fusewatch.runner.timing.statistics import Observation
from fusewatch.runner.zoo.cases import cases_of
from support.runs import make_row


def measure(tmp_path, needs, stop_at=None):
    """`needs` maps a case to its seconds and its diff. Returns the rows, and the seconds that each got."""
    spent = {}

    def measure_row(planned, workspace, timing, tell):
        name = planned.case.name
        if name == stop_at:
            raise KeyboardInterrupt
        needed_s, diff = needs[name]
        spent[name] = timing.spent_s = min(needed_s, timing.budget_s)
        noise = 0.3 * (timing.spent_s < needed_s)
        timing.rounds = [Round([], 1)]
        timing.tally.observations["rate"] = [
            Observation(1, math.exp(diff + each)) for each in (-noise, 0, noise)
        ]
        return make_row(case=name, speed="unsure" if noise else "same")

    rows = []
    for name in needs:
        [case] = cases_of(ModelSettings(source=f"{name}.onnx"), tmp_path, ())
        side = Side(None, find_variant("fused", Config()), case)
        rows.append(PlannedRow(case, side, side, "builds", ""))
    plan, found = Plan("run", rows, Config(), measure_row=measure_row), []
    with contextlib.suppress(KeyboardInterrupt):
        for row in measure_cases(plan, [{at: row} for at, row in enumerate(rows)], None, print):
            found.append((row.case, row.speed))
    return found, spent


def test_an_unsure_row_gets_the_time_that_later_rows_leave(tmp_path):
    rows, spent = measure(tmp_path, {"noisy": (70, 0), "a": (5, 0), "b": (5, 0)})
    assert (rows, spent["noisy"]) == ([("a", "same"), ("b", "same"), ("noisy", "same")], 70)


def test_a_suspect_comes_first_and_the_table_keeps_to_its_time(tmp_path):
    rows, spent = measure(tmp_path, {"noisy": (999, 0), "suspect": (70, -0.1), "a": (5, 0), "b": (5, 0)})
    assert dict(rows) == {"a": "same", "b": "same", "suspect": "same", "noisy": "unsure"}
    assert sum(spent.values()) == pytest.approx(4 * 30)


def test_an_interruption_keeps_the_rows_that_were_waiting(tmp_path):
    assert measure(tmp_path, {"noisy": (70, 0), "a": (5, 0)}, stop_at="a")[0] == [("noisy", "unsure")]
