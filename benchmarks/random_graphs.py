"""Checks many random graphs against the unoptimised runtime. The tests check a few hundred.

Usage: python benchmarks/random_graphs.py [COUNT] [--seed N] [--sanitize]

Only distinct graphs are checked and counted. `--sanitize` compiles the kernels with
the address and undefined-behaviour sanitizers of gcc.
"""

import argparse
import hashlib
import itertools
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.graph_oracle import mismatches
from support.random_graphs import draw_samples

BATCH = 200


def restart_sanitized() -> None:
    """The sanitizer's library must be loaded before all others, and C++ exceptions need theirs beside it."""
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    settings = {
        "CC": "gcc -g -fsanitize=address,undefined -fno-sanitize-recover=all",
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | settings)


def batches(count: int, first_seed: int) -> Iterator[tuple[int, list[int]]]:
    """Yields seeds, each with the places of those of its graphs that have not come up before."""
    seen: set[bytes] = set()
    for seed in itertools.count(first_seed * 10**6):
        samples = draw_samples(BATCH, seed)
        drawn = {
            hashlib.sha256(each.model.SerializeToString()).digest(): at for at, each in enumerate(samples)
        }
        fresh = [key for key in drawn if key not in seen][: count - len(seen)]
        seen.update(fresh)
        yield seed, [drawn[key] for key in fresh]
        if len(seen) >= count:
            return


def check(batch: tuple[int, list[int]]) -> tuple[int, list[str], Counter[str]]:
    seed, places = batch
    samples = draw_samples(BATCH, seed)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUSEWATCH_CACHE"] = cache
        failed, made = mismatches([samples[at] for at in places])
    return len(places), [f"Seed {seed}: {text}" for text in failed], made


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sanitize", action="store_true")
    options = parser.parse_args()
    if options.sanitize and "libasan" not in os.environ.get("LD_PRELOAD", ""):
        restart_sanitized()
    checked, changes, failures = 0, Counter[str](), 0
    with multiprocessing.get_context("spawn").Pool(maxtasksperchild=20) as pool:
        for count, failed, made in pool.imap_unordered(check, batches(options.count, options.seed)):
            checked, changes, failures = checked + count, changes + made, failures + len(failed)
            print(*(f"{text}\n" for text in failed), end="", flush=True)
            print(f"{checked:,} checked, {failures} mismatches", file=sys.stderr)
    print(f"{checked:,} distinct graphs, {failures} mismatches. Changes by pass: {dict(changes)}")
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
