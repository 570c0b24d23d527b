"""The Overview's verdict: how each row stood when it was last measured, on every machine in use."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import pandas as pd

from fusewatch.app.tables import text
from fusewatch.app.tables.marks import VERDICT, Status
from fusewatch.db.document.alert import INSTALLED, Alert
from fusewatch.db.document.metrics import COSTS, RATE, Metric, is_custom
from fusewatch.db.document.run import HISTORY_KINDS
from fusewatch.db.queries.alerts import OpenAlerts
from fusewatch.db.queries.history import SIDES, DatedRun, HistoryReader, Span, metrics_in
from fusewatch.runner.history.frame import History, Point, is_gone, points_of
from fusewatch.runner.history.imported import removed_from
from fusewatch.runner.history.installed import loss_to_installed_code, yardstick_track
from fusewatch.runner.history.tracks import (
    LEVEL_NIGHTS,
    Track,
    by_case,
    earlier_values,
    percent,
    recent_level,
    tracks_of,
)

# One late night is forgiven.
OLD = timedelta(days=2)
# The nights among which each kind of machine's latest is sought. Where a day has many, a month of them.
NIGHTS_SEARCHED, MOST_NIGHTS_SEARCHED = 60, 1000
# Of benchmarks' own, the commonest. Each case's page has all of its own.
MOST_OWN_METRICS = 8

# By metric and by the fingerprint of the series.
_Alerts = Mapping[tuple[str, str], list[Alert]]


class Finding(NamedTuple):
    point: Point
    # Against its recent level.
    diff_pct: float | None = None
    # What the diff is of, if not of the rate.
    metric: str = ""


@dataclass(frozen=True)
class Latest:
    """The latest result of each row on each kind of machine that is still in use."""

    night: DatedRun
    # The latest that `-k` did not filter.
    whole_night: DatedRun
    rows: int
    variants: set[str]
    metrics: list[Metric]
    # The rows of the night that have no earlier rate to be compared with.
    uncompared: list[Finding]
    # The largest change first.
    slower: list[Finding]
    faster: list[Finding]
    # Too noisy to rule out that a gating metric is worse than lately.
    unsure: list[Finding]
    # Another metric is worse than the yardstick's, and than it was lately.
    costlier: list[Finding]
    # The yardstick is itself worse than lately, and runs installed code that has changed.
    installed: list[Finding]
    vanished: list[Finding]
    # The imports before had them. A night's missing rows are alerts.
    removed: list[Finding]
    newly_failing: list[Finding]
    still_failing: list[Finding]
    # Their outputs are wrong with no excuse, as the yardstick's are, or are not known to be right.
    doubtful: list[Finding]
    # The alerts do not account for all nights yet.
    is_unjudged: bool


def _recent_nights(reader: HistoryReader, zoo: str | None) -> list[DatedRun]:
    nights = reader.up_to(HISTORY_KINDS, zoo, None, NIGHTS_SEARCHED)
    since = nights[-1].at - timedelta(days=NIGHTS_SEARCHED / 2)
    if len(nights) < NIGHTS_SEARCHED or nights[0].at <= since:
        return nights
    return [
        night for night in reader.up_to(HISTORY_KINDS, zoo, None, MOST_NIGHTS_SEARCHED) if night.at > since
    ]


def _last_on_each_machine(nights: Sequence[DatedRun]) -> list[DatedRun]:
    by_machine = defaultdict(list)
    for night in nights:
        by_machine[night.document.machine.kind, night.document.filter, night.document.threads].append(night)
    return [
        night
        for own in by_machine.values()
        if not is_gone(own[-1].at, [other.at for other in nights if other.at > own[-1].at])
        for night in own[-LEVEL_NIGHTS - 1 :]
    ]


def read_latest(history: History, zoo: str | None) -> Latest:
    """A standing diff to the yardstick is no news, so each rate is held against its own recent level."""
    recent = _recent_nights(history.reader, zoo)
    points = points_of(history.frame(read := _last_on_each_machine(recent)))
    night, spells = recent[-1], defaultdict(list)
    for number, own in enumerate(by_case(points)):
        for point in own.values():
            spells[number, point.series.setup].append(point)
    last_results = {_command_of(point): point.run.at for point in points if point.has_results}
    for key, (*_, last) in list(spells.items()):
        if last.stands_in and last_results.get(_command_of(last), last.run.at) > last.run.at:
            del spells[key]
    latest = {own[-1].id: own[-1] for own in spells.values()}
    alerts: defaultdict[tuple[str, str], list[Alert]] = defaultdict(list)
    yardstick_alerts = alerts.copy()
    heirs = {
        each.fingerprint: history.continuation(each).fingerprint for each in history.reader.series.values()
    }
    for alert in history.reader.alerts(since=points[0].run.at) if points else ():
        if alert.levels and not alert.withdrawn:
            filed = yardstick_alerts if alert.kind == INSTALLED else alerts
            filed[alert.levels.metric, heirs[alert.series]].append(alert)
    tracks, of_case = tracks_of(history, points), defaultdict(list)
    for track in tracks:
        of_case[track.series.case].append(track)
    changes, unsure = [], []
    for track in (track for track in tracks if track.points[-1].id in latest):
        last, others = track.points[-1], of_case[track.series.case]
        earlier = earlier_values(
            history, track, len(track.points) - 1, others, lambda of: alerts[RATE.name, of.fingerprint]
        )
        if not last.fails and (level := recent_level(last, earlier)):
            changes.append(Finding(last, percent(-RATE.loss(level, last.value))))
            if last.speed == "unsure" and _may_be_worse(last, level, RATE):
                unsure.append(Finding(last))
    compared = {each.point.id for each in changes} | {
        last.id
        for *earlier, last in spells.values()
        if not last.ran and any(each.has_results for each in earlier)
    }
    tonight = [point for point in latest.values() if point.run is night]
    moved = [each for each in changes if abs(each.diff_pct or 0) > each.point.threshold_pct]
    is_slower = {each.point.id for each in moved if (each.diff_pct or 0) < 0}
    moved.sort(key=lambda each: -abs(each.diff_pct or 0))
    failing = [(Finding(own[-1]), len(own) > 1 and own[-2].fails) for own in spells.values() if own[-1].fails]
    # A night that is its own yardstick keeps up with it whatever has changed since the one before.
    is_repinned = night.document.is_own_yardstick and len(recent) > 1
    known = history.reader.whole_rows([point.id for point in latest.values() if point.accuracy == "known"])
    alone = history.reader.whole_rows(
        [point.id for point in latest.values() if point.series.benchmark and point.speed == "skipped"]
    )
    frame = history.frame({point.run for point in latest.values()}, metrics=None)
    self_timed = {point.id for point in points if point.is_self_timed}
    reported = history.frame(read if self_timed else (), metrics=None)
    reported = reported[reported["id"].isin(self_timed)]
    return Latest(
        night=night,
        whole_night=next((each for each in reversed(recent) if each.document.filter is None), night),
        rows=len(tonight),
        variants={point.series.variant for point in points},
        metrics=_metrics_offered(frame),
        uncompared=[
            Finding(point)
            for point in tonight
            if point.has_results and not (point.id in compared or point.fails or point.is_refuted)
            # It was looked at all the same, if it keeps up with the yardstick.
            if not _keeps_up(point) or is_repinned
        ],
        slower=[each for each in moved if (each.diff_pct or 0) < 0],
        faster=[each for each in moved if (each.diff_pct or 0) > 0],
        unsure=[
            *(each for each in unsure if each.point.id not in is_slower),
            *_unsure_costs(history, latest, frame, alerts),
        ],
        costlier=[
            *_costlier(history, latest, frame, alerts),
            *_costlier_alone(history, latest, reported, alerts),
        ],
        installed=_lost_to_installed_code(history, latest, reported, yardstick_alerts),
        vanished=_vanished(spells.values(), reported),
        removed=_removed(points, latest),
        newly_failing=[each for each, failed_before in failing if not failed_before],
        still_failing=[each for each, failed_before in failing if failed_before],
        doubtful=[
            Finding(point)
            for point in latest.values()
            if (point.id in known and not known[point.id].excused)
            or _is_unchecked(point)
            or (point.id in alone and alone[point.id].doubt)
        ],
        is_unjudged=history.reader.has_backlog(),
    )


def _may_be_worse(point: Point, level: float, metric: Metric) -> bool:
    """Whether its interval reaches past the threshold from its recent level."""
    end_pct = point.low_pct if metric.higher_is_better else point.high_pct
    if math.isnan(end_pct):
        return True
    usual = metric.floored(point.new) * level / point.value
    worst = metric.floored(point.old) * (1 + end_pct / 100)
    return metric.is_worse(worst - usual) and metric.matters(usual, worst, point.threshold_pct)


def _unsure_costs(
    history: History, latest: Mapping[int, Point], frame: pd.DataFrame, alerts: _Alerts
) -> Iterator[Finding]:
    for metric in _gating_costs(frame):
        end_pct = frame[f"{metric.name}_{'low' if metric.higher_is_better else 'high'}_pct"]
        reaches = (-end_pct if metric.higher_is_better else end_pct) > frame[f"{metric.name}_threshold_pct"]
        rows = history.reader.whole_rows([id_ for id_ in frame["id"][reaches].tolist() if id_ in latest])
        unsure = {id_: latest[id_] for id_, row in rows.items() if metric.name in row.unsure_costs}
        for track, level in _with_levels(_recent_tracks(history, unsure.values(), metric), unsure, alerts):
            if _may_be_worse(track.points[-1], level, metric):
                yield Finding(track.points[-1], metric=metric.label)


def _removed(points: Sequence[Point], latest: Mapping[int, Point]) -> list[Finding]:
    imports = {point.run for point in latest.values() if point.run.document.kind == "import"}
    gone = {point.id for run in imports for point in removed_from(run, points)}
    return [Finding(point) for point in latest.values() if point.id in gone]


def _command_of(point: Point) -> tuple[object, ...]:
    return point.series.benchmark, point.series.variant, point.series.setup


def _costlier(
    history: History, latest: Mapping[int, Point], frame: pd.DataFrame, alerts: _Alerts
) -> Iterator[Finding]:
    """Reads a metric's earlier nights only for the few rows in which it is worse than the yardstick's."""
    for metric in _gating_costs(frame):
        best_pct = frame[f"{metric.name}_{'high' if metric.higher_is_better else 'low'}_pct"]
        worse = {
            point.id: point
            for point in points_of(frame[best_pct < 0 if metric.higher_is_better else best_pct > 0], metric)
            if point.id in latest and point.yardstick and not point.is_refuted
            if metric.matters(metric.floored(point.old), point.new, point.threshold_pct)
            if not (metric.rate_power and point.speed == ("slower" if metric.rate_power < 0 else "faster"))
        }
        yield from _worse_than_lately(_recent_tracks(history, worse.values(), metric), worse, alerts)


def _recent_tracks(history: History, ends: Iterable[Point], metric: Metric) -> list[Track]:
    if not (spans := [Span(point.series, last=LEVEL_NIGHTS + 1) for point in ends]):
        return []
    return tracks_of(history, points_of(history.frame(spans=spans, metrics=[RATE, metric]), metric), metric)


def _costlier_alone(
    history: History, latest: Mapping[int, Point], frame: pd.DataFrame, alerts: _Alerts
) -> Iterator[Finding]:
    """For what another tool measured with no yardstick, which has only its earlier values to go by."""
    for metric in _gating_costs(frame):
        alone = frame[frame[f"{metric.name}_new"].notna() & frame[f"{metric.name}_yardstick"].isna()]
        yield from _worse_than_lately(tracks_of(history, points_of(alone, metric), metric), latest, alerts)


def _lost_to_installed_code(
    history: History, latest: Mapping[int, Point], frame: pd.DataFrame, alerts: _Alerts
) -> list[Finding]:
    found: dict[int, Finding] = {}
    for metric in [RATE, *_gating_costs(frame)] if len(frame) else ():
        paired = points_of(frame[frame[f"{metric.name}_yardstick"].notna()], metric)
        for own in filter(None, map(yardstick_track, tracks_of(history, paired, metric))):
            last, earlier_alerts = own.points[-1], alerts.get((metric.name, own.series.fingerprint), [])
            if last.id in latest and (diff_pct := loss_to_installed_code(history, own, earlier_alerts)):
                found.setdefault(last.id, Finding(last, diff_pct, "" if metric is RATE else metric.label))
    return list(found.values())


def _gating_costs(frame: pd.DataFrame) -> list[Metric]:
    return [each for each in metrics_in(frame) if each.gates and each is not RATE]


def _with_levels(
    tracks: Iterable[Track], ends: Container[int], alerts: _Alerts
) -> Iterator[tuple[Track, float]]:
    """The tracks that end at one of these points, each with its recent level."""
    for track in (each for each in tracks if each.points[-1].id in ends and not each.points[-1].fails):
        own = alerts.get((track.metric.name, track.series.fingerprint), [])
        earlier = track.since_last_alert(len(track.points) - 1, own)
        if level := recent_level(track.points[-1], earlier, track.metric):
            yield track, level


def _worse_than_lately(tracks: Iterable[Track], ends: Container[int], alerts: _Alerts) -> Iterator[Finding]:
    for track, level in _with_levels(tracks, ends, alerts):
        last, metric = track.points[-1], track.metric
        is_worse = track.loss(level, last.value) > track.threshold
        if is_worse and (last.yardstick or abs(last.value - level) > metric.least_change):
            yield Finding(last, 100 * (last.value / level - 1), metric.label)


def _vanished(spells: Iterable[list[Point]], frame: pd.DataFrame) -> list[Finding]:
    """The metrics that a row lacks, and that it had the time before or that its yardstick has."""
    had = defaultdict(list)
    for metric in metrics_in(frame):
        for side in SIDES:
            for id_ in frame["id"][frame[f"{metric.name}_{side}"].notna()].tolist():
                had[id_, side].append(metric)
    found = []
    for *earlier, last in spells:
        if last.is_self_timed and last.has_results:
            before = next((had[each.id, "new"] for each in reversed(earlier) if each.has_results), [])
            gone = (
                each
                for each in dict.fromkeys([*before, *had[last.id, "old"]])
                if each not in had[last.id, "new"]
            )
            found += [Finding(last, metric=each.label) for each in gone if each.gates]
    return found


def _metrics_offered(frame: pd.DataFrame) -> list[Metric]:
    rows = {each: frame[f"{each.name}_new"].count() for each in metrics_in(frame)}
    own = sorted((each for each in rows if is_custom(each.name) and rows[each]), key=lambda each: -rows[each])
    return [
        *[RATE] * bool(rows[RATE] or not own),
        *own[:MOST_OWN_METRICS],
        *(each for each in COSTS if rows[each]),
    ]


def _keeps_up(point: Point) -> bool:
    is_paired = point.yardstick or (point.series.benchmark and not point.ran)
    return bool(is_paired) and point.speed in ("same", "faster")


def _is_unchecked(point: Point) -> bool:
    """An imported rate never had outputs, and nobody takes it for checked. Nor a benchmark's without any."""
    if point.accuracy == "skipped" and point.series.benchmark:
        return False
    return (
        point.has_results
        and point.run.document.kind == "nightly"
        and point.accuracy in ("unstable", "skipped")
    )


