"""The elements that pages are made of.

Dash is slow with thousands of its own components, so a Tree holds many, and assets/tree.js draws them.
"""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dash import dcc, html
from dash.development.base_component import Component

from fusewatch.app.dashboard.addresses import Query, address
from fusewatch.app.tables import text
from fusewatch.app.tables.marks import Status, Tone
from fusewatch.app.tables.text import one_line
from fusewatch.db.document import Comparison
from fusewatch.db.errors import InputError
from fusewatch.db.queries.history import Series

# A tag, React's properties for it, and its children. A child that is a string is always text.
Node = list[object]

# The scale reaches at least this far, so that a table of small diffs has short bars.
LEAST_REACH = math.log(1.25)


class Tree(Component):
    _namespace = "fusewatch_tree"
    _type = "Tree"
    _prop_names = ["nodes"]
    _valid_wildcard_attributes: list[str] = []

    def __init__(self, *nodes: Node | None) -> None:
        self.nodes = nodes


def node(tag: str, *children: Node | str | None, **properties: object) -> Node:
    """In a property's name, `_` stands for `-`."""
    return [tag, {name.replace("_", "-"): value for name, value in properties.items()}, *children]


def link(label: Node | str, href: str, **properties: object) -> Node:
    return node("a", label, href=href, **properties)


def status(of: Status) -> Node:
    return node("span", str(of), className=f"status {of.tone}")


def muted(*children: Node | str | None) -> Node:
    return node("p", *children, className="muted")


def command(line: str) -> Node:
    return node("pre", line, className="command")


def choices(name: str, addresses: Mapping[str, str], chosen: str | None) -> Node | None:
    """A row of links that each change one thing in the address. One choice is none."""
    if list(addresses) == [chosen]:
        return None
    links = (link(label, href, aria_current=label == chosen) for label, href in addresses.items())
    return node("div", node("span", name), *links, className="picks", role="group", aria_label=name)


def steps(earlier: str | None, later: str | None) -> Node | None:
    """A step that leads nowhere keeps its place, and the keyboard's focus."""
    if not (earlier or later):
        return None
    links = (
        link(label, href, id=name) if href else node("a", label, id=name, tabIndex=-1, className="nowhere")
        for name, label, href in (("earlier", "← Earlier", earlier), ("later", "Later →", later))
    )
    return node("div", *links, className="picks")


class DiffBars:
    """On one logarithmic scale, so that half and twice the rate are equally long."""

    def __init__(self, diffs_pct: Iterable[float | None]) -> None:
        logs = [_log(diff) for diff in diffs_pct if diff is not None]
        self._low = min([0, *logs])
        self._span = max([LEAST_REACH, *logs]) - self._low

    def cell(self, diff_pct: float | None, tone: Tone) -> Node:
        if diff_pct is None:
            return node("td", className="diff-bar")
        log = _log(diff_pct)
        zero = node("b", style={"left": self._share(-self._low)})
        style = {"left": self._share(min(log, 0) - self._low), "width": self._share(abs(log))}
        return node("td", node("div", node("i", className=tone, style=style), zero), className="diff-bar")

    def _share(self, length: float) -> str:
        return f"{100 * length / self._span:.1f}%"


def _log(diff_pct: float) -> float:
    return math.log1p(max(diff_pct, -99.9) / 100)


def no_runs_yet() -> list[Node]:
    return [
        node("p", "There are no runs yet. Measure the built-in zoo, then reload this page:"),
        command("fusewatch run --zoo quick"),
        muted("If you gave --db to fusewatch serve, give the same here."),
    ]


def case_name(of: Comparison | Series) -> str:
    return text.inert(of.case) + ("" if of.batch in (None, 1) else f" (batch {of.batch})")


def message_page(title: str, message: str) -> list[Component]:
    return [
        html.H1(title),
        html.P(one_line(message)),
        html.P(dcc.Link("See all runs", href=address("/runs"))),
    ]


@dataclass(frozen=True)
class Page:
    number: int
    count: int
    size: int

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size


def page_of(query: Query, total: int, size: int) -> Page:
    """Past the end is the last page, since a list can shrink under an address."""
    asked, count = query.get("page", "1"), max(1, math.ceil(total / size))
    if not re.fullmatch(r"[1-9][0-9]{0,8}", asked):
        raise InputError(f"The list has {text.count(count, 'page')}, and this is not one of them.")
    return Page(min(int(asked), count), count, size)


def pager(page: Page, path: str, query: Query) -> Node | None:
    def step(label: str, number: int) -> Node | None:
        return link(label, address(path, **{**query, "page": number})) if 1 <= number <= page.count else None

    if page.count == 1:
        return None
    place = node("span", f"Page {page.number:,} of {page.count:,}", className="muted")
    steps = (step("← Previous", page.number - 1), place, step("Next →", page.number + 1))
    return node("nav", *steps, className="pager", aria_label="Pages")
