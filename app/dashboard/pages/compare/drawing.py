"""The page: its pickers, and the table that it shares with `report --html`."""

from typing import NamedTuple

from dash import html
from dash.development.base_component import Component

from fusewatch.app.dashboard.addresses import Query, address, compare_address, run_address
from fusewatch.app.dashboard.markup.comparison import ComparisonView
from fusewatch.app.dashboard.markup.rendering import render
from fusewatch.app.dashboard.pages.compare.sides import Sides, sides_at
from fusewatch.app.dashboard.parts.first_run import no_runs_yet
from fusewatch.app.dashboard.parts.tree import Tree
from fusewatch.app.tables import text
from fusewatch.db import Database
from fusewatch.db.document import Run
from fusewatch.db.errors import InputError
from fusewatch.runner.measure.stored_results import variants_of

RUNS_OFFERED = 60


class ComparisonPage(Component):
    """HTML from our templates. Its other half is in assets/compare_page.js."""

    _namespace = "fusewatch"
    _type = "ComparisonPage"
    _prop_names = available_properties = ["markup"]
    _valid_wildcard_attributes = available_wildcard_properties = []


class Picker(NamedTuple):
    name: str
    variant: str | None
    variants: list[str]
    link: str | None = None
    kind: str = ""
    about: str = ""


def page(database: Database, query: Query) -> list[Component]:
    if "run" in query:
        sides = sides_at(database, query)
        return _page(sides.title, **comparison_values(database, sides))
    choices = {run.run: f"{run.kind}, {_about(run)}" for run in database.run_choices(RUNS_OFFERED)}
    if not choices and not query:
        return [html.H1("Compare"), Tree(*no_runs_yet())]
    form = {"choices": choices, "action": address("/compare")}
    try:
        sides = sides_at(database, query)
        values = comparison_values(database, sides)
    except InputError as error:
        # The pickers stay, so that a slip in one of them can be mended.
        typed = [Picker(query.get(side, ""), None, []) for side in ("old", "new")]
        return _page("Not found", pickers=typed, problem=text.one_line(str(error)), **form)
    old_variant, new_variant = sides.variants or (None, None)
    pickers = [_picker(sides.old or sides.new, old_variant), _picker(sides.new, new_variant)]
    return _page(sides.title, pickers=pickers, **form, **values)


def comparison_values(database: Database, sides: Sides) -> dict[str, object]:
    """What the template of a comparison needs in the dashboard."""
    return {
        "view": ComparisonView(sides.report_for_page(database)),
        "onward": {} if sides.old else _onward(database, sides.new),
        "rows_link": address("/compare/row", **sides.query),
        "live_link": sides.progress and address("/compare/live", **sides.query, seen=sides.progress),
        "markdown_link": address("/compare/markdown", **sides.query),
        "csv_link": address("/compare/csv", **sides.query),
    }


def _page(title: str, **values: object) -> list[Component]:
    markup = render("page", **{"pickers": None, "problem": None, **values})
    return [html.H1(title), ComparisonPage(markup=markup)]  # type: ignore[no-untyped-call]


def _onward(database: Database, run: Run) -> dict[str, str]:
    links = {}
    if before := database.run_before(run):
        noun = "night" if run.kind == "nightly" else "run"
        links[f"Compare with the {noun} before"] = compare_address(before.run, run.run)
    return links | {"Choose other sides": compare_address(run.run, run.run)}


def _picker(run: Run, variant: str | None) -> Picker:
    return Picker(run.run, variant, variants_of(run), run_address(run.run), run.kind, _about(run))


def _about(run: Run) -> str:
    parts = [
        text.moment(run.started_at) if run.started_at else None,
        run.commit and text.short_commit(run.commit),
        run.commit_title or run.zoo,
    ]
    return text.clipped(text.one_line(", ".join(filter(None, parts))), 140)
