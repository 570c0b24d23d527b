from datetime import UTC, datetime

import pytest

from support.nights import benchmark_row
from support.nights import nightly_row as row
from support.runs import make_run

UNREADABLE = {"speed": "skipped", "accuracy": "error", "shapes": {}, "batch": None, "precision": None}


@pytest.mark.parametrize("night_by_night", [True, False])
@pytest.mark.parametrize(
    ("verdicts", "found"),
    [
        ("passed failed failed", [("c0", "c1", "open")]),
        ("failed", [(None, "c0", "open")]),
        ("passed unstable failed skipped unstable", [("c0", "c2", "open")]),
        ("passed failed passed failed", [("c0", "c1", "recovered"), ("c2", "c3", "open")]),
        ("known known passed known", []),
        ("known fixed known known", [("c1", "c2", "open")]),
        ("known fixed known fixed", [("c1", "c2", "recovered")]),
        ("passed failed known", [("c0", "c1", "open")]),
        ("known failed known", [("c0", "c1", "recovered")]),
    ],
)
def test_tolerance(nights, verdicts, found, night_by_night):
    for accuracy in verdicts.split():
        nights.store(row(accuracy=accuracy))
        if night_by_night:
            nights.update()
    nights.update()
    assert nights.found() == [("tolerance", *each) for each in found]


def test_a_failure_outlasts_the_nights_that_are_read(nights, monkeypatch):
    monkeypatch.setattr("fusewatch.runner.history.alerts.LOOKBACK", 3)
    nights.play(1, row(accuracy="fixed"))
    nights.play(8, row(accuracy="known"))
    nights.play(8, row(accuracy="unstable"))
    assert nights.found() == [("tolerance", "c0", "c1", "open")]
    nights.play(1, row(accuracy="fixed"))
    assert nights.found() == [("tolerance", "c0", "c1", "recovered")]


def test_a_failure_is_one_alert_across_kinds_of_machine(nights):
    nights.play(3, row(), cpus="XYZ")
    nights.play(4, row(accuracy="failed"), cpus="XYZ")
    nights.play(1, row(), cpus="W")
    nights.play(2, row(), cpus="XYZ")
    assert nights.found() == [("tolerance", "c2", "c3", "open")]
    nights.play(1, row(), cpus="XYZ")
    assert (nights.found(), nights.alarms) == ([("tolerance", "c2", "c3", "recovered")], [3])


def test_a_failure_of_one_kind_of_machine_is_not_raised_at_every_visit(nights):
    nights.play(2, row(), cpus="XY")
    for _ in range(4):
        nights.play(1, row(), cpus="X")
        nights.play(1, row(accuracy="failed"), cpus="Y")
    assert (nights.found(), nights.alarms) == ([("tolerance", "c2", "c3", "open")], [3])


def test_an_unreadable_model_is_an_error_and_nothing_else(nights):
    nights.play(1, row(None, **UNREADABLE))
    nights.play(2, row(batch=4, new={"model_id": "sha256:1"}))
    nights.play(2, row(None, **UNREADABLE))
    nights.play(1, row(batch=4, new={"model_id": "sha256:2"}))
    assert nights.found() == [("error", None, "c0", "recovered"), ("error", "c2", "c3", "recovered")]


def test_failing_to_run_like_the_yardstick_again_is_an_error(nights):
    nights.play(1, row(None, yardstick=None, speed="skipped", accuracy="known"))
    nights.play(1, row(yardstick=None, speed="skipped", accuracy="fixed"))
    nights.play(2, row(None, yardstick=None, speed="skipped", accuracy="known"))
    assert nights.found() == [("error", "c1", "c2", "open")]


@pytest.mark.parametrize("instead", [[], [row(None, speed="removed", accuracy="skipped")]])
def test_a_case_that_stops_reporting_is_missing_until_it_is_back(nights, instead):
    nights.play(2, row(), row(case="bert"))
    nights.play(3, *instead, row(case="bert"))
    assert (nights.found(), nights.alarms) == ([("missing", "c1", "c2", "open")], [2])
    nights.play(1, row(), row(case="bert"))
    assert nights.found() == [("missing", "c1", "c2", "recovered")]


@pytest.mark.parametrize(
    "night",
    [
        {"complete": False, "state": "interrupted"},
        {"complete": False, "shard_count": 2},
        {"zoo": "another"},
        {"kind": "import"},
        {"kind": "compare"},
    ],
)
def test_only_a_complete_nightly_of_the_zoo_can_miss_a_case(nights, night):
    nights.play(2, row(), row(case="bert"))
    nights.play(2, row(case="bert"), **night)
    assert nights.found() == []


