"""A case's rate, with its other metrics and its error below it on the same axis of time."""

import math
from collections import defaultdict
from datetime import datetime
from itertools import cycle, pairwise
from typing import TYPE_CHECKING, Any

from dash.development.base_component import Component

from fusewatch.app.dashboard.charts import BAD_COLOUR, DASHES, PLAIN_COLOUR, Style, graph, plain
from fusewatch.app.tables import text
from fusewatch.db.document.metrics import COSTS
from fusewatch.runner.history.frame import Point
from fusewatch.runner.history.tracks import Track

if TYPE_CHECKING:
    from fusewatch.app.dashboard.pages.case import CaseView, Step

GRAPH_ID = "case-chart"
# Beyond this many runs, markers and error bars would hide the line.
MOST_RUNS_WITH_MARKERS = 130
PANEL_HEIGHT, RATE_HEIGHT, TITLE_HEIGHT = 70, 260, 34

Trace = dict[str, Any]
_ERROR = "Error ÷ tolerance"
# Where machines take turns, a line at each change would hide the chart.
MOST_CHANGES_MARKED = 4


def machine_dashes(view: "CaseView") -> dict[str, str]:
    """By the name of the CPU. The latest one's lines are solid."""
    names = dict.fromkeys(point.series.cpu or "" for point in reversed(view.points))
    return dict(zip(names, cycle(DASHES)))


def case_chart(
    view: "CaseView",
    styles: dict[str, Style],
    ratios: bool,
    front: str | None,
    steps: list["Step"],
    marked: dict[str, str],
) -> Component:
    """`marked` holds a label for each run that gets a line."""
    drawing = _Drawing(styles, machine_dashes(view), front, detailed=len(view.runs) <= MOST_RUNS_WITH_MARKERS)
    titles = ["Rate against the yardstick" if ratios else "Samples per second"]
    # What no yardstick ran, such as imported history, has no place among ratios.
    alone = [point for point in view.points if point.ran and not (ratios and point.yardstick)]
    for track in sorted(view.scales, key=lambda track: track.series.variant == front) if ratios else ():
        drawing.ratios(track, view.scales[track])
    if alone:
        titles += ["Samples per second, where no yardstick ran"] * ratios
        drawing.panel([(point, point.new) for point in alone], "%{y:,.4r} a second", len(titles))
    panels = [
        (metric.name, f"{text.capitalised(metric.label)}, {metric.unit}", view.frame[f"{metric.name}_new"])
        for metric in COSTS
    ]
    # Kept on its logarithmic axis, which has no place for zero.
    for name, title, values in [*panels, (_ERROR, _ERROR, view.frame["tolerance_used"].clip(1e-4, 1e3))]:
        if values.notna().any():
            titles.append(title)
            drawing.axes[name] = len(titles)
            drawing.panel(list(zip(view.points, values.tolist(), strict=True)), "%{y:.3~r}", len(titles))
    drawing.events(view, steps)
    marked = _breaks(view, ratios) | marked
    layout, height = _layout(titles)
    layout["yaxis"] |= {"ticksuffix": "%", "tickformat": "+~r", "zeroline": True} if ratios else {}
    if len(view.runs) == 1:
        # Around a lone point Plotly would count fractions of a millisecond.
        layout["xaxis"] |= {"tickvals": [_time(view.runs[0].at)], "ticktext": [text.moment(view.runs[0].at)]}
    for run in view.runs:
        if label := marked.get(run.document.run):
            at = _time(run.at)
            rule = {"color": PLAIN_COLOUR, "dash": "dot", "width": 1}
            layout["shapes"].append(
                {"type": "line", "x0": at, "x1": at, "yref": "paper", "y0": 0, "y1": 1, "line": rule}
            )
            layout["annotations"].append(_label(label, x=at, xref="x", y=1, xanchor="right", yanchor="top"))
    return graph(drawing.traces, layout, height, id=GRAPH_ID)


