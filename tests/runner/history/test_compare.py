import random
from datetime import timedelta
from statistics import median

import pytest

from fusewatch.app.tables.report import build_report
from fusewatch.db import Database, InputError
from fusewatch.db.document import Machine, OutputCheck
from fusewatch.db.document.metrics import MetricChange
from fusewatch.runner.history.compare import compare_runs
from support.nights import benchmark_row, nightly_row
from support.runs import STARTED_AT, make_result, make_row, make_run
from synthetic_history import commit_of, nightly_id, write_history

PASSED = OutputCheck(name="y", passed=True, rms_error=0)
FAILED = OutputCheck(name="y", passed=False, fault="values", rms_error=0.2)
TOP1, TOP5, TOKENS = "top1 (%, higher)", "top5 (%, higher)", "value (tokens/s, higher)"


def row(rate, case="net", rounds=3, **new):
    result = make_result(round_rates=[rate * (1 + n / 1000) for n in range(rounds)], **new)
    return make_row(case=case, new=result, rate_new=rate, between="builds", outputs=[PASSED])


@pytest.fixture
def compare(tmp_path):
    """The last of the tables against the one before it."""

    def stored(*tables, any_machine=False, kind="run", **last):
        runs = [
            make_run(rows, run=f"r{day}", kind=kind, started_at=STARTED_AT + timedelta(days=day))
            for day, rows in enumerate(tables)
        ]
        runs[-1] = runs[-1].model_copy(update=last)
        runs[-1].shards[0].machine = runs[-1].machine
        with Database(tmp_path / "results.db") as database:
            database.add_runs(runs)
            return compare_runs(database, runs[-1], runs[-2], any_machine)

    return stored


def test_rows_join_by_case_and_a_small_drop_is_no_regression_without_history(compare):
    run = compare([row(100, "a"), row(100, "b"), row(5, "gone")], [row(7, "new"), row(50, "b"), row(94, "a")])
    assert not run.paired
    assert {each.case: each.speed for each in run.rows} == {
        "a": "unsure",
        "b": "slower",
        "new": "added",
        "gone": "removed",
    }


@pytest.mark.parametrize(
    ("wobble", "last", "speed"), [(0.2, 94, "slower"), (0.2, 100, "same"), (8, 94, "unsure")]
)
def test_history_says_how_much_runs_vary(compare, wobble, last, speed):
    history = [[row(100 + wobble * (night % 2))] for night in range(21)]
    assert compare(*history, [row(last)]).rows[0].speed == speed


def test_rows_without_samples_are_judged_by_the_threshold_alone(compare):
    (found,) = compare([row(100, rounds=0)], [row(96, rounds=0)]).rows
    assert (found.speed, found.diff_pct, found.low_pct) == ("slower", -4, None)


def test_each_variant_of_a_run_is_compared_with_itself(compare):
    rows = compare([make_row(rate_old=100, rate_new=200)], [make_row(rate_old=100, rate_new=150)]).rows
    assert [(each.old.variant, each.new.variant, each.diff_pct) for each in rows] == [
        ("unfused", "unfused", 0),
        ("fused", "fused", -25),
    ]


def test_a_new_tolerance_failure_regresses(compare):
    run = compare([row(100)], [row(100).model_copy(update={"outputs": [FAILED]})])
    assert (run.rows[0].accuracy, run.verdict) == ("failed", "regressed")


def test_a_download_that_changed_is_never_a_regression(compare):
    (found,) = compare([row(100, model_id="sha256:a")], [row(10, model_id="sha256:b")]).rows
    assert (found.speed, found.diff_pct) == ("skipped", None)


@pytest.mark.parametrize("difference", [{"machine": Machine(cpu="Another CPU")}, {"threads": 4}])
def test_other_machines_are_refused_unless_told(compare, difference):
    with pytest.raises(InputError, match="cannot be compared"):
        compare([row(100)], [row(50)], **difference)
    assert "differ in more than" in compare([row(100)], [row(50)], any_machine=True, **difference).notes[1]


def test_a_declared_known_failure_stays_known(compare):
    excused = row(100).model_copy(update={"outputs": [FAILED], "accuracy": "known", "excused": True})
    assert compare([row(100)], [excused]).rows[0].accuracy == "known"


