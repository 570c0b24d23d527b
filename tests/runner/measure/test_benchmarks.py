"""Commands that time themselves. These drivers print what a file says, so every figure is synthetic."""

import json
import os
import sys
import textwrap

import pytest

from fusewatch.app.tables.formats import render_markdown
from fusewatch.app.tables.report import build_report
from fusewatch.db import Database
from fusewatch.runner import compare, run
from fusewatch.runner.formats.reading import Reading
from fusewatch.runner.processes.commands import Ending
from fusewatch.runner.timing.self_timed import (
    as_disturbed_as_seen,
    disturbance_of,
    without_masking_strays,
    without_waits,
)
from fusewatch.runner.timing.statistics import Observation
from fusewatch.runner.timing.stopping import Rule
from support.repositories import commit, make_repository

CONFIG = 'budget = 0.01\n[[benchmark]]\nname = "b"\ncommand = "bash driver.sh {output}"\n'
ACCURACY = "top1 (%, higher)"


def entry(name="k", value=10, **more):
    return {"name": name, "unit": "ms", "value": value, **more}


def printing(*entries):
    return f"echo 'starting up' >&2\necho '{json.dumps(entries)}'\n"


def with_accuracy(value):
    return entry(metrics=[{"name": "top1", "unit": "%", "value": value, "better": "higher"}])


@pytest.fixture
def between(tmp_path, monkeypatch):
    """Compares two commits, each with its driver, and gives the run."""

    def measure(old, new, *models, config=CONFIG):
        repository = make_repository(tmp_path / "repository", {"fusewatch.toml": config, "driver.sh": old})
        commit(repository, {"driver.sh": new})
        monkeypatch.chdir(repository)
        with Database(str(tmp_path / "results.db")) as database:
            return compare(*models, old="git:HEAD~1", new="git:HEAD", database=database)

    return measure


@pytest.fixture
def variants(tmp_path, monkeypatch):
    def measure(config, names):
        (tmp_path / "fusewatch.toml").write_text("budget = 0.01\n" + textwrap.dedent(config))
        monkeypatch.chdir(tmp_path)
        with Database(str(tmp_path / "results.db")) as database:
            return run(variants=names, database=database)

    return measure


def by_case(result):
    return {row.case: row for row in result.rows}


def test_each_result_is_a_row_and_a_kernel_that_doubled_is_slower_with_its_op(between):
    result = between(
        printing(entry("conv", 10, op_times_ms={"gemm": 6, "relu": 4}), entry("norm"), entry("gone")),
        printing(entry("conv", 20, op_times_ms={"gemm": 16, "relu": 4}), entry("norm"), entry("fresh")),
    )
    rows = by_case(result)
    assert {case: row.speed for case, row in rows.items()} == {
        "b/conv": "slower",
        "b/norm": "same",
        "b/gone": "removed",
        "b/fresh": "added",
    }
    assert (rows["b/conv"].rate_old, rows["b/conv"].diff_pct) == pytest.approx((100, -50))
    assert "gemm (6.00 ms → 16.0 ms)" in rows["b/conv"].reasons[0]
    assert rows["b/conv"].arguments == ["b/conv"]
    assert result.verdict == "regressed"


def test_without_outputs_the_row_and_the_first_line_say_that_only_speed_was_judged(between):
    result = between(printing(entry()), printing(entry()) + "# A comment\n")
    report = build_report(result)
    assert result.verdict == "ok"
    assert "only speed was judged in 1 of 1 row" in report.verdict_reason
    assert report.tables[0].rows[0].tolerance_sentence.startswith("Only speed was judged")


@pytest.mark.parametrize(
    ("outputs", "accuracy"),
    [({"y": [1, 2.000001]}, "passed"), ({"y": [1, 3]}, "failed"), ({"y": [1]}, "failed"), (None, "failed")],
)
def test_outputs_are_held_to_the_old_side(between, outputs, accuracy):
    result = between(printing(entry(outputs={"y": [1, 2]})), printing(entry(outputs=outputs)) + "\n")
    assert result.rows[0].accuracy == accuracy


