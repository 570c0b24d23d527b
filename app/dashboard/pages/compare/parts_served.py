"""What the page fetches once it is shown: an open row, a running run's new rows, Markdown and CSV."""

from dataclasses import replace

from dash import Dash
from flask import Response, request

from fusewatch.app.api.errors import for_visitors
from fusewatch.app.dashboard.addresses import case_address
from fusewatch.app.dashboard.markup.comparison import ComparisonView
from fusewatch.app.dashboard.markup.detail import render_detail
from fusewatch.app.dashboard.markup.rendering import render
from fusewatch.app.dashboard.pages.compare.drawing import comparison_values
from fusewatch.app.dashboard.pages.compare.sides import Sides, sides_at
from fusewatch.app.tables.markdown import render_markdown
from fusewatch.app.tables.report import build_report
from fusewatch.app.tables.spreadsheet import render_csv
from fusewatch.app.tables.text import one_line
from fusewatch.db import Database
from fusewatch.db.errors import InputError, JobError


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
