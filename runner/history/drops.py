"""Which of tonight's rates are worth a second measurement, and against which build."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fusewatch.db.document import Run
from fusewatch.db.document.alert import Alert
from fusewatch.db.document.base import fingerprint
from fusewatch.db.queries.history import Point
from fusewatch.runner.history.case_history import CaseHistory
from fusewatch.runner.history.tracks import Track, yardstick_of

if TYPE_CHECKING:
    from fusewatch.db import Database

RECENT_NIGHTS = 7
LOOKBACK = 60
# One night's figure is noisy, and a needless second measurement costs only time.
SHARE_OF_THRESHOLD = 0.8


@dataclass(frozen=True)
class Drop:
    row_id: str
    last_good_run: str


@dataclass(frozen=True)
class Fall:
    # In the track's unit.
    recent_level: float
    last_good: Point


def drops_tonight(database: "Database", run: Run) -> list[Drop]:
    if run.started_at is None:
        return []
    row_ids = {fingerprint(row.id): row.id for row in run.rows}
    drops = []
    with database.reading_history() as reader:
        cases, alerts = reader.cases(), reader.alerts()
        ties = reader.ties()
        raised = {alert.row for alert in alerts if alert.kind == "rate" and alert.first_bad.run == run.run}
        for all_series in cases.values():
            case = CaseHistory(reader, all_series, ties, run.started_at, LOOKBACK)
            own_alerts = [alert for alert in alerts if alert.case == all_series[0].case]
            for track in (track for series in case.with_news for track in case.tracks(series, "rate")):
                index = track.indexes.get(run.run)
                if index is None or track.points[index].row in raised:
                    continue
                if fall := fall_at(track, index, case, own_alerts):
                    drops.append(Drop(row_ids[track.points[index].row], fall.last_good.run.document.run))
    return drops


def fall_at(track: Track, index: int, case: CaseHistory, alerts: Sequence[Alert]) -> Fall | None:
    """Whether that night's rate is below the recent level, which starts afresh with every alert."""
    tonight = track.points[index]
    earlier = _since_last_alert(track, index, alerts)
    if not earlier and (yardstick := yardstick_of(tonight)):
        earlier = _from_other_machines(track, tonight, yardstick, case, alerts)
    if tonight.accuracy != "failed":
        # Wrong outputs can come faster than right ones.
        earlier = [each for each in earlier if each[0].accuracy != "failed"] or earlier
    if not earlier:
        return None
    level = statistics.median(value for _, value in earlier[-RECENT_NIGHTS:])
    least = SHARE_OF_THRESHOLD * track.threshold
    if track.loss(level, track.values[index]) < least:
        return None
    return Fall(level, next(point for point, value in earlier[::-1] if track.loss(level, value) < least))


def _since_last_alert(track: Track, stop: int, alerts: Sequence[Alert]) -> list[tuple[Point, float]]:
    turns = [
        track.place(night)
        for alert in alerts
        if alert.series == track.series.fingerprint and alert.levels and alert.levels.metric == "rate"
        for night in filter(None, (alert.first_bad, alert.recovered))
    ]
    start = max([0, stop - LOOKBACK, *(turn for turn in turns if turn < stop)])
    return list(zip(track.points[start:stop], track.values[start:stop], strict=True))


def _from_other_machines(
    track: Track, tonight: Point, yardstick: str, case: CaseHistory, alerts: Sequence[Alert]
) -> list[tuple[Point, float]]:
    """The ratios of the kind of machine that was seen last."""
    spells = [
        [
            (point, value / other.scales[yardstick] * track.scales[yardstick])
            for point, value in _since_last_alert(other, other.place(tonight.night), alerts)
        ]
        for series in case.on_other_machines(track.series)
        for other in case.tracks(series, "rate")
        if yardstick in other.scales
    ]
    return max(filter(None, spells), key=lambda spell: spell[-1][0].run.at, default=[])
