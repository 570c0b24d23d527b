"""One case over time: how each metric stands, its alerts and steps, and choosing two runs to compare."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from fusewatch.app.dashboard.charts import DASHES, variant_styles
from fusewatch.app.dashboard.pages.case_chart import case_chart, machine_dashes
from fusewatch.app.dashboard.pages.heat_map import bound_of
from fusewatch.app.dashboard.site import Page, Query, Site
from fusewatch.app.tables import text
from fusewatch.app.tables.alerts import sentence
from fusewatch.app.tables.marks import ACCURACY, Tone
from fusewatch.db.document.alert import Alert
from fusewatch.db.document.metrics import METRICS, RATE, Metric, is_custom, metric_named
from fusewatch.db.errors import InputError
from fusewatch.db.queries.history import SIDES, DatedRun, Series, Span, metrics_in
from fusewatch.runner.history.frame import NO_TRACK, History, Point, points_of
from fusewatch.runner.history.installed import with_installed_steps
from fusewatch.runner.history.steps import Change, find_changes
from fusewatch.runner.history.tracks import lines_of, percent, tracks_of

MAX_EVENTS = 12
NIGHTS_LISTED = 10

WINDOWS = (30, 120, 365, 1000)
DEFAULT_NIGHTS = 120
# A static page holds them all, and the browser zooms in on a window.
ALL_NIGHTS = 100_000
# Fitting is the costly part of a long window. Older steps still show as alerts.
NIGHTS_FITTED = 365


class Step(NamedTuple):
    last_good: Point
    first_bad: Point
    change: Change


class Standing(NamedTuple):
    """One variant's latest value of a metric, and how far it has come."""

    value: str
    change: str
    tone: Tone


@dataclass(frozen=True)
class CaseView:
    name: str
    batch: int | None
    batches: list[int | None]
    series: list[Series]
    # In order of time.
    runs: list[DatedRun]
    frame: pd.DataFrame
    # For each metric and each of its tracks that has a yardstick, what turns the track's values into
    # ratios to the variant's latest one.
    scales: dict[Metric, dict[int, float]]
    standings: dict[Metric, dict[str, Standing]]
    steps: list[Step]
    # Runs within the window that are excluded from history.
    excluded: int
    has_earlier: bool
    has_later: bool

    @cached_property
    def points(self) -> list[Point]:
        return points_of(self.frame)

    @cached_property
    def variants(self) -> list[str]:
        return sorted({point.series.variant for point in self.points})