def test_outputs_in_a_file_are_read_after_each_turn(between):
    def driver(value):
        save = f"import numpy, sys; numpy.savez(sys.argv[1], y=numpy.full(4, {value}, 'f'))"
        results = json.dumps([entry(outputs="PLACE.npz")])
        return f'{sys.executable} -S -c "import sys; sys.path[:0] = {sys.path}; {save}" $1\n' + (
            f"echo '{results}' | sed \"s|PLACE|$1|\" > $1\n"
        )

    (row,) = between(driver(1), driver(2)).rows
    assert (row.accuracy, row.outputs[0].max_abs_error) == ("failed", 1)


def test_outputs_that_vary_by_themselves_are_not_called_wrong(between):
    driver = """echo '[{"name": "k", "unit": "ms", "value": 1, "outputs": {"y": ['$RANDOM$RANDOM']}}]' | sed 's/\\[0*/[/2'"""  # noqa: E501
    (row,) = between(driver, driver + "\n").rows
    assert (row.accuracy, row.verdict) == ("unstable", "check")


@pytest.mark.parametrize(
    ("new", "verdict", "standing"), [(70, "worse", "regressed"), (76, "same", "ok"), (80, "better", "ok")]
)
def test_a_metric_of_its_own_is_judged_in_its_direction(between, new, verdict, standing):
    (row,) = between(printing(with_accuracy(76)), printing(with_accuracy(new)) + "\n").rows
    assert (row.metrics[ACCURACY].verdict, row.metrics[ACCURACY].unit, row.verdict) == (
        verdict,
        "%",
        standing,
    )


def test_a_metric_that_is_no_longer_reported_is_not_green(between):
    result = between(printing(with_accuracy(76)), printing(entry()))
    assert result.verdict == "check"
    assert "top1 is no longer reported" in render_markdown(build_report(result))


def test_a_size_is_never_read_as_a_rate(between):
    def size(megabytes):
        return printing({"name": "binary", "unit": "MB", "value": megabytes, "better": "lower"})

    result = between(size(100), size(130))
    (row,) = build_report(result).tables[0].rows
    assert (result.verdict, row.comparison.rate_new) == ("regressed", None)
    assert row.figures[1:4] == ("130.000 MB", "100.000 MB", "+30.00%")


@pytest.mark.parametrize(
    ("driver", "cause"),
    [
        ("echo last words; kill -SEGV $$", "was killed by SIGSEGV"),
        ("echo last words; exit 3", "ended with status 3"),
        ("echo last words; sleep 60", "timed out after 1 s"),
        ("echo last words", "cannot be read"),
    ],
)
@pytest.mark.integration
def test_a_command_that_fails_costs_its_own_rows_and_shows_its_log(between, driver, cause):
    other = f'[[benchmark]]\nname = "other"\ncommand = "test -f driver.sh; echo \'{{json}}\'"\n'  # noqa: F541
    config = CONFIG + "timeout = 1\n" + other.replace("{json}", json.dumps([entry()]).replace('"', '\\"'))
    rows = by_case(between(printing(entry("one"), entry("two")), driver, config=config))
    assert [rows[case].verdict for case in ("b/one", "b/two", "other/k")] == ["regressed", "regressed", "ok"]
    assert cause in rows["b/one"].message
    assert "last words" in rows["b/one"].new.log


def test_a_command_that_fails_on_both_sides_is_an_error(between):
    (row,) = between("nothing-of-this-name", "nothing-of-that-name").rows
    assert (row.case, row.verdict, row.new.failed_step) == ("b", "regressed", "starting")


def test_a_result_can_be_selected_by_its_row_name(between):
    result = between(
        printing(entry("a"), entry("x/8")), printing(entry("a"), entry("x/8", 20)), "b/x/8[threads=2]"
    )
    assert [(row.case, row.speed) for row in result.rows] == [("b/x/8", "slower")]


def test_a_program_that_neither_side_made_has_measured_nothing(between, tmp_path):
    (tmp_path / "installed.sh").write_text(printing(entry()))
    result = between("old", "new", config=CONFIG.replace("driver.sh", str(tmp_path / "installed.sh")))
    assert (result.verdict, result.rows[0].unmeasured) == ("check", "unchanged")


