"""The first page: is anything wrong, and since when?"""

from dataclasses import dataclass
from datetime import UTC, datetime

from fusewatch.app.dashboard.charts import AS_AMOUNT, AS_CHANGE, Axis, trend
from fusewatch.app.dashboard.markup.rendering import DiffBars
from fusewatch.app.dashboard.pages.heat_map import Window, change_in_words, read_window, strips
from fusewatch.app.dashboard.pages.latest import Latest, read_latest, summary_of
from fusewatch.app.dashboard.site import Page, Query, Site
from fusewatch.app.tables.alerts import commit_range, sentence
from fusewatch.app.tables.report import build_report, severity
from fusewatch.app.tables.text import FROM_NOTHING_PCT
from fusewatch.db.document.metrics import METRICS, RATE, Metric, is_custom, metric_named
from fusewatch.db.document.run import HISTORY_KINDS
from fusewatch.db.errors import InputError
from fusewatch.runner.history.frame import points_of
from fusewatch.runner.history.groups import groups_of, worst_first
from fusewatch.runner.history.tracks import power

GROUPS_SHOWN = 5
CASES_SHOWN = 40
ROWS_SHOWN = 20
# Nights read before those that are shown, so that the first has an earlier one on its kind of machine.
LOOKBACK = 4
# Stands for the nights that name no zoo, as imported ones do not.
NO_ZOO = "(no zoo)"

# The first of each is the default.
_OPTIONS = {
    "metric": tuple(METRICS),
    "nights": ("30", "15", "60"),
    "against": ("night", "start"),
    "cases": ("worst", "all"),
}


@dataclass(frozen=True)
class Overview:
    zoo: str
    zoos: list[str]
    variants: list[str]
    latest: Latest
    window: Window


def read_overview(
    site: Site,
    zoo: str | None,
    variant: str | None,
    until: str | None,
    nights: int,
    metric: Metric | None = None,
) -> Overview | None:
    """None without history. By default the latest night's zoo, `fused`, and the rate if anything has one."""
    with site.history() as history:
        reader = history.reader
        zoos = {name or NO_ZOO: name for name in reader.zoos()}
        if not zoos:
            return None
        end = reader.find(until) if until else None
        zoo = zoo or ((end.document.zoo or NO_ZOO) if end else next(iter(zoos)))
        if zoo not in zoos:
            raise InputError(f"No night has measured the zoo {zoo!r}.")
        read = reader.up_to(HISTORY_KINDS, zoos[zoo], end, nights + LOOKBACK)
        if end and end not in read:
            raise InputError(f"The run {end.document.run!r} is no night of the zoo {zoo!r}.")
        named = zoos[zoo]
        latest = site.kept(("latest", zoo), lambda: read_latest(history, named))
        variants = sorted(latest.variants | {new for _, new in reader.variants([end] if end else [])})
        variant = variant or ("fused" if "fused" in variants else next(iter(variants), "fused"))
        metric = metric or latest.metrics[0]
        if site.is_static:
            # The page of each metric follows, so one frame holds them all.
            metrics = {*METRICS.values(), *latest.metrics}
            frame = site.kept((*read, variant), lambda: history.frame(read, [variant], metrics=metrics))
        else:
            frame = history.frame(read, [variant], metrics={RATE, metric})
        return Overview(
            zoo=zoo,
            zoos=sorted(zoos),
            variants=sorted({*variants, variant}),
            latest=latest,
            window=read_window(history, read, points_of(frame, metric), nights, variant, metric),
        )


def page(site: Site, query: Query) -> Page:
    options = {name: query.get(name, allowed[0]) for name, allowed in _OPTIONS.items()}
    for name, allowed in _OPTIONS.items():
        if options[name] not in allowed and not (name == "metric" and is_custom(options[name])):
            raise InputError(f"`{name}` must be one of {', '.join(sorted(allowed))}.")
    until, nights = query.get("until"), int(options["nights"])
    metric = metric_named(query["metric"]) if "metric" in query else None
    asked = query.get("zoo"), query.get("variant"), until, nights, metric
    overview = site.kept(("overview", *asked), lambda: read_overview(site, *asked))
    if overview is None:
        return _without_history(site)
    with site.database.reading_alert_groups() as reader:
        alerts = reader.newest_open(GROUPS_SHOWN)
    window, latest = overview.window, overview.latest

    def view(**changed: str | None) -> str:
        keys = {"zoo": overview.zoo, "variant": window.variant, "until": until, **options, **changed}
        return site.address(
            "/", **{name: value for name, value in keys.items() if value not in _OPTIONS.get(name, ())[:1]}
        )

    values = [None if mean is None else power(mean) for mean in window.means]
    words = change_in_words(window)
    has_trend = bool(words) and _has_scale(window, values)
    shown = len(window.lines) if options["cases"] == "all" else CASES_SHOWN
    # Every length of window at every date would triple what `publish` writes.
    may_step = not site.is_static or options["nights"] == _OPTIONS["nights"][0]
    earlier, later = (
        each.document.run if each and may_step else None for each in (window.earlier, window.later)
    )
    return site.page(
        "overview",
        "Overview",
        site.kept(("trend", *asked), lambda: trend(site, window.nights, values, _axis(window)))
        if has_trend
        else None,
        overview=overview,
        alerts=alerts,
        summary=summary_of(latest, alerts, datetime.now(UTC)),
        groups=[
            (group, sentence(worst_first(group.alerts)[0]), commit_range(group))
            for group in groups_of(alerts.newest)
        ],
        options=options,
        view=view,
        lengths={
            each: view(nights=each, until=None if site.is_static else until)
            for each in sorted(_OPTIONS["nights"])
        },
        earlier=earlier and view(until=earlier),
        # A link to the latest window goes on showing the latest.
        later=later and view(until=None if later == latest.night.document.run else later),
        words=words,
        has_trend=has_trend,
        strips=strips(window, shown, options["against"] == "start"),
    )


def _axis(window: Window) -> Axis:
    return AS_CHANGE if window.averaged[0].is_ratio else AS_AMOUNT


def _has_scale(window: Window, values: list[float | None]) -> bool:
    """A ratio to nothing is as large as the metric's floor is small, which no axis can show."""
    known = list(filter(None, values))
    return _axis(window) is AS_AMOUNT or 100 * max(known) < FROM_NOTHING_PCT * min(known)


def _without_history(site: Site) -> Page:
    if site.database.run_count() == 0:
        return site.page("empty", "Overview")
    run = site.database.run()
    report = build_report(run)
    tables = []
    for table in report.tables:
        rows = sorted(
            table.rows, key=lambda row: (severity(row.comparison), -abs(row.comparison.diff_pct or 0))
        )
        tables.append(
            (table, rows[:ROWS_SHOWN], DiffBars(row.comparison.diff_pct for row in rows[:ROWS_SHOWN]))
        )
    return site.page("first_run", "Overview", run=run.run, report=report, tables=tables)
