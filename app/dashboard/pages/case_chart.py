"""One metric of a case, with its outputs' error below it on the same axis of time."""

from collections import defaultdict
from itertools import cycle, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fusewatch.app.dashboard.charts import (
    BAD_COLOUR,
    DASHES,
    PLAIN_COLOUR,
    TIME_AXIS,
    Style,
    chart,
    plain,
    time_of,
)
from fusewatch.app.dashboard.site import Chart
from fusewatch.app.tables import text
from fusewatch.db.document.alert import INSTALLED, Alert
from fusewatch.db.document.metrics import COSTS, RATE, Metric
from fusewatch.db.queries.history import DatedRun

if TYPE_CHECKING:
    from fusewatch.app.dashboard.pages.case import CaseView

# Beyond this many runs, markers would hide the line.
MOST_RUNS_WITH_MARKERS = 130
# A line of so few is hard to see without them.
FEW_POINTS = 5
PANEL_HEIGHT, MAIN_HEIGHT, TITLE_HEIGHT = 70, 260, 34
# Where machines take turns, a line at each change would hide the chart.
MOST_CHANGES_MARKED = 4

_ERROR = "Error ÷ tolerance"
# The error's axis is logarithmic, and has no place for zero.
_ERROR_AXIS = {
    "type": "log",
    "range": [-4.5, 3.5],
    "tickvals": [0.001, 1, 1000],
    "ticktext": ["0.001", "limit", "1,000"],
}
_LEAST_ERROR, _MOST_ERROR = 1e-4, 1e3

# A variant, a run and what to say of them.
Mark = tuple[str, str, str]


def machine_dashes(view: "CaseView") -> dict[str, str]:
    """Gives each CPU, by its name, its own dashes. The latest one's lines are solid."""
    names = dict.fromkeys(point.series.cpu or "" for point in reversed(view.points))
    return dict(zip(names, cycle(DASHES)))


def case_chart(
    view: "CaseView", metric: Metric, styles: dict[str, Style], ratios: bool, alerts: list[Alert]
) -> Chart:
    frame, drawing = view.frame, _Drawing(view, styles)
    label, unit = plain(text.capitalised(metric.label)), plain(metric.unit)
    new = frame[f"{metric.name}_new"].to_numpy()
    scales = frame[f"{metric.name}_track"].map(view.scales[metric]).to_numpy(float)
    # A ratio hides what installed code did to both sides.
    hides_values = ratios and all(alert.kind != INSTALLED for alert in alerts)
    alone = np.where(frame[f"{metric.name}_yardstick"].notna() & hides_values, np.nan, new)
    if ratios:
        heights = scales * frame[f"{metric.name}_value"].to_numpy()
        own = np.maximum(new, metric.floor) / np.maximum(frame[f"{metric.name}_old"].to_numpy(), metric.floor)
        # The row's interval, carried over to the last yardstick.
        low, high = (
            heights * (100 + frame[f"{metric.name}_{end}_pct"].to_numpy()) / own for end in ("low", "high")
        )
        bars = np.nan_to_num([100 * heights - low, high - 100 * heights])
        axis = {"ticksuffix": "%", "tickformat": "+~r", "zeroline": True}
        drawing.panel(
            f"{label} against the yardstick",
            axis,
            f"{metric.name}_track",
            100 * (heights - 1),
            "%{y:+.1f}%",
            bars,
        )
    # What no yardstick ran, such as imported history, has no place among ratios.
    if not ratios or not np.isnan(alone).all():
        title = f"{label}, {unit}" + ", where no yardstick ran" * hides_values
        drawing.panel(
            title,
            {"rangemode": "tozero", "nticks": 4} if ratios else {},
            "series",
            alone,
            f"%{{y:,.4r}} {unit}",
        )
    if frame["tolerance_used"].notna().any():
        errors = frame["tolerance_used"].clip(_LEAST_ERROR, _MOST_ERROR).to_numpy()
        drawing.panel(_ERROR, _ERROR_AXIS, "series", errors, "%{y:.3~r} of the limit")
    _mark_events(drawing, view, metric, alerts)
    return drawing.chart(_breaks(view, ratios))


