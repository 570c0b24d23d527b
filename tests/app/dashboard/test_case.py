from statistics import median
from urllib.parse import parse_qs, parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from fusewatch.app.dashboard.pages import case, cases
from fusewatch.app.dashboard.pages.case import read_case
from fusewatch.app.dashboard.site import Site
from fusewatch.db import Database, InputError
from fusewatch.db.document.edit import Edit
from support.browser import chromium, dashboard, visit
from support.charts import drawn_values, traces
from support.nights import Nights, benchmark_row, nightly_row
from support.runs import STARTED_AT, make_row, make_run
from support.trees import drawn, find, links, words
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
    everything = ids(read_case(Site(database), slowed.name, None, 1000, None))
    latest = read_case(Site(database), slowed.name, None, 10, None)
    assert (ids(latest), latest.has_earlier, latest.has_later) == (everything[-10:], True, False)
    assert ids(read_case(Site(database), slowed.name, None, 10, everything[-2])) == everything[-10:]
    middle = read_case(Site(database), slowed.name, None, 10, everything[20])
    assert (ids(middle), middle.has_earlier, middle.has_later) == (everything[15:25], True, True)


def test_the_step_shows_in_ratios_that_a_moved_yardstick_and_a_slow_night_do_not_move(history):
    database, story, slowed, _ = history
    step, view = story.steps[-1], read_case(Site(database), slowed.name, slowed.batch, 120, None)
    ratios = drawn_values(database, {"name": slowed.name}, step.variants[0])

    def jump(night):
        return ratios[nightly_id(night)] / ratios[nightly_id(night - 1)]

    assert jump(step.night) == pytest.approx(1 / (1 + step.added_share), abs=0.03)
    assert median([jump(story.yardstick_moves), jump(story.slow_night)]) == pytest.approx(1, abs=0.02)
    assert nightly_id(step.night) in [found.first_bad.night.run for found in view.steps]
    [rings] = (
        each for each in traces(database, {"name": slowed.name}) if each.marker.symbol == "circle-open"
    )
    assert nightly_id(step.night) in rings.customdata


def test_a_change_of_machine_is_no_fall_and_imports_are_drawn_beside_the_nights(history):
    database, story, _, _ = history
    query = {"name": "synthetic-llama-1"}
    ratios = drawn_values(database, query, "fused")
    before, after = (ratios[nightly_id(story.cpu_changes + step)] for step in (-1, 0))
    assert after / before == pytest.approx(1, abs=0.03)
    lines = [trace for trace in traces(database, query) if trace.error_y.array is not None]
    assert {(trace["line"]["dash"], trace["hovertemplate"].count("CPU A")) for trace in lines} == {
        ("dot", 1),
        ("solid", 0),
    }
    [imported] = (trace for trace in traces(database, query) if trace["yaxis"] == "y2")
    assert list(imported.customdata) == [f"synthetic-import-{days}" for days in (3, 2, 1)]


def test_without_nightlies_both_variants_of_plain_runs_show_and_names_stay_text(tmp_path):
    name = '<a href="https://example.invalid">%{x}</a>'
    row = make_row(rate_old=100, rate_new=150)
    row.new.variant = name
    with Database(tmp_path / "results.db") as database:
        database.add_runs([make_run([row])])
        view = read_case(Site(database), "resnet", None, 30, None)
        drawn_names = [(each.hovertemplate, each.text) for each in traces(database, {"name": "resnet"})]
    assert {point.series.variant: point.new for point in view.points} == {
        "unfused": 100,
        name: 150,
    }
    chart = str(drawn_names)
    assert "<a " not in chart and "%{x}<" not in chart


def test_a_choice_changes_one_thing_in_the_address(history):
    query = {"name": history[2].name, "batch": "1", "nights": "30"}
    picks = ["div", {}, *find(drawn(case, history[0], **query), "div", "picks")]
    leads_to = {label: dict(parse_qsl(urlsplit(href or "").query)) for label, href in links(picks).items()}
    assert leads_to["samples/s"] == query | {"figure": "rate"}
    assert leads_to["peak memory"] == query | {"metric": "peak_memory"}
    assert leads_to["1,000"] == query | {"nights": "1000"}
    assert leads_to["← Earlier"] == query | {"at": nightly_id(NIGHTS - 30)}
    assert leads_to["Later →"] == {}


