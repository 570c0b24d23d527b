import json
import random
from datetime import UTC, date, datetime, timedelta

import pytest

from fusewatch.app.tables.formats import render_csv
from fusewatch.app.transfer.files import import_files
from fusewatch.app.transfer.source import Settings
from fusewatch.db import Database, InputError
from fusewatch.db.document.edit import Edit
from fusewatch.db.document.metrics import COSTS
from fusewatch.runner.history.alerts import update_alerts
from fusewatch.runner.history.compare import compare_runs
from fusewatch.runner.history.imported import as_shown
from support.nights import nightly_row
from support.runs import make_run


class Sheets:
    def __init__(self, database, path):
        self.database, self._path = database, path

    def load(self, values, unit="ms", case="a", **settings):
        """By the number of the day."""
        days = values.items() if isinstance(values, dict) else enumerate(values)
        lines = [f"{case},{value},{unit},c{day},{date(2026, 1, 1) + timedelta(day)}" for day, value in days]
        self.load_lines(*lines, **settings)

    def load_lines(self, *lines, **settings):
        self._path.write_text("\n".join(["case,value,unit,commit,date", *lines]))
        import_files(self.database, [self._path], Settings(**settings))

    def load_metrics(self, day, *metrics):
        """Each is a name, a value and a unit."""
        listed = [{"name": name, "value": value, "unit": unit} for name, value, unit in metrics]
        self._path.write_text(json.dumps([{"name": "a", "metrics": listed}]))
        at = {"commit": f"c{day}", "date": str(date(2026, 1, 1) + timedelta(day))}
        import_files(self.database, [self._path], Settings(better="higher", **at))

    def run(self, day):
        return self.database.run_or_commit(f"c{day}")

    def shown(self, day):
        return as_shown(self.database, self.run(day))


@pytest.fixture
def sheets(tmp_path):
    with Database(tmp_path / "results.db") as database:
        yield Sheets(database, tmp_path / "sheet.csv")


def noisy(level, count):
    chance = random.Random(level)
    return [level * chance.gauss(1, 0.004) for _ in range(count)]


def test_a_point_stands_against_the_one_before_in_any_order_of_import(sheets):
    sheets.load({2: 20})
    assert (sheets.shown(2).rows[0].speed, sheets.shown(2).verdict) == ("added", "check")
    sheets.load({0: 5})
    assert sheets.shown(2).rows[0].diff_pct == pytest.approx(-75)
    sheets.load({1: 10})
    [row] = sheets.shown(2).rows
    assert (row.old.commit, row.diff_pct, row.speed, row.low_pct) == (
        "c1",
        pytest.approx(-50),
        "slower",
        None,
    )


def test_each_row_finds_its_own_last_point(sheets):
    sheets.load({0: 10, 50: 10})
    sheets.load(dict.fromkeys(range(1, 51), 10), case="b")
    assert [row.old.commit for row in sheets.shown(50).rows] == ["c0", "c49"]


@pytest.mark.parametrize(("ms", "speed"), [(10.2, "same"), (10.8, "unsure"), (14, "slower"), (7, "faster")])
def test_while_its_noise_is_unknown_only_a_large_diff_counts(sheets, ms, speed):
    sheets.load([10, ms])
    [row] = sheets.shown(1).rows
    assert (row.speed, row.low_pct, row.high_pct) == (speed, None, None)


def test_a_step_is_red_once_in_report_against_and_alerts(sheets):
    sheets.load(noisy(10, 12) + noisy(11, 8))
    assert [sheets.shown(day).verdict for day in (11, 12, 13)] == ["ok", "regressed", "ok"]
    [row] = sheets.shown(12).rows
    assert -12 < row.low_pct < row.diff_pct < row.high_pct < -6
    [against] = compare_runs(sheets.database, sheets.run(12), sheets.run(11), False).rows
    assert against.metrics == row.metrics
    assert [alert.first_bad.commit for alert in update_alerts(sheets.database).new] == ["c12"]


@pytest.mark.parametrize("fast", [(0, 9), (5,), (3, 4, 12)])
def test_a_faster_runner_now_and_then_is_never_red(sheets, fast):
    sheets.load([ms / (2 if day in fast else 1) for day, ms in enumerate(noisy(10, 16))])
    assert {sheets.shown(day + 1).rows[0].speed for day in fast} <= {"unsure", "same"}


@pytest.mark.parametrize(
    ("better", "verdict", "overall"), [("lower", "worse", "regressed"), ("higher", "better", "ok")]
)
def test_a_row_without_a_rate_is_judged_by_its_value(sheets, better, verdict, overall):
    sheets.load([100, 150], unit="MB", better=better)
    for run in (sheets.shown(1), compare_runs(sheets.database, sheets.run(1), sheets.run(0), False)):
        change = run.rows[0].metrics[f"value (MB, {better})"]
        assert (change.old, change.new, change.diff_pct, change.verdict) == (100, 150, 50, verdict)
        assert run.verdict == overall