def _mark_events(drawing: "_Drawing", view: "CaseView", metric: Metric, alerts: list[Alert]) -> None:
    failed = [
        (point.series.variant, point.run.document.run, f"accuracy: {point.accuracy}")
        for point in view.points
        if point.accuracy in ("failed", "error")
    ]
    steps = [
        (bad.series.variant, bad.run.document.run, f"{change.kind} of {text.diff(change.diff_pct)}")
        for _, bad, change in (view.steps if metric is RATE else ())
    ]
    others = {each.name for each in (*COSTS, *view.scales) if each != metric}
    rings = [
        (alert.variant, alert.first_bad.run, f"alert: {alert.kind.replace('_', ' ')}, {alert.state}")
        for alert in alerts
        if not alert.levels
        or (alert.levels.metric not in others if metric is RATE else alert.levels.metric == metric.name)
    ]
    drawing.marks("x", 8, BAD_COLOUR, failed)
    drawing.marks("square-open", 13, PLAIN_COLOUR, steps)
    drawing.marks("circle-open", 20, BAD_COLOUR, rings)


def _breaks(view: "CaseView", ratios: bool) -> dict[DatedRun, str]:
    """Labels each run from which the line cannot be compared with what came before."""
    variant = view.points[-1].series.variant
    own = [point for point in view.points if point.series.variant == variant and point.track >= 0]
    found = {
        after.run: "other machine "
        if before.series.machine_kind != after.series.machine_kind
        else "other model or yardstick "
        for before, after in pairwise(point for point in own if point.yardstick or not ratios)
        if (before.track != after.track if ratios else before.series is not after.series)
    }
    return found if len(found) <= MOST_CHANGES_MARKED else {}


