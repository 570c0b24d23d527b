"""How often we and compare.py are right about a Google Benchmark program, beside a busy neighbour.

Usage: python benchmarks/self_timed.py [--changed N] [--unchanged N] [--min-time SECONDS] [--compare-py FILE]

The program is examples/google-benchmark, and the change is synthetic: 20 products in place of 19, which is
5% of the rate. It needs a C++ compiler and the library (libbenchmark-dev and libbenchmark-tools).
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from calibration import neighbours

from fusewatch.db import Database
from fusewatch.runner import run
from fusewatch.runner.processes.machine import describe_machine, timing_cores

SOURCE = Path(__file__).parents[1] / "examples/google-benchmark/products.cc"
CONFIG = """
[[benchmark]]
name = "kernels"
command = "./products --benchmark_format=json --benchmark_min_time={min_time}{pipe}"
[variant.old]
environment = {{ PRODUCTS = 19 }}
[variant.new]
environment = {{ PRODUCTS = {products}, SIDE = "new" }}
"""
# The fewest with which compare.py trusts its U test.
REPETITIONS = 9
THRESHOLD = 0.03


def ours(products: int, min_time: float, pipe: str) -> dict[str, str]:
    Path("fusewatch.toml").write_text(CONFIG.format(products=products, min_time=min_time, pipe=pipe))
    with Database("results.db") as database:
        (row,) = run(variants=["old", "new"], database=database).rows
    return {"fusewatch": row.speed}


def theirs(products: int, min_time: float, script: Path) -> dict[str, str]:
    """Its U test at its own 5%, with our threshold on the medians, since it gives no verdict itself."""
    for side, count in (("old", 19), ("new", products)):
        flags = [f"--benchmark_min_time={min_time}", f"--benchmark_repetitions={REPETITIONS}"]
        command = [
            "taskset",
            "-c",
            str(timing_cores(1)[0]),
            "./products",
            f"--benchmark_out={side}.json",
            *flags,
        ]
        subprocess.run(command, env=os.environ | {"PRODUCTS": str(count)}, capture_output=True, check=True)
    command = [
        sys.executable,
        str(script),
        "--dump_to_json",
        "diff.json",
        "benchmarks",
        "old.json",
        "new.json",
    ]
    subprocess.run(command, capture_output=True, check=True)
    report = {each["name"]: each for each in json.loads(Path("diff.json").read_text())}
    test, (medians,) = report["products/64"]["utest"], report["products/64_median"]["measurements"]
    verdicts = {}
    for clock in ("time", "cpu"):
        loss = 1 - 1 / (1 + medians[clock])
        is_flagged = test[f"{clock}_pvalue"] < 0.05 and abs(loss) > THRESHOLD
        verdicts[f"compare.py, {clock}"] = ("slower" if loss > 0 else "faster") if is_flagged else "same"
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changed", type=int, default=20)
    parser.add_argument("--unchanged", type=int, default=50)
    parser.add_argument("--min-time", type=float, default=0.1)
    parser.add_argument(
        "--wrapped", action="store_true", help="behind a pipe, where only its clock can be used"
    )
    parser.add_argument("--compare-py", type=Path, default=Path("/usr/share/benchmark/compare.py"))
    asked = parser.parse_args()
    print(describe_machine().cpu)
    with tempfile.TemporaryDirectory() as folder, neighbours(timing_cores(1)):
        os.chdir(folder)
        subprocess.run(["c++", "-O2", SOURCE, "-o", "products", "-lbenchmark", "-lpthread"], check=True)
        for name, products, trials in (("5% slower", 20, asked.changed), ("unchanged", 19, asked.unchanged)):
            counts: dict[str, Counter[str]] = {}
            seconds = []
            for _ in range(trials):
                start = time.perf_counter()
                verdicts = ours(products, asked.min_time, " | cat" * asked.wrapped)
                seconds.append(time.perf_counter() - start)
                verdicts |= {} if asked.wrapped else theirs(products, asked.min_time, asked.compare_py)
                for tool, verdict in verdicts.items():
                    counts.setdefault(tool, Counter())[verdict] += 1
            for tool, counted in counts.items():
                print(f"{name}: {tool}: {dict(counted)}")
            if seconds:
                print(f"{name}: fusewatch took a median of {median(seconds):.1f} s", flush=True)


if __name__ == "__main__":
    main()
