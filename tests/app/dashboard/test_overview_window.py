import pytest

from fusewatch.app.dashboard.pages.overview import NO_ZOO, read_overview
from fusewatch.app.dashboard.site import Site
from fusewatch.db import Database, InputError
from fusewatch.runner.history.tracks import percent, power
from support.nights import Nights, nightly_row


@pytest.fixture
def exact(tmp_path):
    with Database(tmp_path / "results.db") as database:
        yield Nights(database, noise=0)


def overview(nights, zoo=None, variant=None, until=None, count=30):
    return read_overview(Site(nights.database), zoo, variant, until, count)


def changes(nights):
    [line] = overview(nights).window.lines
    return [round(percent(line.changes[run]), 1) if run in line.changes else None for run in line.levels]


def means(nights):
    return [None if mean is None else round(power(mean), 3) for mean in overview(nights).window.means]


def cases(lines):
    return [line.series.case for line in lines]


def test_a_standing_diff_to_the_yardstick_is_no_news_but_a_drop_in_any_variant_is(exact):
    for plus in (1, 1, 0.9):
        exact.store(nightly_row(0.5), nightly_row(plus, variant="fused-plus"))
    assert [each.point.series.variant for each in overview(exact).latest.slower] == ["fused-plus"]
    assert means(exact) == [0.5] * 3


def test_a_step_across_a_moved_yardstick_shows_and_the_move_does_not(exact):
    exact.store(nightly_row(1.25))
    exact.store(nightly_row(1.25))
    exact.tie("y1", "y2", 1.25)
    exact.store(nightly_row(0.9, yardstick="y2"))
    assert changes(exact) == [None, 0, -10]
    assert means(exact) == [1, 1, 0.9]


@pytest.mark.parametrize("other", [{"cpu": "Y"}, {"yardstick": "untied"}, {"yardstick": None}])
def test_what_cannot_be_compared_makes_no_step(exact, other):
    exact.store(nightly_row(1))
    for ratio in (1.5, 1.35):
        exact.store(nightly_row(ratio, yardstick=other.get("yardstick", "y1")), cpu=other.get("cpu", "X"))
    assert changes(exact) == [None, None, -10]
    assert means(exact)[0] == means(exact)[1]


@pytest.mark.parametrize("on_y", [1.8, 2], ids=["on both", "on one"])
def test_where_machines_take_turns_each_is_held_to_its_own_last_night(exact, on_y):
    for ratio, cpu in zip((1, 2, 0.9, on_y, 0.9, on_y), "XYXYXY", strict=True):
        exact.store(nightly_row(ratio), cpu=cpu)
    assert changes(exact) == [None, None, -10, round(50 * on_y - 100, 1), 0, 0]


def test_a_missing_new_or_wrong_case_does_not_move_the_mean(exact):
    a, b, c = (nightly_row(ratio, case) for ratio, case in ((1, "a"), (8, "b"), (1, "c")))
    for rows in ([a, b], [a, c], [a, nightly_row(90, "b", accuracy="failed"), c], [a], [a, b, c]):
        exact.store(*rows)
    assert means(exact) == [2, 2, 2, None, 2]


def test_absolute_rates_are_averaged_only_where_there_are_no_ratios(exact):
    for ratio in (1, 0.5):
        exact.store(nightly_row(ratio, yardstick=None), kind="import", zoo=None)
    assert (overview(exact).zoo, means(exact)) == (NO_ZOO, [100, 50])
    exact.store(nightly_row(2, "a"), nightly_row(1, "b", yardstick=None))
    assert means(exact) == [2]
    assert overview(exact).zoos == [NO_ZOO, "synthetic"]


def test_a_drop_that_was_not_confirmed_is_no_news(exact):
    exact.store(nightly_row(1))
    exact.store(nightly_row(0.9))
    assert overview(exact).latest.slower
    exact.confirm(1, "same")
    assert not overview(exact).latest.slower


def test_the_worst_cases_come_first(exact):
    story = {
        "faster": (1, 1.2, 1.2),
        "calm": (1, 1, 1),
        "dipped": (1, 0.5, 1),
        "failed once": (1, None, 1),
        "slower": (1, 0.9, 0.9),
        "slowest": (1, 1, 0.8),
        "fails": (1, 1, None),
    }
    for night in range(3):
        exact.store(
            *(
                nightly_row(ratios[night], case, speed="same" if ratios[night] else "error")
                for case, ratios in story.items()
            )
        )
    assert cases(overview(exact).window.lines) == list(story)[::-1]
    assert cases(each.point for each in overview(exact).latest.newly_failing) == ["fails"]


def test_a_case_stays_one_line_when_its_batch_is_unknown_or_its_id_changes(exact):
    exact.store(nightly_row(1, batch=8))
    exact.store(nightly_row(None, batch=None, accuracy="error"))
    exact.store(nightly_row(1, batch=8, id="another"), nightly_row(1, batch=2, id="small"))
    lines = overview(exact).window.lines
    assert [(line.series.batch, len(line.points)) for line in lines] == [(8, 3), (2, 1)]


def test_windows_lead_to_each_other_and_the_verdict_stays_with_the_latest_night(exact):
    for _ in range(8):
        exact.store(nightly_row(1))
    middle = overview(exact, until="night-4", count=3)
    window = middle.window
    assert [night.document.commit for night in window.nights] == ["c2", "c3", "c4"]
    assert (window.earlier.document.run, window.later.document.run) == ("night-1", "night-7")
    assert middle.latest.night is window.later
    assert overview(exact, until="night-1", count=3).window.earlier is None
    assert overview(exact, count=3).window.later is None


@pytest.mark.parametrize("asked", [{"zoo": "other"}, {"until": "absent"}, {"until": "tie-1"}])
def test_what_is_not_history_is_refused(exact, asked):
    exact.store(nightly_row(1))
    exact.tie("y1", "y2", 1)
    with pytest.raises(InputError, match=next(iter(asked.values()))):
        overview(exact, **asked)
