"""How often the verdict is right, live and replayed, with all metrics gating.

Usage: python benchmarks/calibration.py [-k PATTERN] [--repeats N] [--record FILE]

With --record, outcomes are appended to a file and the table covers all of it, so a long run can be resumed.
Everything measured is synthetic: chains of identical MatMuls under onnxruntime, and the faults of faults.py.
A trial is all of a row's timing, from the start of its first process. It does not check the outputs.
"""

import argparse
import fnmatch
import json
import math
import os
import random
import subprocess
import sys
import time
import timeit
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

# As in a worker, so that the work is sized for one thread.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import faults
from workloads import write_products

from fusewatch.db.document import Comparison, Result
from fusewatch.db.document.comparison import SPEEDS
from fusewatch.db.document.metrics import METRICS
from fusewatch.runner.builds.build import Build
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.schema import Config, ModelSettings
from fusewatch.runner.config.variants import Variant, VariantSettings
from fusewatch.runner.measure.derivation_costs import derivation_costs
from fusewatch.runner.measure.plan import Side
from fusewatch.runner.measure.sides import attempt
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.processes.machine import timing_cores
from fusewatch.runner.timing.launch import Launch
from fusewatch.runner.timing.settling import Timing
from fusewatch.runner.timing.statistics import Observation
from fusewatch.runner.timing.stopping import Rule, Tally, judge_without_interval
from fusewatch.runner.zoo.cases import cases_of

# Streams 32 MB through the caches in bursts and pauses of 0.3 s on average, about half of the time.
# Those on different cores share a seed and a clock, as the threads of one job would.
NEIGHBOUR = """
import os, random, sys, time, numpy
os.sched_setaffinity(0, [int(sys.argv[1])])
chance, edge, data = random.Random(sys.argv[2]), float(sys.argv[2]), numpy.ones(4 << 20)
parent = os.getppid()
while os.getppid() == parent:
    edge += chance.expovariate(1 / 0.3)
    while time.time() < edge:
        data += 1
    edge += chance.expovariate(1 / 0.3)
    time.sleep(max(0, edge - time.time()))
"""


TABLES, ROWS = 500, 34
# One comparison in so many is followed by the one-after-the-other method.
TRIALS_PER_BASELINE = 4
_IDENTITY = '<ir_version: 8, opset_import: ["" : 17]> same (float[4] x) => (float[4] y) { y = Identity(x) }'
# The options of faults.py that are milliseconds of work.
_WORK = ("call", "stall", "compile", "first", "tuning", "TRANSFORM")

_ANY = Result(build="", variant="")

Outcome = dict[str, Any]


@dataclass(frozen=True)
class Scenario:
    change: str
    # The metric that must be worse. Without one, the row must not be regressed.
    metric: str | None
    # Each side's count of MatMuls, or its options for faults.py.
    old: int | dict[str, float]
    new: int | dict[str, float] = field(default_factory=dict)
    threads: int = 1
    threshold: float = 3
    repeats: int = 20
    busy: bool = False

    @property
    def name(self) -> str:
        return f"{self.change}-{self.threads}-{'busy' if self.busy else 'idle'}"


def _stalls(period: int, call_ms: float) -> Scenario:
    """They cost 6% of the rate."""
    new = {"period": period, "stall": period * call_ms * (1 / 0.94 - 1)}
    return Scenario(f"stall{period}", "rate", {"call": call_ms}, new)


# Each fault is at twice its metric's threshold, or at twice its least change, unless its name says otherwise.
_IDLE = [
    Scenario("same", None, 100, 100, repeats=20),
    Scenario("same-small", None, 10, 10, repeats=65),
    Scenario("same-small", None, 10, 10, threads=2, repeats=15),
    Scenario("1pct", "rate", 100, 101, threshold=0.5, repeats=10),
    Scenario("0.5pct", "rate", 200, 201, threshold=0.25, repeats=10),
    _stalls(5, 1),
    _stalls(400, 0.2),
    _stalls(1000, 1),
    Scenario("tail", "tail_latency", {"call": 2, "period": 20, "stall": 1}, {"call": 1.92, "stall": 2.58}),
    Scenario("first", "first_call", {"call": 1, "compile": 100, "first": 80}, {"compile": 60, "first": 120}),
    Scenario("compile", "compile_time", {"call": 1, "compile": 200}, {"compile": 300}),
    Scenario("transform", "transform_time", {"call": 1, "TRANSFORM": 200}, {"TRANSFORM": 300}),
    Scenario("peak", "peak_memory", {"call": 1, "memory": 80_000_000}, {"memory": 100_000_000}),
    Scenario("mapped", "peak_memory", {"call": 1, "mapped": 80_000_000}, {"mapped": 100_000_000}),
    Scenario("leak1kB-0.1ms", "memory_growth", {"call": 0.1}, {"leak": 1000}),
    Scenario("leak100kB-10ms", "memory_growth", {"call": 10}, {"leak": 100_000}),
    Scenario("leak", "memory_growth", {"call": 1}, {"leak": 1250}),
    Scenario("size", "model_size", {"call": 1, "PADDING": 20_000}, {"PADDING": 22_000}),
    Scenario("burn", "cpu_time", {"own_thread": 4}, {"other_thread": 2}, threads=2),
    Scenario(
        "lost-thread",
        "rate",
        {"own_thread": 4, "other_thread": 4},
        {"own_thread": 8, "other_thread": 0},
        threads=2,
    ),
    Scenario("tunes", None, {"call": 10}, {"call": 9, "tuning": 12, "tunes_for": 40}),
]
SCENARIOS = [replace(each, busy=busy) for each in _IDLE for busy in (False, True)]


