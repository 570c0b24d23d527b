"""Checks many random graphs against the unoptimised runtime. The tests check a few hundred.

Usage: python benchmarks/random_graphs.py [COUNT] [--seed N] [--sanitize]

Only distinct graphs are checked and counted. `--sanitize` compiles the kernels with
the address and undefined-behaviour sanitizers of gcc.
"""

import argparse
import hashlib
import itertools
import os
import subprocess
import sys
import tempfile
from collections import Counter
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sanitize", action="store_true")
    options = parser.parse_args()
    if options.sanitize and "libasan" not in os.environ.get("LD_PRELOAD", ""):
        restart_sanitized()
    seen: set[bytes] = set()
    changes, failures = Counter[str](), 0
    for seed in itertools.count(options.seed * 10**6):
        drawn = {
            hashlib.sha256(each.model.SerializeToString()).digest(): each
            for each in draw_samples(BATCH, seed)
        }
        fresh = [key for key in drawn if key not in seen][: options.count - len(seen)]
        seen.update(fresh)
        with tempfile.TemporaryDirectory() as cache:
            os.environ["FUSEWATCH_CACHE"] = cache
            failed, made = mismatches([drawn[key] for key in fresh])
        changes += made
        failures += len(failed)
        print(*(f"Seed {seed}: {text}\n" for text in failed), end="", flush=True)
        if len(seen) >= options.count:
            break
    print(f"{len(seen):,} distinct graphs, {failures} mismatches. Changes by pass: {dict(changes)}")
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
