"""A run as one page that needs no server and makes no request."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from markupsafe import Markup

from fusewatch.app.dashboard.markup.comparison import ComparisonView, render
from fusewatch.app.dashboard.markup.detail import render_detail
from fusewatch.app.tables.formats import render_csv, render_markdown
from fusewatch.app.tables.report import build_report
from fusewatch.db.document import Run
from fusewatch.db.errors import InputError

_ASSETS = Path(__file__).parent.with_name("assets")


def write_standalone(run: Run, path: Path) -> None:
    page = render_standalone(run)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8", newline="\n")
    except OSError as error:
        raise InputError(f"--html: cannot write {path}: {error.strerror}.") from error


def render_standalone(run: Run) -> str:
    report = build_report(run)
    script = _asset("compare.js") + 'fusewatchTable(document.querySelector(".comparison"));'
    return render(
        "standalone",
        view=ComparisonView(report),
        detail=render_detail,
        markdown_link=_embedded(render_markdown(report), "text/markdown"),
        csv_link=_embedded(render_csv(run), "text/csv"),
        style=Markup(_asset("dashboard.css") + _asset("compare.css")),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _embedded(content: str, media_type: str) -> str:
    return f"data:{media_type};charset=utf-8;base64,{b64encode(content.encode()).decode()}"
