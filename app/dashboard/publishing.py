"""Writes the dashboard as static files, by following every link of its pages.

All files lie in one folder and link to each other by name alone, so they work under any prefix. A page holds
its text. Its chart with what stands below that, a long table, and its rows' details are in
compressed files beside it.
"""

import fcntl
import gzip
import json
import os
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from pydantic_core import to_json

from fusewatch.app.dashboard.charts import plotly_script
from fusewatch.app.dashboard.markup.rendering import bundles, render
from fusewatch.app.dashboard.pages import cases, compare, nights
from fusewatch.app.dashboard.routes import ROUTES, page_at, route_at, section_of
from fusewatch.app.dashboard.site import Page, Query, Site, collect_garbage_seldom, query_string
from fusewatch.db import Database
from fusewatch.db.document import Comparison, Run
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.run import HISTORY_KINDS
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.history.frame import History
from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.processes.folders import locked

# Lists what was written, so that the next time can remove what no longer belongs, and nothing else.
MANIFEST = "fusewatch-files.txt"
# Inside the site's folder, so that its files can be moved into place.
STAGING = ".fusewatch-publishing"
MOST_PROCESSES = 8
FAMILY_TIMEOUT_S = 3600
# A quotation may be cut short, so it is known by this many characters.
QUOTE_START = 40
# In characters. A longer one is compressed, to a tenth.
LONGEST_TABLE = 40_000
_NIGHTS_PAGE = "compare.html"
_SERVE = f"from fusewatch.runner.worker.channel import serve; serve('{__name__}', 'WriterCommands')"


class View(NamedTuple):
    path: str
    keys: tuple[tuple[str, str], ...]

    @property
    def family(self) -> tuple[object, ...]:
        """Equal for views that are made from the same reading, and so best by the same process."""
        shared = (
            ("name", "batch") if self.path == "/case" else ("zoo", "variant", "until", "old", "new", "run")
        )
        return self.path, *(value for name, value in self.keys if name in shared)


@cache
def _file_name(view: View) -> str:
    if not view.keys and view.path in ROUTES:
        return f"{view.path[1:] or 'index'}.html"
    words = re.findall(r"[a-z0-9]+", f"{view.path} {dict(view.keys).get('name', '')}".lower())
    return f"{'-'.join(words)[:60] or 'overview'}-{fingerprint(view)}.html"


def _browser_keys(path: str) -> tuple[str, ...]:
    # A case's page holds all of its nights.
    return route_at(path)[0].browser_keys + (("at", "nights") if path == "/case" else ())


class StaticSite(Site):
    """Names a file for each address, and notes it as one to write."""

    is_static = True

    def __init__(self, database: Database, with_logs: bool, published_at: datetime) -> None:
        super().__init__(database)
        self.published_at, self._with_logs = published_at, with_logs
        self.linked: set[View] = set()
        # One transaction lasts as long as the process, so that runs, series and yardsticks are read once.
        self._reading = super().history()
        self._history = self._reading.__enter__()

    @contextmanager
    def history(self) -> Iterator[History]:
        yield self._history

    def read_run(self, name: str) -> Run:
        run = super().read_run(name)
        for row in () if self._with_logs else run.rows:
            _remove_logs(row)
        return run

    def address(self, path: str, **query: object) -> str:
        own = {name: query.pop(name, None) for name in _browser_keys(path)}
        view = View(
            path, tuple(sorted((name, str(value)) for name, value in query.items() if value is not None))
        )
        self.linked.add(view)
        return _file_name(view) + query_string(own)

    def file_address(self, name: str) -> str:
        return name.removeprefix("assets/")

    def can_compare(self, run: Run) -> bool:
        is_excluded = run.run in self._history.reader.repairs.excluded
        return run.kind in HISTORY_KINDS and run.state != "running" and not is_excluded

    def chooser_address(self, **query: object) -> str:
        return _NIGHTS_PAGE + query_string(query)

    def parts_addresses(self, parts: Iterable[str], sides: Query) -> dict[str, str]:
        return dict.fromkeys(parts, self.bundle_address(sides))

    def bundle_address(self, sides: Query) -> str:
        # Some servers would unpack a file that ends in .gz, and others not.
        return f"rows-{fingerprint(sides)}.data"

    def summary_address(self, run: str) -> str:
        return f"night-{fingerprint(run)}.data"


