"""Reads what the chart of a case draws."""

from fusewatch.app.dashboard.pages import case


def traces(database, query):
    [figure] = (part for part in case.page(database, query) if type(part).__name__ == "Figure")
    return figure.children[1].children.figure["data"]


def drawn_lines(database, query, variant):
    """Each line of ratios to the yardstick, by run."""
    return [
        {run: 1 + height / 100 for run, height in zip(trace["customdata"], trace["y"], strict=True)}
        for trace in traces(database, query)
        if "error_y" in trace and f"<br>{variant}," in trace["hovertemplate"]
    ]


def drawn_values(database, query, variant):
    return {run: ratio for line in drawn_lines(database, query, variant) for run, ratio in line.items()}
