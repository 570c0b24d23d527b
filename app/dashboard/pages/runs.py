"""The list of runs, newest first."""

from dataclasses import replace
from typing import NamedTuple

from fusewatch.app.dashboard.markup.rendering import Paging, paging
from fusewatch.app.dashboard.site import Page, Query, Site
from fusewatch.app.tables import text
from fusewatch.app.tables.marks import VERDICT, Status
from fusewatch.db.document import Run, run_verdict
from fusewatch.db.errors import InputError
from fusewatch.db.queries.runs import RunFilter, RunLine

RUNS_PER_PAGE = 50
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
_IMPORTED = Status("📥", "imported", "plain")
_RUNNING = Status("⏳", "running", "plain")


class Entry(NamedTuple):
    line: RunLine
    kind: str
    verdict: Status
    machines: str
    rows: str
    shortfall: str


def page(site: Site, query: Query) -> Page:
    kind = query.get("kind")
    if kind not in _FILTERS:
        raise InputError(f"The kind of run is one of {', '.join(filter(None, _FILTERS))}, not {kind!r}.")

    def read() -> tuple[int, Paging, list[RunLine]]:
        with site.database.reading_run_lines() as reader:
            total = reader.count(_FILTERS[kind][1])
            shown = paging(query, total, RUNS_PER_PAGE)
            return total, shown, reader.newest(_FILTERS[kind][1], shown.size, shown.offset)

    if site.database.run_count() == 0:
        return site.page("empty", "Runs")
    total, shown, lines = site.kept(("runs", kind, query.get("page")), read)
    drawn = site.page(
        "runs",
        "Runs",
        total=total,
        kind=kind,
        kinds={key: label for key, (label, _) in _FILTERS.items()},
        entries=[_entry(line) for line in lines],
        shown=shown,
    )
    return replace(drawn, is_live=any(line.run.state == "running" for line in lines))


def _entry(line: RunLine) -> Entry:
    run = line.run
    return Entry(
        line=line,
        kind=_KINDS.get(run.kind, run.kind),
        verdict=_verdict(line),
        machines=_machines(line),
        rows=_rows(line),
        shortfall=_shortfall(run),
    )


def _verdict(line: RunLine) -> Status:
    # An imported run is judged only when it is shown, against the points before it.
    if line.run.kind == "import":
        return _IMPORTED
    return _RUNNING if line.run.state == "running" else VERDICT[run_verdict(line.verdicts, line.run.complete)]


def _rows(line: RunLine) -> str:
    rows, planned = line.verdicts.total(), sum(shard.planned_rows for shard in line.run.shards)
    parts = [f"{rows:,} of {text.count(planned, 'row')}" if planned > rows else text.count(rows, "row")]
    flagged = ((line.verdicts["regressed"], "regressed"), (line.verdicts["check"], "to check"))
    return ", ".join(parts + [f"{count:,} {words}" for count, words in flagged if count])


def _shortfall(run: Run) -> str:
    if run.complete:
        return ""
    parts = ["interrupted"] if run.state == "interrupted" else []
    missing = run.shard_count - sum(1 <= shard.index <= run.shard_count for shard in run.shards)
    if missing and run.shard_count > 1:
        parts.append(f"{missing:,} of {run.shard_count:,} shards missing")
    return ", ".join(parts) or ("" if run.state == "running" else "incomplete")


def _machines(line: RunLine) -> str:
    run, cpus = line.run, line.cpus
    named = " and ".join(cpus) if len(cpus) <= CPUS_NAMED else f"{len(cpus):,} kinds of CPU"
    threads = text.count(run.threads, "thread") if run.threads else None
    return text.one_line(", ".join(filter(None, (named or run.machine.cpu, threads))))
