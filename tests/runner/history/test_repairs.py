from datetime import UTC, datetime

import pytest

from fusewatch.db import InputError
from fusewatch.db.document.edit import Edit, Repairs
from support.nights import nightly_row as row


def edit(nights, action, *subjects, new_name=None):
    at = datetime.now(UTC)
    nights.database.edit_history(
        Edit(action=action, subject=each, new_name=new_name, at=at) for each in subjects
    )
    return nights.update()


def night_ids(*numbers):
    return [f"night-{number}" for number in numbers]


def test_a_step_at_a_rename_is_found_and_the_old_name_is_not_missing(nights):
    nights.play(10, row(case="old", new={"model_id": "path:old.onnx"}), row())
    nights.play(10, row(0.8, case="new", new={"model_id": "path:new.onnx"}), row())
    assert nights.found() == [("missing", "c9", "c10", "open")]
    assert [alert.case for alert in edit(nights, "rename", "old", new_name="new").new] == ["new"]
    assert sorted(nights.found()) == [("missing", "c9", "c10", "withdrawn"), ("rate", "c9", "c10", "open")]
    edit(nights, "rename", "old", new_name="old")
    assert sorted(nights.found()) == [("missing", "c9", "c10", "open"), ("rate", "c9", "c10", "withdrawn")]


@pytest.mark.parametrize("fault", [{"ratio": 0.8}, {"accuracy": "failed"}])
def test_an_alert_recovers_under_the_new_name(nights, fault):
    nights.play(10, row(case="old"))
    nights.play(6, row(case="old", **fault))
    edit(nights, "rename", "old", new_name="new")
    nights.play(3, row(case="new", **fault))
    assert [each[1:] for each in nights.found()] == [("c9", "c10", "open")]
    nights.play(4, row(case="new"))
    assert [each[1:] for each in nights.found()] == [("c9", "c10", "recovered")]


@pytest.mark.parametrize(
    ("old", "new", "cause"), [("resnet", "bert", "two cases"), ("vit", "bert", "No case")]
)
def test_a_rename_that_cannot_be_right_is_refused(nights, old, new, cause):
    nights.play(1, row(), row(case="bert"))
    with pytest.raises(InputError, match=cause):
        edit(nights, "rename", old, new_name=new)


@pytest.mark.parametrize(
    ("renames", "names"),
    [("ab bc", "ccc"), ("ab ba", "aac"), ("ab aa", "abc"), ("ab bc ca", "aaa"), ("ab ac", "cbc")],
)
def test_renames_add_up_and_never_go_in_a_circle(renames, names):
    at = datetime.now(UTC)
    repairs = Repairs(Edit(action="rename", subject=old, new_name=new, at=at) for old, new in renames.split())
    assert "".join(map(repairs.name_of, "abc")) == names


@pytest.mark.parametrize(
    ("broken", "alert"),
    [
        ({"ratio": 10}, ("rate", "c15", "c16", "open")),
        ({"accuracy": "failed"}, ("tolerance", "c9", "c10", "recovered")),
    ],
)
def test_excluding_broken_runs_withdraws_their_alert_and_including_them_brings_it_back(nights, broken, alert):
    nights.play(10, row())
    nights.play(6, row(**broken))
    nights.play(10, row())
    [before] = nights.database.alerts()
    assert nights.found() == [alert]
    assert len(edit(nights, "exclude", *night_ids(*range(10, 16))).withdrawn) == 1
    nights.play(2, row())
    assert nights.found() == [(*alert[:3], "withdrawn")]
    edit(nights, "include", *night_ids(*range(10, 16)))
    assert (nights.found(), nights.database.alerts()[0].id) == ([alert], before.id)


@pytest.mark.parametrize("fault", [{"ratio": 0.8}, {"accuracy": "failed"}])
def test_a_fault_that_outlasts_the_excluded_runs_keeps_its_alert_and_triage(nights, fault):
    nights.play(10, row())
    nights.play(10, row(**fault))
    with nights.database.writing_alerts() as writer:
        writer.triage(nights.database.alerts()[0].id, "acknowledged", None, None)
    assert edit(nights, "exclude", *night_ids(9, 10)).new == []
    assert [each[1:] for each in nights.found()] == [("c8", "c11", "acknowledged")]