@pytest.mark.parametrize(("step", "accuracy"), [("compiling", "known"), ("running", "error")])
def test_failures_are_alike_only_at_the_same_step(compare, step, accuracy):
    def failed(cause):
        return make_row(new=make_result(failure=cause), rate_new=None, between="builds")

    run = compare([failed("failed while compiling: one")], [failed(f"failed while {step}: another")])
    assert run.rows[0].accuracy == accuracy


def night(ratio, machine=1.0, case="net", yardstick="y1", variant="fused", profiles=({}, {})):
    """A nightly row whose interval is 1% to either side."""
    old, new = (
        make_result(
            build=build,
            variant=variant,
            round_rates=[rate, rate * 1.001],
            samples_ms=[1e3 / rate],
            op_times_ms=profile,
        )
        for build, rate, profile in zip(
            (yardstick, "current"), (100 * machine, 100 * machine * ratio), profiles, strict=True
        )
    )
    return make_row(
        id=f"{case}/{variant}",
        case=case,
        old=old,
        new=new,
        rate_old=100 * machine,
        rate_new=100 * machine * ratio,
        low_pct=99 * ratio - 100,
        high_pct=101 * ratio - 100,
        rounds=5,
        between="builds",
    )


@pytest.mark.parametrize(("ratio", "machine", "speed"), [(1, 0.7, "same"), (0.94, 1.3, "slower")])
def test_the_yardstick_cancels_the_machines_drift(compare, ratio, machine, speed):
    run = compare([night(1)], [night(ratio, machine)], kind="nightly")
    (found,) = run.rows
    assert (found.speed, found.diff_pct) == (speed, pytest.approx(100 * ratio - 100))
    assert found.high_pct - found.low_pct < 4
    assert found.rate_old == pytest.approx(100 * machine)
    assert found.old.samples_ms == [pytest.approx(10 / machine)]
    assert "ratios" in run.notes[0]


@pytest.mark.parametrize(("kind", "yardstick"), [("nightly", "y2"), ("compare", "y1")])
def test_without_one_pinned_yardstick_the_rates_themselves_are_compared(compare, kind, yardstick):
    (found,) = compare([night(1)], [night(1, 0.9, yardstick=yardstick)], kind=kind).rows
    assert (found.speed, found.diff_pct, found.rate_old) == ("unsure", pytest.approx(-10), 100)


def test_the_interval_of_ratios_holds_the_truth_and_flags_only_the_real_step(compare):
    chance = random.Random(3)

    def table(step):
        machine = chance.lognormvariate(0, 0.1)
        ratios = [chance.lognormvariate(0, 0.008) * (step if case == 0 else 1) for case in range(60)]
        return [night(ratio, machine, f"case{case}") for case, ratio in enumerate(ratios)]

    stepped, *steady = compare(*(table(1) for _ in range(29)), table(0.85), kind="nightly").rows
    assert stepped.speed == "slower"
    assert not any(each.speed in ("slower", "faster") for each in steady)
    assert sum(each.low_pct < 0 < each.high_pct for each in steady) >= 53
    assert median(each.high_pct - each.low_pct for each in steady) < 6


def test_a_move_of_the_yardstick_is_no_variation(compare):
    history = [[night(1 + day % 2, yardstick=f"y{day % 2}")] for day in range(20)]
    found = compare(*history, [night(2, yardstick="y1")], kind="nightly").rows[0]
    assert (found.speed, found.notes[-1]) == (
        "same",
        "The interval allows for the variation between this case's stored runs.",
    )


def test_a_good_night_without_a_profile_borrows_the_yardsticks(compare):
    profiles = ({"Conv": 8, "Relu": 2}, {"Conv": 8, "Relu": 12})
    (found,) = compare([night(1)], [night(0.5, profiles=profiles)], kind="nightly").rows
    assert found.reasons == ["A call takes 10.0 ms more, in Relu (2.00 ms → 12.0 ms)."]
    assert found.yardstick_profile


def test_namesakes_of_another_precision_keep_their_own_rows(compare):
    def table(half):
        return [row(100), row(half).model_copy(update={"id": "half", "precision": "fp16"})]

    found = compare(table(200), table(100)).rows
    assert [(each.precision, each.diff_pct) for each in found] == [("fp32", 0), ("fp16", -50)]


