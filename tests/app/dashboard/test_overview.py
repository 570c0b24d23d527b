from datetime import UTC, datetime, timedelta

import pytest

from fusewatch.app.dashboard.pages import fusion, overview
from fusewatch.app.dashboard.site import Site
from fusewatch.db import Database, InputError
from fusewatch.db.document import Machine
from fusewatch.db.document.base import fingerprint
from support.nights import Nights, benchmark_row, nightly_row
from support.runs import STARTED_AT, make_row, make_run
from support.trees import drawn, find, links, words


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "results.db") as database:
        yield database


@pytest.fixture
def nights(database, monkeypatch):
    """The third night is tonight."""
    monkeypatch.setattr("support.nights.STARTED_AT", datetime.now(UTC) - timedelta(days=2))
    return Nights(database, noise=0)


def shown(database, **query):
    return drawn(overview, database, **query)


def headline(database):
    return words(find(shown(database), "p", "headline")[0])


def test_an_empty_database_shows_the_commands_to_run(database):
    assert "fusewatch run --zoo quick" in words(shown(database))
    assert "fusewatch run --variants unfused,fused" in words(drawn(fusion, database))


def test_without_history_it_shows_the_latest_run_and_how_to_start_nights(database):
    database.add_runs([make_run([make_row(), make_row(case="slow", speed="slower", diff_pct=-20)])])
    page = shown(database)
    assert headline(database) == "🔴 regressed In the latest run, 1 of 2 rows flagged (1 slower)."
    assert list(links(find(page, "table")[0]).items()) == [
        (case, f"/runs/synthetic-run?row={case}") for case in ("slow", "resnet")
    ]
    assert words(find(page, "pre")[0]) == "fusewatch nightly"


@pytest.mark.parametrize(
    ("row", "about", "verdict", "said"),
    [
        ({}, {}, "✅ ok", "No alert is open. On the latest night nothing got slower or began to fail."),
        ({"rate_new": 45}, {}, "🟡 check", "1 row ran slower than lately."),
        (
            {"accuracy": "failed"},
            {},
            "🔴 regressed",
            "1 alert is open. When last measured, 1 row began to fail.",
        ),
        ({}, {"state": "interrupted", "complete": False}, "🟡 check", "The latest night was interrupted."),
        ({}, {"shard_count": 3, "complete": False}, "🟡 check", "The latest night lacks 2 of its 3 shards."),
    ],
)
def test_the_verdict_is_about_alerts_and_the_latest_night(nights, row, about, verdict, said):
    nights.play(2, nightly_row(0.5, speed="slower"))
    nights.play(1, nightly_row(0.5, speed="slower", **row), **about)
    assert headline(nights.database).startswith(verdict)
    assert headline(nights.database).endswith(said)


@pytest.mark.parametrize(
    ("level", "interval", "is_green"),
    [
        pytest.param(1, (-8, 8), False, id="noise hides a loss"),
        pytest.param(1, (None, None), False, id="no interval"),
        pytest.param(1, (-1, 8), True, id="noise hides only a gain"),
        pytest.param(0.97, (-4, -2), True, id="a standing loss near the threshold"),
    ],
)
def test_an_unsure_row_is_green_only_if_its_interval_rules_out_a_loss(nights, level, interval, is_green):
    nights.play(2, nightly_row(level))
    nights.play(1, nightly_row(level, speed="unsure", low_pct=interval[0], high_pct=interval[1]))
    said = headline(nights.database)
    assert said.startswith("✅ ok" if is_green else "🟡 check")
    assert said.endswith("1 row had too much noise to rule out a loss.") != is_green


def test_a_row_that_the_latest_import_lacks_is_not_green(nights):
    both = [nightly_row(case=case, yardstick=None, speed="skipped") for case in "ab"]
    nights.play(2, *both, kind="import")
    assert headline(nights.database).startswith("✅ ok")
    nights.play(1, both[0], kind="import")
    assert headline(nights.database) == "🟡 check No alert is open. When last measured, 1 row went missing."


