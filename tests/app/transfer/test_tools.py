import json
import math
import random

import pytest

from fusewatch.db import InputError
from fusewatch.runner.history.imported import as_shown
from support.damage import damaged

AT = {"commit": "abc1234", "date": "2026-03-01"}
DAY_MS, MARCH_MS = 86_400_000, 1_772_323_200_000
PERF_TEST = "Total inference requests: 9\nNumber of inferences per second: 250\n"


def google(**times_ms):
    rows = [{"name": name, "real_time": ms, "time_unit": "ms"} for name, ms in times_ms.items()]
    return json.dumps({"context": {"date": "2026-02-03T04:05:06+01:00"}, "benchmarks": rows})


def custom(name, value, unit):
    return json.dumps([{"name": name, "value": value, "unit": unit}])


def pytest_benchmark(seconds, time):
    stamp = {"machine_info": {}, "commit_info": {"id": "fedcba9"}, "datetime": f"2026-03-01T{time}"}
    return json.dumps({**stamp, "benchmarks": [{"fullname": "t.py::t", "stats": {"median": seconds}}]})


def data_js(**suites):
    entries = {
        suite: [
            {
                "commit": {"id": f"abcdef{day}", "message": f"Change {day}\n\nWhy."},
                "date": MARCH_MS + day * DAY_MS,
                "tool": tool,
                "benches": [{"name": "fib", "value": value, "unit": unit}],
            }
            for day, (value, unit) in enumerate(points)
        ]
        for suite, (tool, *points) in suites.items()
    }
    return "window.BENCHMARK_DATA = " + json.dumps({"lastUpdate": 1, "entries": entries})


def asv(environment="py3"):
    results = {
        "b.time_sum": [[0.002, None, math.nan], [["1", "2", "3"]], "code"],
        "b.peakmem_list": [[36_000_000], []],
        "b.mem_list": [[2_000_000], []],
        "b.track_speed": [[7], []],
    }
    stamp = {
        "commit_hash": "abc1234",
        "env_name": environment,
        "date": MARCH_MS,
        "params": {"machine": "box"},
    }
    return json.dumps(
        {**stamp, "result_columns": ["result", "params", "version"], "results": results, "version": 2}
    )


def stored(archive):
    return [
        (row.case, {name: pytest.approx(change.new) for name, change in row.metrics.items()})
        for row in archive.rows()
    ]


def file(folder, name, text):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)
    return folder / name


def test_the_files_of_a_commit_are_one_run_and_add_nothing_twice(archive, tmp_path):
    files = google(fib=2), custom("fib", 5, "MB"), file(tmp_path, "ranker.log", PERF_TEST)
    archive.load(*files[:2], better="lower", **AT)
    archive.load(files[2], **AT)
    assert len(archive.runs()) == 1
    assert stored(archive) == [("fib", {"rate": 500, "value (MB, lower)": 5}), ("ranker", {"rate": 250})]
    before = archive.dump()
    assert str(archive.load(*reversed(files), better="lower", **AT)).startswith("Added nothing.")
    assert archive.dump() == before


def test_what_a_file_lacks_is_asked_for_and_what_it_has_is_used(archive):
    with pytest.raises(InputError, match=r"names no commit or date\. Pass --commit and --date"):
        archive.load(custom("a", 1, "ms"))
    archive.load(google(a=1), commit="ABC1234", machine="box")
    archive.load(pytest_benchmark(1, "10:00"))
    assert [(run.commit, f"{run.started_at:%F %H:%M}", run.machine.cpu) for run in archive.runs()] == [
        ("abc1234", "2026-02-03 03:05", "box"),
        ("fedcba9", "2026-03-01 10:00", None),
    ]


def test_namesakes_in_two_files_keep_a_series_each(archive, tmp_path, caplog):
    archive.load(
        file(tmp_path, "bert.json", google(main=1)), file(tmp_path, "vit.json", google(main=10)), **AT
    )
    assert "so this one's is 'vit/main'" in caplog.text
    for name, ms in (("vit.json", 20), ("bert.json", 2)):
        archive.load(file(tmp_path, name, google(main=ms)), commit="bcd2345", date="2026-03-02")
    assert [(row.case, row.rate_new) for row in archive.rows()] == [
        *(("main", 1000), ("vit/main", 100)),
        *(("vit/main", 50), ("main", 500)),
    ]


