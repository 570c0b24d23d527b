"""The JSON samples but custom.json are from the real tools, less their descriptions of the machine."""

import json
import math
import random
from pathlib import Path

import pytest

from fusewatch.db.errors import InputError
from fusewatch.runner.formats import format, results
from fusewatch.runner.formats.directions import Directions
from fusewatch.runner.formats.results import read_results, read_with_stamp
from support.damage import damaged

SAMPLES = {path.stem: path.read_text() for path in sorted(Path(__file__).with_name("samples").iterdir())}


def by_name(text, better=None):
    return {each.name: each for each in read_results(text, better)}


def values(reading):
    return {name: pytest.approx(value) for name, [value] in reading.values.items()}


def entry(value, unit, better=None, **keys):
    [reading] = read_results(json.dumps([{"name": "a", "unit": unit, "value": value, **keys}]), better)
    return reading


def listed(*entries, better=None):
    return by_name(json.dumps([{"name": "a", **each} for each in entries]), better)


def google(*rows, better=None):
    whole = [{"name": "a", "real_time": 2, "time_unit": "ms", **row} for row in rows]
    return by_name(json.dumps({"context": {}, "benchmarks": whole}), better)


@pytest.mark.parametrize(
    ("value", "unit", "better", "expected"),
    [
        (2, "ms", None, {"rate": 500}),
        (2000, "µs", "lower", {"rate": 500}),
        (2e6, "ns/iter", None, {"rate": 500}),
        (0.002, "Seconds", None, {"rate": 500}),
        (500, "ops/sec", None, {"rate": 500}),
        (0.5, "kops/s", "higher", {"rate": 500}),
        (30000, "images per minute", None, {"rate": 500}),
        (500, "FPS", None, {"rate": 500}),
        (120, "errors/min", "lower", {"value (errors/s, lower)": 2}),
        (2, "s", "higher", {"value (ms, higher)": 2000}),
        (1, "GiB", "lower", {"value (MB, lower)": 1073.741824}),
        (150, "Megabytes", "higher", {"value (MB, higher)": 150}),
        (2, "GB/s", None, {"value (MB/s, higher)": 2000}),
        (2, "Gb/s", None, {"value (Gbit/s, higher)": 2}),
        (2, "TFLOPS", None, {"value (GFLOP/s, higher)": 2000}),
        (0, "allocs/op", "lower", {"value (allocs/op, lower)": 0}),
    ],
)
def test_a_unit_and_a_direction_make_the_metric(value, unit, better, expected):
    [reading] = listed({"value": value, "unit": unit, "better": better}).values()
    assert values(reading) == expected


@pytest.mark.parametrize(
    ("unit", "metric", "value"),
    [
        *((unit, "rate", 2e3) for unit in ("kqueries/s", "kQPS", "kHz", "k/s", "thousand images/s")),
        *((unit, "value (pixels/s, higher)", 2e6) for unit in ("Mpixels/s", "MPix/s", "megapixels/s")),
        *((unit, "value (widgets/s, higher)", 2e3) for unit in ("k widgets/s", "kWidgets/s")),
        ("pixels/s", "value (pixels/s, higher)", 2),
        ("ktok/s", "value (tokens/s, higher)", 2e3),
        ("Matmuls/s", "value (matmuls/s, higher)", 2),
        ("kwidgets/s", "value (kwidgets/s, higher)", 2),
        ("s/token", "value (ms/token, lower)", 2e3),
        ("s/kop", "rate", 500),
    ],
)
def test_a_prefix_is_converted_and_only_samples_are_the_rate(unit, metric, value):
    assert values(entry(2, unit)) == {metric: value}


@pytest.mark.parametrize("better", ["higher", {"a": "higher"}, {"%": "higher"}])
def test_a_given_direction_leaves_a_time_alone(better):
    found = listed({"value": 10, "unit": "ms"}, {"value": 90, "unit": "%"}, better=better)
    assert values(found["a"]) == {"rate": 100, "value (%, higher)": 90}


