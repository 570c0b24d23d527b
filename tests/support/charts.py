"""Reads what the chart of a case draws."""

from fusewatch.app.dashboard.pages import case
from fusewatch.app.dashboard.site import Site


def traces(database, query):
    return case.page(Site(database), query).chart.figure().data


def drawn_lines(database, query, variant):
    """Each line of ratios to the yardstick, by run."""
    return [
        {run: 1 + height / 100 for run, height in zip(trace["customdata"], trace.y.tolist(), strict=True)}
        for trace in traces(database, query)
        if trace.error_y.array is not None and trace.meta["variant"] == variant
    ]


def drawn_values(database, query, variant):
    return {run: ratio for line in drawn_lines(database, query, variant) for run, ratio in line.items()}