def test_what_a_running_run_has_yet_to_measure_is_not_removed(compare):
    run = compare([row(100, "a"), row(100, "b")], [row(100, "a")], state="running", complete=False)
    assert ([each.case for each in run.rows], run.complete) == (["a"], False)


def test_two_variants_of_a_run_are_paired_if_they_were_and_else_go_by_their_ratios(tmp_path):
    plus = make_row(id="plus", new=make_result(variant="fused-plus"), rate_old=50, rate_new=150)
    run = make_run([make_row(rate_new=200), plus])
    with Database(tmp_path / "results.db") as database:
        database.add_runs([run])
        paired = compare_runs(database, run, run, False, ("unfused", "fused-plus"))
        (found,) = compare_runs(database, run, run, False, ("fused", "fused-plus")).rows
        with pytest.raises(InputError, match="It has: unfused, fused, fused-plus"):
            compare_runs(database, run, run, False, ("fused", "absent"))
    assert (paired.paired, paired.rows) == (True, [plus])
    assert (found.diff_pct, found.speed, found.verdict) == (50, "faster", "ok")


def on(cpu, case):
    return row(100, case).model_copy(update={"machine": Machine(cpu=cpu)})


def test_a_row_that_moved_to_another_kind_of_machine_is_refused(compare):
    with pytest.raises(InputError, match="are One and Two for b, and differ in 1 of 2 rows"):
        compare([on("One", "a"), on("One", "b")], [on("One", "a"), on("Two", "b")])


def test_rows_that_kept_their_machines_compare_whatever_the_runs_say(compare):
    rows = [on("One", "a"), on("Two", "b")]
    run = compare(rows, rows, machine=Machine(cpu="Two"))
    assert len(run.notes) == 1
    assert [each.machine.cpu for each in run.rows] == ["One", "Two"]


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    with Database(tmp_path_factory.mktemp("synthetic") / "results.db") as database:
        story = write_history(database, cases=8, nights=90)

        def between(old, new):
            return compare_runs(database, database.run(nightly_id(new)), database.run(nightly_id(old)), False)

        yield story, between


def test_a_step_shows_across_a_moved_yardstick_and_a_slow_night(synthetic):
    story, between = synthetic
    rows = {(each.case, each.new.variant): each for each in between(story.slow_night, 89).rows}
    found = rows["synthetic-resnet-1", "fused"]
    assert (found.speed, found.diff_pct) == ("slower", pytest.approx(-13.8, abs=2))
    sides = f"--old git:{commit_of(story.slow_night):.12} --new git:{commit_of(89):.12}"
    assert found.reproduce == f"fusewatch compare synthetic-resnet-1 {sides} --variant fused"


def test_quiet_nights_are_the_same(synthetic):
    assert {each.speed for each in synthetic[1](88, 89).rows} == {"same"}


@pytest.mark.parametrize("step", [-1, 1])
def test_what_an_interrupted_night_lacks_is_not_measured_and_named(synthetic, step):
    story, between = synthetic
    run = between(*sorted([story.interrupted, story.interrupted + step]))
    report, absent = build_report(run), [case.name for case in story.cases[4:]]
    assert {each.case for each in run.rows if each.unmeasured} == set(absent)
    assert {row.compare.word for table in report.tables for row in table.rows} == {"same", "not measured"}
    assert f"Run {nightly_id(story.interrupted)} did not measure {', '.join(absent)}." in report.cautions
    assert run.verdict == "check"


def test_a_case_that_is_gone_stays_in_the_tables_of_the_others(synthetic):
    story, between = synthetic
    run = between(story.goes_missing - 1, story.goes_missing)
    assert [each.speed for each in run.rows].count("removed") == len(build_report(run).tables) == 3


def test_an_unsure_row_is_not_told_to_spend_more_budget(compare):
    [finding] = build_report(compare([row(100)], [row(94)])).findings
    assert finding.status.word == "unsure"
    assert "budget" not in " ".join(finding.reasons)