def _remove_logs(row: Comparison) -> None:
    for side in (row.old, row.new):
        # The failure of a process that died quotes its last words.
        for line in (side.log or "").strip().splitlines()[-1:]:
            quoted = re.compile(re.escape(line.strip()[:QUOTE_START]) + ".*", re.DOTALL)
            side.failure, row.message = (
                each and quoted.sub("see its log", each) for each in (side.failure, row.message)
            )
        side.log = None


class _Writer:
    """Writes pages into a fresh folder. Each process has one."""

    def __init__(self, db: str, folder: Path, with_logs: bool, published_at: datetime) -> None:
        self._site, self._folder = StaticSite(Database(db, create=False), with_logs, published_at), folder
        self._nights = nights.read_nights(self._site)
        self._night_ids = {run.run for run in self._nights}

    def write_family(self, views: list[View]) -> set[View]:
        """Writes the views and those of their family that they lead to. Returns every view linked to."""
        linked: set[View] = set()
        waiting = set(views)
        while waiting:
            view = min(waiting, key=lambda each: (dict(each.keys).get("metric", ""), each))
            waiting.remove(view)
            if not (self._folder / _file_name(view)).exists():
                self._site.linked = set()
                self._write_view(view)
                waiting |= {each for each in self._site.linked - linked if each.family == view.family}
                linked |= self._site.linked
        return linked

    def _write_view(self, view: View) -> None:
        site, name = self._site, _file_name(view)
        route, in_path = route_at(view.path)
        if name == _NIGHTS_PAGE:
            for file, content in nights.shared_files(site, self._nights).items():
                self._write_data(file, content)
            self._write_page(view, nights.page(site, self._nights))
            (self._folder / "cases.json").write_text(json.dumps(cases.addresses(site)))
            return
        self._write_page(view, page_at(site, view.path, query_string(dict(view.keys))))
        if route is ROUTES["/compare"]:
            self._write_parts(compare.sides_at(site, {**dict(view.keys), **in_path}))

    def _write_page(self, view: View, page: Page) -> None:
        name, markup = _file_name(view), page.around_fold
        about = {
            "title": page.title,
            "section": section_of(view.path),
            "browserKeys": _browser_keys(view.path),
        }
        if page.chart or len(markup["below"]) > LONGEST_TABLE:
            rest = about["rest"] = name.replace(".html", ".data")
            self._write_data(
                rest, {"figure": page.chart and page.chart._asdict(), "below": markup.pop("below")}
            )
        values = {
            "routes": ROUTES,
            "title": page.title,
            "above": Markup("".join(markup.values())),
            "about": about,
        }
        (self._folder / name).write_text(render("published", site=self._site, **values), encoding="utf-8")

    def _write_parts(self, sides: compare.Sides) -> None:
        site, lines = self._site, sides.compared(self._site)[1].lines
        parts: dict[str, object] = {
            part: compare.read_part(site, sides, part) for part in ("markdown", "csv")
        }
        parts["row"] = {line.key: compare.detail(site, sides, line) for line in lines}
        self._write_data(site.bundle_address(sides.query), parts)
        if sides.old is None and sides.new.run in self._night_ids:
            summary = nights.summary(site, sides.new, {line.key: line.row.test for line in lines})
            self._write_data(site.summary_address(sides.new.run), summary)

    def _write_data(self, name: str, content: object) -> None:
        (self._folder / name).write_bytes(
            gzip.compress(to_json(content, inf_nan_mode="null", fallback=np.ndarray.tolist), 5, mtime=0)
        )


class WriterCommands:
    """What a child process answers to."""

    def start(self, db: str, folder: str, with_logs: bool, published_at: str) -> None:
        collect_garbage_seldom()
        self._writer = _Writer(db, Path(folder), with_logs, datetime.fromisoformat(published_at))

    def write_family(self, views: list[Any]) -> list[View]:
        return list(self._writer.write_family(_views(views)))


