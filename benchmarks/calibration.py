"""How often the verdict is right, live, beside timing one side after the other.

Usage: python benchmarks/calibration.py [--scenario NAME] [--repeats N] [--record FILE]

With --record, outcomes are appended to a file and the table covers all of it, so a long run can be resumed.
The models are synthetic: 100, 102 and 105 identical MatMuls.
"""

import argparse
import json
import math
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from workloads import write_products

from fusewatch.runner.builds.build import Build
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.schema import Config, VariantSettings
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.processes.machine import timing_cores
from fusewatch.runner.timing.rounds import Launch, settle
from fusewatch.runner.timing.stopping import Rule, judge_without_interval
from fusewatch.runner.worker.tensors import save_tensors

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


@dataclass(frozen=True)
class Scenario:
    products: int
    threads: int
    busy: bool
    repeats: int
    threshold: float = 3
    budget: float = 30

    @property
    def name(self) -> str:
        change = {100: "same", 102: "2pct", 105: "4.8pct"}[self.products]
        return f"{change}-{self.threads}-{'busy' if self.busy else 'idle'}"

    @property
    def whole_command(self) -> bool:
        """Where the time that a user waits is a target, `fusewatch compare` itself is run and timed."""
        return self.products == 105


SCENARIOS = [
    scenario
    for threads, unchanged, changed in ((1, 100, 20), (2, 40, 10))
    for busy in (False, True)
    for scenario in (
        Scenario(100, threads, busy, unchanged),
        Scenario(105, threads, busy, changed),
        Scenario(102, threads, busy, changed, threshold=1, budget=60),
    )
]
# One comparison in so many is followed by the one-after-the-other method.
UNCHANGED_PER_BASELINE = 4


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


def in_turns(scenario: Scenario, old: Launch, new: Launch) -> dict[str, object]:
    if scenario.whole_command:
        command = [
            Path(sys.executable).with_name("fusewatch"),
            "compare",
            "--old",
            old.model,
            "--new",
            new.model,
        ]
        command += ["--threads", str(scenario.threads), "--format", "json", "--db", old.model.with_name("db")]
        row = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)["rows"][0]
        return {key: row[key] for key in ("speed", "diff_pct", "low_pct", "high_pct", "rounds")}
    timing = settle(old, new, Rule(scenario.threshold, scenario.budget, rows=1), True, lambda _: None)
    low, high = timing.rate.interval_pct()
    figures = {"diff_pct": timing.rate.diff_pct, "low_pct": low, "high_pct": high}
    return {"speed": timing.speed, "rounds": len(timing.rounds), **figures}


def one_after_the_other(scenario: Scenario, old: Launch, new: Launch) -> dict[str, object]:
    """A second on each side, and the mean call against the threshold."""
    seconds = []
    for launch in (old, new):
        with launch.start() as worker:
            launch.compile(worker)
            worker.call("warm_up", inputs=launch.inputs, seconds=0.02)
            seconds.append(np.mean(worker.call("time", seconds=1, rewarm_s=0)["calls_s"]))
    diff = 100 * (seconds[0] / seconds[1] - 1)
    return {"baseline_speed": judge_without_interval(diff, scenario.threshold), "baseline_diff_pct": diff}


def measure(scenario: Scenario, repeat: int, build: Build, folder: Path) -> dict[str, object]:
    cores, inputs = timing_cores(scenario.threads), folder / "inputs.npz"
    save_tensors(inputs, {"t0": np.random.default_rng(0).standard_normal((1, 128, 128), dtype=np.float32)})
    old, new = (
        Launch(build, VariantSettings(), write_products(folder / f"{side}.onnx", count), inputs, 1, cores, 60)
        for side, count in (("old", 100), ("new", scenario.products))
    )
    with neighbours(cores if scenario.busy else []):
        start = time.perf_counter()
        outcome = in_turns(scenario, old, new) | {"seconds": time.perf_counter() - start}
        if scenario.products != 100 or repeat % UNCHANGED_PER_BASELINE == 0:
            outcome |= one_after_the_other(scenario, old, new)
    return {"scenario": scenario.name, **outcome}


def summarise(outcomes: list[dict[str, object]]) -> None:
    frame = pd.DataFrame(outcomes)
    for scenario in SCENARIOS:
        rows = frame[frame.scenario == scenario.name]
        if rows.empty:
            continue
        truth = 100 * (100 / scenario.products - 1)
        held = ((rows.low_pct <= truth) & (truth <= rows.high_pct)).sum()
        errors = [math.sqrt(((rows[key] - truth) ** 2).mean()) for key in ("diff_pct", "baseline_diff_pct")]
        print(
            f"{scenario.name:14} {rows.speed.value_counts().to_dict()}, interval holds the truth in {held}, "
            f"rms error {errors[0]:.2f}, median {rows.seconds.median():.1f} s | one after the other: "
            f"{rows.baseline_speed.value_counts().to_dict()}, rms error {errors[1]:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", choices=[scenario.name for scenario in SCENARIOS])
    parser.add_argument("--repeats", type=int, help="Stop each scenario at this many comparisons.")
    parser.add_argument("--record", type=Path)
    arguments = parser.parse_args()
    record = arguments.record
    outcomes = [*map(json.loads, record.read_text().splitlines())] if record and record.exists() else []
    with open_build("current", Config()) as build, scratch_folder() as folder:
        for scenario in (each for each in SCENARIOS if arguments.scenario in (None, each.name)):
            done = sum(outcome["scenario"] == scenario.name for outcome in outcomes)
            for repeat in range(done, scenario.repeats if arguments.repeats is None else arguments.repeats):
                outcomes.append(measure(scenario, repeat, build, folder))
                if record:
                    record.write_text("".join(json.dumps(outcome) + "\n" for outcome in outcomes))
    summarise(outcomes)


if __name__ == "__main__":
    main()
