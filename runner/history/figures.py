"""Alerts on figures: rate, gain from fusion, compile time and peak memory."""

import bisect
import statistics
from collections.abc import Iterator

from fusewatch.db.document.alert import Alert
from fusewatch.db.document.metrics import COSTS
from fusewatch.db.queries.history import Series
from fusewatch.runner.history.case_history import CaseHistory
from fusewatch.runner.history.drops import RECENT_NIGHTS, fall_at
from fusewatch.runner.history.raising import new_alert
from fusewatch.runner.history.recovery import recovery_of
from fusewatch.runner.history.sameness import is_same, nights_apart
from fusewatch.runner.history.steps import Change, find_changes
from fusewatch.runner.history.tracks import Track, gain_track

# The points read before the first new one. The earlier half only gives the later its level and noise.
LOOKBACK = 180
# By how many nights two fits of one step can differ, where the series differ in their noise.
LEEWAY = 2
_MEASURED: tuple[str, ...] = ("rate", "compile_time", "peak_memory")
_LEAST_CHANGES = {cost.name: cost.least_change for cost in COSTS}


def judge_figures(case: CaseHistory, alerts: list[Alert]) -> None:
    """Adds to the case's `alerts`, and changes them."""
    judge = _Judge(case, alerts)
    for series in case.with_news:
        for figure in _MEASURED:
            for track in case.tracks(series, figure):
                judge.judge(track)
    # After the rates, whose alerts may already say the same.
    for series in case.with_news:
        for unfused in (track for each in case.unfused_beside(series) for track in case.tracks(each, "rate")):
            for fused in case.tracks(series, "rate"):
                judge.judge_gain(fused, unfused)


class _Judge:
    def __init__(self, case: CaseHistory, alerts: list[Alert]) -> None:
        self._case, self._alerts = case, alerts

    def judge(self, track: Track) -> None:
        self._notice_recoveries(track)
        if track.figure == "rate":
            for alert in self._confirmed(track):
                self._raise_once(alert, track)
        for change in self._worsenings(track):
            if _is_large_enough(change, track) and not _undoes_wrong_outputs(change, track):
                self._raise_once(_alert_on(change, track), track)

    def judge_gain(self, fused: Track, unfused: Track) -> None:
        gain = gain_track(fused, unfused)
        if gain is None:
            return
        self._notice_recoveries(gain)
        for change in self._worsenings(gain):
            alert = _alert_on(change, gain)
            if not self._rates_explain(alert, change, gain, fused, unfused):
                self._raise_once(alert, gain)

    def _about(self, series: Series, figure: str) -> list[Alert]:
        return [
            alert
            for alert in self._alerts
            if alert.series == series.fingerprint and alert.levels and alert.levels.metric == figure
        ]

    def _notice_recoveries(self, track: Track) -> None:
        own = self._about(track.series, track.figure)
        for alert in own:
            ended = alert.recovered
            if not (ended and any(other.first_bad.at >= ended.at for other in own)):
                alert.recovered = recovery_of(alert, track)

    def _worsenings(self, track: Track) -> list[Change]:
        first_new = bisect.bisect_left(track.points, self._case.since, key=lambda point: point.run.at)
        if first_new == len(track.points):
            return []
        return [
            change
            for change in find_changes(track.values, track.threshold_pct)
            if track.loss(change.before, change.after) > 0 and change.first_bad >= first_new - LOOKBACK // 2
        ]

    def _confirmed(self, track: Track) -> Iterator[Alert]:
        for index, point in enumerate(track.points):
            again = self._case.confirmation_of(point)
            if again is None or again.speed != "slower" or again.run.at < self._case.since:
                continue
            if not (again.rate_old and again.rate_new):
                continue
            ratio, value = again.rate_new / again.rate_old, track.values[index]
            if fall := fall_at(track, index, self._case, self._alerts):
                last_good, before = fall.last_good, fall.recent_level
                first_bad = track.indexes.get(last_good.run.document.run, index - 1) + 1
            else:
                last_good, before, first_bad = track.points[max(index - 1, 0)], value / ratio, index
            alert = new_alert(
                "rate",
                point,
                None if last_good is point else last_good.night,
                track.points[first_bad].night,
                track.levels(index, before, value),
            )
            alert.confirmed, alert.diff_pct = True, 100 * (ratio - 1)
            yield alert

    def _raise_once(self, found: Alert, track: Track) -> None:
        found.recovered = recovery_of(found, track)
        own = self._about(track.series, track.figure)
        known = next((alert for alert in own if is_same(alert, found, track)), None)
        if known is None:
            self._alerts.append(found)
        elif known.recovered is None and known.levels:
            if known.kind == found.kind == "creep" and abs(found.diff_pct or 0) > abs(known.diff_pct or 0):
                known.levels, known.diff_pct = found.levels, found.diff_pct
            elif track.in_own_unit(known.levels) is None:
                # It goes on in this track, which is where its recovery will show.
                known.levels, known.recovered = found.levels, found.recovered

    def _rates_explain(self, alert: Alert, change: Change, gain: Track, fused: Track, unfused: Track) -> bool:
        """Whether the fall in gain is only the variant's own slowdown, or the recovery of `unfused`."""
        if any(nights_apart(own, alert, gain) <= LEEWAY for own in self._about(fused.series, "rate")):
            return True
        for slow in self._about(unfused.series, "rate"):
            ended = gain.place(slow.recovered) if slow.recovered else len(gain.points)
            if gain.place(slow.first_bad) <= change.first_bad and change.last_good - LEEWAY < ended:
                return True
        # The variant's own alert may need another night.
        rates = [unfused.values[unfused.indexes[point.run.document.run]] for point in gain.points]
        before = statistics.median(rates[: change.last_good + 1][-RECENT_NIGHTS:])
        after = statistics.median(rates[change.first_bad :][:RECENT_NIGHTS])
        return unfused.loss(after, before) < min(gain.loss(change.before, change.after) / 3, gain.threshold)


def _alert_on(change: Change, track: Track) -> Alert:
    last_good, first_bad = track.points[change.last_good], track.points[change.first_bad]
    levels = track.levels(change.first_bad, change.before, change.after)
    kind = "creep" if change.kind == "creep" else track.figure
    return new_alert(kind, first_bad, last_good.night, first_bad.night, levels)


def _is_large_enough(change: Change, track: Track) -> bool:
    if track.figure not in _LEAST_CHANGES:
        return True
    earlier = range(change.last_good + 1)[-RECENT_NIGHTS:]
    growth = statistics.median(map(track.measured, earlier)) * change.diff_pct / 100
    return growth > _LEAST_CHANGES[track.figure]


def _undoes_wrong_outputs(change: Change, track: Track) -> bool:
    """A build that skipped work was quicker, and its repair only brings the figure back."""
    if (
        track.points[change.last_good].accuracy != "failed"
        or track.points[change.first_bad].accuracy == "failed"
    ):
        return False
    right = [track.values[at] for at in range(change.last_good) if track.points[at].accuracy != "failed"]
    return (
        bool(right) and track.loss(statistics.median(right[-RECENT_NIGHTS:]), change.after) < track.threshold
    )