def _breaks(view: "CaseView", ratios: bool) -> dict[str, str]:
    """A label for each run from which the line cannot be compared with what came before."""
    variant = view.points[-1].series.variant
    own = [point for point in view.points if point.series.variant == variant and point.track >= 0]
    found = {
        after.run.document.run: "other machine "
        if before.series.machine_kind != after.series.machine_kind
        else "other model or yardstick "
        for before, after in pairwise(point for point in own if point.yardstick or not ratios)
        if (before.track != after.track if ratios else before.series is not after.series)
    }
    return found if len(found) <= MOST_CHANGES_MARKED else {}


class _Drawing:
    def __init__(
        self, styles: dict[str, Style], dashes: dict[str, str], front: str | None, detailed: bool
    ) -> None:
        self._styles, self._dashes, self._front, self._detailed = styles, dashes, front, detailed
        self.traces: list[Trace] = []
        # By the name of a metric other than the rate.
        self.axes: dict[str, int] = {}
        # For each variant and run, its height on each axis, that of the rate first.
        self._places: defaultdict[tuple[str, str], dict[int, float]] = defaultdict(dict)

    def ratios(self, track: Track, scale: float) -> None:
        values = [value * scale for value in track.values]
        spans = [*map(_span, track.points, values)]
        trace = self._trace(track.points, [100 * (value - 1) for value in values], "%{y:+.1f}%", 1)
        below, above = ([round(span[end], 2) for span in spans] for end in (0, 1))
        faint = self._styles[track.series.variant].colour + ("80" if self._detailed else "20")
        trace["error_y"] = {"array": above, "arrayminus": below, "thickness": 1, "width": 0, "color": faint}

    def panel(self, values: list[tuple[Point, float]], shown: str, axis: int) -> None:
        by_series = defaultdict(list)
        for point, value in values:
            if not math.isnan(value):
                by_series[point.series].append((point, value))
        for series in sorted(by_series, key=lambda series: series.variant == self._front):
            points, heights = zip(*by_series[series], strict=True)
            self._trace([*points], [*heights], shown, axis)

    def events(self, view: "CaseView", steps: list["Step"]) -> None:
        failed = [point for point in view.points if point.accuracy in ("failed", "error")]
        self._marks("x", 8, BAD_COLOUR, [(point, f"accuracy: {point.accuracy}") for point in failed])
        found = [
            (step.first_bad, f"{step.change.kind} of {text.diff(step.change.diff_pct)}") for step in steps
        ]
        self._marks("square-open", 13, PLAIN_COLOUR, found)
        points = {(point.series.variant, point.run.document.run): point for point in view.points}
        alerts = defaultdict(list)
        for alert in view.alerts:
            if point := points.get((alert.variant, alert.first_bad.run)):
                axis = self.axes.get(alert.levels.metric) if alert.levels else None
                alerts[axis].append((point, f"alert: {alert.kind.replace('_', ' ')}, {alert.state}"))
        for axis, marks in alerts.items():
            self._marks("circle-open", 20, BAD_COLOUR, marks, axis)

    def _trace(self, points: list[Point], values: list[float], shown: str, axis: int) -> Trace:
        series = points[0].series
        variant, style = series.variant, self._styles[series.variant]
        for point, value in zip(points, values, strict=True):
            self._places[variant, point.run.document.run].setdefault(axis, value)
        # A percent sign would open a field of the template.
        about = plain(", ".join(filter(None, (variant, series.cpu)))).replace("%", "&#37;")
        trace = {
            "type": "scatter",
            "mode": "lines+markers" if self._detailed or len(points) == 1 else "lines",
            "x": [_time(point.run.at) for point in points],
            "y": [float(f"{value:.5g}") for value in values],
            "customdata": [point.run.document.run for point in points],
            "text": [
                plain(text.short_commit(point.build.commit or point.run.document.commit or ""))
                for point in points
            ],
            "hovertemplate": f"{shown} at %{{text}}, %{{x|%Y-%m-%d}}<br>{about}<extra></extra>",
            "line": {"color": style.colour, "width": 1.25, "dash": self._dashes[series.cpu or ""]},
            "yaxis": _axis(axis),
            "marker": {"symbol": style.symbol, "color": style.colour, "size": 5 if axis == 1 else 3},
            "opacity": 1 if self._front in (None, variant) else 0.35,
        }
        self.traces.append(trace)
        return trace

    def _marks(
        self, symbol: str, size: int, colour: str, marks: list[tuple[Point, str]], on_axis: int | None = None
    ) -> None:
        # A night on which the model did not run has no height of its own.
        floor = 1, min((heights[1] for heights in self._places.values() if 1 in heights), default=0)
        by_axis = defaultdict(list)
        for point, what in marks:
            heights = self._places.get((point.series.variant, point.run.document.run), {})
            axis, height = next((each for each in heights.items() if on_axis in (None, each[0])), floor)
            by_axis[axis].append((point, what, height))
        marker = {
            "symbol": symbol,
            "size": size,
            "color": colour,
            "line": {"width": 1.5 * ("open" in symbol)},
        }
        self.traces += (
            {
                "type": "scatter",
                "mode": "markers",
                "x": [_time(point.run.at) for point, _, _ in own],
                "y": [height for _, _, height in own],
                "yaxis": _axis(axis),
                "customdata": [point.run.document.run for point, _, _ in own],
                "hovertext": [plain(f"{point.series.variant}, {what}") for point, what, _ in own],
                "hoverinfo": "text",
                "marker": marker,
            }
            for axis, own in by_axis.items()
        )


