import pytest

from fusewatch.db.document import Comparison, Result
from fusewatch.runner.bisect.search import mark_of, may_show_with_more_time, row_to_follow, symptoms_of


def row(speed="same", accuracy="passed", diff=0.0, margin=1.0):
    side = Result(build="current", variant="fused")
    figures = {} if diff is None else {"diff_pct": diff, "low_pct": diff - margin, "high_pct": diff + margin}
    figures |= {} if diff is None else {"rate_old": 100, "rate_new": 100 + diff}
    return Comparison(id="a", case="net", old=side, new=side, speed=speed, accuracy=accuracy, **figures)


BAD_END = row("slower", diff=-40)
CRASH, ABSENT = row("error", "error", None), row("removed", "skipped", None)


@pytest.mark.parametrize(
    ("symptom", "step", "mark"),
    [
        ("speed", row("slower", diff=-8), "good"),
        ("speed", row("slower", diff=-25), "bad"),
        ("speed", row("faster", diff=300), "good"),
        ("speed", row("unsure", diff=-2, margin=6), "good"),
        ("speed", row("slower", diff=-22, margin=5), None),
        ("speed", row("slower", "failed", -39), "bad"),
        ("speed", CRASH, "skipped"),
        ("accuracy", row("slower", diff=-40), "good"),
        ("accuracy", row(accuracy="known"), "good"),
        ("accuracy", row(accuracy="failed"), "bad"),
        ("accuracy", row(accuracy="unstable"), "skipped"),
        ("accuracy", CRASH, "skipped"),
        ("error", row(accuracy="failed"), "good"),
        ("error", CRASH, "bad"),
        ("error", ABSENT, "skipped"),
    ],
)
def test_a_step_is_judged_by_the_symptom_alone(symptom, step, mark):
    assert mark_of([step], symptom, BAD_END) == mark


def test_comparisons_that_are_unsure_alone_can_be_sure_together():
    step = row("slower", diff=-24, margin=5)
    assert [mark_of([step] * times, "speed", BAD_END) for times in (1, 2)] == [None, "bad"]


def test_the_gravest_symptom_of_the_worst_row_is_followed():
    wrong = row("slower", "failed", -5)
    assert symptoms_of(wrong) == ["accuracy", "speed"]
    assert row_to_follow([row(), row("slower", diff=-5), BAD_END]) is BAD_END
    assert row_to_follow([BAD_END, wrong]) is wrong
    assert row_to_follow([wrong, CRASH]) is CRASH


@pytest.mark.parametrize(
    ("step", "mark"),
    [
        (row("faster", diff=8), "good"),
        (row("slower", diff=-30), "good"),
        (row("faster", diff=27), "bad"),
        (row("faster", diff=21, margin=3), None),
        (CRASH, "skipped"),
    ],
)
def test_a_step_has_the_gain_if_it_has_over_half_of_it(step, mark):
    assert mark_of([step], "gain", row("faster", diff=40)) == mark


def test_a_gain_is_a_symptom_only_when_asked_for():
    small, large = row("faster", diff=5), row("faster", "failed", diff=50)
    assert [symptoms_of(small), symptoms_of(large, True), symptoms_of(BAD_END, True)] == [[], ["gain"], []]
    assert row_to_follow([BAD_END, large, small], faster=True) is large
    rising = row("unsure", diff=2.5, margin=2)
    assert [may_show_with_more_time(rising, faster) for faster in (True, False)] == [True, False]
