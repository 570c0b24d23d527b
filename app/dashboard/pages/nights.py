"""Any two nights side by side, on a site with no server. assets/nights.js fills the table in."""

from fusewatch.app.dashboard.markup.comparison import FILTERS, LINEAR_PCT, Scale
from fusewatch.app.dashboard.markup.rendering import titles_of
from fusewatch.app.dashboard.pages.compare import about
from fusewatch.app.dashboard.site import Page, Site
from fusewatch.app.tables import marks, text
from fusewatch.db.document import Run
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.run import HISTORY_KINDS
from fusewatch.runner.history.summaries import night_summary, rules

RULES_FILE, COMMITS_FILE = "rules.data", "commits.data"
# The scale is the same for all pairs, from half the rate to twice.
_SCALE = Scale([], (-50, 100))


def read_nights(site: Site) -> list[Run]:
    """Lists the nights that can be chosen, newest first and without their rows."""
    with site.database.reading_history() as reader:
        found = [night for kind in HISTORY_KINDS for night in reader.between(kind)]
    found.sort(key=lambda night: (night.at, night.id), reverse=True)
    return [night.document for night in found if night.document.state != "running"]


def page(site: Site, nights: list[Run]) -> Page:
    return site.page(
        "nights",
        "Compare",
        nights=[
            (run, about(run), fingerprint(run.zoo, run.filter, run.machine.kind, run.threads))
            for run in nights
        ],
        rules=RULES_FILE,
        commits=COMMITS_FILE,
        scale=_SCALE,
        stretch=[LINEAR_PCT, _SCALE.left, _SCALE.right],
        filters=dict.fromkeys(FILTERS, 0),
    )


def shared_files(site: Site, nights: list[Run]) -> dict[str, object]:
    """Returns, by file name, what the page needs of all nights together."""
    counts = site.database.row_counts()
    statuses = {
        "speed": marks.SPEED,
        "accuracy": marks.ACCURACY,
        "doubt": marks.DOUBT,
        "verdict": marks.VERDICT,
    }
    others = {
        "ungated": marks.UNGATED,
        "absent": marks.NOT_MEASURED,
        "undownloaded": marks.NOT_DOWNLOADED,
        "named": marks.COSTS_NAMED,
    }
    commits = {
        run.run: {
            "zoo": run.zoo,
            "commit": run.commit,
            "titles": [(commit, text.one_line(title)) for commit, title in titles_of(run).items()],
        }
        for run in nights
    }
    return {
        RULES_FILE: rules([counts.get(run.run, 0) for run in nights]) | {"marks": statuses | others},
        COMMITS_FILE: commits,
    }


def summary(site: Site, run: Run, tests: dict[str, str]) -> dict[str, object]:
    """`tests` holds the name that the night's own table gives each row, by the row's key."""
    with site.history() as history:
        found = night_summary(history, run)
    return found | {"tests": tests, "commit": run.commit and text.short_commit(run.commit)}
