"""How quick the dashboard is on long synthetic history.

Usage:
    python benchmarks/synthetic_history.py long.db
    python benchmarks/dashboard.py long.db [--postgres URL_OF_AN_EMPTY_DATABASE] [--no-browser]

    python benchmarks/synthetic_history.py year.db --cases 28 --nights 365 --whole 365
    python benchmarks/dashboard.py year.db --publish

With --postgres, the file is copied there and that copy is measured. The last part writes a run to it.
"""

import argparse
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

import httpx
import psycopg
from playwright.sync_api import sync_playwright

from fusewatch.db import Database
from fusewatch.db.document import Shard
from fusewatch.db.schema import metadata

FUSEWATCH = Path(sys.executable).with_name("fusewatch")
READERS = 20
# The server builds its first pages as it starts.
SETTLING_S = 10
# Notes, by the page's own clock, the frame after its content arrived and the frame after its chart did.
STOPWATCH = """window.times = {};
new MutationObserver(() => {
  const has = (selector) => document.querySelector(selector);
  const painted = has("main h1") && !has("#compared:empty") && !has("[data-page*='rest'] ~ #below:empty");
  const reached = { painted, charted: painted && has("#chart[hidden], .trace") };
  for (const name in reached) {
    if (!reached[name] || name in times) continue;
    times[name] = 0;
    requestAnimationFrame(() => setTimeout(() => (times[name] = performance.now() / 1000)));
  }
}).observe(document, { childList: true, subtree: true });"""
BROWSER_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


def copy_to_postgres(file: str, url: str) -> None:
    """Table by table, which takes a fraction of the time of an export and import."""
    Database(url).close()
    with closing(sqlite3.connect(file)) as source, psycopg.connect(url) as target, target.cursor() as cursor:
        cursor.execute("SET timezone = 'UTC'")
        for table in metadata.sorted_tables:
            names = ", ".join(f'"{column.name}"' for column in table.columns)
            with cursor.copy(f"COPY {table.name} ({names}) FROM STDIN") as copy:
                for row in source.execute(f"SELECT {names} FROM {table.name}"):
                    copy.write_row(row)
            if "id" in table.columns:
                cursor.execute(
                    f"SELECT setval(pg_get_serial_sequence('{table.name}', 'id'), max(id)) FROM {table.name}"
                )
        cursor.execute("ANALYZE")


def views(database: Database) -> dict[str, str]:
    tonight, before = database.latest_of_kind("nightly", 2)
    alert = next(alert for alert in database.alerts() if alert.kind == "rate")
    return {
        "Overview": "/",
        "Run": f"/runs/{tonight.run}",
        "Run, a row open": f"/runs/{alert.first_bad.run}?row={alert.row}",
        "Compare": f"/compare?{urlencode({'old': before.run, 'new': tonight.run})}",
        "Compare, any": f"/compare?{urlencode({'old': alert.last_good.run, 'new': alert.first_bad.run})}",
        "Case": f"/case?{urlencode({'name': alert.case})}",
        "Fusion": "/fusion",
        "Alerts": "/alerts",
        "Runs": "/runs",
    }


def page_call(path: str, search: str) -> dict[str, object]:
    """Returns what the browser sends to Dash to get a page."""
    outputs = ["shown.data", "version.data", "poll.disabled"]
    return {
        "output": f"..{'...'.join(outputs)}..",
        "outputs": [dict(zip(("id", "property"), each.split("."), strict=True)) for each in outputs],
        "inputs": [
            {"id": "asked", "property": "data", "value": {"path": path, "search": search}},
            {"id": "poll", "property": "n_intervals"},
        ],
        "state": [{"id": "version", "property": "data"}],
        "changedPropIds": ["asked.data"],
    }


def fetch(client: httpx.Client, view: str) -> float:
    """Seconds until the page's data has arrived, asked for as the browser asks."""
    path, _, search = view.partition("?")
    start = time.perf_counter()
    reply = client.post("/_dash-update-component", json=page_call(path, search))
    seconds = time.perf_counter() - start
    if reply.is_error or re.search("Not found|cannot be read", reply.text):
        raise RuntimeError(f"{view}: {reply.status_code} {reply.text[:300]}")
    return seconds