@pytest.mark.parametrize(
    ("story", "named"),
    [
        pytest.param([("X", 1), ("Y", 1)] * 4 + [("X", 0.5), ("Y", 1)], "fused -50.0% on X", id="one of two"),
        pytest.param([("X", 1)] * 9 + [("X", 0.82)] * 3, "fused -18.0%", id="three nights"),
        pytest.param(
            [("X", 1)] * 12 + [("X", 0.82), ("X", 0.82), ("X", 1)] * 2 + [("X", 0.82)],
            "fused -18.0%",
            id="most nights",
        ),
        pytest.param([("X", 1)] * 5 + [("Y", 0.6)], "fused -40.0%", id="a new machine"),
    ],
)
def test_a_drop_that_has_no_alert_yet_is_no_pass(nights, story, named):
    for cpu, ratio in story:
        nights.play(1, nightly_row(ratio), cpus=cpu)
    assert headline(nights.database).startswith("🟡 check No alert is open")
    assert f"Slower: resnet, {named}" in words(shown(nights.database))


@pytest.mark.parametrize(
    ("row", "verdict"),
    [
        ({"accuracy": "known"}, "🟡 check"),
        ({"accuracy": "known", "rate_new": None, "speed": "skipped"}, "🟡 check"),
        ({"accuracy": "unstable"}, "🟡 check"),
        ({"accuracy": "skipped"}, "🟡 check"),
        ({"accuracy": "known", "excused": True}, "✅ ok"),
    ],
)
def test_a_model_that_was_never_right_is_no_pass_unless_it_is_excused(nights, row, verdict):
    nights.play(3, nightly_row(**row))
    assert headline(nights.database).startswith(verdict)


def test_nights_that_the_alerts_have_not_seen_are_no_pass(nights):
    nights.play(2, nightly_row())
    nights.store(nightly_row())
    assert headline(nights.database).startswith("🟡 check")
    nights.update()
    assert headline(nights.database).startswith("✅ ok")


def test_an_old_night_is_no_pass(database):
    Nights(database).play(2, nightly_row())
    days = (datetime.now(UTC) - STARTED_AT).days - 1
    assert headline(database).startswith("🟡 check")
    assert f"The latest night is {days:,} days old" in headline(database)


def test_cells_are_marked_and_linked_and_the_map_is_one_tab_stop(nights):
    nights.play(1, nightly_row(), nightly_row(case="other"))
    nights.play(1, nightly_row(0.8))
    nights.play(1, nightly_row(0.8, accuracy="failed"), nightly_row(case="other"))
    page = shown(nights.database)
    [table] = find(page, "table", "heat")
    name, *cells = find(find(table, "tr")[1], "a")
    assert name[1]["href"] == "/case?name=resnet&batch=1&variant=fused&at=night-2"
    assert [words(cell) for cell in cells] == ["·", "▼", "✕"]
    assert cells[1][1]["href"] == f"/runs/night-1?row={fingerprint('resnet/fused')}"
    assert cells[1][1]["aria-label"].endswith("c1: -20.0%")
    assert [words(each) for each in find(table, "a") if each[1]["tabindex"] == "0"] == ["resnet"]
    [alert] = (each for each in nights.database.alerts() if each.state == "open")
    assert links(page)["resnet, fused: out of tolerance"] == f"/alerts?group={alert.group}"


def test_against_the_first_night_a_step_stays_in_view(nights):
    for ratio in (1, 0.8, 0.8):
        nights.store(nightly_row(ratio))
    marks = [words(find(shown(nights.database, against=each), "tbody")[0]) for each in ("night", "start")]
    assert marks == ["resnet·▼-20.0%", "resnet▼▼-20.0%"]


def test_controls_keep_the_rest_of_the_address(nights):
    for _ in range(17):
        nights.store(*(nightly_row(case=f"case-{number}") for number in range(41)))
    found = links(shown(nights.database, nights="15"))
    assert found["← Earlier"] == "/?zoo=synthetic&variant=fused&until=night-1&nights=15"
    assert found["Show all 41 cases"] == "/?zoo=synthetic&variant=fused&nights=15&cases=all"
    assert (
        links(shown(nights.database, nights="15", until="night-1"))["Later →"]
        == "/?zoo=synthetic&variant=fused&nights=15"
    )
    assert len(find(shown(nights.database, cases="all"), "tr")) == 42


def test_absurd_rates_and_nights_without_rows_are_drawn(nights):
    for rate in (1e-29, 1e29, 1e300, None):
        nights.store(nightly_row(rate_new=rate), nightly_row(variant="unfused", rate_new=1e-29))
    nights.store()
    assert "no results to judge" in headline(nights.database)
    assert "no result for absent" in words(shown(nights.database, variant="absent"))
    assert len(fusion.page(Site(nights.database), {"run": "night-1"}).chart.figure().data[0].y) == 2
    assert find(drawn(fusion, nights.database, run="night-2"), "table")


