"""A run as one page that needs no server and makes no request."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from markupsafe import Markup

from fusewatch.app.dashboard.markup.comparison import ComparisonView
from fusewatch.app.dashboard.markup.detail import render_detail
from fusewatch.app.dashboard.markup.rendering import ASSETS, render
from fusewatch.app.tables.formats import render_csv, render_markdown
from fusewatch.app.tables.report import build_report
from fusewatch.db.document import Run
from fusewatch.db.errors import InputError
from fusewatch.runner.history.commands import next_commands

_START = """fusewatchTable(document.querySelector(".comparison"))
  ?.then(() => document.querySelector(".open")?.scrollIntoView({ block: "nearest" }));"""


def write_standalone(run: Run, path: Path) -> None:
    page = render_standalone(run)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8", newline="\n")
    except OSError as error:
        raise InputError(f"--html: cannot write {path}: {error.strerror}.") from error


def render_standalone(run: Run) -> str:
    report = build_report(run)
    script = _asset("compare.js") + _START
    exports = {"markdown": render_markdown(report), "csv": render_csv(run)}
    return render(
        "standalone",
        view=ComparisonView(report),
        detail=lambda line: render_detail(line, next_commands(line.row.comparison, run)),
        parts={name: _embedded(content, f"text/{name}") for name, content in exports.items()},
        style=Markup("".join(_asset(f"{name}.css") for name in ("dashboard", "compare", "regions"))),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")


def _embedded(content: str, media_type: str) -> str:
    return f"data:{media_type};charset=utf-8;base64,{b64encode(content.encode()).decode()}"
