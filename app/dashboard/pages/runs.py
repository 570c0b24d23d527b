"""The list of runs, newest first."""

from dash import Dash, Input, Output, State, dcc, html
from dash.development.base_component import Component

from fusewatch.app.dashboard.addresses import Query, address, compare_address, run_address
from fusewatch.app.dashboard.elements import (
    Node,
    Tree,
    choices,
    link,
    muted,
    no_runs_yet,
    node,
    page_of,
    pager,
    status,
)
from fusewatch.app.server.errors import for_visitors
from fusewatch.app.tables import text
from fusewatch.app.tables.marks import VERDICT, Status
from fusewatch.db import Database
from fusewatch.db.document import Run, run_verdict
from fusewatch.db.errors import InputError, JobError
from fusewatch.db.queries.runs import RunFilter, RunLine

RUNS_PER_PAGE = 50
POLL_MS = 2000
CPUS_NAMED = 2
# By the value of `kind` in the address.
_FILTERS: dict[str | None, tuple[str, RunFilter]] = {
    None: ("All", RunFilter()),
    "nightly": ("Nightlies", RunFilter(["nightly", "yardstick", "confirm"])),
    "pr": ("Pull requests", RunFilter(["pr"])),
    "import": ("Imports", RunFilter(["import", "table"])),
    "other": ("Other", RunFilter(["run", "compare", "explain", "bisect"])),
    "unfinished": ("Unfinished", RunFilter(unfinished=True)),
}
_KINDS = {"yardstick": "move of the yardstick", "confirm": "confirmation", "table": "imported table"}
_COLUMNS = ("Run", "Verdict", "Started", "Rows", "Commit", "Compare")
_RUNNING = Status("⏳", "running", "plain")


def page(database: Database, query: Query) -> list[Component]:
    if database.run_count() == 0:
        return [html.H1("Runs"), Tree(*no_runs_yet())]
    query = {name: query[name] for name in ("kind", "page", "chosen") if name in query}
    nodes, is_live = _listing(database, query)
    listing = Tree(*nodes)
    if not is_live:
        return [html.H1("Runs"), listing]
    return [
        html.H1("Runs"),
        html.Div(listing, id="runs-list"),
        dcc.Store(id="runs-query", data=query),
        dcc.Interval(id="runs-poll", interval=POLL_MS),
    ]


def register(app: Dash, database: Database) -> None:
    @app.callback(
        Output("runs-list", "children"),
        Output("runs-poll", "disabled"),
        Input("runs-poll", "n_intervals"),
        State("runs-query", "data"),
        prevent_initial_call=True,
    )
    def fill_in(_: int, query: Query) -> tuple[Component, bool]:
        try:
            nodes, is_live = _listing(database, query)
        except JobError as error:
            return html.P(for_visitors(error), className="caution"), False
        return Tree(*nodes), not is_live


def _listing(database: Database, query: Query) -> tuple[list[Node | None], bool]:
    """Also says whether a run in it is in progress."""
    kind, chosen = query.get("kind"), query.get("chosen")
    if kind not in _FILTERS:
        raise InputError(f"The kind of run is one of {', '.join(filter(None, _FILTERS))}, not {kind!r}.")
    label, wanted = _FILTERS[kind]
    with database.reading_run_lines() as reader:
        total = reader.count(wanted)
        shown = page_of(query, total, RUNS_PER_PAGE)
        lines = reader.newest(wanted, shown.size, shown.offset)
        chosen_at = reader.time_of(chosen) if chosen else None

    def choice(line: RunLine) -> Node:
        run = line.run.run
        if chosen is None or chosen_at is None:
            word, href = "Choose", address("/runs", **query, chosen=run)
        elif run == chosen:
            word, href = "✓ Chosen", address("/runs", **{**query, "chosen": None})
        else:
            word, href = (
                "Compare",
                compare_address(*((run, chosen) if line.at < chosen_at else (chosen, run))),
            )
        return link(word, href, id=f"choose-{run}", aria_label=f"{word} {text.inert(run)}")

    filters = {name: address("/runs", kind=key, chosen=chosen) for key, (name, _) in _FILTERS.items()}
    head = node("thead", node("tr", *(node("th", name, scope="col") for name in _COLUMNS)))
    body = node("tbody", *(_line(line, choice(line), line.run.run == chosen) for line in lines))
    return [
        muted(f"{text.count(total, 'run')}, newest first. ", *_how_to_compare(chosen, query))
        if lines
        else muted("No run is of this kind."),
        choices("Kind", filters, label),
        node("table", head, body, className="runs") if lines else None,
        pager(shown, "/runs", query),
    ], any(line.run.state == "running" for line in lines)


def _how_to_compare(chosen: str | None, query: Query) -> list[Node | str]:
    if chosen is None:
        return ["Choose two to compare them."]
    cancel = link("cancel", address("/runs", **{**query, "chosen": None}))
    return ["Choose one to compare with ", node("strong", text.inert(chosen)), ", or ", cancel, "."]


def _line(line: RunLine, choice: Node, is_chosen: bool) -> Node:
    run = line.run
    verdict = _RUNNING if run.state == "running" else VERDICT[run_verdict(line.verdicts, run.complete)]
    commit = [node("code", text.short_commit(run.commit))] if run.commit else []
    title = text.clipped(text.one_line(run.commit_title or ""), 120)
    return node(
        "tr",
        node(
            "td",
            link(text.inert(run.run), run_address(run.run)),
            muted(_what(run) + ", excluded from history" * line.is_excluded),
        ),
        node("td", status(verdict)),
        node("td", text.moment(line.at), muted(_machines(line))),
        node("td", _rows(line), _shortfall(run)),
        node("td", *commit, *([muted(title)] if title else [])),
        node("td", choice),
        key=run.run,
        className="chosen" if is_chosen else "",
    )


def _rows(line: RunLine) -> str:
    rows, planned = line.verdicts.total(), sum(shard.planned_rows for shard in line.run.shards)
    parts = [f"{rows:,} of {text.count(planned, 'row')}" if planned > rows else text.count(rows, "row")]
    flagged = ((line.verdicts["regressed"], "regressed"), (line.verdicts["check"], "to check"))
    return ", ".join(parts + [f"{count:,} {words}" for count, words in flagged if count])


def _shortfall(run: Run) -> Node | None:
    if run.complete:
        return None
    parts = ["interrupted"] if run.state == "interrupted" else []
    missing = run.shard_count - sum(1 <= shard.index <= run.shard_count for shard in run.shards)
    if missing and run.shard_count > 1:
        parts.append(f"{missing:,} of {run.shard_count:,} shards missing")
    if not parts and run.state == "running":
        return None
    return node("p", ", ".join(parts) or "incomplete", className="status doubt")


def _what(run: Run) -> str:
    kind = _KINDS.get(run.kind, run.kind)
    if run.kind == "pr" or run.pull_request:
        number = run.pull_request and run.pull_request.number
        kind = f"pull request {number}" if number else "pull request"
    return text.one_line(f"{kind}, zoo {run.zoo}" if run.zoo else kind)


def _machines(line: RunLine) -> str:
    run, cpus = line.run, line.cpus
    named = " and ".join(cpus) if len(cpus) <= CPUS_NAMED else f"{len(cpus):,} kinds of CPU"
    threads = text.count(run.threads, "thread") if run.threads else None
    return text.one_line(", ".join(filter(None, (named or run.machine.cpu, threads))))
