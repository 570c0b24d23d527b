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
