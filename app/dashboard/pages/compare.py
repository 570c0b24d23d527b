"""One run, or any two runs, commits or variants, and the parts that the page fetches once it is shown."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from fusewatch.app.dashboard.markup.comparison import ComparisonView, Line
from fusewatch.app.dashboard.markup.detail import render_detail
from fusewatch.app.dashboard.markup.rendering import read_range
from fusewatch.app.dashboard.site import Page, Query, Site
from fusewatch.app.tables import text
from fusewatch.app.tables.formats import render_csv, render_markdown
from fusewatch.app.tables.report import build_report
from fusewatch.db.document import Run
from fusewatch.db.errors import InputError
from fusewatch.runner.history.commands import next_commands
from fusewatch.runner.history.compare import compare_runs, sides_note
from fusewatch.runner.history.imported import as_shown
from fusewatch.runner.history.stored import variants_of

# What a comparison's page fetches once it is shown, with the media type of each.
PARTS = {"row": "text/html", "markdown": "text/markdown", "csv": "text/csv"}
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
    def pinned(self) -> dict[str, str]:
        """The keys of Compare's address that show these sides for good."""
        return {"old": (self.old or self.new).run, "new": self.new.run}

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

    def compared(self, site: Site) -> tuple[Run, ComparisonView]:
        def compare() -> tuple[Run, ComparisonView]:
            if self.old:
                run = compare_runs(
                    site.database, self.new, self.old, any_machine=True, variants=self.variants
                )
            else:
                run = as_shown(site.database, self.new)
            return run, ComparisonView(replace(build_report(run), title=self.title))

        return site.kept(("compared", *self.query.items()), compare)


def sides_at(site: Site, query: Query) -> Sides:
    """The new side defaults to the latest run, and the old to the run like it that came before."""
    if "run" in query:
        return Sides(site.run(query["run"]))
    old_variant, new_variant = query.get("old_variant"), query.get("new_variant")
    variant = old_variant or new_variant
    variants = (old_variant or variant, new_variant or variant) if variant else None
    new = site.run(query.get("new") or _latest(site))
    if query.get("old"):
        old = site.run(query["old"])
    elif variants and variants[0] != variants[1]:
        old = new
    else:
        before = site.database.run_before(new)
        old = site.run(before.run) if before else new
    if old.run == new.run and (variants is None or variants[0] == variants[1]):
        # The pickers keep the variant, since it is half of a choice of two.
        return Sides(new, None, variants)
    return Sides(new, old, variants)


def _latest(site: Site) -> str:
    latest = site.database.latest_of_kind("nightly", 1) or site.database.run_choices(1)
    if not latest:
        raise InputError("There is no run to compare yet.")
    return latest[0].run


class Picker(NamedTuple):
    name: str
    variant: str | None = None
    variants: list[str] = []
    run: Run | None = None


def page(site: Site, query: Query) -> Page:
    has_pickers = "run" not in query
    offered = site.database.run_choices(RUNS_OFFERED) if has_pickers and not site.is_static else []
    if has_pickers and not offered and not query:
        return site.page("empty", "Compare")
    choices = {run.run: f"{run.kind}, {about(run)}" for run in offered}
    try:
        sides = sides_at(site, query)
        _, view = sides.compared(site)
    except InputError as error:
        if not has_pickers:
            raise
        # The pickers stay, so that a slip in one of them can be mended.
        typed = [Picker(query.get(side, "")) for side in ("old", "new")]
        return site.page(
            "compare", "Not found", pickers=typed, choices=choices, problem=text.one_line(str(error))
        )
    old, new, variants = sides.old or sides.new, sides.new, sides.variants or (None, None)
    with site.history() as history:
        reader = history.reader
        commits = read_range(reader, *sorted(map(reader.find, (old.run, new.run)), key=lambda run: run.at))
    before = None if sides.old else site.database.run_before(new)
    drawn = site.page(
        "compare",
        sides.title,
        pickers=[
            Picker(run.run, variant, variants_of(run), run)
            for run, variant in zip((old, new), variants, strict=True)
            if has_pickers
        ],
        choices=choices,
        problem=None,
        sides=sides,
        view=view,
        # The pickers say so already.
        unsaid=text.one_line(sides_note(new, old)),
        commits=commits,
        before=before if before and site.can_compare(before) and site.can_compare(new) else None,
        parts=site.parts_addresses(PARTS, sides.query),
    )
    is_live = "running" in (old.state, new.state)
    return replace(drawn, pinned=sides.pinned if has_pickers else {}, is_live=is_live)


def about(run: Run) -> str:
    parts = [
        text.moment(run.started_at) if run.started_at else None,
        run.commit and text.short_commit(run.commit),
        run.commit_title or run.zoo,
    ]
    return text.clipped(text.one_line(", ".join(filter(None, parts))), 140)


def read_part(site: Site, sides: Sides, part: str, key: str | None = None) -> str:
    """Returns the whole comparison as Markdown or CSV, or the details of the row that has the key."""
    run, view = sides.compared(site)
    if part != "row":
        return render_csv(run) if part == "csv" else render_markdown(view.report)
    for line in view.lines:
        if line.key == key:
            return detail(site, sides, line)
    raise InputError("The comparison has no such row.")


def detail(site: Site, sides: Sides, line: Line) -> str:
    row = line.row.comparison
    link = site.case_address(row.case, row.batch, variant=row.new.variant, at=sides.new.run)
    return render_detail(line, next_commands(row, sides.new, sides.old), link)
