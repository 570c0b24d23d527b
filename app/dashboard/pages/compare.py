"""One run, or any two runs, commits or variants, and the parts that the page fetches once it is shown."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from dash import Dash, html
from dash.development.base_component import Component
from flask import Response, request

from fusewatch.app.dashboard.addresses import Query, address, case_address, compare_address, run_address
from fusewatch.app.dashboard.elements import Tree, no_runs_yet
from fusewatch.app.dashboard.markup.comparison import ComparisonView, render
from fusewatch.app.dashboard.markup.detail import render_detail
from fusewatch.app.server.errors import for_visitors
from fusewatch.app.tables import text
from fusewatch.app.tables.formats import render_csv, render_markdown
from fusewatch.app.tables.report import Report, build_report
from fusewatch.app.tables.text import one_line
from fusewatch.db import Database
from fusewatch.db.document import Run
from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.history.compare import compare_runs, sides_note
from fusewatch.runner.history.stored import variants_of

RUNS_OFFERED = 60


@dataclass(frozen=True)
class Sides:
    """Without an old run, the new one is shown as it was measured."""

    new: Run
    old: Run | None = None
    variants: tuple[str, str] | None = None

    @property
    def query(self) -> dict[str, str]:
        """Names the runs themselves, since a commit may be measured again."""
        if self.old is None:
            return {"run": self.new.run}
        variants = dict(zip(("old_variant", "new_variant"), self.variants or (), strict=False))
        return {"old": self.old.run, "new": self.new.run, **variants}

    @property
    def progress(self) -> str | None:
        """Changes whenever there is more to show. None once nothing is running."""
        runs = [run for run in (self.old, self.new) if run]
        if all(run.state != "running" for run in runs):
            return None
        return "-".join(f"{run.state}{len(run.rows)}" for run in runs)

    @property
    def title(self) -> str:
        if self.old is None:
            return f"Run {text.inert(self.new.run)}"
        by_commit = self.old.commit and self.new.commit and self.old.commit != self.new.commit
        old, new = (
            text.short_commit(run.commit or "") if by_commit else run.run for run in (self.old, self.new)
        )
        if self.variants is None:
            return text.inert(f"{new} against {old}")
        if old == new:
            return text.inert(f"{self.variants[1]} against {self.variants[0]} in {new}")
        return text.inert(f"{self.variants[1]} in {new} against {self.variants[0]} in {old}")

    def compared(self, database: Database) -> Run:
        if self.old is None:
            return self.new
        return compare_runs(database, self.new, self.old, any_machine=True, variants=self.variants)

    def report_for_page(self, database: Database) -> Report:
        """Without what the pickers say already."""
        report = build_report(self.compared(database))
        if self.old is None:
            return report
        named = text.one_line(sides_note(self.new, self.old))
        return replace(report, setting=[], cautions=[line for line in report.cautions if line != named])


def sides_at(database: Database, query: Query) -> Sides:
    """The new side defaults to the latest run, and the old to the run like it that came before."""
    if "run" in query:
        return Sides(database.run(query["run"]))
    old_variant, new_variant = query.get("old_variant"), query.get("new_variant")
    variant = old_variant or new_variant
    variants = (old_variant or variant, new_variant or variant) if variant else None
    new = database.run_or_commit(query["new"]) if query.get("new") else _latest(database)
    if query.get("old"):
        old = new if query["old"] == query.get("new") else database.run_or_commit(query["old"])
    elif variants and variants[0] != variants[1]:
        old = new
    else:
        before = database.run_before(new)
        old = database.run(before.run) if before else new
    if old.run == new.run and (variants is None or variants[0] == variants[1]):
        # The pickers keep the variant, since it is half of a choice of two.
        return Sides(new, None, variants)
    return Sides(new, old, variants)


def _latest(database: Database) -> Run:
    latest = database.latest_of_kind("nightly", 1) or database.run_choices(1)
    if not latest:
        raise InputError("There is no run to compare yet.")
    return database.run(latest[0].run)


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


def register(app: Dash, database: Database) -> None:
    def serve_part(part: str) -> Response:
        try:
            response = _PARTS[part](database, sides_at(database, request.args))
        except InputError as error:
            response = Response(one_line(str(error)), 404, mimetype="text/plain")
        except JobError as error:
            response = Response(for_visitors(error), 503, mimetype="text/plain")
        response.cache_control.no_store = True
        return response

    app.server.add_url_rule(f"/compare/<any({','.join(_PARTS)}):part>", view_func=serve_part)


def _row(database: Database, sides: Sides) -> Response:
    lines = {line.key: line for line in ComparisonView(build_report(sides.compared(database))).lines}
    line = lines.get(request.args.get("key", ""))
    if line is None:
        raise InputError("The comparison has no such row.")
    row = line.row.comparison
    link = case_address(row.case, row.batch, variant=row.new.variant, at=sides.new.run)
    return Response(render_detail(line, link), mimetype="text/html")


def _live(database: Database, sides: Sides) -> Response:
    if sides.progress == request.args.get("seen"):
        return Response(status=204)
    return Response(render("comparison", **comparison_values(database, sides)), mimetype="text/html")


def _markdown(database: Database, sides: Sides) -> Response:
    report = replace(build_report(sides.compared(database)), title=sides.title)
    return Response(render_markdown(report), mimetype="text/markdown")


def _csv(database: Database, sides: Sides) -> Response:
    return Response(render_csv(sides.compared(database)), mimetype="text/csv")


_PARTS = {"row": _row, "live": _live, "markdown": _markdown, "csv": _csv}
