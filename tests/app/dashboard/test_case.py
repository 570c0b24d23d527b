from statistics import median
from urllib.parse import parse_qs, parse_qsl, urlsplit

import pytest

from fusewatch.app.dashboard.pages import case
from fusewatch.app.dashboard.pages.case import read_case
from fusewatch.db import Database, InputError
from support.browser import chromium, dashboard, visit
from support.charts import drawn_values, traces
from support.runs import make_row, make_run
from support.trees import drawn, find, links
from synthetic_history import nightly_id, write_history

NIGHTS = 60


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    path = tmp_path_factory.mktemp("history") / "results.db"
    with Database(path) as database:
        story = write_history(database, cases=4, nights=NIGHTS)
        step = story.steps[-1]
        yield database, story, next(each for each in story.cases if each.name in step.cases), path


def ids(view):
    return [run.document.run for run in view.runs]


def test_the_window_is_the_latest_nights_or_those_around_a_run(history):
    database, _, slowed, _ = history
    everything = ids(read_case(database, slowed.name, None, 1000, None))
    latest = read_case(database, slowed.name, None, 10, None)
    assert (ids(latest), latest.has_earlier, latest.has_later) == (everything[-10:], True, False)
    assert ids(read_case(database, slowed.name, None, 10, everything[-2])) == everything[-10:]
    middle = read_case(database, slowed.name, None, 10, everything[20])
    assert (ids(middle), middle.has_earlier, middle.has_later) == (everything[15:25], True, True)


def test_the_step_shows_in_ratios_that_a_moved_yardstick_and_a_slow_night_do_not_move(history):
    database, story, slowed, _ = history
    step, view = story.steps[-1], read_case(database, slowed.name, slowed.batch, 120, None)
    ratios = drawn_values(database, {"name": slowed.name}, step.variants[0])

    def jump(night):
        return ratios[nightly_id(night)] / ratios[nightly_id(night - 1)]

    assert jump(step.night) == pytest.approx(1 / (1 + step.added_share), abs=0.03)
    assert median([jump(story.yardstick_moves), jump(story.slow_night)]) == pytest.approx(1, abs=0.02)
    assert nightly_id(step.night) in [found.first_bad.night.run for found in view.steps(step.variants[0])]
    assert nightly_id(step.night) in [alert.first_bad.run for alert in view.alerts]


def test_a_change_of_machine_is_no_fall_and_imports_are_drawn_beside_the_nights(history):
    database, story, _, _ = history
    query = {"name": "synthetic-llama-1"}
    ratios = drawn_values(database, query, "fused")
    before, after = (ratios[nightly_id(story.cpu_changes + step)] for step in (-1, 0))
    assert after / before == pytest.approx(1, abs=0.03)
    lines = [trace for trace in traces(database, query) if "error_y" in trace]
    assert {(trace["line"]["dash"], trace["hovertemplate"].count("CPU A")) for trace in lines} == {
        ("dot", 1),
        ("solid", 0),
    }
    [imported] = (trace for trace in traces(database, query) if trace["yaxis"] == "y2")
    assert imported["customdata"] == [f"synthetic-import-{days}" for days in (3, 2, 1)]


def test_without_nightlies_both_variants_of_plain_runs_show_and_names_stay_text(tmp_path):
    name = '<a href="https://example.invalid">%{x}</a>'
    row = make_row(rate_old=100, rate_new=150)
    row.new.variant = name
    with Database(tmp_path / "results.db") as database:
        database.add_runs([make_run([row])])
        view = read_case(database, "resnet", None, 30, None)
        (figure,) = [
            part for part in case.page(database, {"name": "resnet"}) if type(part).__name__ == "Figure"
        ]
    assert {point.series.variant: point.new for point in view.points} == {
        "unfused": 100,
        name: 150,
    }
    chart = str(figure.children[1].children.figure)
    assert "<a " not in chart and "%{x}<" not in chart


def test_a_choice_changes_one_thing_in_the_address(history):
    query = {"name": history[2].name, "nights": "30", "variant": "fused"}
    [controls] = find(drawn(case.page(history[0], query)), "div", "pick-rows")
    leads_to = {words: dict(parse_qsl(urlsplit(href or "").query)) for words, href in links(controls).items()}
    assert leads_to["rate"] == query | {"figure": "rate"}
    assert leads_to["1,000"] == query | {"nights": "1000"}
    assert leads_to["every variant"] == {"name": query["name"], "nights": "30"}
    assert leads_to["← Earlier"] == query | {"at": nightly_id(NIGHTS - 30)}
    assert leads_to["Later →"] == {}


@pytest.mark.parametrize(
    "query", [{"name": "nobody"}, {"batch": "x"}, {"batch": "77"}, {"at": "no"}, {"nights": "9"}]
)
def test_what_does_not_exist_is_said_plainly(history, query):
    with pytest.raises(InputError):
        case.page(history[0], {"name": history[2].name} | query)


@pytest.mark.integration
def test_clicking_two_points_compares_them_oldest_first(history):
    _, _, slowed, path = history
    with (
        dashboard(path) as address,
        chromium() as browser,
        visit(browser, address, f"/case?name={slowed.name}&nights=30") as page,
    ):
        for place, then in ((-1, "chosen="), (-4, "/compare")):
            point = (
                page.locator("#case-chart .trace")
                .filter(has=page.locator(".errorbar"))
                .last.locator(".point")
                .nth(place)
            )
            point.scroll_into_view_if_needed()
            point.hover(force=True)
            page.wait_for_selector(".hovertext")
            point.click(force=True)
            page.wait_for_url(lambda url, then=then: then in url)
            page.wait_for_selector("[role=status]" if then == "chosen=" else "h1")
        query = parse_qs(urlsplit(page.url).query)
    assert (query["old"], query["new"]) == ([nightly_id(NIGHTS - 4)], [nightly_id(NIGHTS - 1)])
