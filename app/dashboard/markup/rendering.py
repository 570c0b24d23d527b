"""The templates, and what several of them show: links to the forge, bars for diffs, and pages of a list."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fusewatch.app.tables import text
from fusewatch.db.document import Comparison, Run
from fusewatch.db.errors import InputError
from fusewatch.db.queries.history import DatedRun, HistoryReader, Series
from fusewatch.db.writes.alerts import LINK

ASSETS = Path(__file__).parent.with_name("assets")
# The scale reaches at least this far, so that a table of small diffs has short bars.
LEAST_REACH = math.log(1.25)
COMMITS_LISTED = 50


def render(template: str, /, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)


def bundles(*scripts: str) -> dict[str, bytes]:
    """Joins all style sheets, and the scripts of every page with these, since each request delays a page."""
    names = ("compare", "dashboard", "overview", *scripts)
    sources = {"js": [ASSETS / f"{name}.js" for name in names], "css": sorted(ASSETS.glob("*.css"))}
    joined = {f"fusewatch.{suffix}": b"\n".join(map(Path.read_bytes, own)) for suffix, own in sources.items()}
    # The style sheet looks for it beside itself.
    return joined | {"icon.svg": (ASSETS / "icon.svg").read_bytes()}


def case_name(of: Comparison | Series) -> str:
    return text.inert(of.case) + ("" if of.batch in (None, 1) else f" (batch {of.batch})")


def day(run: DatedRun) -> str:
    return f"{run.at.day} {run.at:%b}"


def run_name(run: DatedRun) -> str:
    commit = run.document.commit
    return f"{day(run)} {run.at.year}" + (f", {text.short_commit(commit)}" if commit else "")


def web_address(url: str | None) -> str | None:
    """Refuses what an upload could make run as a script."""
    return url if url and LINK.fullmatch(url) else None


def forge_address(run: Run, *commits: str | None) -> str | None:
    """The page of one commit, or of the range between two, on the forge that has the run's commit."""
    repository = (web_address(run.commit_url) or "").rpartition("/commit/")[0]
    names = [each for each in commits if each and re.fullmatch(r"[0-9a-f]{7,64}", each)]
    if not repository or len(names) < len(commits):
        return None
    return f"{repository}/{'commit' if len(names) == 1 else 'compare'}/{'...'.join(names)}"


def pull_request_address(run: Run) -> str | None:
    return web_address(run.pull_request.url) if run.pull_request else None


class Range(NamedTuple):
    """The commits after one run up to a later one, newest first, as far as the nights have recorded them."""

    later: Run
    address: str | None
    titles: dict[str, str]
    is_cut: bool


def titles_of(night: Run) -> dict[str, str]:
    """Maps each commit that the night was the first to measure to its title, newest first."""
    own = {night.commit: night.commit_title or ""} if night.commit else {}
    return {each.commit: each.title for each in night.commits} or own


def lacks_titles(night: Run) -> bool:
    return night.commit_count is None or night.commit_count > len(night.commits)


def read_range(reader: HistoryReader, earlier: DatedRun, later: DatedRun) -> Range | None:
    start, end = earlier.document.commit, later.document.commit
    if not (start and end) or start == end or earlier.at >= later.at:
        return None
    nights = reader.spanned(earlier, later, COMMITS_LISTED)
    titles, is_cut = {}, len(nights) == COMMITS_LISTED
    for night in (each.document for each in nights):
        listed = titles_of(night)
        # A night that found no new commit, or ran beside another, lists some from before the range.
        for commit, title in listed.items():
            if commit == start:
                break
            titles[commit] = title
        else:
            is_cut |= lacks_titles(night)
    shown = dict(list(titles.items())[:COMMITS_LISTED])
    address = forge_address(later.document, start, end)
    return Range(later.document, address, shown, is_cut or len(shown) < len(titles))


class DiffBars:
    """Places bars on one logarithmic scale, so that half and twice the rate are equally long."""

    def __init__(self, diffs_pct: Iterable[float | None]) -> None:
        logs = [_log(diff) for diff in diffs_pct if diff is not None]
        self._low = min([0, *logs])
        self._span = max([LEAST_REACH, *logs]) - self._low

    def style(self, diff_pct: float) -> str:
        log = _log(diff_pct)
        lengths = {"zero": -self._low, "start": min(log, 0) - self._low, "length": abs(log)}
        return ";".join(f"--{name}:{100 * length / self._span:.1f}%" for name, length in lengths.items())


def _log(diff_pct: float) -> float:
    return math.log1p(max(diff_pct, -99.9) / 100)


@dataclass(frozen=True)
class Paging:
    number: int
    count: int
    size: int

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size


def paging(query: Mapping[str, str], total: int, size: int) -> Paging:
    """Past the end is the last page, since a list can shrink under an address."""
    asked, count = query.get("page", "1"), max(1, math.ceil(total / size))
    if not re.fullmatch(r"[1-9][0-9]{0,8}", asked):
        raise InputError(f"The list has {text.count(count, 'page')}, and this is not one of them.")
    return Paging(min(int(asked), count), count, size)


_TEMPLATES = Environment(
    loader=FileSystemLoader(ASSETS.with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(text=text, zip=zip)
for _function in (case_name, day, run_name, web_address, forge_address, pull_request_address):
    _TEMPLATES.globals[_function.__name__] = _function
