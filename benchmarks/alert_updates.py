"""Times updates of the alerts on synthetic history: python benchmarks/alert_updates.py [CASES [NIGHTS]]"""

import random
import resource
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fusewatch.db import Database
from fusewatch.db.document import Comparison, Result, Run
from fusewatch.runner.history.alerts import drops_tonight, update_alerts

VARIANTS = ("unfused", "fused", "fused-plus")
FIRST_NIGHT = datetime(2020, 1, 1, tzinfo=UTC)
NOISY_COLUMNS = ("rate_new", "compile_s_new", "peak_memory_mb_new")


def night(number: int, cases: int) -> Run:
    costs = {"compile_s": 1, "peak_memory_mb": 200}
    rows = [
        Comparison(
            id=f"{case}/{variant}",
            case=f"synthetic-{case}",
            old=Result(build="yardstick", variant=variant, **costs),
            new=Result(build="current", variant=variant, **costs),
            rate_old=100,
            rate_new=100,
            speed="same",
            accuracy="passed",
        )
        for case in range(cases)
        for variant in VARIANTS
    ]
    started_at = FIRST_NIGHT + timedelta(days=number)
    return Run(
        run=f"synthetic-{number}",
        kind="nightly",
        complete=True,
        paired=True,
        started_at=started_at,
        rows=rows,
    )


def copy_first_night(path: Path) -> None:
    """Into every later run, with 1% noise and without the details, which alerts never read."""
    noise = random.Random(1)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.create_function("noise", 0, lambda: noise.gauss(1, 0.01))
        names = [column[1] for column in connection.execute("PRAGMA table_info(comparisons)")][1:]
        changed = {name: f"c.{name} * noise()" for name in NOISY_COLUMNS}
        changed |= {"run_id": "runs.id", "dated_at": "runs.dated_at"}
        values = ", ".join(changed.get(name, f"c.{name}") for name in names)
        connection.execute(
            f"INSERT INTO comparisons ({', '.join(names)}) SELECT {values} "
            "FROM runs CROSS JOIN comparisons c WHERE runs.id > 1 AND c.run_id = 1"
        )


def main(cases: int = 200, nights: int = 1825) -> None:
    with tempfile.TemporaryDirectory() as folder, Database(path := Path(folder, "synthetic.db")) as database:
        database.add_runs(night(number, 0 if number else cases) for number in range(nights))
        copy_first_night(path)
        tonight = night(nights, cases)
        for name, action in {
            "first update, of all history": lambda: update_alerts(database),
            "update with nothing new": lambda: update_alerts(database),
            "storing one more night": lambda: database.add_runs([tonight]),
            "finding its drops": lambda: drops_tonight(database, tonight),
            "update after it": lambda: update_alerts(database),
        }.items():
            start = time.perf_counter()
            action()
            print(f"{name}: {time.perf_counter() - start:.3f} s", flush=True)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{len(database.alerts())} alerts, all false; peak memory {peak_mb:.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