@pytest.mark.parametrize("query", [{"nights": "1000000"}, {"against": "x"}, {"cases": "x"}, {"metric": "x"}])
def test_an_unknown_option_is_refused(database, query):
    with pytest.raises(InputError, match="must be one of"):
        overview.page(Site(database), query)


def test_fusion_puts_harm_first_and_names_what_left_the_graph(database):
    ops = {"ops_old": {"Conv": 2, "Relu": 3}, "ops_new": {"FusedConv": 2, "Relu": 1}}
    rows = [
        make_row(case="good", rate_new=800, diff_pct=700, speed="faster", **ops),
        make_row(case="slow", rate_new=50, diff_pct=-50, speed="slower"),
        make_row(case="wrong", rate_new=900, diff_pct=800, speed="faster", accuracy="failed"),
    ]
    database.add_runs([make_run(rows)])
    page = drawn(fusion, database)
    assert "fused runs at 2.00× the rate of unfused, in the geometric mean of 2 of 3 cases." in words(page)
    assert [words(each) for each in find(page, "pre")] == [
        f"fusewatch explain {case} --variants unfused,fused" for case in ("wrong", "slow")
    ]
    best = " ".join(words(find(page, "tr")[1]).split())
    assert best.endswith("5 → 3Removed 2 Conv, 2 ReluAdded 2 FusedConv")
    assert "in turns" not in words(page)


def test_fusion_says_that_a_nightly_does_not_pair_its_variants(nights):
    nights.store(nightly_row(1, variant="unfused"), nightly_row(0.9), nightly_row(2, variant="fused-plus"))
    page = drawn(fusion, nights.database, variant="fused-plus")
    assert "not with the other variants" in words(page)
    assert words(find(find(page, "article")[0], "h3")[0]) == "🟡 looks slower resnet, fused"
    assert "+100.00%" in words(find(page, "tbody")[0])


@pytest.mark.parametrize(("row", "verdict"), [({"yardstick": None}, "🟡 check"), ({}, "✅ ok")])
def test_a_rate_that_was_held_against_nothing_is_no_pass(nights, row, verdict):
    nights.play(2, nightly_row())
    nights.play(1, nightly_row(), nightly_row(case="new", **row))
    assert headline(nights.database).startswith(verdict)


def test_nights_with_a_filter_do_not_vouch_for_the_whole_zoo(nights):
    nights.play(1, nightly_row(), nightly_row(case="other"))
    nights.play(2, nightly_row(), filter="resnet")
    assert headline(nights.database).startswith("🟡 check")
    assert "the whole zoo was measured 2 days before it" in headline(nights.database)


def test_a_busy_machine_does_not_hide_the_drop_of_a_quiet_one(database):
    def night(hours_ago, cpu, ratio):
        at = datetime.now(UTC) - timedelta(hours=hours_ago)
        about = {"run": f"{cpu}-{hours_ago}", "kind": "nightly", "started_at": at, "finished_at": None}
        return make_run([nightly_row(ratio)], machine=Machine(cpu=cpu), **about)

    database.add_runs(
        [night(120, "Y", 1), night(96, "Y", 0.5), *(night(70 - at, "X", 1) for at in range(70))]
    )
    Nights(database).update()
    assert "Slower: resnet, fused -50.0% on Y" in words(shown(database))


def test_any_metric_has_its_trend_its_map_and_its_change_in_words(nights):
    def row(case, memory, compile_s):
        old, new = (
            {"peak_memory_mb": 200, "compile_s": 0.002},
            {"peak_memory_mb": memory, "compile_s": compile_s},
        )
        return nightly_row(case=case, old=old, new=new)

    nights.store(row("calm", 200, 0.002), row("leaner", 200, 0.002), row("hungry", 200, 0.002))
    nights.store(row("calm", 202, 0.004), row("leaner", 160, 0.002), row("hungry", 400, 0.002))
    page = shown(nights.database, metric="peak_memory")
    assert words(find(page, "p", "in-words")[0]) == (
        "Over these nights the mean peak memory rose by 17.3%. Of 3 cases, 1 ended worse, 1 ended better."
    )
    rows = find(find(page, "table", "heat")[0], "tr")[1:]
    assert [(words(each), find(each, "a")[-1][1]["class"]) for each in rows] == [
        ("hungry·▲+100.0%", "worse3"),
        ("calm·+1.0%", "flat"),
        ("leaner·▼-20.0%", "better1"),
    ]
    assert links(rows[0])["hungry"] == "/case?name=hungry&batch=1&metric=peak_memory&variant=fused&at=night-1"
    chart = overview.page(Site(nights.database), {"metric": "peak_memory"}).chart.figure()
    assert chart.data[0].y == pytest.approx([0, 0.1735], abs=1e-4)
    # Twice 2 ms is no change that matters.
    assert "none ended much changed" in words(shown(nights.database, metric="compile_time"))
    assert "no model size measured" in str(shown(nights.database, metric="model_size"))