class _Drawing:
    """Panels from the top down. A trace's `meta` names its variant, and a point's `customdata` its run."""

    def __init__(self, view: "CaseView", styles: dict[str, Style]) -> None:
        self._view, self._styles, self._dashes = view, styles, machine_dashes(view)
        self._times = {run.document.run: time_of(run.at) for run in view.runs}
        commits = {run: plain(text.short_commit(run.document.commit or "")) for run in view.runs}
        runs = view.frame["run"].tolist()
        self._ids = np.array([run.document.run for run in runs], dtype=object)
        self._commits = np.array([commits[run] for run in runs], dtype=object)
        self._traces: list[dict[str, Any]] = []
        self._panels: dict[str, dict[str, Any]] = {}
        # For each variant and run, the topmost panel that has it and its height there.
        self._places: dict[tuple[str, str], tuple[str, float]] = {}

    def panel(
        self, title: str, axis: dict[str, Any], by: str, heights: Any, shown: str, bars: Any = None
    ) -> None:
        """Draws a line for each value of the frame's column `by`. `bars` reach below and above."""
        name, is_first = _axis(len(self._panels)), not self._panels
        self._panels[title] = axis
        frame, has_markers = self._view.frame, is_first and len(self._view.runs) <= MOST_RUNS_WITH_MARKERS
        codes, _ = pd.factorize(frame[by].to_numpy())
        codes[np.isnan(heights)] = -1
        for at in (np.flatnonzero(codes == code) for code in np.unique(codes[codes >= 0])):
            series, ids = frame["series"].iloc[at[0]], self._ids[at].tolist()
            style, about = self._styles[series.variant], ", ".join(filter(None, (series.variant, series.cpu)))
            for run, height in zip(ids, heights[at].tolist(), strict=True):
                self._places.setdefault((series.variant, run), (name, height))
            trace = {
                "meta": {"variant": series.variant},
                "mode": "lines+markers" if has_markers or len(at) <= FEW_POINTS else "lines",
                # As arrays, which Plotly takes whole, where it would check a list item by item.
                "x": np.array([self._times[run] for run in ids], dtype=object),
                "y": _rounded(heights[at]),
                "hovertemplate": f"{shown}, %{{x|%Y-%m-%d}}<br>{plain(about)}<extra></extra>",
                "line": {"color": style.colour, "width": 1.25, "dash": self._dashes[series.cpu or ""]},
                "marker": {"symbol": style.symbol, "size": 5},
                "yaxis": name,
            }
            if title != _ERROR:
                trace |= {"customdata": self._ids[at], "text": self._commits[at]}
                trace["hovertemplate"] = "%{text}: " + trace["hovertemplate"]
            if bars is not None:
                below, above = bars[:, at].round(2)
                faint = f"rgba{(*bytes.fromhex(style.colour[1:]), 0.5 if has_markers else 0.12)}"
                trace["error_y"] = {
                    "array": above,
                    "arrayminus": below,
                    "thickness": 1,
                    "width": 0,
                    "color": faint,
                }
            self._traces.append(trace)

    def marks(self, symbol: str, size: int, colour: str, marks: list[Mark]) -> None:
        # A night on which the model did not run has no height of its own.
        floor = "y", min((height for axis, height in self._places.values() if axis == "y"), default=0)
        by_axis = defaultdict(list)
        for variant, run, what in (mark for mark in marks if mark[1] in self._times):
            axis, height = self._places.get((variant, run), floor)
            by_axis[axis].append((self._times[run], height, run, plain(f"{variant}, {what}")))
        marker = {
            "symbol": symbol,
            "size": size,
            "color": colour,
            "line": {"width": 1.5 * ("open" in symbol)},
        }
        self._traces += (
            dict(zip(("x", "y", "customdata", "hovertext"), zip(*own, strict=True), strict=True))
            | {"mode": "markers", "yaxis": axis, "hoverinfo": "text", "marker": marker}
            for axis, own in by_axis.items()
        )

    def chart(self, breaks: dict[DatedRun, str]) -> Chart:
        heights = [MAIN_HEIGHT] + [PANEL_HEIGHT] * (len(self._panels) - 1)
        total, top = sum(heights) + TITLE_HEIGHT * (len(heights) - 1), 1.0
        layout: dict[str, Any] = {"shapes": [], "annotations": []}
        for number, (title, settings) in enumerate(self._panels.items()):
            axis, domain = _axis(number), [max(top - heights[number] / total, 0), top]
            shared = {"domain": domain, "fixedrange": True, "zeroline": False}
            layout[axis.replace("y", "yaxis")], layout["xaxis"] = (
                shared | settings,
                TIME_AXIS | {"anchor": axis},
            )
            layout["annotations"].append(
                _label(title, x=0, xref="paper", y=top, xanchor="left", yanchor="bottom")
            )
            if title == _ERROR:
                layout["shapes"].append(
                    _rule(BAD_COLOUR, "dash", xref="paper", x0=0, x1=1, yref=axis, y0=1, y1=1)
                )
            top = domain[0] - TITLE_HEIGHT / total
        for run, words in breaks.items():
            at = time_of(run.at)
            layout["shapes"].append(_rule(PLAIN_COLOUR, "dot", x0=at, x1=at, yref="paper", y0=0, y1=1))
            layout["annotations"].append(_label(words, x=at, xref="x", y=1, xanchor="right", yanchor="top"))
        if len(runs := self._view.runs) == 1:
            # Around a lone point Plotly would count fractions of a millisecond.
            layout["xaxis"] |= {"tickvals": [time_of(runs[0].at)], "ticktext": [text.moment(runs[0].at)]}
        return chart(self._traces, total + 62, meta={"click": "choose"}, **layout)


def _axis(index: int) -> str:
    return f"y{index + 1}" if index else "y"


def _rule(colour: str, dash: str, **place: Any) -> dict[str, Any]:
    return {"type": "line", "line": {"color": colour, "dash": dash, "width": 1}, **place}


def _label(words: str, **place: Any) -> dict[str, Any]:
    return {"text": words, "showarrow": False, "yref": "paper", **place}


def _rounded(values: Any) -> Any:
    """Keeps six digits, since the rest would be half of the page's data."""
    units = 10 ** (5 - np.floor(np.log10(np.maximum(np.abs(values), 1e-9))))
    return np.round(values * units) / units