class Summary(NamedTuple):
    verdict: Status
    sentences: list[str]
    findings: dict[str, list[Finding]]
    # When the latest night will be old, and the verdict from then on.
    expires_at: datetime
    once_old: Status


def summary_of(latest: Latest, alerts: OpenAlerts, now: datetime) -> Summary:
    doubts = _doubts(latest, now)
    news = {
        "Newly failing": latest.newly_failing,
        "Slower": latest.slower,
        "Costlier": latest.costlier,
        "Worse on both sides": latest.installed,
        "No longer reported": latest.vanished + latest.removed,
        "Still failing": latest.still_failing,
        "Wrong or unchecked": latest.doubtful,
        "Too noisy to tell": latest.unsure,
        "Not compared": latest.uncompared,
    }
    needs_a_look = any(news.values()) or doubts or not latest.rows
    verdict = VERDICT["regressed" if alerts.count else "check" if needs_a_look else "ok"]
    once_old = verdict if alerts.count else VERDICT["check"]
    findings = news | {"Faster": latest.faster}
    return Summary(verdict, [_change(latest), *doubts], findings, latest.night.at + OLD, once_old)


def _change(latest: Latest) -> str:
    found = {
        "began to fail": latest.newly_failing,
        "still failed": latest.still_failing,
        "ran slower than lately": latest.slower,
        "cost more than lately": list({each.point.id: each for each in latest.costlier}.values()),
        "got worse along with the yardstick when installed code changed": latest.installed,
        "stopped reporting a metric": list({each.point.id: each for each in latest.vanished}.values()),
        "went missing": latest.removed,
        "had too much noise to rule out a loss": list(
            {each.point.id: each for each in latest.unsure}.values()
        ),
        "had wrong or unchecked outputs": latest.doubtful,
        "had no earlier rate to be compared with": latest.uncompared,
    }
    if parts := [f"{text.count(len(rows), 'row')} {what}" for what, rows in found.items() if rows]:
        return f"When last measured, {' and '.join(parts)}."
    if not latest.rows:
        return "The latest night has no results to judge."
    return "On the latest night nothing got slower or began to fail."


def _doubts(latest: Latest, now: datetime) -> list[str]:
    run, doubts = latest.night.document, []
    if run.state != "finished":
        doubts.append("is still running." if run.state == "running" else "was interrupted.")
    if run.shards and len(run.shards) < run.shard_count:
        doubts.append(f"lacks {run.shard_count - len(run.shards):,} of its {run.shard_count:,} shards.")
    if not doubts and not run.complete:
        doubts.append("is incomplete.")
    if (age := now - latest.night.at) >= OLD:
        question = ": is the nightly job still running?" if run.kind == "nightly" else "."
        doubts.append(f"is {age.days:,} days old{question}")
    if (age := latest.night.at - latest.whole_night.at) >= OLD:
        doubts.append(f"was filtered with `-k`, and the whole zoo was measured {age.days:,} days before it.")
    if latest.is_unjudged and run.state != "running":
        doubts.append("has not been searched for alerts yet, which `fusewatch alerts list` does.")
    return [f"{'It' if number else 'The latest night'} {doubt}" for number, doubt in enumerate(doubts)]
