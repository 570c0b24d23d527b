"""The rate that Fusewatch reports, beside that of a bare `session.run` loop in a process of its own.

Usage: python benchmarks/bare_loop.py [REPEATS]

The machine drifts, so the two alternate, and the median of their ratios is printed.
"""

import math
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from workloads import write_products

from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.schema import Config, find_variant
from fusewatch.runner.measure.plan import Side
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.processes.machine import timing_cores
from fusewatch.runner.timing.launch import Launch
from fusewatch.runner.timing.settling import Timing
from fusewatch.runner.timing.stopping import Rule
from fusewatch.runner.zoo.selection import Selection

BARE_LOOP = """
import os, sys, time, numpy, onnxruntime
os.sched_setaffinity(0, [int(sys.argv[3])])
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
stored = numpy.load(sys.argv[2])
feed = {str(name): stored[f"arr_{n}"] for n, name in enumerate(stored["names"])}
for _ in range(5):
    session.run(None, feed)
calls, start = 0, time.perf_counter()
while time.perf_counter() - start < 0.5:
    session.run(None, feed)
    calls += 1
print(calls / (time.perf_counter() - start))
"""


def bare_rate(launch: Launch) -> float:
    command = [sys.executable, "-c", BARE_LOOP, launch.model, launch.inputs, str(launch.cores[0])]
    return launch.batch * float(
        subprocess.check_output(command, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})
    )


def reported_rate(launch: Launch) -> float:
    # A threshold this wide settles in the minimum of rounds.
    return Timing(Rule(99, 0, 1)).settle(launch, launch, True, lambda _: None).tally.change("rate").new or 0


def main(repeats: int) -> None:
    with Preparer() as preparer, open_build("current", Config()) as build, scratch_folder() as folder:
        workspace = Workspace(preparer, folder, timing_cores(1), timeout=60)
        products = [write_products(Path(folder, f"products-{count}.onnx"), count) for count in (1, 22)]
        models = [*map(str, products), "dlrm", "bert", "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"]
        for case in Selection(models).cases():
            side = Side(build, find_variant("fused", Config()), case)
            launch = workspace.launch(side, workspace.prepare(case, side.variant))
            bare, ratios = [bare_rate(launch)], []
            for _ in range(repeats):
                reported = reported_rate(launch)
                bare.append(bare_rate(launch))
                ratios.append(reported / math.sqrt(bare[-1] * bare[-2]))
            call_ms, off_pct = 1e3 * launch.batch / median(bare), 100 * (median(ratios) - 1)
            print(
                f"{case.name:24} {call_ms:8.3f} ms a call   reported against bare {off_pct:+.1f}%", flush=True
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
