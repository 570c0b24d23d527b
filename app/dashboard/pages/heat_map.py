"""A window of nights, case by case. Each cell is a link to its row of that night's run."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fusewatch.app.dashboard.addresses import case_address, run_address
from fusewatch.app.dashboard.charts import day, run_name
from fusewatch.app.dashboard.elements import Node, case_name, link, node
from fusewatch.app.tables import text
from fusewatch.db.document.run import HISTORY_KINDS
from fusewatch.db.queries.history import DatedRun
from fusewatch.runner.history.frame import History, Point, points_of
from fusewatch.runner.history.tracks import Line, lines_of, mean_levels, percent

CASES_SHOWN = 40
DATES = 6
# The multiples of a row's threshold at which a cell gets darker. Below the first it has no mark.
SHADES = (1, 2, 5)

_KEY = (
    ("down2", "▼", "rate fell"),
    ("up2", "▲", "rate rose"),
    ("flat", "", "within the threshold"),
    ("fails", "✕", "out of tolerance"),
    ("fails", "!", "does not run"),
    ("apart", "·", "nothing to compare"),
)


@dataclass(frozen=True)
class Window:
    variant: str
    nights: list[DatedRun]
    # The worst first.
    lines: list[Line]
    # The geometric mean's logarithm on each night, and the lines that it is over.
    means: list[float | None]
    averaged: list[Line]
    # The last night of the window before, and of the one after.
    earlier: DatedRun | None
    later: DatedRun | None


def read_window(history: History, read: list[DatedRun], count: int, variant: str) -> Window:
    """The last `count` of the nights. The others give the first ones something to be compared with."""
    nights = read[-count:]
    shown = set(nights)
    lines = [
        line
        for line in lines_of(points_of(history.frame(read, [variant])))
        if not shown.isdisjoint(line.points)
    ]
    measured = [line for line in lines if not shown.isdisjoint(line.levels)]
    averaged = [line for line in measured if line.is_ratio] or measured
    levels = [{run: level for run, level in line.levels.items() if run in shown} for line in averaged]
    following = history.reader.after(HISTORY_KINDS, nights[-1], count)
    return Window(
        variant=variant,
        nights=nights,
        lines=sorted(lines, key=lambda line: _rank(line, nights)),
        means=mean_levels(levels, nights),
        averaged=averaged,
        earlier=read[-count - 1] if len(read) > count else None,
        later=following[-1] if following else None,
    )


def _rank(line: Line, nights: Sequence[DatedRun]) -> tuple[int, float]:
    """Failing at the end, then slower at the end, then what failed or dropped on the way."""
    points = [line.points[night] for night in nights if night in line.points]
    net, threshold = net_change_pct(line, nights) or 0, points[-1].threshold_pct
    if points[-1].fails:
        return 0, net
    if net < -threshold:
        return 1, net
    if any(point.fails for point in points):
        return 2, net
    changes = [line.changes.get(night, 0) for night in nights]
    drop = percent(min(changes, default=0))
    return (3, drop) if drop < -threshold else (4, net)


def net_change_pct(line: Line, nights: Sequence[DatedRun]) -> float | None:
    """From the first of the nights with a level to the last."""
    levels = [line.levels[night] for night in nights if night in line.levels]
    return percent(levels[-1] - levels[0]) if len(levels) > 1 else None


def heat_map(window: Window, cases: int, against_start: bool) -> Node:
    nights, lines = window.nights, window.lines[:cases]
    columns = [(night, run_name(night), run_address(night.document.run)) for night in nights]
    names = _names(lines)
    rows = [
        _row(line, name, columns, against_start, tab_index=-1 if index else 0)
        for index, (line, name) in enumerate(zip(lines, names, strict=True))
    ]
    table = node("table", node("thead", _head(columns)), node("tbody", *rows), className="heat")
    key = (node("span", node("i", mark, className=shade), f" {words}") for shade, mark, words in _KEY)
    return node(
        "figure",
        node("p", *key, className="key muted heat-key"),
        node("div", table, className="heat-scroll"),
        node(
            "figcaption",
            "A cell opens its row of that night. The arrow keys move between cells.",
            className="muted heat-reading",
        ),
    )


def _names(lines: Sequence[Line]) -> list[str]:
    names = [case_name(line.series) for line in lines]
    uses, seen = Counter(names), Counter[str]()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name} #{seen[name]}" if uses[name] > 1 else name)
    return numbered


def _head(columns: Sequence[tuple[DatedRun, str, str]]) -> Node:
    every = math.ceil(len(columns) / DATES)
    cells = []
    for index, (night, name, href) in enumerate(columns):
        dated = (len(columns) - 1 - index) % every == 0
        title = f"{name} {text.one_line(night.document.commit_title or '')}".rstrip()
        mark = link("", href, title=title, tabIndex=-1, data_day=day(night) if dated else None)
        cells.append(node("th", mark, scope="col"))
    return node("tr", node("th", "Case", scope="col"), *cells, node("th", "In all", scope="col"))


def _row(
    line: Line, name: str, columns: Sequence[tuple[DatedRun, str, str]], against_start: bool, tab_index: int
) -> Node:
    series, nights = line.series, [night for night, _, _ in columns]
    start = next((line.levels[night] for night in nights if night in line.levels), 0)
    cells = []
    for night, night_name, href in columns:
        point, level = line.points.get(night), line.levels.get(night)
        if point is None:
            shade, mark, words = "absent", "", "not measured"
        else:
            change = None if level is None else level - start if against_start else line.changes.get(night)
            shade, mark, words = _look(point, change, has_level=level is not None)
            # A fingerprint needs no quoting, and this is done for thousands of cells.
            href = f"{href}?row={point.row}"
        title = f"{name}, {night_name}: {words}"
        cells.append(
            node("td", link(mark, href, className=shade, title=title, aria_label=title, tabIndex=-1))
        )
    case = case_address(series.case, series.batch, variant=series.variant, at=nights[-1].document.run)
    net = net_change_pct(line, nights)
    return node(
        "tr",
        node("th", link(name, case, title=name, tabIndex=tab_index), scope="row"),
        *cells,
        node("td", text.UNKNOWN if net is None else f"{net:+z,.1f}%"),
    )


def _look(point: Point, change: float | None, has_level: bool) -> tuple[str, str, str]:
    """A cell's class, its mark and its words."""
    if point.fails:
        wrong = point.accuracy == "failed"
        return ("fails", "✕", "out of tolerance") if wrong else ("fails", "!", "does not run")
    if not point.ran:
        return "apart", "·", "removed" if point.speed == "removed" else "does not run, nor does the yardstick"
    if not has_level:
        return "apart", "·", "a drop that a second measurement did not confirm"
    if change is None:
        return "apart", "·", "no earlier night with this machine, model and yardstick"
    diff = percent(change)
    words = f"{diff:+z,.1f}%" + (", a known failure" if point.accuracy == "known" else "")
    depth = sum(abs(diff) > times * point.threshold_pct for times in SHADES)
    if not depth:
        return "flat", "", words
    return (f"down{depth}", "▼", words) if diff < 0 else (f"up{depth}", "▲", words)
