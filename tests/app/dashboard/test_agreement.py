"""In any history, the chart, Compare, the Overview and the alerts agree on the change between two nights."""

import itertools
import math
import random

import pytest

from fusewatch.app.dashboard.pages.overview import read_overview
from fusewatch.app.dashboard.site import Site
from fusewatch.db import Database, InputError
from fusewatch.runner.history.compare import compare_runs
from support.charts import drawn_lines
from support.nights import Nights, nightly_row

NIGHTS = 50


def generate(nights, chance):
    """Steps, slow nights, moves of the yardstick, other machines, wrong outputs, refuted drops and gaps.

    Gives the true rate of each night that has one to show, and a name that comparable nights share.
    """
    truth, code, yardstick, level, cpu, tied = {}, 1.0, 0, 1.0, "X", dict.fromkeys("XY", 0)
    for night in range(NIGHTS):
        if night % 10 == 0:
            code *= chance.choice([1, 0.8, 0.9, 1.2])
        event = chance.choices(
            ["", "move", "untied", "machine", "wrong", "dip", "gap"], [30, 3, 1, 2, 2, 2, 2]
        )[0]
        if event in ("move", "untied") and night:
            if event == "move":
                nights.tie(f"y{yardstick}", f"y{yardstick + 1}", code / level, cpu)
            tied = {name: spell + (event == "untied" or name != cpu) for name, spell in tied.items()}
            yardstick, level = yardstick + 1, code
        cpu = {"X": "Y", "Y": "X"}[cpu] if event == "machine" else cpu
        pace, shown = chance.uniform(0.7, 1.3), code / level * {"wrong": 1.02, "dip": 0.7}.get(event, 1)
        row = nightly_row(
            shown * pace,
            yardstick=f"y{yardstick}",
            rate_old=100 * pace,
            accuracy="failed" if event == "wrong" else "passed",
        )
        run = nights.store(
            *[row] * (event != "gap"), nightly_row(case="other"), cpu=cpu, complete=event != "gap"
        )
        if event == "dip":
            nights.confirm(1, "same")
        if event not in ("wrong", "dip", "gap"):
            truth[run.run] = code, (cpu, tied[cpu])
    nights.update()
    return truth


def holds_both_levels(truth, last_good, first_bad):
    """An alert compares two levels, which are those of its two nights unless another step is close by."""
    if last_good not in truth or first_bad not in truth:
        return False
    runs = [run for run in truth if truth[run][1] == truth[first_bad][1]]
    spells = runs[: runs.index(last_good) + 1][-4:], runs[runs.index(first_bad) :][:4]
    return all(len({truth[run][0] for run in spell}) == 1 for spell in spells)


@pytest.mark.parametrize("seed", range(12))
def test_all_agree_with_each_other_and_with_the_truth(tmp_path, seed):
    chance = random.Random(seed)
    with Database(tmp_path / "results.db") as database:
        truth = generate(Nights(database, noise=0), chance)
        lines = drawn_lines(database, {"name": "resnet"}, "fused")
        [overview] = (
            {run.document.run: math.exp(level) for run, level in line.levels.items()}
            for line in read_overview(Site(database), None, None, None, 60).window.lines
            if line.series.case == "resnet"
        )
        assert overview.keys() == truth.keys()
        alerts = {
            (alert.last_good.run, alert.first_bad.run): 1 + alert.diff_pct / 100
            for alert in database.alerts()
            if alert.kind == "rate" and holds_both_levels(truth, alert.last_good.run, alert.first_bad.run)
        }
        for old, new in [*chance.sample(list(itertools.combinations(truth, 2)), 15), *alerts]:
            [line] = (each for each in lines if old in each)
            sides = database, database.run(new), database.run(old)
            assert (new in line) == (truth[old][1] == truth[new][1])
            if new in line:
                [compared] = (row for row in compare_runs(*sides, False).rows if row.case == "resnet")
                changes = [line[new] / line[old], overview[new] / overview[old], 1 + compared.diff_pct / 100]
                changes += [alerts[old, new]] if (old, new) in alerts else []
                assert changes == pytest.approx(
                    [truth[new][0] / truth[old][0]] * len(changes),
                    rel=0.006 if (old, new) in alerts else 1e-4,
                )
                continue
            if truth[old][1][0] != truth[new][1][0]:
                with pytest.raises(InputError, match="cannot be compared"):
                    compare_runs(*sides, False)
            # Across machines, or a move that another machine measured, ratios are right if there are any.
            [compared] = (row for row in compare_runs(*sides, True).rows if row.case == "resnet")
            if compared.rate_old != next(row.rate_new for row in sides[2].rows if row.case == "resnet"):
                assert 1 + compared.diff_pct / 100 == pytest.approx(truth[new][0] / truth[old][0])


def test_the_generated_histories_have_alerts_to_agree_with(tmp_path):
    with Database(tmp_path / "results.db") as database:
        truth = generate(Nights(database, noise=0), random.Random(0))
        drops = [alert for alert in database.alerts() if alert.kind == "rate"]
    assert any(holds_both_levels(truth, alert.last_good.run, alert.first_bad.run) for alert in drops)
