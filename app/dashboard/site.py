"""What a page is built from and what it gives back, whether Dash serves it or `publish` writes it."""

import gc
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from plotly.graph_objects import Figure

from fusewatch.app.dashboard.markup.rendering import render
from fusewatch.db import Database
from fusewatch.db.document import Run
from fusewatch.runner.history.frame import History

Query = Mapping[str, str]
T = TypeVar("T")

# Where a template leaves room for its page's chart, and below which its bulk lies. Users' text is escaped,
# so it cannot hold this.
FOLD = "<!-- fold -->"


class Chart(NamedTuple):
    """The parts of a Plotly figure. `publish` writes them as they are, since it has a thousand to write."""

    data: Sequence[dict[str, Any]]
    layout: dict[str, Any]

    def figure(self) -> Figure:
        return Figure(list(self.data), self.layout)


@dataclass(frozen=True)
class Page:
    title: str
    markup: str
    chart: Chart | None = None
    # What the address left to defaults that change, such as the latest run. The browser adds it there.
    pinned: Query = field(default_factory=dict)
    # It shows a run in progress.
    is_live: bool = False

    @property
    def around_fold(self) -> dict[str, str]:
        above, _, below = self.markup.partition(FOLD)
        return {"above": above, "below": below}


class Kept:
    """What was worked out last. Every visitor asks about the same few runs, and every row about its table."""

    MOST = 24

    def __init__(self) -> None:
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._version: str | None = None
        self._lock = threading.Lock()

    def get(self, version: str, key: Hashable, make: Callable[[], T]) -> T:
        key = version, key
        with self._lock:
            if version != self._version:
                self._values.clear()
                self._version = version
            found = [self._values.pop(key)] if key in self._values else []
            self._values.update((key, each) for each in found)
        value: T = found[0] if found else make()
        with self._lock:
            self._values[key] = value
            if len(self._values) > self.MOST:
                self._values.popitem(last=False)
        return value


class Site:
    """Serves one request. A view's whole state is in its address, so it can be pasted and Back works."""

    is_static = False

    def __init__(
        self, database: Database, prefix: str = "/", kept: Kept | None = None, may_write: bool = False
    ) -> None:
        self.database, self.may_write = database, may_write
        self._prefix, self._kept = prefix.rstrip("/"), kept or Kept()

    @cached_property
    def version(self) -> str:
        return self.database.version()

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """Reuses a value until results or their repairs change. Triage is no such change."""
        return self._kept.get(self.version, key, make)

    @contextmanager
    def history(self) -> Iterator[History]:
        with self.database.reading_history() as reader:
            yield History(reader)

    def run(self, name: str) -> Run:
        """Reads a run by its id, a commit, or the start of either."""
        return self.kept(("run", name), lambda: self.read_run(name))

    def read_run(self, name: str) -> Run:
        return self.database.run_or_commit(name)

    def page(self, template: str, title: str, chart: Chart | None = None, **values: object) -> Page:
        return Page(title, render(template, site=self, title=title, **values), chart)

    def address(self, path: str, **query: object) -> str:
        """Puts the proxy's prefix first, and leaves out a value of None."""
        return self._prefix + path + query_string(query)

    def file_address(self, name: str) -> str:
        return f"{self._prefix}/{name}"

    def run_address(self, run: str, **query: object) -> str:
        """`row` opens the row of that id, or of that fingerprint of an id."""
        return self.address(f"/runs/{quote(run, safe='')}", **query)

    def compare_address(self, old: str, new: str, **query: object) -> str:
        """Each side is a run or a commit. `case`, `batch` and `variant` open a row."""
        return self.address("/compare", old=old, new=new, **query)

    def parts_addresses(self, parts: Iterable[str], sides: Query) -> dict[str, str]:
        """Where the page of a comparison gets each of the parts that it leaves out at first."""
        return {part: self.address(f"/compare/{part}", **sides) for part in parts}

    def can_compare(self, run: Run) -> bool:
        """Whether the page at `chooser_address` takes the run as a side."""
        return True

    def chooser_address(self, **query: object) -> str:
        """The page that compares whichever two runs the browser adds to the address."""
        return self.address("/compare", **query)

    def case_address(self, case: str, batch: int | None, **query: object) -> str:
        """`variant` brings one to the front, and `at` marks a run and keeps it in view."""
        return self.address("/case", name=case, batch=batch, **query)


def query_string(query: Mapping[str, object]) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"?{urlencode(given)}" if given else ""


def collect_garbage_seldom() -> None:
    """At Python's defaults, a large page spends 40% of its time in the collector."""
    gc.freeze()
    gc.set_threshold(250_000)
