"""Sizes and times a year of history on a branch: python benchmarks/history_branch.py [PATTERNS.db [NIGHTS]]

The year is synthetic, but its rows are copies of measured ones, with fresh noise in every figure each night.
If PATTERNS.db is not there, some cases of the standard zoo are measured into it first.
"""

import hashlib
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from fusewatch.app.branch import sync
from fusewatch.app.branch.remote import Branch
from fusewatch.db import Database
from fusewatch.db.document import Comparison, Run
from fusewatch.db.document.run import Commit
from fusewatch.runner.history.alerts import update_alerts
from fusewatch.runner.zoo.selection import Selection

FUSEWATCH = Path(sys.executable).with_name("fusewatch")
VARIANTS = ["unfused", "fused", "fused-plus"]
MEASURED = ("minilm", "seeded-dlrm", "seeded-lstm", "seeded-mobilenet")
# None of the measured models has a cache. SmolLM2 has two more outputs for each of its 30 layers.
OUTPUTS = {"smollm2-prefill": 61, "smollm2-decode": 61}
SETTINGS = re.compile(r"threshold|limit|[ar]tol")
TARGET_MB = 50


def measure_patterns(path: Path, folder: Path) -> None:
    (folder / "fusewatch.toml").write_text(f"variants = {VARIANTS}")
    for name in MEASURED:
        command = [FUSEWATCH, "nightly", "--zoo", "standard", "-k", name, "--db", path]
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def copied(value: Any, case: int, key: str = "") -> Any:
    """Gives each figure fresh noise in all of its digits, and each case hashes and counts of its own."""
    match value:
        case dict():
            return {
                name: copied(each, case, key if key.startswith("ops") else name)
                for name, each in value.items()
            }
        case list():
            return [copied(each, case, key) for each in value]
        case float() if not SETTINGS.search(key):
            digits = len(repr(abs(value)).partition("e")[0].replace(".", "").lstrip("0"))
            return float(f"{value * random.gauss(1, 0.01):.{max(digits, 1)}g}")
        case int() if key.startswith("ops"):
            return value + case
        case str():
            return re.sub("[0-9a-f]{16,}", lambda found: digest(found[0], case)[: len(found[0])], value)
    return value


def night(
    number: int, started_at: datetime, header: Run, patterns: list[Comparison], names: list[str]
) -> Run:
    commit, rows = digest(number)[:40], []
    for case, name in enumerate(names):
        for variant in VARIANTS:
            own = [row for row in patterns if row.new.variant == variant]
            fields = own[case % len(own)].model_dump(mode="json")
            for key in ("outputs", "outputs_old"):
                more = range(OUTPUTS.get(name, 1) - 1)
                fields[key] += [fields[key][0] | {"name": f"present.{each}"} for each in more if fields[key]]
            row = Comparison.model_validate(copied(fields, case))
            row.case, row.position = f"synthetic-{case}-{name}", len(rows)
            row.new.commit, row.new.build = commit, "git:HEAD"
            rows.append(row)
    commits = [
        Commit(commit=digest(number, each)[:40], title=digest(each, number)[:50]) for each in range(10)
    ]
    about = {"started_at": started_at, "finished_at": None, "commit": commit, "commits": commits}
    return header.model_copy(update=about | {"run": f"synthetic-{number}", "filter": None, "rows": rows})


def megabytes(folder: Path, skip: str = "") -> float:
    files = (path for path in folder.rglob("*") if path.is_file() and skip not in path.parts)
    return sum(path.stat().st_size for path in files) / 1e6


def timed(what: str, *arguments: object) -> None:
    start, before = time.monotonic(), sum(os.times()[2:4])
    subprocess.run([FUSEWATCH, "history", *map(str, arguments)], check=True, capture_output=True)
    print(f"{what}: {time.monotonic() - start:.1f} s, {sum(os.times()[2:4]) - before:.1f} s of CPU time")


def main(folder: Path, path: Path, nights: int) -> None:
    if not path.exists():
        measure_patterns(path, folder)
    with Database(path, create=False) as measured:
        runs = [measured.run(each.run) for each in measured.latest_of_kind("nightly")]
    patterns = [row for run in runs for row in run.rows]
    names = [case.name for case in Selection(zoo="standard").cases()]
    size = sum(len(row.model_dump_json()) for row in patterns) / len(patterns)
    print(f"{len(patterns)} measured rows of {size:,.0f} bytes of JSON, on average")

    os.environ["FUSEWATCH_CACHE"] = str(folder / "writer")
    subprocess.run(["git", "init", "--quiet", "--bare", remote := folder / "remote.git"], check=True)
    branch, now = Branch(str(remote), "fusewatch-history"), datetime.now(UTC)
    with Database(folder / "written.db") as database:
        for number in range(nights):
            database.add_runs([night(number, now - timedelta(nights - number), runs[0], patterns, names)])
            if number < nights - 1:
                sync.push(database, branch)
        update_alerts(database)
    timed(
        "Packing the last night",
        "pack",
        "-o",
        folder / "pack",
        "--remote",
        remote,
        "--db",
        folder / "written.db",
    )
    os.environ["FUSEWATCH_CACHE"] = str(folder / "saver")
    timed("Pushing that pack, from nothing", "push", folder / "pack", "--remote", remote)
    os.environ["FUSEWATCH_CACHE"] = str(folder / "reader")
    for what in ("A full pull", "A pull with nothing new"):
        timed(what, "pull", "--remote", remote, "--db", folder / "pulled.db")

    clone = ["git", "clone", "--quiet", "--branch", "fusewatch-history", remote.as_uri(), folder / "clone"]
    subprocess.run(clone, check=True)
    packed, checkout = megabytes(folder / "clone/.git/objects"), megabytes(folder / "clone", skip=".git")
    print(f"{nights * len(names) * len(VARIANTS):,} synthetic rows, in {nights} commits")
    print(
        f"Packed repository: {packed:.1f} MB. Checkout: {checkout:.1f} MB. Target for a year: {TARGET_MB} MB."
    )
    sys.exit(max(packed, checkout) * 365 / nights >= TARGET_MB)


if __name__ == "__main__":
    random.seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        given = Path(sys.argv[1]).resolve() if sys.argv[1:] else Path(scratch, "patterns.db")
        main(Path(scratch), given, int(sys.argv[2]) if sys.argv[2:] else 365)