def test_only_its_own_name_turns_a_unit_round():
    assert values(entry(2, "req/s", "lower")) == {"rate": 2}
    assert values(entry(2, "errors/s", {"errors/s": "lower"})) == {"value (errors/s, lower)": 2}
    with pytest.raises(InputError, match=r"a=lower goes against .* errors/s=lower"):
        entry(2, "errors/s", {"a": "lower"})


def test_one_direction_does_not_decide_for_unlike_quantities():
    size, recall = {"value": 5, "unit": "MB"}, {"name": "recall", "value": 90, "unit": "%"}
    assert len(listed(size, {"name": "b", "value": 1, "unit": "GiB"}, better="lower")) == 2
    with pytest.raises(InputError, match=r"'a' in MB, 'recall' in %\. .*NAME=higher"):
        listed(size | {"metrics": [recall]}, better="lower")
    found = listed(size | {"metrics": [recall]}, better={"MB": "lower", "recall": "higher"})
    assert values(found["a"]) == {"value (MB, lower)": 5, "recall (%, higher)": 90}
    with pytest.raises(InputError, match="'hits', 'misses'"):
        google({"hits": 9, "misses": 1}, better="higher")
    found = google({"hits": 9, "misses": 1}, better={"misses": "lower"})
    assert values(found["a"]) == {"rate": 500, "misses (, lower)": 1}


def test_namesakes_are_numbered():
    times = [{"value": ms, "unit": "ms"} for ms in (1, 10, 100)]
    found = listed(times[0], {"error": "no"}, times[1] | {"batch": 1}, times[2] | {"name": "a #2"})
    assert {name: each.values.get("rate") for name, each in found.items()} == {
        "a": [1000],
        "a #3": None,
        "a #4": [100],
        "a #2": [10],
    }
    twice = entry(1, "ms", metrics=[{"name": "p", **each} for each in times[:2]])
    assert values(twice) == {"rate": 1000, "p (ms, lower)": 1, "p #2 (ms, lower)": 10}


def test_only_what_google_benchmark_calls_repetitions_are_such():
    def counts(found):
        return [len(each.values["rate"]) for each in found.values()]

    assert counts(google({}, {})) == [1, 1]
    assert counts(google({}, {}, {"name": "a_mean"})) == [2]
    assert counts(google(*({"repetition_index": index} for index in (0, 1, 0, 1)))) == [2, 2]
    once = by_name(SAMPLES["google"])
    assert counts(by_name(SAMPLES["iree"] * 3)) == [1, 1, 1]
    assert len(by_name(SAMPLES["google"] * 2)) == 2 * len(once)


def test_the_entries_of_one_benchmark_keep_all_outputs():
    time, flow = {"value": 1, "unit": "ms", "outputs": {"y": [1]}}, {"value": 1, "unit": "MB/s"}
    found = listed(time, flow | {"outputs": {"y": [2], "z": [3]}})
    assert found["a"].outputs == {"y": [1], "y #2": [2], "z": [3]}
    with pytest.raises(InputError, match="Put all in one file"):
        listed(time, flow | {"outputs": "out.npz"})


@pytest.mark.parametrize("unit", ["MB", "Percent", ""])
def test_a_direction_is_never_guessed(unit):
    with pytest.raises(InputError, match=r"'a': .* whether higher or lower is better"):
        entry(1, unit)


@pytest.mark.parametrize(
    ("value", "unit"), [(2, "ms"), (500, "it/s"), (4000, "samples/s"), (0.25, "ms/sample")]
)
def test_the_batch_counts_once(value, unit):
    assert values(entry(value, unit, batch=8)) == {"rate": 4000}


@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf, None, 1e-320])
def test_what_is_no_time_fails_its_own_benchmark(value):
    text = json.dumps([{"name": "a", "unit": "ns", "value": value}, {"name": "b", "unit": "s", "value": 1}])
    bad, good = read_results(text)
    assert (bool(bad.error), bad.values, good.values) == (True, {}, {"rate": [1]})


