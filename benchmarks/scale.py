"""How time and memory grow with cases, rows and nights, on synthetic data: python benchmarks/scale.py

Each command and page is measured at the usual size and at ten times it. So that start-up does not flatter the
ratio, time is CPU time with imports done, and memory is the peak above that of the idle process.
"""

import argparse
import contextlib
import csv
import ctypes
import gc
import logging
import multiprocessing
import os
import re
import resource
import statistics
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dashboard import page_call

from fusewatch.app.cli.commands import app
from fusewatch.app.dashboard.application import create_app
from fusewatch.app.dashboard.site import collect_garbage_seldom
from fusewatch.db import Database
from synthetic_history import nightly_id, write_history

USUAL_CASES, USUAL_NIGHTS, USUAL_CASES_OF_A_LARGE_RUN, USUAL_CASES_MEASURED = 20, 60, 200, 3
MODEL = (
    '<ir_version: 8, opset_import: ["" : 17]> synthetic (float[1,64] x) => (float[1,64] y) { y = Relu(x) }'
)


class Cost(NamedTuple):
    seconds: float
    mb: float


class Task(NamedTuple):
    name: str
    action: Callable[[], None]
    # Puts back what an earlier try has changed.
    reset: Callable[[], object] = lambda: None
    tries: int = 3


def command(*arguments: str) -> Callable[[], None]:
    return partial(_run_command, arguments)


def _run_command(arguments: tuple[str, ...]) -> None:
    with (
        Path(os.devnull).open("w") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
    ):
        app(list(arguments), standalone_mode=False)


def _fetch_page(path: str, search: str = "") -> None:
    """As the browser asks for it, from a server that has shown nothing yet."""
    collect_garbage_seldom()
    call = page_call(path, search)
    with Database("history.db") as database:
        reply = create_app(database).server.test_client().post("/_dash-update-component", json=call)
    if reply.status_code != 200 or re.search("Not found|cannot be read", reply.text):
        raise RuntimeError(f"{path}{search}: {reply.status_code} {reply.text[:300]}")


def _write_history(cases: int, nights: int) -> None:
    with Database("history.db") as database, Path("rates.csv").open("w", newline="") as file:
        write_history(database, cases, nights)
        sheet = csv.writer(file)
        sheet.writerow(["case", "variant", "rate", "commit", "date"])
        with database.snapshot() as snapshot:
            for run, date in snapshot.runs:
                if run.kind == "nightly":
                    sheet.writerows([r.case, r.new.variant, r.rate_new, run.commit, date] for r in run.rows)


def tasks_on_a_run(cases: int, nights: int) -> Iterator[Task]:
    in_a_child(partial(_write_history, cases, nights))
    tonight, before = nightly_id(nights - 1), nightly_id(nights - 2)
    report = partial(command, "report", tonight, "--db", "history.db")
    yield Task("report", report())
    yield Task("report --format markdown", report("--format", "markdown"))
    yield Task("report --html", report("--format", "json", "--html", "run.html"))
    yield Task("report --against", report("--against", before, "--format", "json"))
    yield Task("page Run", partial(_fetch_page, f"/runs/{tonight}"))
    yield Task("page Compare", partial(_fetch_page, "/compare", f"?old={before}&new={tonight}"))
    yield Task("page Overview", partial(_fetch_page, "/"))
    yield Task("page Fusion", partial(_fetch_page, "/fusion"))


def tasks_on_history(cases: int, nights: int) -> Iterator[Task]:
    yield from tasks_on_a_run(cases, nights)
    yield Task("page Case", partial(_fetch_page, "/case", "?name=synthetic-resnet-1"))
    yield Task("page Alerts", partial(_fetch_page, "/alerts"))
    yield Task("page Runs", partial(_fetch_page, "/runs"))
    yield Task("export", command("export", "-o", "all.jsonl", "--db", "history.db"))
    empty = partial(Path("imported.db").unlink, missing_ok=True)
    yield Task("import of an export", command("import", "all.jsonl", "--db", "imported.db"), empty)
    yield Task("import of history CSV", command("import", "rates.csv", "--db", "imported.db"), empty)
    yield Task("alerts list", command("alerts", "list", "--format", "json", "--db", "history.db"))


def tasks_that_measure(cases: int) -> Iterator[Task]:
    Path("model.onnxtxt").write_text(MODEL)
    models = [f"synthetic-{number}=model.onnxtxt" for number in range(cases)]
    # With so wide a threshold, every row takes the same three rounds.
    run = command("run", *models, "--budget", "0.01", "--threshold", "90", "--fail-on", "never")
    yield Task("run", run, tries=1)


def in_a_child(action: Callable[[], object]) -> object:
    """A fork has every import, and no memory or cache that an earlier task has left."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(action).result()


def _cost(action: Callable[[], None]) -> Cost:
    # Writing 5 makes Linux forget the peak so far.
    Path("/proc/self/clear_refs").write_text("5")
    before = _used()
    action()
    return Cost(*(now - then for now, then in zip(_used(), before, strict=True)))


def _used() -> Cost:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak_kib = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return Cost(sum(usage.ru_utime + usage.ru_stime for usage in usages), peak_kib * 1024 / 1e6)


def median_cost(task: Task) -> Cost:
    tries = []
    for _ in range(task.tries):
        task.reset()
        tries.append(in_a_child(partial(_cost, task.action)))
    return Cost(*map(statistics.median, zip(*tries, strict=True)))


@contextlib.contextmanager
def empty_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


def warm_up() -> None:
    """What is imported on first use would count as a cost of whichever size first needs it."""
    thresholds = gc.get_threshold()
    with empty_folder():
        for task in tasks_on_history(4, USUAL_NIGHTS):
            task.reset()
            task.action()
    gc.set_threshold(*thresholds)
    gc.collect()
    gc.freeze()
    # Else the children would fill the freed memory unseen.
    ctypes.CDLL(None).malloc_trim(0)


def print_table(noun: str, usual: int, tasks: Callable[[int], Iterator[Task]]) -> None:
    costs: dict[str, list[Cost]] = {}
    for size in (usual, usual * 10):
        with empty_folder():
            for task in tasks(size):
                costs.setdefault(task.name, []).append(median_cost(task))
    print(f"\n| {usual:,} and {usual * 10:,} {noun} | Seconds | Ratio | MB | Ratio |")
    print("|---" * 5 + "|")
    for name, (small, large) in costs.items():
        seconds = f"{small.seconds:.2f}, {large.seconds:.2f} | {large.seconds / small.seconds:.1f}"
        print(
            f"| {name} | {seconds} | {small.mb:.0f}, {large.mb:.0f} | {large.mb / small.mb:.1f} |", flush=True
        )


TABLES = {
    "cases": (
        f"cases, on {USUAL_NIGHTS} nights",
        USUAL_CASES,
        partial(tasks_on_history, nights=USUAL_NIGHTS),
    ),
    "nights": (f"nights, of {USUAL_CASES} cases", USUAL_NIGHTS, partial(tasks_on_history, USUAL_CASES)),
    "rows": ("rows in a run", 3 * USUAL_CASES_OF_A_LARGE_RUN, lambda rows: tasks_on_a_run(rows // 3, 2)),
    "run": ("cases measured", USUAL_CASES_MEASURED, tasks_that_measure),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TABLES, help="print one table")
    only = parser.parse_args().only
    logging.disable(logging.WARNING)
    warm_up()
    print(f"The idle process holds {_used().mb:.0f} MB.")
    for name in [only] if only else TABLES:
        print_table(*TABLES[name])


if __name__ == "__main__":
    main()