def test_another_machine_or_download_is_not_missing(nights):
    nights.play(3, row(new={"model_id": "sha256:1"}), cpus="XYZ")
    nights.play(9, row(0.5, batch=2, new={"model_id": "sha256:2"}), cpus="X")
    assert nights.found() == []


def play(nights, story, night_by_night):
    """A capital is a night on that machine that passes, and a small letter one that fails."""
    for letter in story:
        nights.store(row(accuracy="passed" if letter.isupper() else "failed"), cpu=letter.upper())
        if night_by_night:
            nights.update()
    nights.update()


@pytest.mark.parametrize("night_by_night", [True, False])
@pytest.mark.parametrize(
    ("story", "found"),
    [
        ("ABAaB", [("c2", "c3", "open")]),
        ("ABAaBA", [("c2", "c3", "recovered")]),
        ("AaBab", [("c0", "c1", "open"), ("c2", "c4", "open")]),
        ("AaBabB", [("c0", "c1", "open"), ("c2", "c4", "recovered")]),
        ("Aa" + "B" * 12, [("c0", "c1", "open")]),
        ("Aa" + "B" * 16, [("c0", "c1", "expired")]),
        ("Aa" + "b" * 16, [("c0", "c1", "open")]),
        ("Aa" + "B" * 16 + "c", [("c0", "c1", "expired"), ("c17", "c18", "open")]),
        ("Aa" + "B" * 16 + "aa", [("c0", "c1", "expired"), ("c17", "c18", "open")]),
    ],
)
def test_a_failure_lasts_until_its_machines_are_well_or_gone(nights, story, found, night_by_night):
    play(nights, story, night_by_night)
    assert nights.found() == [("tolerance", *each) for each in found]


def test_a_filter_misses_only_the_cases_that_it_had(nights):
    nights.play(2, row(), row(case="bert"))
    nights.play(2, row(), filter="resnet")
    assert nights.found() == []
    nights.play(1, row(case="resnet-2"), filter="resnet")
    assert nights.found() == [("missing", "c3", "c4", "open")]


def test_a_night_with_other_threads_does_not_end_a_fault(nights):
    for _ in range(3):
        nights.play(1, row(accuracy="failed"), threads=4)
        nights.play(1, row(), threads=1)
    assert nights.found() == [("tolerance", None, "c0", "open")]


def test_a_case_is_not_missing_on_a_machine_that_never_had_it(nights):
    for _ in range(3):
        nights.play(1, row(), cpus="X")
        nights.play(1, row(), row(case="gpu"), cpus="Y")
    assert nights.found() == []
    nights.play(1, row(), cpus="Y")
    assert nights.found() == [("missing", "c5", "c6", "open")]


TOKENS = {"value (tokens/s, higher)": 100}


@pytest.mark.parametrize("night_by_night", [True, False])
@pytest.mark.parametrize("failing_case", ["b/t", "b"])
def test_a_benchmark_without_a_rate_recovers_and_can_fail_again(nights, failing_case, night_by_night):
    """A command that crashes before it names its results leaves one row, under its own name."""
    for is_well in (True, False, True, True, False):
        nights.store(benchmark_row(TOKENS) if is_well else benchmark_row({}, case=failing_case, error=True))
        if night_by_night:
            nights.update()
    nights.update()
    own = [alert for alert in reversed(nights.database.alerts()) if alert.case == failing_case]
    assert [(each.kind, each.last_good.commit, each.first_bad.commit, each.state) for each in own] == [
        ("error", "c0", "c1", "recovered"),
        ("error", "c3", "c4", "open"),
    ]


@pytest.mark.parametrize("at", [datetime(2, 1, 1, tzinfo=UTC), datetime(9998, 12, 31, tzinfo=UTC)])
def test_a_night_at_either_end_of_time_is_judged(nights, at):
    nights.database.add_runs([make_run([row()], kind="nightly", started_at=at, finished_at=None)])
    assert nights.update().new == []


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_benchmark_that_crashes_has_not_also_stopped_reporting(nights, comes_back):
    nights.play(2, benchmark_row(TOKENS), benchmark_row(TOKENS, case="b/u"))
    nights.play(2, benchmark_row({}, case="b", error=True))
    assert [alert.kind for alert in nights.database.alerts()] == ["error"]
    nights.play(1, benchmark_row(TOKENS), *[benchmark_row(TOKENS, case="b/u")] * comes_back)
    still_open = [(each.kind, each.case) for each in nights.database.alerts() if each.state == "open"]
    assert still_open == [("missing", "b/u")] * (not comes_back)