def test_the_keys_of_a_driver():
    encode, decode, train = read_results(SAMPLES["custom"], None)
    assert values(encode) == {
        "rate": 640,
        "peak_memory": 500,
        "p50 (ms, lower)": 12,
        "recall (%, higher)": 97,
    }
    assert (encode.batch, encode.op_times_ms, encode.outputs) == (8, {"MatMul": 9.5}, "out.npz")
    assert (decode.outputs, train.error, train.is_skipped) == ({"y": [[1, 2]]}, "out of memory", False)


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        ({"name": "peak_memory", "unit": "ms"}, "measured in MB"),
        ({"name": "compile_time", "better": "higher"}, "higher is not better"),
        ({"name": "x", "better": "up"}, r"entry 1: metrics\.0\.better"),
    ],
)
def test_a_wrong_metric_is_named(metric, cause):
    with pytest.raises(InputError, match=cause):
        entry(1, "ms", metrics=[{"value": 1, **metric}])


@pytest.mark.parametrize(("sample", "repetitions"), [("google", 2), ("google_aggregates", 1)])
def test_google_benchmark(sample, repetitions):
    found = by_name(SAMPLES[sample])
    manual = "Manual/iterations:5/repeats:2/manual_time"
    assert list(found) == ["Sum/64", "Sum/512", manual, "Broken", "Twice/threads:2", "Twice/threads:2 #2"]
    assert found[manual].values["rate"] == pytest.approx([500] * repetitions)
    assert found["Broken"].error == "no device"
    assert list(found["Sum/64"].values) == ["rate", "cpu_time"]
    assert list(by_name(SAMPLES[sample], "higher")["Sum/64"].values) == [
        "rate",
        "cpu_time",
        "kernels (, higher)",
    ]


def test_what_google_benchmark_says_beside_times():
    [skipped] = google({"skipped": True, "skip_message": "no GPU", "real_time": 0}).values()
    assert (skipped.is_skipped, skipped.error) == (True, "no GPU")
    assert google({"repetition_index": 0}, {"repetition_index": 1, "error_occurred": True})["a"].error
    assert list(google({}, {"name": "a_mean"}, {"name": "a_stddev", "real_time": 0})) == ["a"]
    found = google({"cpu_time": 3, "max_bytes_used": 5_000_000, "odd": math.nan}, better="lower")
    assert values(found["a"]) == {"rate": 500, "cpu_time": 3, "peak_memory": 5}
    with pytest.raises(InputError, match="time_unit 'ticks'"):
        google({"time_unit": "ticks"})


def test_iree():
    [row] = json.loads(SAMPLES["iree"])["benchmarks"]
    found = by_name(SAMPLES["iree"])["BM_abs/process_time/real_time"]
    assert values(found) == {"rate": row["items_per_second"], "cpu_time": row["cpu_time"]}


def test_pytest_benchmark():
    document = json.loads(SAMPLES["pytest"])
    (small, large), stamp = read_with_stamp(SAMPLES["pytest"], Directions("higher"))
    assert (small.name, large.name) == ("test_speed.py::test_sum[100]", "test_speed.py::test_sum[1000]")
    assert values(large) == {"rate": 1 / document["benchmarks"][1]["stats"]["median"]}
    assert stamp == (document["commit_info"]["id"], document["datetime"])


def test_migraphx_driver():
    [found] = read_results(SAMPLES["migraphx"])
    assert (found.name, found.batch, values(found)) == ("", 8, {"rate": 4000, "tail_latency": 2.5})
    assert found.op_times_ms == {"gpu::gemm": 1.5, "gpu::code_object::add_relu_kernel": 0.55, "load": 9e-5}
    [early] = read_results("Summary:\ngpu::gemm: 2ms, 100%\n\nRate: 500/sec\nTotal instructions time: 2ms\n")
    assert (early.batch, early.values, early.op_times_ms) == (None, {"rate": [500]}, {"gpu::gemm": 2})


