"""Brings the alerts up to date with what is stored, and finds the drops that a night should measure again."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING

from fusewatch.db.document import Run
from fusewatch.db.document.alert import Alert
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.metrics import RATE
from fusewatch.runner.history.cases import CaseHistory, case_histories
from fusewatch.runner.history.conditions import judge_conditions
from fusewatch.runner.history.frame import GONE_FOR, History
from fusewatch.runner.history.groups import join_groups
from fusewatch.runner.history.regressions import DROP_LOOKBACK, LOOKBACK, fall_at, judge_metrics
from fusewatch.runner.history.steps import SETTLED_NIGHTS
from fusewatch.runner.history.tracks import RECENT_NIGHTS

if TYPE_CHECKING:
    from fusewatch.db import Database


@dataclass(frozen=True)
class News:
    # Not those that had ended by the time they were found, nor those known from another kind of machine.
    new: list[Alert]
    recovered: list[Alert]
    withdrawn: list[Alert]


@dataclass(frozen=True)
class Drop:
    row_id: str
    last_good_run: str
    # Those that look worse. The first one's last good night is the row's.
    metrics: tuple[str, ...]


def update_alerts(database: "Database") -> News:
    """Judging holds no lock. If another process stored its update first, this one starts again from that."""
    while True:
        with database.reading_history() as reader:
            backlog = reader.backlog()
            if backlog.since is None:
                return News([], [], [])
            stored = {alert.id: alert for alert in reader.alerts()}
            alerts = _judge(History(reader), [alert.model_copy() for alert in stored.values()], backlog.since)
        known = [alert for alert in alerts if alert.id in stored]
        new = join_groups((alert for alert in alerts if alert.id not in stored), known)
        changed = [alert for alert in alerts if alert != stored.get(alert.id)]
        with database.writing_alerts() as writer:
            if writer.store_update(changed, backlog.revision, backlog.last_id):
                break
    reinstated = [alert for alert in known if stored[alert.id].withdrawn]
    return News(
        [alert for alert in [*new, *reinstated] if alert.state == "open"],
        [alert for alert in known if alert.state == "recovered" and stored[alert.id].recovered is None],
        [alert for alert in known if alert.withdrawn and not stored[alert.id].withdrawn],
    )


def drops_tonight(database: "Database", run: Run) -> list[Drop]:
    if run.started_at is None:
        return []
    row_ids = {fingerprint(row.id): row.id for row in run.rows}
    drops: dict[str, Drop] = {}
    with database.reading_history() as reader:
        alerts = reader.alerts()
        raised = {(alert.row, alert.kind) for alert in alerts if alert.first_bad.run == run.run}
        for case in case_histories(History(reader), alerts, run.started_at, DROP_LOOKBACK):
            for series, name in itertools.product(case.with_news, (each.name for each in case.metrics)):
                for track in case.tracks[series, name]:
                    index = track.indexes.get(run.run)
                    if index is None or (row := track.points[index].row, name) in raised:
                        continue
                    if fall := fall_at(track, index, case):
                        drop = drops.get(row) or Drop(row_ids[row], fall.last_good.run.document.run, ())
                        drops[row] = replace(drop, metrics=(*drop.metrics, name))
    return list(drops.values())


def _judge(history: History, alerts: list[Alert], since: datetime) -> list[Alert]:
    # With the weeks before, which tell which kinds of machine never had a case.
    nightlies = [run for run in history.reader.between("nightly", since - GONE_FOR) if run.document.complete]
    edited = history.reader.edited_since(since)
    judged = []
    for case in case_histories(history, alerts, since, LOOKBACK):
        for alert in case.alerts:
            _apply_repairs(alert, case, edited)
        judge_metrics(case)
        judge_conditions(case, nightlies)
        judged += case.alerts
    return judged


def _apply_repairs(alert: Alert, case: CaseHistory, edited: Sequence[datetime]) -> None:
    """Doubts what may rest on an excluded run, an earlier name or an earlier threshold."""
    repairs = case.history.reader.repairs
    ends = {night.run for night in (alert.last_good, alert.first_bad) if night}
    was_renamed = alert.kind == "missing" and repairs.name_of(alert.case) != alert.case
    if (
        ends & repairs.excluded
        or (was_renamed and alert.first_bad.at >= case.since)
        or (alert.levels and _has_other_grounds(alert, case, edited))
    ):
        case.doubt(alert)
    if alert.recovered and alert.recovered.run in repairs.excluded:
        alert.recovered = None


def _has_other_grounds(alert: Alert, case: CaseHistory, edited: Sequence[datetime]) -> bool:
    """Whether the nights or the threshold that showed a metric's change are no longer what they were."""
    assert alert.levels is not None
    if not edited and alert.first_bad.at < case.since:
        return False
    # After a rename that was taken back, its last good night is another case's.
    good = alert.last_good
    if good and good.at >= case.since and all(point.run.document.run != good.run for point in case.points):
        return True
    series = case.series_of(alert)
    points = [point for point in case.points if point.series is series]
    before = [point for point in points if point.run.at < alert.first_bad.at][-RECENT_NIGHTS:]
    after = [point for point in points if point.run.at >= alert.first_bad.at][:SETTLED_NIGHTS]
    if (
        series not in case.touched
        or not before
        or not after
        or after[0].run.document.run != alert.first_bad.run
    ):
        return False
    if alert.levels.metric == RATE.name and after[0].threshold_pct > abs(alert.diff_pct or math.inf):
        return alert.first_bad.at >= case.since
    if alert.confirmed:
        own = (point for track in case.tracks[series, alert.levels.metric] for point in track.points)
        return bool(edited) and not any(
            point.confirmation for point in own if point.run.at >= alert.first_bad.at
        )
    is_open_ended = len(after) < SETTLED_NIGHTS
    return alert.kind != "creep" and any(
        before[0].run.at <= at and (is_open_ended or at <= after[-1].run.at) for at in edited
    )