def read_case(site: Site, name: str, batch: int | None, nights: int, around: str | None) -> CaseView:
    """The latest `nights`, unless that leaves the run `around` in the earlier half: it is then central."""
    with site.history() as history:
        reader, name = history.reader, history.reader.repairs.name_of(name)
        if not (named := history.cases.get(name)):
            raise InputError(f"No case is named {name!r}.")
        batches = sorted({each.batch for each in named}, key=lambda size: (size is None, size))
        if batch is not None and batch not in batches:
            raise InputError(f"{name} has no results at batch {batch}.")
        batch = batches[0] if batch is None else batch
        # A model that could not be read has a series of its own with no batch size, and so may an import.
        series = [each for each in named if each.batch in (batch, None)]
        middle = reader.find(around).at if around else None
        frame = _read_points(history, series, nights, middle)
        found = list(dict.fromkeys(frame["run"]))
        end = len(found) - max(0, (sum(run.at >= middle for run in found) if middle else 0) - nights // 2)
        runs = found[max(0, end - nights) : end]
        frame = frame[frame["run"].isin(runs)]
        measured = [each for each in metrics_in(frame) if frame[f"{each.name}_new"].notna().any()]
        if not any(is_custom(each.name) for each in measured):
            measured = [*dict.fromkeys([RATE, *measured])]
        scales = {metric: _scales(history, frame, metric) for metric in measured}
        standings = {
            metric: _standings(with_installed_steps(history, points_of(frame, metric), metric), metric)
            for metric in (measured if runs else ())
        }
        steps = [
            Step(points[each.last_good], points[each.first_bad], each)
            for track in tracks_of(history, points_of(frame))
            if (points := track.points[-NIGHTS_FITTED:])
            for each in find_changes(track.values[-NIGHTS_FITTED:], track.threshold_pct)
        ]
        excluded = [reader.find(run) for run in reader.repairs.excluded]
    return CaseView(
        name=name,
        batch=batch,
        batches=[size for size in batches if size is not None or len(batches) == 1],
        series=series,
        runs=runs,
        frame=frame,
        scales=scales,
        standings=standings,
        steps=steps,
        excluded=sum(runs[0].at <= run.at <= runs[-1].at for run in excluded) if runs else 0,
        has_earlier=end > nights,
        has_later=end < len(found),
    )


def _scales(history: History, frame: pd.DataFrame, metric: Metric) -> dict[int, float]:
    if is_custom(metric.name) and (frame[f"{metric.name}_old"] == 0).any():
        return {}
    ends = points_of(frame.drop_duplicates(f"{metric.name}_track", keep="last"), metric)
    lasts = [(last, last.yardstick) for last in ends if last.yardstick and last.track != NO_TRACK]
    units = {last.series.variant: yardstick for last, yardstick in lasts}
    # The values are in the unit of the last point that was read, which may lie after the window.
    return {
        last.track: (history.scale_anywhere(last.series, metric, yardstick, units[last.series.variant]) or 1)
        * (metric.floored(last.new) / metric.floored(last.old) / last.value)
        for last, yardstick in lasts
    }


def _read_points(
    history: History, series: list[Series], nights: int, middle: datetime | None
) -> pd.DataFrame:
    """A little more than the window, to show whether there is more. Without nights, those of `run`."""
    more = 1 + nights // 10 + len(history.reader.repairs.excluded)
    spans = [Span(each, until=middle, last=nights + more) for each in series]
    spans += [Span(each, since=middle, first=nights // 2 + more) for each in series if middle]
    frame = history.frame(spans=spans, metrics=None)
    if frame.empty:
        spans = [span._replace(kinds=("run",), side=side) for span in spans for side in SIDES]
        frame = history.frame(spans=spans, metrics=None, each_side=True)
        frame = frame[frame["series"].isin(list(map(history.continuation, series)))]
    return frame


def _standings(points: list[Point], metric: Metric) -> dict[str, Standing]:
    """Holds each variant's latest run against its first, as the Overview does."""
    found, newest = {}, points[-1].run
    for line in sorted(lines_of(points), key=lambda line: next(reversed(line.points)).at):
        last, levels = next(reversed(line.points.values())), list(line.levels.values())
        value = f"{spell(metric, last.new)} {metric.unit}" if last.ran else text.UNKNOWN
        change: str
        tone: Tone = "plain"
        if last.fails:
            change, tone = "out of tolerance" if last.accuracy == "failed" else "does not run", "bad"
        elif last.run not in line.changes:
            change = "not confirmed" if last.is_refuted else "nothing to compare"
        else:
            diff = percent(levels[-1] - levels[0])
            moved = text.growth(diff).replace("+", "up ").replace("-", "down ")
            why = "too little to matter" if abs(diff) > last.threshold_of(metric) else "within the threshold"
            change = f"{moved}, {why}" if abs(diff) >= 0.05 else "unchanged"
            if abs(diff) > bound_of(last, metric, levels[-1] - levels[0]):
                word, tone = ("worse", "bad") if metric.is_worse(diff) else ("better", "gain")
                change = f"{word}, {moved}"
        since = "" if last.run is newest else f" on {last.run.at:%Y-%m-%d}"
        found[line.series.variant] = Standing(value + since, change, tone)
    return found


def spell(metric: Metric, value: float) -> str:
    return text.rate(value) if metric is RATE else metric.spell(value)


def page(site: Site, query: Query) -> Page:
    if "name" not in query:
        raise InputError("The address names no case. The page Cases lists them all.")
    nights = _number(query, "nights") or DEFAULT_NIGHTS
    if nights not in WINDOWS:
        raise InputError(f"`nights` is one of {', '.join(map(str, WINDOWS))}.")
    if "metric" in query and not (query["metric"] in METRICS or is_custom(query["metric"])):
        raise InputError(f"`metric` is one of {', '.join(METRICS)}.")
    asked = query["name"], _number(query, "batch"), ALL_NIGHTS if site.is_static else nights, query.get("at")
    view = site.kept(("case", *asked), lambda: read_case(site, *asked))
    title = text.inert(view.name) + ("" if view.batch is None else f", batch {view.batch}")
    if not view.runs:
        return site.page("case", title, view=None)
    # A benchmark's row may have no rate.
    usual = RATE if RATE in view.scales else _reported_last(view)
    metric = metric_named(query.get("metric", usual.name))
    with site.history() as history:
        found = history.reader.alerts(view.series, view.runs[0].at)
    alerts = [alert for alert in found if alert.first_bad.at <= view.runs[-1].at and not alert.withdrawn]
    has_ratios = bool(view.scales.get(metric))
    ratios = has_ratios and query.get("figure") != "rate"
    styles = variant_styles(view.variants)

    def changed(**changes: object) -> str:
        kept = {name: query.get(name) for name in ("metric", "figure", "nights", "at")}
        keys = {"name": view.name, "batch": view.batch, **kept, **changes}
        return site.address(
            "/case", **keys | {"metric": None if keys["metric"] == usual.name else keys["metric"]}
        )

    steps = _steps_without_alerts(view, alerts)
    return site.page(
        "case",
        title,
        case_chart(view, metric, styles, ratios, alerts) if metric in view.scales else None,
        view=view,
        metric=metric,
        about=_about(view),
        alerts=alerts[:MAX_EVENTS],
        steps=steps[: max(0, MAX_EVENTS - len(alerts))],
        more_events=max(0, len(alerts) + len(steps) - MAX_EVENTS),
        documents={run.document.run: run.document for run in view.runs},
        sentence=sentence,
        changed=changed,
        has_ratios=has_ratios,
        ratios=ratios,
        nights=nights,
        windows=WINDOWS,
        styles=styles,
        dashes={name: DASHES[dash] for name, dash in machine_dashes(view).items()},
        listed=_listed(view, metric, query.get("at")),
    )


def _reported_last(view: CaseView) -> Metric:
    own = (each for each in view.scales if is_custom(each.name))
    return max(own, key=lambda each: view.frame[f"{each.name}_new"].notna().to_numpy().nonzero()[0][-1])


def _steps_without_alerts(view: CaseView, alerts: list[Alert]) -> list[Step]:
    """They are gains, mostly. The newest comes first."""
    alerted = {(alert.variant, alert.first_bad.run) for alert in alerts}
    steps = (
        step
        for step in view.steps
        if (step.first_bad.series.variant, step.first_bad.night.run) not in alerted
    )
    return sorted(steps, key=lambda step: step.first_bad.run.at, reverse=True)


def _listed(view: CaseView, metric: Metric, around: str | None) -> dict[DatedRun, dict[str, tuple[str, str]]]:
    """Gives each variant's value and row in a few runs, newest first: the latest, or around one."""
    ids = [run.document.run for run in view.runs]
    end = min(ids.index(around) + NIGHTS_LISTED // 2, len(ids)) if around in ids else len(ids)
    listed: dict[DatedRun, dict[str, tuple[str, str]]] = defaultdict(dict)
    if metric not in metrics_in(view.frame):
        return listed
    frame = view.frame[view.frame["run"].isin(view.runs[max(0, end - NIGHTS_LISTED) : end])]
    for point in reversed(points_of(frame, metric)):
        wrong = f" {ACCURACY[point.accuracy]}" if point.accuracy in ("failed", "error") else ""
        value = spell(metric, point.new) if point.ran else text.UNKNOWN
        listed[point.run][point.series.variant] = value + wrong, point.row
    return listed


def _about(view: CaseView) -> list[str]:
    first, last = view.runs[0], view.runs[-1]
    cpus = dict.fromkeys(point.series.cpu for point in view.points if point.series.cpu)
    start, end = f"{first.at:%Y-%m-%d}", f"{last.at:%Y-%m-%d}"
    span = text.count(len(view.runs), "run") + (f" on {end}" if start == end else f" from {start} to {end}")
    lines = [", ".join([span, *([f"on {' and '.join(cpus)}"] if cpus else [])]) + "."]
    lines += last.document.notes[:3]
    if view.excluded:
        lines.append(f"It leaves out {text.count(view.excluded, 'excluded run')}.")
    if last.document.kind == "run":
        lines.append("There is no nightly of this case, so these results are from runs started by hand.")
    return lines


def _number(query: Query, name: str) -> int | None:
    if name not in query:
        return None
    if not query[name].isdecimal() or len(query[name]) > 9:
        raise InputError(f"`{name}` must be a whole number.")
    return int(query[name])