def test_trtexec():
    [found] = read_results(SAMPLES["trtexec"])
    assert values(found) == {"rate": 812.5, "tail_latency": 1.75, "compile_time": 8.25}
    assert found.op_times_ms == {"Gemm_0 + Relu_1": 1, "{ForeignNode[Softmax_2]}": 0.25}
    [failed] = read_results(SAMPLES["trtexec"].replace("&&&& PASSED", "[E] Cuda failure\n&&&& FAILED"))
    assert (failed.error, failed.values) == ("trtexec FAILED: Cuda failure", {})
    with pytest.raises(InputError, match="--skipInference"):
        read_results(SAMPLES["trtexec"].replace("Throughput", "Skipped"))


def test_onnxruntime_perf_test():
    [found] = read_results(SAMPLES["perf_test"])
    expected = {
        "rate": 199.98,
        "tail_latency": 12.5,
        "first_call": 31,
        "compile_time": 0.25,
        "peak_memory": 85,
    }
    assert values(found) == expected


@pytest.mark.parametrize("sample", ["migraphx", "trtexec", "perf_test"])
def test_several_reports_in_a_log_stay_apart(sample):
    [alone] = read_results(SAMPLES[sample])
    assert [(each.name, each.values) for each in read_results(SAMPLES[sample] * 2)] == [
        ("#1", alone.values),
        ("#2", alone.values),
    ]


@pytest.mark.parametrize("sample", SAMPLES)
def test_logs_colours_and_line_ends_change_nothing(sample):
    noise = '\x1b[33m[WARN]\x1b[0m {"level": "warn"} {"half": [\n[1/3] Building {x}\n'
    text = f"{noise}\x1b[0m{SAMPLES[sample]}\n{noise}".replace("\n", "  \r\n")
    assert read_results(text) == read_results(SAMPLES[sample])


@pytest.mark.parametrize(
    ("sample", "end"),
    [
        *(("google", "Broken"), ("pytest", "test_sum[1000]"), ("custom", '"decode"')),
        *(("migraphx", "Batch size"), ("trtexec", "Total Host"), ("perf_test", "9.98")),
    ],
)
def test_output_that_was_cut_short_is_refused(sample, end):
    with pytest.raises(InputError, match="cut short"):
        read_results(SAMPLES[sample].partition(end)[0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty. These are read: Google Benchmark"),
        ('{"speed": 3}', "no results .* pytest-benchmark.*migraphx-driver.*trtexec.*onnxruntime_perf_test"),
        ("Benchmark   Time   CPU   Iterations\n", "Give Google Benchmark --benchmark_format=json"),
        ('{"context": {}, "benchmarks": []}', "lists no benchmark"),
        ('{"a":' * 10**5, "nested too deeply"),
        ('{"' * 10**5, "too much else"),
        (json.dumps([{"name": "a", "value": 1}] * (format.MAX_ROWS + 1)), "limit of 100,000 rows"),
        (SAMPLES["perf_test"] * 1001, "limit of 1,000 reports"),
    ],
    ids=lambda text: text[:20],
)
def test_a_refusal_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_results(text)


def test_the_limit_on_size():
    with pytest.raises(InputError, match="limit of 64 MiB"):
        read_results(" " * (results.MAX_CHARS + 1))


@pytest.mark.parametrize("sample", SAMPLES)
def test_damaged_output_is_read_soundly_or_refused(sample):
    chance, read = random.Random(1), 0
    for _ in range(200):
        try:
            readings = read_results(
                damaged(SAMPLES[sample], chance), chance.choice([None, "lower", "higher"])
            )
        except InputError:
            continue
        read += 1
        for each in readings:
            assert bool(each.values) != bool(each.error)
            assert all(0 <= value < math.inf for own in each.values.values() for value in own)
            assert all(each.values.get("rate", [1]))
            f"{each.name}{each.error}{''.join(each.values)}".encode()
    assert 0 < read < 200
