"""What every Plotly chart shares, and small charts as plain SVG, which do not wait for Plotly."""

import math
from collections.abc import Callable, Iterable, Sequence
from html import escape
from itertools import cycle, pairwise
from typing import Any, NamedTuple

from dash import dcc, html
from dash.development.base_component import Component

from fusewatch.app.dashboard.elements import Node, node
from fusewatch.app.tables import text
from fusewatch.db.queries.history import DatedRun

BASE_LAYOUT: dict[str, Any] = {
    "paper_bgcolor": "transparent",
    "plot_bgcolor": "transparent",
    "font": {"family": "system-ui, sans-serif", "size": 12},
    "margin": {"l": 0, "r": 16, "t": 8, "b": 24, "pad": 4},
    "showlegend": False,
    "hovermode": "closest",
}
# All colours here stand out from the light and the dark background alike.
BAD_COLOUR, PLAIN_COLOUR = "#e5484d", "#808894"
# Plotly's name for each, and its look in a key.
DASHES = {"solid": "───", "dot": "·····", "dash": "– – –", "dashdot": "–·–·"}

# The axis spans at least this share of the figure, so that noise looks like noise.
LEAST_SPAN = 0.04
DATES = 4


class Style(NamedTuple):
    symbol: str
    glyph: str
    colour: str


_BUILT_IN = {"fused": Style("circle", "●", "#2f81f7"), "unfused": Style("square", "■", PLAIN_COLOUR)}
_OTHERS = (
    Style("diamond", "◆", "#2e9e5b"),
    Style("triangle-up", "▲", "#b8860b"),
    Style("star", "★", "#a371f7"),
    Style("cross", "✚", "#1b9aaa"),
)


def variant_styles(variants: Iterable[str]) -> dict[str, Style]:
    others = cycle(_OTHERS)
    return {variant: _BUILT_IN.get(variant) or next(others) for variant in dict.fromkeys(variants)}


def plain(label: str) -> str:
    """Plotly reads tags, links among them, in any text."""
    return escape(label, quote=False)


def key(styles: dict[str, Style], dashes: dict[str, str]) -> Component:
    """Plotly's own legend takes the room of the plot on a narrow screen. `dashes` are those of machines."""
    entries = [
        html.Span([html.Span(style.glyph, style={"color": style.colour}), f" {name}"])
        for name, style in styles.items()
    ]
    if len(dashes) > 1:
        entries += [html.Span(f"{DASHES[dash]} {name or 'unnamed machine'}") for name, dash in dashes.items()]
    return html.P(entries, className="key muted")


def graph(traces: list[dict[str, Any]], layout: dict[str, Any], height: int, **props: Any) -> Component:
    chart = dcc.Graph(
        figure={"data": traces, "layout": BASE_LAYOUT | layout},
        config={"displayModeBar": False},
        responsive=True,
        style={"height": height},
        **props,
    )
    # Plotly loads late. Without its room kept, what is below would jump from under the pointer.
    return html.Div(chart, style={"height": height})


def day(run: DatedRun) -> str:
    return f"{run.at.day} {run.at:%b}"


def run_name(run: DatedRun) -> str:
    commit = run.document.commit
    return f"{day(run)} {run.at.year}" + (f", {text.short_commit(commit)}" if commit else "")


def trend(
    runs: Sequence[DatedRun], values: Sequence[float | None], spell: Callable[[float], str], caption: str
) -> Node:
    """`values` are positive, and at least one is known."""
    known = [(index, value) for index, value in enumerate(values) if value is not None]
    ticks = _ticks([value for _, value in known])

    def x(index: int) -> str:
        return f"{100 * (index + 0.5) / len(runs):.2f}%"

    def y(value: float) -> str:
        return f"{100 * (ticks[-1] - value) / (ticks[-1] - ticks[0]):.2f}%"

    marks = []
    for tick in ticks:
        marks.append(node("line", x1=0, x2="100%", y1=y(tick), y2=y(tick), className="rule"))
        marks.append(node("text", spell(tick), x=-8, y=y(tick), dy=4, textAnchor="end"))
    for index in range(len(runs) - 1, -1, -math.ceil(len(runs) / DATES)):
        marks.append(node("text", day(runs[index]), x=x(index), y="100%", dy=18, textAnchor="middle"))
    for (start, before), (end, after) in pairwise(known):
        style = "path" if end == start + 1 else "path gap"
        marks.append(node("line", x1=x(start), y1=y(before), x2=x(end), y2=y(after), className=style))
    for index, value in known:
        title = node("title", f"{run_name(runs[index])}: {spell(value)}")
        marks.append(node("circle", title, cx=x(index), cy=y(value), r=3))
    ends = [f"{spell(value)} on {day(runs[index])}" for index, value in (known[0], known[-1])]
    chart = node("svg", *marks, role="img", aria_label=f"From {ends[0]} to {ends[1]}")
    return node(
        "figure", node("div", chart), node("figcaption", caption, className="muted"), className="trend"
    )


def sparkline(logs: Sequence[float | None]) -> Node:
    known = [(index, log) for index, log in enumerate(logs) if log is not None]
    low, high = min(log for _, log in known), max(log for _, log in known)
    middle, span = (low + high) / 2, max(high - low, 4 * LEAST_SPAN)
    points = (f"{80 * index // (len(logs) - 1)},{9 - 16 * (log - middle) / span:.1f}" for index, log in known)
    return node("svg", node("polyline", points=" ".join(points)), className="spark", aria_hidden=True)


def _ticks(values: Sequence[float]) -> list[float]:
    middle = (min(values) + max(values)) / 2
    half = max(max(values) - min(values), LEAST_SPAN * middle) / 2
    unit = 10.0 ** math.floor(math.log10(half / 2))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= half / 2)
    first, last = math.floor((middle - half) / step), math.ceil((middle + half) / step)
    return [step * number for number in range(first, last + 1)]