def test_only_a_run_of_history_can_be_excluded(nights):
    nights.store(row(), kind="pr")
    with pytest.raises(InputError, match="no part of history"):
        edit(nights, "exclude", "night-0")


def dismiss_all(nights):
    for alert in nights.database.alerts():
        with nights.database.writing_alerts() as writer:
            writer.triage(alert.id, "dismissed", None, None)


@pytest.mark.parametrize(
    ("broken", "real"),
    [({"ratio": 0.5}, {"ratio": 0.85}), ({"ratio": 0.8},) * 2, ({"accuracy": "failed"},) * 2],
)
def test_a_fault_right_after_excluded_runs_does_not_inherit_their_dismissal(nights, broken, real):
    nights.play(10, row())
    nights.play(5, row(**broken))
    dismiss_all(nights)
    edit(nights, "exclude", *night_ids(*range(10, 15)))
    nights.play(6, row(**real))
    assert [each[1:] for each in nights.found()] == [("c9", "c10", "dismissed"), ("c9", "c15", "open")]
    assert len(nights.alarms) == 2


def test_an_alert_goes_with_the_nights_that_showed_it_and_with_no_others(nights):
    nights.play(15, row())
    nights.play(6, row(0.9))
    edit(nights, "exclude", "night-20")
    assert nights.found() == [("rate", "c14", "c15", "open")]
    edit(nights, "exclude", *night_ids(16, 17, 18, 19))
    assert nights.found() == [("rate", "c14", "c15", "withdrawn")]
    assert len(edit(nights, "include", *night_ids(16, 17, 18, 19)).new) == 1


def test_an_alert_goes_with_the_move_of_the_yardstick_that_caused_it(nights):
    nights.play(10, row())
    nights.tie("y1", "y2", 0.8)
    nights.play(6, row(yardstick="y2"))
    assert len(edit(nights, "exclude", "tie-10").withdrawn) == 1


def test_a_confirmed_alert_goes_with_its_confirmation_and_with_no_other_run(nights):
    nights.play(10, row())
    nights.store(row(0.9))
    nights.confirm(0.9, "slower")
    nights.play(1, row(0.9))
    assert edit(nights, "exclude", "night-5", "night-11").withdrawn == []
    assert len(edit(nights, "exclude", "confirm-11").withdrawn) == 1


@pytest.mark.parametrize("fault", [{"ratio": 0.8}, {"accuracy": "failed"}])
def test_including_runs_narrows_the_range_again(nights, fault):
    nights.play(10, row())
    nights.play(10, row(**fault))
    for action, commits in (("exclude", ("c7", "c12")), ("include", ("c9", "c10"))):
        edit(nights, action, *night_ids(8, 9, 10, 11))
        assert [each[1:] for each in nights.found()] == [(*commits, "open")]


def test_a_commit_that_two_machines_measured_does_not_say_which_run_to_exclude(nights):
    nights.store(row(), commit="abc", cpu="X")
    nights.confirm(1, "same")
    assert nights.database.run_to_repair("ab") == "night-0"
    nights.store(row(), commit="abc", cpu="Y")
    with pytest.raises(InputError, match=r"has 2 runs.*\n  night-1  nightly, Y\n  night-0  nightly, X"):
        nights.database.run_to_repair("ab")
    assert nights.database.run_to_repair("night-0") == "night-0"


def test_names_that_a_later_night_measures_together_are_two_cases_again(nights):
    nights.play(2, row(case="a"))
    edit(nights, "rename", "a", new_name="b")
    edit(nights, "rename", "b", new_name="c")
    for rows, name in (([row(case="c")], "c"), ([row(case="a"), row(case="b")], "a")):
        nights.play(1, *rows)
        with nights.database.reading_history() as reader:
            assert reader.repairs.name_of("a") == name