@pytest.mark.parametrize(
    ("last", "rate", "memory"),
    [
        ({"memory": 210}, "100.00 samples/s unchanged", "210.0 MB up 5.0%, within the threshold"),
        ({"ratio": 0.8, "memory": 150}, "80.00 samples/s worse, down 20.0%", "150.0 MB better, down 25.0%"),
        ({"ratio": 1.1, "memory": 300}, "110.00 samples/s better, up 10.0%", "300.0 MB worse, up 50.0%"),
        ({"accuracy": "failed"}, "100.00 samples/s out of tolerance", "200.0 MB out of tolerance"),
        (
            {"ratio": 0.5, "yardstick": "untied"},
            "50.00 samples/s nothing to compare",
            "200.0 MB nothing to compare",
        ),
    ],
)
def test_each_metric_has_its_change_in_words_and_a_chart(tmp_path, last, rate, memory):
    def row(memory=200, **fields):
        return nightly_row(old={"peak_memory_mb": 200}, new={"peak_memory_mb": memory}, **fields)

    with Database(tmp_path / "results.db") as database:
        nights = Nights(database, noise=0)
        for each in ({}, {"ratio": 3}, {}, last):
            nights.store(row(**each))
        [table] = find(drawn(case, database, name="resnet"), "div", "standings")
        line = traces(database, {"name": "resnet", "metric": "peak_memory", "figure": "rate"})[0]
        assert "No model size was measured" in words(
            drawn(case, database, name="resnet", metric="model_size")
        )
    assert [words(each) for each in find(table, "td")] == [rate, memory]
    assert list(line.y) == [200, 200, 200, last.get("memory", 200)]


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        (200, 8, "better, down 96.0%"),
        (20, 9, "better, down 55.0%"),
        (18, 9, "down 50.0%, too little to matter"),
        (5, 14, "up 180.0%, too little to matter"),
        (5, 16, "worse, up 220.0%"),
    ],
)
def test_a_change_of_memory_matters_from_ten_megabytes_whichever_way_it_goes(tmp_path, before, after, change):
    with Database(tmp_path / "results.db") as database:
        nights = Nights(database, noise=0)
        for memory in (before, before, after):
            nights.store(nightly_row(old={"peak_memory_mb": before}, new={"peak_memory_mb": memory}))
        [table] = find(drawn(case, database, name="resnet"), "div", "standings")
    assert words(find(table, "td")[1]) == f"{after}.0 MB {change}"


def test_a_renamed_case_is_found_by_either_name(tmp_path):
    with Database(tmp_path / "results.db") as database:
        nights = Nights(database)
        nights.store(nightly_row(case="before"))
        nights.store(nightly_row(case="after"))
        database.edit_history([Edit(action="rename", subject="before", new_name="after", at=STARTED_AT)])
        assert cases.addresses(Site(database)) == dict.fromkeys(
            ["after", "before"], "/case?name=after&batch=1"
        )
        assert words(find(drawn(cases, database), "td")[0]) == "after formerly before"


@pytest.mark.parametrize(
    "query",
    [{"name": "nobody"}, {"batch": "x"}, {"batch": "77"}, {"at": "no"}, {"nights": "9"}, {"metric": "x"}],
)
def test_what_does_not_exist_is_said_plainly(history, query):
    with pytest.raises(InputError):
        case.page(Site(history[0]), {"name": history[2].name} | query)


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
                page.locator("#graph .trace")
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


@pytest.mark.integration
def test_a_chosen_night_is_kept_through_earlier_and_a_variant_needs_no_new_page(history):
    _, _, slowed, path = history
    with (
        dashboard(path) as address,
        chromium() as browser,
        visit(browser, address, f"/case?name={slowed.name}&nights=30") as page,
    ):
        page.get_by_role("link", name=f"Choose {nightly_id(NIGHTS - 1)}").click()
        page.wait_for_selector(".trace", state="attached")
        page.evaluate("document.querySelector('h1').id = 'kept'")
        page.get_by_role("link", name="unfused", exact=True).click()
        expect(page.locator(".trace[style*='opacity: 0.25']")).to_have_count(4)
        expect(page.locator("#kept")).to_be_visible()
        page.get_by_role("link", name="Earlier").click()
        page.get_by_role("link", name=f"Compare {nightly_id(NIGHTS - 30)}").click()
        expect(page.locator(".open")).to_have_attribute("data-variant", "unfused")
        query = parse_qs(urlsplit(page.url).query)
    assert (query["old"], query["new"]) == ([nightly_id(NIGHTS - 30)], [nightly_id(NIGHTS - 1)])


def test_the_name_and_unit_of_a_benchmarks_metric_stay_text_in_the_chart(tmp_path):
    name = '<a href="https://example.invalid">x</a> (<b>%{x}</b>, higher)'
    with Database(tmp_path / "results.db") as database:
        Nights(database).play(2, benchmark_row({name: (None, 5)}))
        chart = str(case.page(Site(database), {"name": "b/t"}).chart)
    assert "example.invalid" in chart
    assert "<a " not in chart and "<b>" not in chart and "%{x}<" not in chart
