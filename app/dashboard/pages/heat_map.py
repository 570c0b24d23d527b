"""A window of nights in one metric, case by case, and how that metric changed in it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fusewatch.app.dashboard.markup.rendering import case_name
from fusewatch.app.tables import text
from fusewatch.db.document.metrics import RATE, Metric, is_custom
from fusewatch.db.document.run import HISTORY_KINDS
from fusewatch.db.queries.history import DatedRun, Series
from fusewatch.runner.history.frame import History, Point
from fusewatch.runner.history.installed import with_installed_steps
from fusewatch.runner.history.tracks import Line, lines_of, mean_levels, percent, power

# The multiples of a row's threshold at which a cell gets darker. Below the first it has no mark.
SHADES = (1, 2, 5)


@dataclass(frozen=True)
class Window:
    variant: str
    metric: Metric
    nights: list[DatedRun]
    # The worst first.
    lines: list[Line]
    # The geometric mean's logarithm on each night, and the lines that it is over.
    means: list[float | None]
    averaged: list[Line]
    # The last night of the window before, and of the one after.
    earlier: DatedRun | None
    later: DatedRun | None


class Cell(NamedTuple):
    shade: str
    mark: str
    words: str
    # The key of the night's row, if it has one.
    row: str | None = None


class Strip(NamedTuple):
    name: str
    series: Series
    cells: list[Cell]
    net: str


def read_window(
    history: History, read: list[DatedRun], points: list[Point], count: int, variant: str, metric: Metric
) -> Window:
    """Shows the last `count` of the nights. The others give the first ones something to be compared with."""
    nights = read[-count:]
    shown = set(nights)
    lines = [
        line
        for line in lines_of(with_installed_steps(history, points, metric))
        if _belongs(line, shown, metric)
    ]
    measured = [line for line in lines if not shown.isdisjoint(line.levels)]
    averaged = [line for line in measured if line.is_ratio] or measured
    levels = [{run: level for run, level in line.levels.items() if run in shown} for line in averaged]
    following = history.reader.after(HISTORY_KINDS, nights[-1], count)
    return Window(
        variant=variant,
        metric=metric,
        nights=nights,
        lines=sorted(lines, key=lambda line: _rank(line, nights, metric)),
        means=mean_levels(levels, nights),
        averaged=averaged,
        earlier=read[-count - 1] if len(read) > count else None,
        later=following[-1] if following else None,
    )


def _belongs(line: Line, shown: set[DatedRun], metric: Metric) -> bool:
    """A benchmark chooses its own metrics, so a row that does without one is not unmeasured."""
    points = [point for run, point in line.points.items() if run in shown]
    does_without = is_custom(metric.name) or any(each.is_self_timed and each.has_results for each in points)
    return any(point.ran or point.fails or not does_without for point in points)


def _ends_failing(last: Point, nights: Sequence[DatedRun]) -> bool:
    return last.fails and (last.run is nights[-1] or not last.stands_in)


def bound_of(point: Point, metric: Metric, change: float) -> float:
    """Returns the percentage beyond which a change, as a logarithm, that ended at the point matters."""
    # A percentage is of the value before the change, so the least change must be too.
    before = metric.floored(point.new) * power(-change)
    return max(point.threshold_of(metric), 100 * metric.least_change / before if before > 0 else 0)


def _gain_pct(log: float, metric: Metric) -> float:
    return percent(log) if metric.higher_is_better else -percent(log)


def _rank(line: Line, nights: Sequence[DatedRun], metric: Metric) -> tuple[int, float]:
    """Failing at the end, then worse at the end, then what failed or was worse on the way."""
    points = [line.points[night] for night in nights if night in line.points]
    change = _net_change(line, nights) or 0
    net = _gain_pct(change, metric)
    if _ends_failing(points[-1], nights):
        return 0, net
    if net < -bound_of(points[-1], metric, change):
        return 1, net
    if any(point.fails for point in points):
        return 2, net
    worst = min(points, key=lambda point: _gain_pct(line.changes.get(point.run, 0), metric))
    change = line.changes.get(worst.run, 0)
    drop = _gain_pct(change, metric)
    return (3, drop) if drop < -bound_of(worst, metric, change) else (4, net)


def _net_change(line: Line, nights: Sequence[DatedRun]) -> float | None:
    """As a logarithm, from the first of the nights with a level to the last."""
    levels = [line.levels[night] for night in nights if night in line.levels]
    return levels[-1] - levels[0] if len(levels) > 1 else None


def change_in_words(window: Window) -> str | None:
    means, metric = [mean for mean in window.means if mean is not None], window.metric
    if len(means) < 2:
        return None
    ends = Counter[str]()
    for line in window.lines:
        last = next(line.points[night] for night in reversed(window.nights) if night in line.points)
        change = _net_change(line, window.nights) or 0
        gain = _gain_pct(change, metric)
        if last.stands_in and not _ends_failing(last, window.nights):
            continue
        if last.fails:
            ends["failing"] += 1
        elif last.run is not window.nights[-1] or not last.ran:
            ends["unmeasured"] += 1
        elif abs(gain) > bound_of(last, metric, change):
            ends["better" if gain > 0 else "worse"] += 1
    ratio = power(means[-1] - means[0])
    moved = f"{'rose' if ratio > 1 else 'fell'} by {100 * abs(ratio - 1):,.1f}%"
    if 100 * (ratio - 1) >= text.FROM_NOTHING_PCT:
        moved = "rose from next to nothing"
    parts = [
        f"{ends[word]:,} ended {word}" for word in ("worse", "better", "failing", "unmeasured") if ends[word]
    ]
    return (
        f"Over these nights the mean {metric.label} {moved if abs(ratio - 1) >= 0.0005 else 'did not move'}. "
        f"Of {text.count(len(window.lines), 'case')}, {', '.join(parts) or 'none ended much changed'}."
    )


def strips(window: Window, cases: int, against_start: bool) -> list[Strip]:
    names = [case_name(line.series) for line in window.lines[:cases]]
    uses, seen, found = Counter(names), Counter[str](), []
    for name, line in zip(names, window.lines, strict=False):
        seen[name] += 1
        start = next((line.levels[night] for night in window.nights if night in line.levels), 0)
        changes = (
            {run: level - start for run, level in line.levels.items()} if against_start else line.changes
        )
        cells = [
            _cell(point, window.metric, changes.get(night), night in line.levels)
            if (point := line.points.get(night))
            else Cell("absent", "", "not measured")
            for night in window.nights
        ]
        net = _net_change(line, window.nights)
        label = f"{name} #{seen[name]}" if uses[name] > 1 else name
        found.append(
            Strip(label, line.series, cells, text.UNKNOWN if net is None else text.growth(percent(net)))
        )
    return found


def _cell(point: Point, metric: Metric, change: float | None, has_level: bool) -> Cell:
    if point.fails:
        mark, words = ("✕", "out of tolerance") if point.accuracy == "failed" else ("!", "does not run")
        return Cell("fails", mark, words, point.row)
    if change is None:
        return Cell("apart", "·", _why_apart(point, metric, has_level), point.row)
    diff = percent(change)
    words = text.growth(diff) + (", a known failure" if point.accuracy == "known" else "")
    bound = bound_of(point, metric, change)
    if abs(diff) <= bound:
        return Cell("flat", "", words, point.row)
    depth = sum(abs(diff) > times * bound for times in SHADES)
    return Cell(f"{'worse' if metric.is_worse(diff) else 'better'}{depth}", "▲▼"[diff < 0], words, point.row)


def _why_apart(point: Point, metric: Metric, has_level: bool) -> str:
    if point.speed == "removed":
        return "removed"
    if point.is_refuted:
        return "a change that a second measurement did not confirm"
    if not point.has_results and metric is RATE:
        return "does not run, nor does the yardstick"
    return (
        "no earlier night with this machine, model and yardstick"
        if has_level
        else f"no {'value' if is_custom(metric.name) else metric.label} measured"
    )