def test_nor_has_one_that_reads_a_model_that_did_not_change(between, tmp_path):
    (tmp_path / "installed.sh").write_text("cat $1 >&2 || exit\n" + printing(entry()))
    config = CONFIG.replace("driver.sh {output}", f"{tmp_path}/installed.sh fusewatch.toml")
    assert between("old", "new", config=config).rows[0].unmeasured == "unchanged"


@pytest.mark.parametrize(
    "command",
    [
        "cd $(ls driver.sh | xargs -r dirname) && rm -rf build && bash driver.sh",
        "cd `git ls-files driver.sh | xargs -r dirname`; rm -rf build; bash driver.sh",
        "bash {installed}",
    ],
)
def test_trying_a_command_outside_its_checkout_removes_nothing(between, tmp_path, monkeypatch, command):
    (precious := tmp_path / "home" / "build").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(precious.parent))
    installed = tmp_path / "installed.sh"
    installed.write_text("cd $(git rev-parse --show-toplevel); rm -rf build; bash driver.sh")
    config = CONFIG.replace("bash driver.sh {output}", command.format(installed=installed))
    driver = printing(entry())
    assert between(driver, f"{driver}#", config=config).rows[0].speed == "same"
    assert precious.is_dir()


def test_whole_numbers_must_match_exactly(between):
    (row,) = between(*(printing(entry(outputs={"tokens": [token, 995]})) for token in (50256, 50257))).rows
    assert row.accuracy == "failed"


@pytest.mark.parametrize(("name", "unit", "old"), [("model_size", "MB", 10), ("peak_memory", "MB", 0)])
def test_a_row_without_a_rate_is_gated_on_what_it_has(between, name, unit, old):
    sides = ({"name": "k", "metrics": [{"name": name, "unit": unit, "value": value}]} for value in (old, 90))
    result = between(*map(printing, sides))
    assert result.verdict == "regressed"
    assert build_report(result).tables[0].rows[0].figures[1].startswith("90.0")


def test_a_threshold_for_no_metric_is_an_error(between):
    driver = printing(with_accuracy(76))
    result = between(driver, driver + "\n", config=CONFIG + "thresholds = { top2 = 0.1 }")
    assert "Did you mean 'top1'?" in by_case(result)["b"].message
    assert result.verdict == "regressed"


def test_a_secret_is_hidden_in_what_a_command_reports(variants):
    entries = json.dumps([entry(outputs={"y": "S"}), entry("other", op_times_ms={"S": 1})])
    command = json.dumps(f"echo '{entries}' | sed s/S/$SVC_TOKEN/g")
    config = '[variant.v]\nenvironment = { SVC_TOKEN = "made-up-secret" }\n[[benchmark]]\nname = "b"\n'
    stored = variants(f"{config}command = {command}", ["fused", "v"]).model_dump_json()
    assert "[hidden]" in stored
    assert "made-up-secret" not in stored


def test_python_may_not_take_a_side_from_the_working_tree(between, tmp_path):
    path = tmp_path / "repository"
    driver = f"import sys; sys.path.insert(0, '{path}'); import kernel; print('{json.dumps([entry()])}')"
    make_repository(path, {"kernel.py": "", "bench.py": driver})
    (row,) = between(f"{sys.executable} bench.py", f"{sys.executable} bench.py\n").rows
    assert row.verdict == "regressed"
    assert "kernel.py comes from the working tree" in row.message


def test_a_variant_gives_its_environment_and_the_command_is_pinned(variants, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "not-for-a-driver")
    result = variants(
        """
        [variant.off]
        environment = { COST = 30 }
        [[benchmark]]
        name = "b"
        command = '''echo '[{"name": "'$(nproc)$SOME_TOKEN'-of-{threads}", "unit": "ms", "value": '${COST:-10}'}]' '''
        """,  # noqa: E501
        ["off", "fused"],
    )
    assert [(row.case, round(row.diff_pct)) for row in result.rows] == [("b/1-of-1", 200)]
    assert "COST" not in os.environ


