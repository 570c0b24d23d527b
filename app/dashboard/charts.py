"""What every Plotly figure shares, the figure of a trend, and the script that draws them."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from html import escape
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from plotly.offline import get_plotlyjs

from fusewatch.app.dashboard.markup.rendering import run_name
from fusewatch.app.dashboard.site import Chart, Site
from fusewatch.db.queries.history import DatedRun

# All colours here stand out from the light and the dark background alike.
BAD_COLOUR, PLAIN_COLOUR = "#e5484d", "#808894"
# Plotly's name for each, and its look in a key.
DASHES = {"solid": "───", "dot": "·····", "dash": "– – –", "dashdot": "–·–·"}
TIME_AXIS = {"type": "date", "showgrid": False}

# The axis spans at least this share of the metric, so that noise looks like noise.
LEAST_SPAN = 0.04
TREND_HEIGHT = 200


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
    """Escapes a label, since Plotly reads tags in any text, and a percent sign in a template."""
    return escape(label, quote=False).replace("%", "&#37;")


def time_of(at: datetime) -> str:
    return at.isoformat(timespec="seconds")[:19]


def chart(traces: Sequence[dict[str, Any]], height: int, **layout: Any) -> Chart:
    """Makes a chart of scatter traces. The style sheet colours its text and rules for either theme."""
    shared = {
        "template": {},
        "height": height,
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"family": "system-ui, sans-serif", "size": 12},
        # Margins that fit themselves to the labels would have the chart drawn several times.
        "margin": {"l": 64, "r": 20, "t": 22, "b": 40, "pad": 4},
        "showlegend": False,
        "hovermode": "closest",
    }
    return Chart(traces, shared | layout)


class Axis(NamedTuple):
    """How a trend writes its values."""

    # Subtracted from each, so that a ratio reads as a change.
    origin: float
    # In the notation of d3-format, which Plotly uses.
    format: str
    suffix: str = ""


AS_CHANGE, AS_TIMES, AS_AMOUNT = Axis(1, "+.1%"), Axis(0, ",.2f", "×"), Axis(0, ",.4~r")


def trend(site: Site, runs: Sequence[DatedRun], values: Sequence[float | None], axis: Axis) -> Chart:
    """Draws positive values, of which at least one is known. A click on a point opens its run."""
    frame = pd.DataFrame({"run": runs, "value": np.array(values, dtype=float)}).dropna()
    low, high = frame["value"].min(), frame["value"].max()
    middle, reach = (low + high) / 2 - axis.origin, 0.6 * max(high - low, LEAST_SPAN * high)
    line = {
        "x": np.array([time_of(run.at) for run in frame["run"]], dtype=object),
        "y": frame["value"].to_numpy() - axis.origin,
        "text": np.array([plain(run_name(run)) for run in frame["run"]], dtype=object),
        "customdata": np.array([site.run_address(run.document.run) for run in frame["run"]], dtype=object),
        "hovertemplate": f"%{{text}}: %{{y:{axis.format}}}{axis.suffix}<extra></extra>",
        "mode": "lines+markers",
        "line": {"color": _BUILT_IN["fused"].colour, "width": 1.5},
    }
    heights = {
        "range": [middle - reach, middle + reach],
        "tickformat": axis.format,
        "ticksuffix": axis.suffix,
    }
    shared = {"fixedrange": True}
    return chart(
        [line], TREND_HEIGHT, xaxis=TIME_AXIS | shared, yaxis=heights | shared, meta={"click": "open"}
    )


def sparkline(logs: Sequence[float | None]) -> str:
    """Returns the points of a polyline 80 wide and 18 high. A table has too many for a figure each."""
    known = [(index, log) for index, log in enumerate(logs) if log is not None]
    low, high = min(log for _, log in known), max(log for _, log in known)
    middle, span = (low + high) / 2, max(high - low, 4 * LEAST_SPAN)
    return " ".join(
        f"{80 * index // (len(logs) - 1)},{9 - 16 * (log - middle) / span:.1f}" for index, log in known
    )


@cache
def plotly_script() -> bytes:
    """Returns plotly.js without the line that sets up its 50 other kinds of trace, half of its start-up."""
    return re.sub(r"\.register\(\[(?:[\w$]+\(\),?){40,}\]\)", ".register([])", get_plotlyjs()).encode()
