"""A case's rate, with its compile time, memory and error below it on the same axis of time."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from dash.development.base_component import Component

from fusewatch.app.dashboard.charts import BAD_COLOUR, PLAIN_COLOUR, Style, graph, plain
from fusewatch.app.tables import text
from fusewatch.db.queries.history import Point
from fusewatch.runner.history.case_view import CaseView, Line, Step

GRAPH_ID = "case-chart"
# Beyond this many runs, markers and error bars would hide the line.
MOST_RUNS_WITH_MARKERS = 130
PANEL_HEIGHT, RATE_HEIGHT, TITLE_HEIGHT = 70, 260, 34

Trace = dict[str, Any]
_PANELS: dict[str, Callable[[Point], float | None]] = {
    "Compile time, seconds": lambda point: point.compile_s_new,
    "Peak memory, MB": lambda point: point.peak_memory_mb_new,
    # Kept on its logarithmic axis, which has no place for zero.
    "Error ÷ tolerance": lambda point: (
        None if point.tolerance_used is None else min(max(point.tolerance_used, 1e-4), 1e3)
    ),
}


def case_chart(
    view: CaseView,
    styles: dict[str, Style],
    ratios: bool,
    front: str | None,
    steps: list[Step],
    marked: dict[str, str],
) -> Component:
    """`marked` holds a label for each run that gets a line."""
    drawing = _Drawing(styles, front, detailed=len(view.runs) <= MOST_RUNS_WITH_MARKERS)
    for line in sorted(view.lines, key=lambda line: line.series.variant == front):
        if ratios:
            drawing.ratios(line)
        else:
            drawing.rates(line)
    drawing.events(view, steps)
    titles = ["Rate against the yardstick" if ratios else "Samples per second"]
    for title, figure in _PANELS.items():
        if any(figure(point) is not None for line in view.lines for point in line.points):
            titles.append(title)
            for line in view.lines:
                drawing.panel(line, figure, f"y{len(titles)}")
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


class _Drawing:
    def __init__(self, styles: dict[str, Style], front: str | None, detailed: bool) -> None:
        self._styles, self._front, self._detailed = styles, front, detailed
        self.traces: list[Trace] = []
        # Where the top panel has each variant in each run.
        self._heights: dict[tuple[str, str], float] = {}

    def ratios(self, line: Line) -> None:
        for points, values in line.ratios:
            spans = [*map(_span, points, values)]
            trace = self._top(line, points, [100 * (value - 1) for value in values], "%{y:+.1f}%")
            below, above = ([round(span[end], 2) for span in spans] for end in (0, 1))
            faint = self._styles[line.series.variant].colour + ("80" if self._detailed else "20")
            trace["error_y"] = {
                "array": above,
                "arrayminus": below,
                "thickness": 1,
                "width": 0,
                "color": faint,
            }

    def rates(self, line: Line) -> None:
        points = [point for point in line.points if point.rate_new]
        self._top(line, points, [point.rate_new or 0 for point in points], "%{y:,.4r} a second")

    def panel(self, line: Line, figure: Callable[[Point], float | None], axis: str) -> None:
        trace = self._trace(line, line.points, [*map(figure, line.points)], "%{y:.3~r}")
        trace["marker"]["size"] = 3
        trace["yaxis"] = axis

    def events(self, view: CaseView, steps: list[Step]) -> None:
        failed = [
            point for line in view.lines for point in line.points if point.accuracy in ("failed", "error")
        ]
        self._marks("x", 8, BAD_COLOUR, [(point, f"accuracy: {point.accuracy}") for point in failed])
        found = [
            (step.first_bad, f"{step.change.kind} of {text.diff(step.change.diff_pct)}") for step in steps
        ]
        self._marks("square-open", 13, PLAIN_COLOUR, found)
        points = {
            (point.series.variant, point.night.run): point for line in view.lines for point in line.points
        }
        alerts = [
            (points[place], f"alert: {alert.kind.replace('_', ' ')}, {alert.state}")
            for alert in view.alerts
            if (place := (alert.variant, alert.first_bad.run)) in points
        ]
        self._marks("circle-open", 20, BAD_COLOUR, alerts)

    def _top(self, line: Line, points: list[Point], values: list[float], shown: str) -> Trace:
        for point, value in zip(points, values, strict=True):
            self._heights[line.series.variant, point.run.document.run] = value
        return self._trace(line, points, [*values], shown)

    def _trace(self, line: Line, points: list[Point], values: list[float | None], shown: str) -> Trace:
        variant, style = line.series.variant, self._styles[line.series.variant]
        # A percent sign would open a field of the template.
        about = plain(", ".join(filter(None, (variant, line.series.cpu)))).replace("%", "&#37;")
        trace = {
            "type": "scatter",
            "mode": "lines+markers" if self._detailed or len(points) == 1 else "lines",
            "x": [_time(point.run.at) for point in points],
            "y": [value and float(f"{value:.5g}") for value in values],
            "customdata": [point.run.document.run for point in points],
            "text": [plain(text.short_commit(point.night.commit or "")) for point in points],
            "hovertemplate": f"{shown} at %{{text}}, %{{x|%Y-%m-%d}}<br>{about}<extra></extra>",
            "line": {"color": style.colour, "width": 1.25},
            "marker": {"symbol": style.symbol, "color": style.colour, "size": 5},
            "opacity": 1 if self._front in (None, variant) else 0.35,
        }
        self.traces.append(trace)
        return trace

    def _marks(self, symbol: str, size: int, colour: str, marks: list[tuple[Point, str]]) -> None:
        # A night on which the model did not run has no height of its own.
        floor = min(self._heights.values(), default=0)
        runs = [point.run.document.run for point, _ in marks]
        self.traces.append(
            {
                "type": "scatter",
                "mode": "markers",
                "x": [_time(point.run.at) for point, _ in marks],
                "y": [
                    self._heights.get((point.series.variant, point.night.run), floor) for point, _ in marks
                ],
                "customdata": runs,
                "hovertext": [plain(f"{point.series.variant}, {what}") for point, what in marks],
                "hoverinfo": "text",
                "marker": {
                    "symbol": symbol,
                    "size": size,
                    "color": colour,
                    "line": {"width": 1.5 * ("open" in symbol)},
                },
            }
        )


def _span(point: Point, ratio: float) -> tuple[float, float]:
    """How far the row's interval reaches below and above it, carried over to the last yardstick."""
    if not (point.rate_old and point.rate_new) or point.low_pct is None or point.high_pct is None:
        return 0, 0
    own = point.rate_new / point.rate_old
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
        axis = f"y{number}" if number > 1 else "y"
        settings = {
            "domain": [max(top - height / total, 0), top],
            "automargin": True,
            "fixedrange": True,
            "zeroline": False,
        }
        if title.startswith("Error"):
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
