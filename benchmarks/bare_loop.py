"""The rate that Fusewatch reports, beside that of a bare `session.run` loop in a process of its own.

Usage: python benchmarks/bare_loop.py [REPEATS]

The machine drifts within a second, so the loop runs for 60 ms after each 60 ms of the sides' turns.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean, median
from unittest import mock

from workloads import write_products

from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.schema import Config, find_variant
from fusewatch.runner.measure.plan import Side
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.processes.machine import timing_cores
from fusewatch.runner.timing import rounds
from fusewatch.runner.timing.launch import Launch
from fusewatch.runner.timing.settling import Timing
from fusewatch.runner.timing.stopping import Rule
from fusewatch.runner.zoo.selection import Selection

SPELL_S = 0.06
# For each line of input, it runs until its caches are warm, and then prints the seconds of a call.
BARE_LOOP = f"""
import os, sys, time, numpy, onnxruntime
os.sched_setaffinity(0, [int(sys.argv[3])])
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
stored = numpy.load(sys.argv[2])
feed = {{str(name): stored[f"arr_{{n}}"] for n, name in enumerate(stored["names"])}}
for _ in sys.stdin:
    for _ in range(2):
        calls, start = 0, time.perf_counter()
        while time.perf_counter() - start < {SPELL_S / 2}:
            session.run(None, feed)
            calls += 1
    print((time.perf_counter() - start) / calls, flush=True)
"""


def rates(launch: Launch) -> tuple[float, float]:
    """Returns the reported rate and the bare one."""
    command = [sys.executable, "-c", BARE_LOOP, launch.model, launch.inputs, str(launch.cores[0])]
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as bare:
        calls_s, last = list[float](), 0.0

        def spell() -> float:
            assert bare.stdin and bare.stdout
            bare.stdin.write(b"\n")
            return float(bare.stdout.readline())

        def after_a_turn(*arguments: object) -> bool:
            nonlocal last
            if time.perf_counter() - last > SPELL_S:
                calls_s.append(spell())
                last = time.perf_counter()
            return True

        spell()
        # A threshold this wide settles in the fewest rounds.
        with mock.patch.object(rounds, "is_quiet", after_a_turn), mock.patch.object(rounds, "ROUND_S", 1.5):
            reported = (
                Timing(Rule(99, 0, 1)).settle(launch, launch, True, lambda _: None).tally.change("rate").new
            )
    return reported or 0, launch.batch / fmean(calls_s)


def main(repeats: int) -> None:
    with Preparer() as preparer, open_build("current", Config()) as build, scratch_folder() as folder:
        workspace = Workspace(preparer, folder, timing_cores(1), timeout=60)
        products = [write_products(Path(folder, f"products-{count}.onnx"), count) for count in (1, 22)]
        models = [*map(str, products), "dlrm", "bert", "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"]
        for case in Selection(models).cases():
            side = Side(build, find_variant("fused", Config()), case)
            launch = workspace.launch(side, workspace.prepare(case, side.variant))
            found = [rates(launch) for _ in range(repeats)]
            call_ms = 1e3 * launch.batch / median(bare for _, bare in found)
            off_pct = 100 * (median(reported / bare for reported, bare in found) - 1)
            print(
                f"{case.name:24} {call_ms:8.3f} ms a call   reported against bare {off_pct:+.1f}%", flush=True
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