def test_a_renamed_case_goes_on_and_an_excluded_point_is_passed_over(sheets):
    sheets.load([10, 1])
    sheets.load({2: 10}, case="b")
    now = datetime.now(UTC)
    with sheets.database.importing() as transaction:
        transaction.add_edit(Edit(action="rename", subject="a", new_name="b", at=now))
    assert sheets.shown(2).rows[0].old.commit == "c1"
    excluded = sheets.run(1).run
    with sheets.database.importing() as transaction:
        transaction.add_edit(Edit(action="exclude", subject=excluded, at=now))
    [row] = sheets.shown(2).rows
    assert (row.old.commit, row.speed) == ("c0", "same")
    assert "is excluded from history" in sheets.shown(1).notes[-1]


def test_two_nights_of_a_benchmark_without_a_rate_are_compared(sheets):
    sheets.load([100, 150], unit="MB", better="lower")
    nights = [sheets.run(day).model_copy(update={"run": f"night-{day}", "kind": "nightly"}) for day in (1, 0)]
    sheets.database.add_runs(nights)
    [row] = compare_runs(sheets.database, *nights, False).rows
    assert (row.speed, row.unmeasured, row.metrics["value (MB, lower)"].verdict) == ("same", None, "worse")


TIME, RECALL, MEMORY = ("rate", 1, "ms"), ("recall", 90, "%"), ("peak_memory", 50, "MB")


@pytest.mark.parametrize(
    ("before", "after", "standing"),
    [
        ([TIME, RECALL], [TIME], "check"),
        ([TIME, MEMORY], [TIME], "check"),
        ([TIME, RECALL], [RECALL], "check"),
        ([RECALL], [MEMORY], "check"),
        ([("rate", 9, "queries/s")], [("rate", 9, "pixels/s")], "check"),
        ([TIME], [TIME, RECALL], "ok"),
    ],
)
def test_a_metric_that_vanishes_is_not_green(sheets, before, after, standing):
    sheets.load_metrics(0, *before)
    sheets.load_metrics(1, *after)
    for run in (sheets.shown(1), compare_runs(sheets.database, sheets.run(1), sheets.run(0), False)):
        assert run.rows[0].standing == standing


def test_a_row_that_vanishes_is_not_green_until_its_file_is_imported_too(sheets):
    sheets.load([10, 10, 10, 10])
    sheets.load([20, 20], case="b")
    for run in (sheets.shown(2), compare_runs(sheets.database, sheets.run(2), sheets.run(1), False)):
        assert [(row.case, row.speed) for row in run.rows] == [("a", "same"), ("b", "removed")]
        assert run.verdict == "check"
    assert sheets.shown(3).verdict == "ok"
    sheets.load({2: 20}, case="b")
    assert sheets.shown(2).verdict == "ok"


def test_suites_that_are_measured_on_other_days_do_not_miss_each_other(sheets):
    sheets.load({0: 10, 2: 10})
    sheets.load({1: 20, 3: 20}, case="b")
    assert [sheets.shown(day).verdict for day in (2, 3)] == ["ok", "ok"]


def test_a_suite_that_runs_less_often_or_ends_after_midnight_is_not_missed(sheets):
    sheets.load([10] * 6)
    sheets.load({1: 20, 3: 20}, case="every other day")
    sheets.load([30] * 5, case="late")
    sheets.load_lines("late,30,ms,c5,2026-01-07")
    with sheets.database.snapshot() as snapshot:
        runs = [run for run, _ in snapshot.runs]
    assert {row.speed for run in runs for row in as_shown(sheets.database, run).rows} == {"added", "same"}


def test_the_list_of_runs_gives_no_verdict_that_the_shown_run_could_contradict(sheets):
    sheets.load([10, 20])
    assert sheets.shown(1).verdict == "regressed"
    assert sheets.database.runs()["verdict"].tolist() == [None, None]


def test_the_csv_of_a_report_does_not_become_a_run_without_a_date(sheets, tmp_path):
    sheets.load([10, 20])
    (report := tmp_path / "report.csv").write_text(render_csv(sheets.shown(1)))
    with Database(tmp_path / "other.db") as other, pytest.raises(InputError, match="--format json"):
        import_files(other, [report], Settings())


def test_values_at_the_ends_of_the_range_are_judged(sheets):
    units = {metric.name: "" for metric in COSTS} | {"recall": "%"}
    for day, value in enumerate([0, 1e18, 5e-324, 0]):
        sheets.load_metrics(day, *((name, value, unit) for name, unit in units.items()))
    assert sheets.shown(1).rows[0].worse_costs == [metric.name for metric in COSTS if metric.gates]
    assert {change.verdict for change in sheets.shown(3).rows[0].metrics.values()} == {"same"}


@pytest.mark.parametrize(("rates", "verdict"), [((1e-300, 1e300), "better"), ((1e300, 1e-300), "worse")])
def test_rates_of_any_size_from_an_export_are_judged(sheets, rates, verdict):
    for day, rate in enumerate(rates):
        row = nightly_row(yardstick=None, rate_new=rate)
        at = datetime(2026, 1, 1 + day, tzinfo=UTC)
        sheets.database.add_runs(
            [make_run([row], run=f"r{day}", kind="import", commit=f"c{day}", started_at=at)]
        )
    assert sheets.shown(1).rows[0].metrics["rate"].verdict == verdict