def test_swapped_variants_give_the_reciprocal_and_stay_paired(tmp_path):
    fused = make_row(rate_new=200, diff_pct=100, low_pct=60, high_pct=150, speed="faster")
    run = make_run([fused, make_row(id="plus", new=make_result(variant="fused-plus"), rate_old=900)])
    with Database(tmp_path / "results.db") as database:
        database.add_runs([run])
        swapped = compare_runs(database, run, run, False, ("fused", "unfused"))
    [found] = swapped.rows
    assert (swapped.paired, found.speed, found.rate_old, found.rate_new) == (True, "slower", 200, 100)
    assert (found.diff_pct, found.low_pct, found.high_pct) == pytest.approx((-50, -60, -37.5))
    assert found.reproduce == "fusewatch run resnet --variants fused,unfused"


def test_no_command_is_offered_for_a_build_that_cannot_be_had_again(compare):
    assert compare([row(100)], [row(50)]).rows[0].reproduce is None


def test_a_cost_that_doubled_between_two_nights_is_listed(nights):
    for memory in (200, 400):
        nights.store(nightly_row(new={"peak_memory_mb": memory, "compile_s": 1}))
    database = nights.database
    [found] = compare_runs(database, database.run("night-1"), database.run("night-0"), False).rows
    assert [(each.cost, each.diff_pct) for each in found.costs] == [("peak_memory", pytest.approx(100))]
    assert [found.metrics[name].verdict for name in ("peak_memory", "compile_time")] == ["worse", "same"]


@pytest.mark.parametrize("ratio", [1, None])
@pytest.mark.parametrize(
    ("tonight", "unsure"),
    [
        ({TOP1: 90, TOP5: 95}, []),
        ({TOP1: 90, TOP5: None}, [TOP5]),
        ({TOP1: 90}, [TOP5]),
    ],
)
def test_a_metric_that_a_benchmark_no_longer_reports_is_not_green(compare, ratio, tonight, unsure):
    run = compare(
        [benchmark_row({TOP1: 90, TOP5: 95}, ratio)], [benchmark_row(tonight, ratio)], kind="nightly"
    )
    assert (run.rows[0].unsure_costs, run.verdict) == (unsure, "check" if unsure else "ok")


def test_a_model_that_failed_on_both_nights_has_no_costs_to_judge(compare):
    def failed(compile_s):
        metrics = {"compile_time": MetricChange(old=1, new=compile_s, threshold_pct=25)}
        failure = {"failure": "broke", "failed_step": "running"}
        return nightly_row(None, new=failure, accuracy="error", gate=["rate", *metrics], metrics=metrics)

    (found,) = compare([failed(1)], [failed(9)], kind="nightly").rows
    assert (found.worse_costs, found.unsure_costs) == ([], [])


@pytest.mark.parametrize(("name", "before", "after"), [(TOP1, 97, 0), ("spills (count, lower)", 0, 5)])
def test_a_change_to_or_from_zero_is_judged(compare, name, before, after):
    tables = ([benchmark_row({name: (before, value)})] for value in (before, after))
    assert compare(*tables, kind="nightly").rows[0].worse_costs == [name]


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ((100, 100), (80, 80), "ok"),
        ((80, 80), (100, 80), "regressed"),
        ((None, 100), (None, 80), "check"),
        ((None, 100), (None, 40), "regressed"),
    ],
)
def test_a_benchmarks_own_rate_goes_by_the_yardstick_or_allows_for_drift(compare, before, after, verdict):
    tables = ([benchmark_row({TOKENS: sides})] for sides in (before, after))
    assert compare(*tables, kind="nightly").verdict == verdict


def test_the_sides_of_a_benchmarks_row_can_be_swapped(tmp_path):
    gain = MetricChange(
        old=50, new=100, diff_pct=100, low_pct=90, high_pct=110, threshold_pct=3, verdict="better"
    )
    about = {"benchmark": "b", "gate": ["rate", TOKENS], "metrics": {TOKENS: gain}}
    run = make_run([make_row(rate_old=None, rate_new=None, speed="same", **about)])
    with Database(tmp_path / "results.db") as database:
        database.add_runs([run])
        (found,) = compare_runs(database, run, run, False, ("fused", "unfused")).rows
    assert (found.verdict, found.metrics[TOKENS].diff_pct) == ("regressed", -50)