def _axis(number: int) -> str:
    return f"y{number}" if number > 1 else "y"


def _span(point: Point, ratio: float) -> tuple[float, float]:
    """How far the row's interval reaches below and above it, carried over to the last yardstick."""
    if math.isnan(point.low_pct + point.high_pct):
        return 0, 0
    own = point.new / point.old
    return ratio * (100 - (100 + point.low_pct) / own), ratio * ((100 + point.high_pct) / own - 100)


def _layout(titles: list[str]) -> tuple[dict[str, Any], int]:
    heights = [RATE_HEIGHT] + [PANEL_HEIGHT] * (len(titles) - 1)
    total = sum(heights) + TITLE_HEIGHT * (len(titles) - 1)
    layout: dict[str, Any] = {
        "shapes": [],
        "annotations": [],
        "margin": {"l": 0, "r": 8, "t": 22, "b": 24, "pad": 4},
    }
    top = 1.0
    for number, (title, height) in enumerate(zip(titles, heights, strict=True), 1):
        axis = _axis(number)
        settings = {
            "domain": [max(top - height / total, 0), top],
            "automargin": True,
            "fixedrange": True,
            "zeroline": False,
        }
        if title == _ERROR:
            settings |= {
                "type": "log",
                "range": [-4.5, 3.5],
                "tickvals": [0.001, 1, 1000],
                "ticktext": ["0.001", "limit", "1,000"],
            }
            rule = {"color": BAD_COLOUR, "dash": "dash", "width": 1}
            layout["shapes"].append(
                {
                    "type": "line",
                    "xref": "paper",
                    "x0": 0,
                    "x1": 1,
                    "yref": axis,
                    "y0": 1,
                    "y1": 1,
                    "line": rule,
                }
            )
        elif number > 1:
            settings |= {"rangemode": "tozero", "nticks": 4}
        layout[axis.replace("y", "yaxis")] = settings
        layout["annotations"].append(
            _label(title, x=0, xref="paper", y=top, xanchor="left", yanchor="bottom")
        )
        layout["xaxis"] = {
            "type": "date",
            "anchor": axis,
            "fixedrange": True,
            "automargin": True,
            "showgrid": False,
        }
        top -= (height + TITLE_HEIGHT) / total
    return layout, total + 50


def _label(words: str, **place: Any) -> dict[str, Any]:
    return {"text": words, "showarrow": False, "yref": "paper", **place}


def _time(at: datetime) -> str:
    return at.isoformat(timespec="seconds")[:19]