def _views(from_json: list[Any]) -> list[View]:
    return [View(path, tuple(map(tuple, keys))) for path, keys in from_json]


def publish(db: str, folder: Path, with_logs: bool) -> list[Path]:
    """Replaces what an earlier call wrote there, and leaves other files alone. Returns those it wrote."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder, fcntl.LOCK_EX), _staging(folder) as fresh:
            earlier = _earlier_files(folder)
            _refuse_to_overwrite(folder, {"index.html"} - earlier)
            _write_site(db, fresh, with_logs)
            names = {path.name for path in fresh.iterdir()}
            _refuse_to_overwrite(folder, names - earlier)
            # Both lists first, so that after an interruption every file is still known to be ours.
            _list_files(fresh, names | earlier)
            # New files first, so that no page of the earlier site ever leads to one that is missing.
            for name in sorted(names, key=lambda name: (name in earlier, name.endswith(".html"))):
                (fresh / name).replace(folder / name)
            for name in earlier - names:
                (folder / name).unlink(missing_ok=True)
            _list_files(fresh, names)
    except ChildError as error:
        raise JobError(f"Cannot publish to {folder}: {error}\n{error.log}".rstrip()) from error
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(f"Cannot publish to {folder}: a file stands in place of a folder.") from error
    except OSError as error:
        raise JobError(f"Cannot publish to {folder}: {error.strerror}.") from error
    return [folder / name for name in names]


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    fresh = folder / STAGING
    # A call that was killed has left its own.
    shutil.rmtree(fresh, ignore_errors=True)
    try:
        fresh.mkdir()
        yield fresh
    finally:
        shutil.rmtree(fresh, ignore_errors=True)


def _list_files(fresh: Path, names: set[str]) -> None:
    """In one step, since a list that was cut short would make the site's files pass for the user's."""
    (fresh / MANIFEST).write_text("\n".join(sorted(names)))
    (fresh / MANIFEST).replace(fresh.parent / MANIFEST)


def _earlier_files(folder: Path) -> set[str]:
    listed = (
        (folder / MANIFEST).read_text(errors="replace").splitlines() if (folder / MANIFEST).exists() else []
    )
    return {path.name for path in folder.iterdir()}.intersection(listed)


def _refuse_to_overwrite(folder: Path, names: set[str]) -> None:
    if taken := sorted(name for name in names if os.path.lexists(folder / name)):
        raise InputError(
            f"{folder / taken[0]} exists, and `fusewatch publish` did not write it. "
            "Choose another folder, such as a new one inside this."
        )


def _write_site(db: str, folder: Path, with_logs: bool) -> None:
    (folder / "plotly.js").write_bytes(plotly_script())
    for name, content in bundles("nights", "published").items():
        (folder / name).write_bytes(content)
    seen = waiting = {View(path, ()) for path, route in ROUTES.items() if route.label}
    processes = min(MOST_PROCESSES, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 2)
    idle: SimpleQueue[Child] = SimpleQueue()

    def write(views: list[View]) -> list[View]:
        child = idle.get()
        try:
            return _views(child.call("write_family", views=views))
        finally:
            idle.put(child)

    # The workers of a process pool would outlive a kill, and each print a traceback at Ctrl-C.
    with ThreadPoolExecutor(processes) as pool, ExitStack() as stack:
        command, now = [sys.executable, "-P", "-c", _SERVE], datetime.now(UTC)
        children = [
            stack.enter_context(Child(command, os.environ, FAMILY_TIMEOUT_S)) for _ in range(processes)
        ]
        for child in children:
            child.send("start", db=db, folder=folder, with_logs=with_logs, published_at=now)
        for child in children:
            child.receive("start")
            idle.put(child)
        while waiting:
            families = defaultdict(list)
            for view in sorted(waiting):
                families[view.family].append(view)
            waiting = set().union(*pool.map(write, families.values())) - seen
            seen = seen | waiting