@contextmanager
def neighbours(cores: list[int]) -> Iterator[None]:
    now = str(time.time())
    processes = [subprocess.Popen([sys.executable, "-c", NEIGHBOUR, str(core), now]) for core in cores]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def rule_for(threshold_pct: float, rows: int) -> Rule:
    config = Config()
    return Rule(threshold_pct, config.budget, rows, config.cost_thresholds(threshold_pct), list(METRICS))


def side_of(name: str, spec: int | dict[str, float], build: Build, folder: Path, per_ms: float) -> Side:
    if isinstance(spec, int):
        model, settings = write_products(folder / f"{name}.onnx", spec), VariantSettings()
    else:
        (model := folder / "same.onnxtxt").write_text(_IDENTITY)
        options: dict[str, Any] = {
            key: value * per_ms if key in _WORK else value for key, value in spec.items()
        }
        if "mapped" in options:
            (weights := folder / f"{name}.so").write_bytes(b"\1" * options["mapped"])
            options["weights"] = str(weights)
        variables = {key: str(value) for key, value in options.items() if key.isupper()}
        settings = VariantSettings(
            backend=f"{faults.__file__}:Faulty",
            backend_options=options,
            transform=f"{faults.__file__}:transform" if variables else None,
            environment=variables,
        )
    [case] = cases_of(ModelSettings(source=str(model)), folder, ())
    return Side(build, Variant(name, settings), case)


def one_after_the_other(scenario: Scenario, launches: Sequence[Launch]) -> str:
    """A second on each side, and the mean call against the threshold."""
    seconds = []
    for launch in launches:
        with launch.start() as worker:
            launch.compile(worker)
            worker.call("first_call", inputs=launch.inputs)
            calls = max(1, round(1 / worker.call("warm_up")[0]))
            start = time.perf_counter()
            worker.call("repeat", calls=calls)
            seconds.append((time.perf_counter() - start) / calls)
    return judge_without_interval(100 * (seconds[0] / seconds[1] - 1), scenario.threshold)


def measure(scenario: Scenario, repeat: int, build: Build, preparer: Preparer, per_ms: float) -> Outcome:
    cores, specs = timing_cores(scenario.threads), [scenario.old, scenario.new]
    if isinstance(scenario.old, dict) and isinstance(scenario.new, dict):
        specs[1] = scenario.old | scenario.new
    with scratch_folder() as folder, neighbours(cores if scenario.busy else []):
        old, new = (
            side_of(name, spec, build, folder, per_ms)
            for name, spec in zip(("old", "new"), specs, strict=True)
        )
        workspace = Workspace(preparer, folder, cores, 60)
        sides = attempt("old", old, workspace), attempt("new", new, workspace)
        launches = [side.launch for side in sides if side.launch]
        # Where the rate is not the point, a wide threshold spares the rounds that would settle it.
        threshold = scenario.threshold if scenario.metric in (None, "rate") else 10
        timing, start = Timing(rule_for(threshold, rows=1)), time.perf_counter()
        changes = derivation_costs(*sides, timing, workspace, lambda _: None)
        changes |= timing.settle(launches[0], launches[1], True, lambda _: None).tally.changes
        seconds = time.perf_counter() - start
        has_baseline = isinstance(scenario.old, int) and repeat % TRIALS_PER_BASELINE == 0
        baseline = one_after_the_other(scenario, launches) if has_baseline else None
    rate = changes.pop("rate")
    figures = {
        "rate_old": rate.old,
        "rate_new": rate.new,
        "speed": SPEEDS[rate.verdict],
        "gate": list(METRICS),
    }
    row = Comparison(id="", case="", old=_ANY, new=_ANY, accuracy="passed", **figures)
    row.add_costs(changes)
    observed = timing.tally.observations
    return {
        "scenario": scenario.name,
        "verdict": row.verdict,
        "metrics": {name: each.model_dump() for name, each in (changes | {"rate": rate}).items()},
        "seconds": seconds,
        "baseline": baseline,
        "rounds": [
            {
                "seconds": played.timing_s,
                "observed": {
                    name: astuple(seen[at])
                    for name, seen in observed.items()
                    if len(seen) == len(timing.rounds)
                },
            }
            for at, played in enumerate(timing.rounds)
        ],
    }