RECALL, TOKENS, SPILLS = "recall (%, higher)", "value (tokens/s, higher)", "spills (count, lower)"


@pytest.mark.parametrize(
    ("before", "tonight", "said"),
    [
        ({TOKENS: (None, 100)}, {TOKENS: (None, 100)}, None),
        ({TOKENS: (None, 100)}, {TOKENS: (None, 40)}, "Costlier: b/t, fused, value -60.0%"),
        ({SPILLS: (None, 0)}, {SPILLS: (None, 5)}, "Costlier: b/t, fused, spills up from next to nothing"),
        ({TOKENS: 100, RECALL: (None, 97)}, {TOKENS: 100}, "No longer reported: b/t, fused, recall"),
        ({TOKENS: 100, RECALL: None}, {TOKENS: 100, RECALL: None}, "No longer reported: b/t, fused, recall"),
    ],
)
def test_a_benchmarks_own_metrics_count_in_the_verdict(nights, before, tonight, said):
    nights.play(2, benchmark_row(before))
    nights.play(1, benchmark_row(tonight))
    assert headline(nights.database).startswith("🟡 check" if said else "✅ ok")
    assert said is None or said in words(shown(nights.database))


def test_a_benchmark_that_was_mended_no_longer_fails_and_its_values_fill_the_map(nights):
    nights.play(1, benchmark_row({}, case="b", error=True))
    nights.play(2, benchmark_row({TOKENS: 100}))
    assert headline(nights.database).startswith("✅ ok")
    page = shown(nights.database)
    assert "the mean value did not move. Of 2 cases, none ended much changed." in words(page)
    assert words(shown(nights.database, metric=TOKENS)) == words(page)


@pytest.mark.parametrize(
    ("fused", "said"),
    [
        (benchmark_row({RECALL: 100}), "No case was found to be wrong or slower"),
        (benchmark_row({RECALL: 50}), "Fusion is worse in another metric in 1 row."),
        (benchmark_row({}, error=True), "Fusion is wrong or does not run in 1 row."),
        (benchmark_row({}, case="b", error=True), "Fusion is wrong or does not run in 1 row."),
    ],
)
def test_fusion_sees_harm_to_a_benchmark_without_a_rate(nights, fused, said):
    nights.play(1, benchmark_row({RECALL: 100}, variant="unfused"), fused)
    assert said in words(drawn(fusion, nights.database))


@pytest.mark.parametrize(("before", "has_trend"), [(0, False), (1, True)])
def test_a_ratio_to_nothing_is_told_in_words_and_not_drawn(nights, before, has_trend):
    nights.play(2, benchmark_row({SPILLS: (before, before)}))
    nights.play(1, benchmark_row({SPILLS: (before, 5)}))
    page = overview.page(Site(nights.database), {"metric": SPILLS})
    assert ("rose from next to nothing" in page.markup, bool(page.chart)) == (not has_trend, has_trend)


@pytest.mark.parametrize(
    ("metric", "before", "tonight", "interval", "is_green"),
    [
        (TOKENS, 100, 100, (-20, 30), False),
        (TOKENS, 100, 90, (-30, 20), False),
        (TOKENS, 100, 0, (-100, 50), False),
        (SPILLS, 100, 110, (-20, 50), False),
        (SPILLS, (0, 0), (0, 5), (-20, 900), False),
        (TOKENS, 97, 97, (-4, -2), True),
    ],
)
def test_an_unsure_metric_is_held_against_its_recent_level(
    nights, metric, before, tonight, interval, is_green
):
    nights.play(2, benchmark_row({metric: before}))
    change = (row := benchmark_row({metric: tonight})).own_metrics[metric]
    change.verdict, (change.low_pct, change.high_pct) = "unsure", interval
    nights.play(1, row)
    assert (row.verdict, headline(nights.database).startswith("✅ ok")) == ("check", is_green)