def test_other_values_in_the_same_file_need_a_suite(archive, tmp_path):
    archive.load(file(tmp_path, "out.json", google(main=1)), **AT)
    with pytest.raises(InputError, match=r"rate_new 500\.0, but 1000\.0 is stored.*--suite"):
        archive.load(file(tmp_path, "out.json", google(main=2)), **AT)
    archive.load(tmp_path / "out.json", suite="gpu", **AT)
    assert [row.case for row in archive.rows()] == ["main", "gpu/main"]


def test_a_commit_that_pytest_measured_twice_has_two_runs(archive):
    files = pytest_benchmark(1, "10:00"), pytest_benchmark(2, "11:00")
    archive.load(*files)
    archive.load(*reversed(files))
    assert [run.rows[0].rate_new for run in archive.runs()] == [1, 0.5]


def test_a_direction_for_a_name_that_is_not_there_is_mentioned(archive, caplog):
    archive.load(custom("a", 2, "%"), better={"a": "lower", "recal": "higher"}, **AT)
    assert "needed a direction: 'recal'." in caplog.text


def test_a_sheet_of_unlike_quantities(new_archive):
    sheet = "case,value,unit,better\nm,10,ms,\ns,10,MB,\nacc,90,%,{}\n"
    with pytest.raises(InputError, match="'s' in MB, 'acc' in %"):
        (refused := new_archive()).load(sheet.format(""), better="lower", **AT)
    assert refused.runs() == []
    with pytest.raises(InputError, match="line 4: better is 'up'"):
        refused.load(sheet.format("up"), better="lower", **AT)
    for cell, better in (("Higher", "lower"), ("", {"s": "lower", "%": "higher"})):
        (archive := new_archive()).load(sheet.format(cell), better=better, **AT)
        assert [each for _, each in stored(archive)] == [
            {"rate": 100},
            {"value (MB, lower)": 10},
            {"value (%, higher)": 90},
        ]


def test_asv_s_tracked_values_each_need_a_direction(archive):
    text = asv().replace("b.mem_list", "b.track_size")
    with pytest.raises(InputError, match=r"'b\.track_size', 'b\.track_speed'"):
        archive.load(text, better="lower")
    archive.load(text, better={"b.track_size": "lower", "b.track_speed": "higher"})
    assert [each for _, each in stored(archive)[-2:]] == [{"value (, lower)": 2e6}, {"value (, higher)": 7}]


def test_a_suite_of_several_units_does_not_turn_one_round(archive):
    mixed = data_js(B=("customSmallerIsBetter", (5, "MB"), (4, "req/s")))
    with pytest.raises(InputError, match="--better req/s=higher"):
        archive.load(mixed)
    archive.load(mixed, better={"req/s": "higher"})
    archive.load(data_js(A=("customBiggerIsBetter", (90, "%"), (10, "ms"))))
    assert [each for _, each in stored(archive)] == [
        *({"value (MB, lower)": 5}, {"value (%, higher)": 90}),
        *({"rate": 4}, {"rate": 100}),
    ]


def test_long_names_stay_apart(archive):
    archive.load(google(**{"x" * 300 + end: 1 for end in "ab"}), **AT)
    assert len({row.case for row in archive.rows() if len(row.case) <= 200}) == 2


def test_data_js(archive):
    text = data_js(
        Benchmark=("catch2", (900, "us"), (1.25, "ms")),
        Go=("go", (2e6, "ns/op\t 3 allocs/op"), (3, "allocs/op")),
        Java=("jmh", (40, "ops/s")),
        Faults=("customSmallerIsBetter", (4, "faults/s")),
    )
    archive.load(text)
    assert [(run.commit, run.commit_title) for run in archive.runs()] == [
        ("abcdef0", "Change 0"),
        ("abcdef1", "Change 1"),
    ]
    assert stored(archive) == [
        *(("fib", {"rate": 1e6 / 900}), ("Go/fib", {"rate": 500}), ("Java/fib", {"rate": 40})),
        ("Faults/fib", {"value (faults/s, lower)": 4}),
        *(("fib", {"rate": 800}), ("Go/fib", {"value (allocs/op, lower)": 3})),
    ]
    assert str(archive.load(text)) == "Added nothing. Already stored: 6 rows."
    with pytest.raises(InputError, match="cut short"):
        archive.load(text[:-9])