def replay(recordings: Sequence[Sequence[Outcome]], chance: random.Random) -> Tally:
    """Draws one row's rounds from one of the recordings, until the real rule has had enough."""
    rule, rounds = rule_for(3, ROWS), chance.choice(recordings)
    tally, spent_s = Tally(rule), 0.0
    while tally.wants_another_round(spent_s < rule.budget_s):
        drawn = chance.choice(rounds)
        tally.add({name: Observation(*values) for name, values in drawn["observed"].items()})
        spent_s += drawn["seconds"]
    return tally


def summarise(outcomes: Sequence[Outcome]) -> None:
    for scenario in SCENARIOS:
        if not (own := [each for each in outcomes if each["scenario"] == scenario.name]):
            continue
        changes = [each["metrics"][scenario.metric or "rate"] for each in own]
        verdicts, rows = (dict(Counter(each["verdict"] for each in some)) for some in (changes, own))
        diff_pct, seconds = (
            median(each["diff_pct"] for each in changes),
            median(each["seconds"] for each in own),
        )
        line = f"{scenario.name:22} {verdicts}, rows {rows}, median {diff_pct:+.2f}% in {seconds:.1f} s"
        if isinstance(scenario.old, int) and isinstance(scenario.new, int):
            truth = 100 * (scenario.old / scenario.new - 1)
            held = sum(each["low_pct"] <= truth <= each["high_pct"] for each in changes)
            error = math.sqrt(sum((each["diff_pct"] - truth) ** 2 for each in changes) / len(changes))
            baseline = dict(Counter(each["baseline"] for each in own if each["baseline"]))
            line += f", truth held in {held}, rms error {error:.2f} | one after the other: {baseline}"
        print(line, flush=True)


def summarise_replays(outcomes: Sequence[Outcome]) -> None:
    for load in ("idle", "busy"):
        names = [
            each.name for each in SCENARIOS if each.change.startswith("same") and each.name.endswith(load)
        ]
        recordings = [
            [one for each in outcomes if each["scenario"] == name for one in each["rounds"]] for name in names
        ]
        if recordings := [rounds for rounds in recordings if rounds]:
            chance = random.Random(0)
            red = sum(
                any(replay(recordings, chance).is_regressed for _ in range(ROWS)) for _ in range(TABLES)
            )
            rounds = sum(map(len, recordings))
            print(f"replay of {rounds} rounds, {load}: {red} of {TABLES} tables of {ROWS} rows are regressed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-k", action="append", help="Only scenarios that match this glob, such as 'stall*-busy'."
    )
    parser.add_argument("--repeats", type=int, help="Stop each scenario at this many comparisons.")
    parser.add_argument("--record", type=Path)
    parser.add_argument("--no-replay", action="store_true")
    arguments = parser.parse_args()
    record, patterns = arguments.record, arguments.k or ["*"]
    outcomes = [*map(json.loads, record.read_text().splitlines())] if record and record.exists() else []
    chosen = [each for each in SCENARIOS if any(fnmatch.fnmatch(each.name, pattern) for pattern in patterns)]
    per_ms = 1 / min(timeit.repeat(lambda: faults.work(1000), number=1, repeat=40))
    with open_build("current", Config()) as build, Preparer() as preparer:
        for scenario in chosen:
            done = sum(outcome["scenario"] == scenario.name for outcome in outcomes)
            for repeat in range(done, scenario.repeats if arguments.repeats is None else arguments.repeats):
                outcomes.append(measure(scenario, repeat, build, preparer, per_ms))
                if record:
                    with record.open("a") as file:
                        file.write(json.dumps(outcomes[-1]) + "\n")
    summarise(outcomes)
    if not arguments.no_replay:
        summarise_replays(outcomes)


if __name__ == "__main__":
    main()