def in_browser(address: str, pages: dict[str, str]) -> dict[str, tuple[float, float]]:
    """Seconds from an empty cache until the page is painted, and until its first chart is."""
    found = {}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
        for name, view in pages.items():
            tries = []
            for _ in range(5):
                with browser.new_context() as context:
                    page = context.new_page()
                    page.add_init_script(STOPWATCH)
                    # The browser's own start-up is not the page's.
                    time.sleep(1)
                    page.goto(address + view, wait_until="commit")
                    page.wait_for_function("() => times.painted && times.charted", polling=500)
                    tries.append(page.evaluate("[times.painted, times.charted]"))
            found[name] = (median(each[0] for each in tries), median(each[1] for each in tries))
    return found


def read_during_writes(database: Database, address: str, pages: dict[str, str]) -> str:
    night = database.run(database.latest_of_kind("nightly", 1)[0].run)
    run = night.model_copy(
        update={"run": f"synthetic-writes-{time.time_ns()}", "kind": "compare", "rows": []}
    )

    def read(first: int) -> int:
        in_turn = [*pages.values()] * 2
        with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
            return len([fetch(client, view) for view in in_turn[first % len(pages) :][: len(pages)]])

    with (
        ThreadPoolExecutor(READERS) as pool,
        database.recording(run, Shard(state="running", planned_rows=len(night.rows))) as recorder,
    ):
        readers = [pool.submit(read, number) for number in range(READERS)]
        for row in night.rows:
            if all(reader.done() for reader in readers):
                break
            recorder.add(row)
            time.sleep(0.1)
    errors = [reader.exception() for reader in readers if reader.exception()]
    return (
        f"{READERS} readers of {len(pages)} pages beside {len(recorder.stored_ids)} writes: errors {errors}"
    )


def measure_publishing(file: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run([FUSEWATCH, "publish", folder, "--db", file], check=True)
        print(f"Published in {time.perf_counter() - start:.0f} s")
        pages = {"Any two nights": "/compare.html?old=synthetic-night-0001"}
        for kind in (
            "index",
            "overview-",
            "case-",
            "compare-",
            "fusion",
            "alerts",
            "runs.",
            "runs-synthetic",
        ):
            largest = max(Path(folder).glob(f"{kind}*html"), key=_size_with_data)
            pages[f"Largest {kind.strip('-.')}"] = f"/{largest.name}"
        handler = partial(_QuietHandler, directory=folder)
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            for name, times in in_browser(f"http://127.0.0.1:{server.server_port}", pages).items():
                print("{:24} painted {:.2f} s, with its chart {:.2f} s".format(name, *times))


def _size_with_data(page: Path) -> int:
    return sum(each.stat().st_size for each in (page, page.with_suffix(".data")) if each.exists())


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--postgres")
    parser.add_argument("--no-browser", action="store_true")
    parser.add_argument("--publish", action="store_true", help="measure `fusewatch publish` instead")
    options = parser.parse_args()
    if options.publish:
        measure_publishing(options.file)
        return
    if options.postgres:
        copy_to_postgres(options.file, options.postgres)
    where = options.postgres or options.file
    command = [FUSEWATCH, "serve", "--port", "0", "--db", where]
    with (
        Database(where, create=False) as database,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            address, pages = server.stdout.readline().split()[-1].rstrip("/"), views(database)
            time.sleep(SETTLING_S)
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                data = {name: [fetch(client, view) for _ in range(6)] for name, view in pages.items()}
            browser = {} if options.no_browser else in_browser(address, pages)
            for name, (first, *later) in data.items():
                shown = "   painted {:.2f} s, with charts {:.2f} s".format(*browser[name]) if browser else ""
                print(
                    f"{name:16} data {1e3 * median(later):4.0f} ms (first {1e3 * first:4.0f}){shown}",
                    flush=True,
                )
            print(read_during_writes(database, address, pages))
            peak_kib = int(Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
            print(f"The server's peak memory: {peak_kib * 1024 / 1e6:.0f} MB")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