def test_asv(archive, tmp_path):
    folder = tmp_path / "results"
    file(folder, "benchmarks.json", json.dumps({"b.track_speed": {"unit": "tokens/s"}}))
    file(folder, "box/machine.json", "{}")
    for environment in ("py3", "py4"):
        file(folder, f"box/abc1234-{environment}.json", asv(environment))
    assert "Left out, since the tool skipped them: 2 rows." in str(archive.load(folder))
    [run] = archive.runs()
    assert (run.machine.cpu, {row.new.variant for row in run.rows}) == ("box", {"py3", "py4"})
    assert stored(archive)[:5] == [
        *(("b.time_sum(1)", {"rate": 500}), ("b.time_sum(2)", {})),
        ("b.peakmem_list", {"peak_memory": 36}),
        *(("b.mem_list", {"value (MB, lower)": 2}), ("b.track_speed", {"value (tokens/s, higher)": 7})),
    ]
    assert run.rows[1].speed == "error"
    assert archive.load(*folder.rglob("*.json")).new_rows == 0
    with pytest.raises(InputError, match=r"'b.track_speed': no unit says .*--better"):
        archive.load(asv())


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        *(("latency_ms", "2"), ("Time (µs)", "2000"), ("Latency [s]", "0.002"), ("Rate (ms)", "2")),
        *(("ms", "2"), ("time in ns", "2e6"), ("latency", "2 ms"), ("value,unit", "2000,us")),
        *(("images_per_sec", "500"), ("throughput", "500"), ("time,wall_ms", "10:30,2")),
        *(("p99_ms,latency_ms", "9,2"), ("latency_ms,rate", "9,500")),
        *(("wall_ms,stddev_ms", "2,9"), ("latency,p99_ms", "2 ms,9"), ("Rate (kqueries/s)", "0.5")),
        ("rate,unit", "0.5,kHz"),
    ],
)
def test_a_sheet_in_a_named_unit(archive, heading, cell):
    archive.load(f"case,{heading},commit,date\na,{cell},c,2026-03-01\n", better="higher")
    assert stored(archive) == [("a", {"rate": 500})]


def test_a_sheet_whose_units_change_and_which_lacks_its_commit(archive):
    archive.load("case,batch,value,unit\na,8,2,ms\na,8,1,GB\nb,1,30,fps\n", better="lower", **AT)
    assert stored(archive) == [("a", {"rate": 4000, "value (MB, lower)": 1000}), ("b", {"rate": 30})]


@pytest.mark.parametrize(
    ("heading", "cell", "cause"),
    [
        ("latency", "2", "line 2: '2' has no unit of time"),
        ("latency,stddev_ms", "2,1", "line 2: '2' has no unit of time"),
        ("time,ci95_ms", "2,1", "line 2: '2' has no unit of time"),
        *((heading, "2", "no column") for heading in ("max_ms", "± (ms)", "Rate (std)", "Time (ms) SD")),
        ("score", "2", "line 1: no column could be .* latency_ms"),
        ("gpu_ms,host_ms", "1,2", "any of 'gpu_ms', 'host_ms'"),
        ("latency_ms", "0", "line 2: 0 ms is no measurement"),
        ("value", "2", "--better"),
    ],
)
def test_a_sheet_that_leaves_its_unit_open(archive, heading, cell, cause):
    with pytest.raises(InputError, match=cause):
        archive.load(f"case,{heading},commit,date\na,{cell},c,2026-03-01\n")


@pytest.mark.parametrize("text", ['{"speed": 3}', "[]", "Dear diary\n"])
def test_an_unknown_file_is_told_what_is_accepted(archive, text):
    with pytest.raises(InputError, match=r"(?s)Google Benchmark.*trtexec.*data\.js; asv.*CSV.*export"):
        archive.load(text)


def test_what_report_prints_comes_back_without_its_old_sides(archive, new_archive):
    archive.load(data_js(A=("cargo", (1, "ms"), (2, "ms")), B=("customBiggerIsBetter", (1, "%"), (2, "%"))))
    printed = as_shown(archive.database, archive.runs()[1]).model_dump_json()
    assert str(archive.load(printed)) == "Added nothing. Already stored: 2 rows."
    (other := new_archive()).load(printed)
    assert other.runs() == archive.runs()[1:]


@pytest.mark.parametrize(
    "text", [asv(), data_js(A=("go", (1, "ms"))), google(a=1)], ids=["asv", "js", "google"]
)
def test_a_damaged_file_is_stored_or_refused(archive, text):
    chance, refused = random.Random(1), 0
    for number in range(60):
        try:
            archive.load(damaged(text, chance), commit="c", better="lower", machine=str(number))
        except InputError:
            refused += 1
    assert 0 < refused < 60