def test_variants_that_change_nothing_for_a_command_are_not_green(variants):
    command = json.dumps(printing(entry()))
    result = variants(f'[[benchmark]]\nname = "b"\ncommand = {command}', ["unfused", "fused"])
    assert result.verdict == "check"
    assert "same environment" in result.rows[0].notes[0]


def reading(time_ms, cpu_ms):
    return Reading("k", {"rate": [1e3 / time_ms], "cpu_time": [cpu_ms]})


def ending(**changes):
    usual = {"status": 0, "seconds": 1.5, "cpu_s": 1, "sleeps": 3, "own_cpu_s": 1, "waited_s": 0.5}
    return Ending(**usual | changes)


def test_the_turns_of_a_neighbour_are_left_out_of_a_rate():
    assert without_waits([reading(15, 10)], ending())[0].values["rate"] == [100]


@pytest.mark.parametrize(
    ("figures", "changes"),
    [
        ((15, 10), {"waited_s": 0.2}),  # It slept.
        ((15, 10), {"sleeps": 500}),
        ((15, 10), {"cpu_s": 1.4}),  # Its own threads took the core.
        ((15, 1), {}),  # A device's time, beside that of the launch.
        ((5, 10), {}),  # A device's time, beside that of spinning until it is done.
    ],
)
def test_time_that_is_the_commands_own_stays_in_its_rate(figures, changes):
    assert without_waits([reading(*figures)], ending(**changes)) is None


def verdict_on(olds, news, old_share):
    disturbance = disturbance_of(old_share, 0)
    rounds = [Observation(old, new, 0, disturbance) for old, new in zip(olds, news, strict=True)]
    return Rule(3, 30, rows=1).change("rate", as_disturbed_as_seen(rounds)).verdict


def test_a_neighbour_that_hit_one_side_in_each_round_is_no_change():
    olds, news = [51, 50, 52], [100, 100.5, 100]
    assert verdict_on(olds, news, old_share=0.5) == "unsure"
    assert verdict_on(olds, news, old_share=0) == "better"
    assert verdict_on([50] * 3, [100] * 3, old_share=0.5) == "better"


def test_the_waits_of_a_command_behind_a_pipe_are_seen():
    piped = ending(own_cpu_s=0.001, waited_s=0, others_s=0.5)
    assert piped.wait_share(cores=1) == pytest.approx(1 / 3)
    # It slept, as for a device.
    assert ending(own_cpu_s=0.001, waited_s=0, others_s=0).wait_share(cores=1) == 0


@pytest.mark.parametrize("setup", ["", '[build]\nsetup = "make"\n'])
def test_a_program_that_is_missing_from_the_working_tree_is_blamed_on_a_setup_that_exists(variants, setup):
    config = f'{setup}[[benchmark]]\nname = "b"\ncommand = "./unbuilt {{variant}}"\n'
    (row,) = variants(config, ["unfused", "fused"]).rows
    assert (row.accuracy, "status 127" in row.message) == ("error", True)
    assert ("pass --build git:HEAD" in row.message) == bool(setup)


# Recorded rates of a Google Benchmark program that lost 5%. The VM's host slowed the very first run.
RECORDED = [
    *((423, 607), (625, 603), (643, 614), (637, 613), (640, 613), (642, 610)),
    *((548, 611), (626, 612), (641, 609), (641, 601), (645, 617), (656, 625)),
]


@pytest.mark.parametrize(
    ("rates", "verdict"),
    [
        (RECORDED, "worse"),
        ([(new, old) for old, new in RECORDED], "unsure"),
        # The new side stalls in some runs, and must not pass for the same.
        ([(640, 640)] * 10 + [(640, 400)] * 2, "unsure"),
    ],
)
def test_stray_rounds_do_not_mask_a_loss_and_are_never_dropped_to_pass_a_row(rates, verdict):
    rule, rounds = Rule(3, 30, 1), [Observation(old, new, 0, 0) for old, new in rates]
    assert rule.change("rate", rounds).verdict == "unsure"
    assert rule.change("rate", without_masking_strays(rounds, rule)).verdict == verdict
