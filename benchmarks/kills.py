"""Kills runs at random moments, and checks what each leaves behind.

python benchmarks/kills.py [--fusewatch PATH] [--kills 50] [--seed 0]

Each run starts with no database and an empty cache. A stage of it is drawn first, and then a moment within
that stage, so that the short stages get their share. The run is a shard, so the next one resumes it.
"""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

from fusewatch.db import Comparison, Database, InputError

CHAIN = """<ir_version: 8, opset_import: ["" : 17]>
chain (float[8] x) => (float[8] y) { a = Abs(x) b = Sqrt(a) y = Add(a, b) }"""
# A model that cannot be read is a finished case too, and takes no time.
CASES = {"first": "unreadable", "chain": CHAIN, "last": "unreadable"}
# The dealing gives every other case to the first of two shards.
MODELS = ["first.onnxtxt", "a=last.onnxtxt", "chain.onnxtxt", "b=last.onnxtxt", "last.onnxtxt"]
OPTIONS = ["--variants", "fused,fused-plus", "--shard", "1/2", "--budget", "0.01", "--fail-on", "never"]
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
PATIENCE_S = 300


class Job:
    """One `fusewatch run` in a folder that holds its models, database, cache, locks and temporary files."""

    def __init__(self, fusewatch: str, folder: Path) -> None:
        self.folder = folder
        for name, text in CASES.items():
            (folder / f"{name}.onnxtxt").write_text(text)
        own = {name: folder / name for name in ("FUSEWATCH_CACHE", "FUSEWATCH_LOCK_DIR", "TMPDIR")}
        for path in own.values():
            path.mkdir(exist_ok=True)
        with (folder / "log").open("w") as log:
            self.process = psutil.Popen(
                [fusewatch, "run", *MODELS, *OPTIONS, "--db", "results.db"],
                cwd=folder,
                env=os.environ | own | {"FUSEWATCH_PIPELINE": "kills"},
                stdout=subprocess.DEVNULL,
                stderr=log,
                process_group=0,
                # A script in the background has inherited an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text()

    def wait_for(self, stage: str) -> None:
        while self.process.poll() is None and not STAGES[stage](self):
            time.sleep(0.002)


# Each stage begins when its test comes true.
STAGES: dict[str, Callable[[Job], object]] = {
    "starting": lambda job: job.process.children(),
    "creating the database": lambda job: (job.folder / "results.db").exists(),
    "first case": lambda job: "1/3 first: loading" in job.log,
    "preparing": lambda job: "2/3 chain: loading" in job.log,
    "compiling kernels": lambda job: any(job.folder.glob("FUSEWATCH_CACHE/kernels/*-*")),
    "timing": lambda job: any(job.folder.glob("FUSEWATCH_CACHE/kernels/*/inventory.json")),
    "last writes": lambda job: "2/3 chain, " in job.log,
}


def stage_lengths(fusewatch: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        job, starts = Job(fusewatch, Path(folder)), []
        for stage in STAGES:
            job.wait_for(stage)
            starts.append(time.monotonic())
        if job.process.wait(PATIENCE_S):
            sys.exit(f"The run fails even when left alone:\n{job.log}")
        starts.append(time.monotonic())
    return {stage: end - start for stage, (start, end) in zip(STAGES, pairwise(starts), strict=True)}


def kill(fusewatch: str, folder: Path, stage: str, delay_s: float, how: signal.Signals) -> list[str] | None:
    """What was wrong afterwards, or None if the run came to its end first."""
    job = Job(fusewatch, folder)
    job.wait_for(stage)
    time.sleep(delay_s)
    if job.process.poll() is not None:
        return None
    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if how == signal.SIGINT else os.kill)(job.process.pid, how)
    status, log = job.process.wait(PATIENCE_S), job.log
    announced = set(re.findall(r"^\d/3 (\w+), ", log, re.MULTILINE))
    # Once the status is settled, a signal no longer changes it.
    if status == 0 and announced == set(CASES) and "Traceback" not in log:
        return None
    kept = stored_rows(folder)
    checks = {
        f"status {status}": status == (-how if how == signal.SIGKILL else 130),
        "no cause named": how == signal.SIGKILL or f"Stopped by {how.name}." in log,
        "a traceback": "Traceback" not in log,
        "orphans": not orphans(folder),
        "a finished case lost": announced <= {row.case for row in kept},
    }
    faults = [name for name, passed in checks.items() if not passed] + faults_of_next_run(
        fusewatch, folder, kept
    )
    if faults:
        print(log, job.log, sep="-- and the next run --\n")
    return faults


def faults_of_next_run(fusewatch: str, folder: Path, kept: list[Comparison]) -> list[str]:
    job = Job(fusewatch, folder)
    status, rows = job.process.wait(PATIENCE_S), stored_rows(folder)
    with Database(folder / "results.db") as database:
        # A shard that had finished when it was killed is followed by a new run.
        resumed = database.run_count() == 1
    checks = {
        f"the next run's status {status}": status == 0,
        "a stale lock": "waiting" not in job.log,
        "a case lost or doubled": [row.case for row in rows] == list(CASES),
        "a case measured twice": rows[: len(kept)] == kept if resumed else len(kept) == len(CASES),
        "a wrong result": [row.accuracy for row in rows] == ["error", "passed", "error"],
        "scratch left": not any(folder.glob("FUSEWATCH_CACHE/scratch/*")),
        "unfinished kernels left": len(list(folder.glob("FUSEWATCH_CACHE/kernels/*-*"))) == 1,
    }
    return [name for name, passed in checks.items() if not passed]


def stored_rows(folder: Path) -> list[Comparison]:
    with suppress(InputError), Database(folder / "results.db", create=False) as database:
        return database.run().rows
    return []


def orphans(folder: Path) -> list[psutil.Process]:
    """The kernel needs a moment to end them."""
    ours = [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("TMPDIR") == str(folder / "TMPDIR")
    ]
    psutil.wait_procs(ours, timeout=2)
    left = []
    for process in ours:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                left.append(process)
    return left


def main() -> None:
    parser = argparse.ArgumentParser(description="Kills runs at random moments.")
    parser.add_argument("--fusewatch", default=str(Path(sys.executable).with_name("fusewatch")))
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance, lengths = random.Random(arguments.seed), stage_lengths(arguments.fusewatch)
    kills: Counter[str] = Counter()
    faulty = 0
    while kills.total() < arguments.kills:
        stage, share, how = (
            chance.choice(list(STAGES)),
            chance.random(),
            SIGNALS[kills.total() % len(SIGNALS)],
        )
        with tempfile.TemporaryDirectory() as folder:
            faults = kill(arguments.fusewatch, Path(folder), stage, share * lengths[stage], how)
        if faults is not None:
            kills[stage] += 1
            faulty += bool(faults)
            print(
                f"{kills.total()}: {how.name} at {share:.0%} of {stage}: {', '.join(faults) or 'sound'}",
                flush=True,
            )
    print(f"{faulty} of {kills.total()} kills left a fault. By stage: {dict(kills)}")
    sys.exit(bool(faulty))


if __name__ == "__main__":
    main()
