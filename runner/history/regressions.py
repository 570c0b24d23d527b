"""Alerts on metrics and on the gain from fusion: when one is raised, which is the same, and when it ends."""

import bisect
import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from fusewatch.db.document.alert import INSTALLED, Alert, Night
from fusewatch.db.document.comparison import UNFUSED
from fusewatch.db.document.metrics import RATE, Metric
from fusewatch.db.queries.history import Series, Span
from fusewatch.runner.history.cases import CaseHistory, narrow, new_alert, reinstate
from fusewatch.runner.history.frame import Point, is_gone, points_of
from fusewatch.runner.history.installed import changed_during, yardstick_track
from fusewatch.runner.history.steps import SIGNIFICANT, Change, changes_and_hops, noise_sd
from fusewatch.runner.history.tracks import (
    RECENT_NIGHTS,
    Track,
    earlier_values,
    gain_track,
    recent_level,
    tracks_of,
)

# The points read before the first new one. The earlier half only gives the later its level and noise.
LOOKBACK = 180
DROP_LOOKBACK = 60
# One night's value is noisy, and a needless second measurement costs only time.
SHARE_OF_THRESHOLD = 0.8
# By how many nights two fits of one step can differ, where the series differ in their noise.
LEEWAY = 2
# How many nights apart two fits of one change can lie.
NEAR = 10
# Creep too slow for the lookback is sought between so many blocks of earlier nights and the latest ones.
BLOCKS, BLOCK_NIGHTS, LATEST_NIGHTS = 5, 12, 20

FEWEST_GOOD_NIGHTS, MOST_GOOD_NIGHTS = 2, 10
# On any one night, that noise alone passes for a recovery.
CHANCE = 1e-6
# A recovery holds if most of so many nights, from its first, are good.
PROBATION_NIGHTS = 5


@dataclass(frozen=True)
class Fall:
    # In the track's unit.
    recent_level: float
    last_good: Point


def judge_metrics(case: CaseHistory) -> None:
    """Adds to the case's alerts, and changes them."""
    with_news = case.with_news
    for series, metric in itertools.product(with_news, case.metrics):
        for track in case.tracks[series, metric.name]:
            _judge(track, case)
            if own := yardstick_track(track):
                _judge_installed_code(own, case)
    _judge_slow_creep(case, with_news)
    # After the rates, whose alerts may already say the same.
    for series, other in itertools.product(with_news, with_news):
        is_beside = (other.workload, other.machine_kind) == (series.workload, series.machine_kind)
        if is_beside and other.variant == UNFUSED != series.variant:
            for fused, unfused in itertools.product(
                case.tracks[series, RATE.name], case.tracks[other, RATE.name]
            ):
                _judge_gain(fused, unfused, case)
    for alert in case.alerts:
        if with_news and alert.levels:
            alert.expired = alert.recovered is None and _has_ended(case.series_of(alert), case.points)


def fall_at(track: Track, index: int, case: CaseHistory) -> Fall | None:
    """Whether that night's value is worse than the recent level, which starts afresh with every alert."""
    tonight, metric = track.points[index], track.metric
    others = (other for (_, name), own in case.tracks.items() if name == metric.name for other in own)
    earlier = earlier_values(case.history, track, index, others, lambda each: case.alerts_on(each, metric))
    level, least = recent_level(tonight, earlier, metric), SHARE_OF_THRESHOLD * track.threshold
    if level is None or track.loss(level, track.values[index]) < least:
        return None
    good = [point for point, value in earlier if track.loss(level, value) < least]
    right = [point for point in good if point.accuracy != "failed" or tonight.accuracy == "failed"]
    fall = Fall(level, (right or good)[-1])
    if metric is RATE:
        return fall
    size = metric.floored(tonight.new) * abs(1 - level / track.values[index])
    is_own = not _follows_rate(
        track, [fall.last_good], [tonight], track.loss(level, track.values[index]), case
    )
    return fall if is_own and size > SHARE_OF_THRESHOLD * metric.least_change else None


def _follows_rate(
    track: Track, before: Sequence[Point], after: Sequence[Point], loss: float, case: CaseHistory
) -> bool:
    """Whether the metric rose between these nights only by what the change in rate brings with it."""
    tracks = case.tracks[track.series, RATE.name] if track.metric.rate_power else []
    for rates in filter(None, map(yardstick_track, tracks)) if track.is_of_yardstick else tracks:
        earlier, later = (
            [
                rates.values[at]
                for point in points
                if (at := rates.indexes.get(point.run.document.run)) is not None
            ]
            for points in (before, after)
        )
        if earlier and later:
            brought = -track.metric.rate_power * rates.loss(
                statistics.median(earlier), statistics.median(later)
            )
            return brought >= SHARE_OF_THRESHOLD * rates.threshold and loss - brought < track.threshold
    return False


def _has_ended(series: Series, points: Sequence[Point]) -> bool:
    """Whether another series has taken its place, as on another kind of machine."""
    alike = [
        point
        for point in points
        if (point.series.variant, point.series.batch) == (series.variant, series.batch)
    ]
    last_seen = max((point.run.at for point in alike if point.series is series), default=None)
    return last_seen is not None and is_gone(
        last_seen, [point.run.at for point in alike if point.run.at > last_seen]
    )


def _judge(track: Track, case: CaseHistory) -> None:
    _notice_recoveries(track, case)
    for alert in _confirmed(track, case):
        _raise_once(alert, track, case)
    for change in _worsenings(track, case):
        if _is_worth_an_alert(change, track, case) and not _undoes_wrong_outputs(change, track):
            _raise_once(_alert_on(change, track), track, case)


def _judge_installed_code(own: Track, case: CaseHistory) -> None:
    """Without new code at that very time, a step in the yardstick's own values is the machine's."""
    _notice_recoveries(own, case)
    for change in _worsenings(own, case):
        if change.kind == "step" and _is_worth_an_alert(change, own, case):
            # A step that noise blurs may have been placed a night off.
            leeway = int(own.loss(change.before, change.after) < SIGNIFICANT * noise_sd(own.values))
            around = own.points[max(change.last_good - leeway, 0) : change.first_bad + leeway + 1]
            if names := changed_during(case.history, around):
                _raise_once(_alert_on(change, own).model_copy(update={"installed": names}), own, case)


def _judge_gain(fused: Track, unfused: Track, case: CaseHistory) -> None:
    if gain := gain_track(fused, unfused):
        _notice_recoveries(gain, case)
        for change in _worsenings(gain, case):
            alert = _alert_on(change, gain)
            if not _rates_explain(alert, change, gain, unfused, case):
                _raise_once(alert, gain, case)


def _worsenings(track: Track, case: CaseHistory) -> Iterator[Change]:
    """Also withdraws the alert on a step that has turned out to be a hop."""
    first_new = bisect.bisect_left(track.points, case.since, key=lambda point: point.run.at)
    if first_new == len(track.points) and not case.doubted:
        return
    for change in changes_and_hops(track.values, track.threshold_pct):
        if track.loss(change.before, change.after) <= 0 or change.first_bad < first_new - LOOKBACK // 2:
            continue
        if change.kind != "hop":
            yield change
            continue
        for alert in case.alerts_along(track):
            is_about_it = alert.first_bad.run == track.points[change.first_bad].run.document.run
            alert.withdrawn = is_about_it and not (alert.confirmed or alert.recovered)


def _confirmed(track: Track, case: CaseHistory) -> Iterator[Alert]:
    for index, point in enumerate(track.points):
        again = point.confirmation
        if again is None or again.verdict != "worse" or math.isnan(again.ratio):
            continue
        if again.at < case.since and not case.doubted:
            continue
        if fall := fall_at(track, index, case):
            last_good, before = fall.last_good, fall.recent_level
            first_bad = track.indexes.get(last_good.run.document.run, index - 1) + 1
        else:
            last_good, before, first_bad = track.points[max(index - 1, 0)], point.value / again.ratio, index
        alert = new_alert(
            track.metric.name,
            point,
            None if last_good is point else last_good.night,
            track.points[first_bad].night,
            track.levels(index, before, point.value),
        )
        alert.confirmed, alert.diff_pct = True, 100 * (again.ratio - 1)
        yield alert


def _alert_on(change: Change, track: Track) -> Alert:
    last_good, first_bad = track.points[change.last_good], track.points[change.first_bad]
    levels = track.levels(change.first_bad, change.before, change.after)
    kind = INSTALLED if track.is_of_yardstick else "creep" if change.kind == "creep" else track.metric.name
    return new_alert(kind, first_bad, last_good.night, first_bad.night, levels)


def _is_worth_an_alert(change: Change, track: Track, case: CaseHistory) -> bool:
    halfway = math.sqrt(change.before * change.after)
    nights = [
        (point, track.loss(halfway, value) > 0)
        for point, value in zip(track.points, track.values, strict=True)
    ]
    # Only those at the change's own levels, since it may have ended after a night or two.
    before = [point for point, is_bad in nights[: change.last_good + 1] if not is_bad][-RECENT_NIGHTS:]
    after = [point for point, is_bad in nights[change.first_bad :] if is_bad][:RECENT_NIGHTS]
    before = before or [track.points[change.last_good]]
    size = track.metric.floored(statistics.median(point.new for point in before)) * abs(change.diff_pct) / 100
    loss = track.loss(change.before, change.after)
    return size > track.metric.least_change and not _follows_rate(track, before, after, loss, case)


def _undoes_wrong_outputs(change: Change, track: Track) -> bool:
    """A build that skipped work was quicker, and its repair only brings the value back."""
    if (
        track.points[change.last_good].accuracy != "failed"
        or track.points[change.first_bad].accuracy == "failed"
    ):
        return False
    right = [point.value for point in track.points[: change.last_good] if point.accuracy != "failed"]
    return (
        bool(right) and track.loss(statistics.median(right[-RECENT_NIGHTS:]), change.after) < track.threshold
    )


def _rates_explain(alert: Alert, change: Change, gain: Track, unfused: Track, case: CaseHistory) -> bool:
    """Whether the fall in gain is only the variant's own slowdown, or the recovery of `unfused`."""
    if any(_nights_apart(own, alert, gain) <= LEEWAY for own in case.alerts_on(gain.series, RATE)):
        return True
    for slow in case.alerts_on(unfused.series, RATE):
        ended = gain.place(slow.recovered) if slow.recovered else len(gain.points)
        if gain.place(slow.first_bad) <= change.first_bad and change.last_good - LEEWAY < ended:
            return True
    # The variant's own alert may need another night.
    rates = [unfused.values[unfused.indexes[point.run.document.run]] for point in gain.points]
    before = statistics.median(rates[: change.last_good + 1][-RECENT_NIGHTS:])
    after = statistics.median(rates[change.first_bad :][:RECENT_NIGHTS])
    return unfused.loss(after, before) < min(gain.loss(change.before, change.after) / 3, gain.threshold)


def _judge_slow_creep(case: CaseHistory, with_news: Sequence[Series]) -> None:
    """Holds the latest nights against blocks of nights from before the lookback."""
    spans, starts = [], {}
    for series in with_news:
        times = [point.run.at for point in case.points if point.series is series]
        if len(times) > LOOKBACK // 2 + BLOCK_NIGHTS and (began := case.history.reader.began_at):
            starts[series] = {
                metric: _start_of_level(series, metric, case) or began for metric in case.metrics
            }
            first, until = min(starts[series].values()), times[-(LOOKBACK // 2)]
            blocks = {
                *starts[series].values(),
                *(first + (until - first) * at / BLOCKS for at in range(BLOCKS)),
            }
            for stored in case.stored_as(series):
                spans += [Span(stored, since=at, until=until, first=BLOCK_NIGHTS) for at in blocks]
                spans.append(Span(stored, since=times[-LATEST_NIGHTS]))
    if not spans:
        return
    frame = case.history.frame(spans=spans, metrics=case.metrics)
    for metric in case.metrics:
        right = (
            point
            for point in points_of(frame, metric)
            if point.accuracy != "failed" and point.run.at >= starts[point.series][metric]
        )
        for track in tracks_of(case.history, right, metric):
            # The rate's own creep is not read this far back beside it, and would be told twice.
            if metric.rate_power < 0 and any(
                each.kind == "creep" for each in case.alerts_on(track.series, RATE)
            ):
                continue
            if (change := _standing_loss(track, case.since)) and _is_worth_an_alert(change, track, case):
                _raise_creep(_alert_on(change, track), track, case)


def _start_of_level(series: Series, metric: Metric, case: CaseHistory) -> datetime | None:
    """The time from which a loss is one that no step and no dismissed creep accounts for."""
    lasting = [alert for alert in case.alerts_on(series, metric) if alert.recovered is None]
    steps = [alert.first_bad.at for alert in lasting if alert.kind != "creep"]
    dismissed = [
        alert.triaged_at for alert in lasting if alert.kind == "creep" and alert.state == "dismissed"
    ]
    return max([*steps, *filter(None, dismissed)], default=None)


def _standing_loss(track: Track, since: datetime) -> Change | None:
    """From the best block to the latest nights. Means and plain variances suit a series that hops, too."""
    earlier = len(track.points) - LATEST_NIGHTS
    if earlier < BLOCK_NIGHTS or track.points[-1].run.at < since:
        return None
    losses = np.array([track.loss(1, value) for value in track.values])
    blocks = losses[: earlier - earlier % BLOCK_NIGHTS].reshape(-1, BLOCK_NIGHTS)
    best, latest = int(blocks.mean(axis=1).argmin()), losses[earlier:]
    loss = latest.mean() - blocks[best].mean()
    error = math.sqrt(blocks[best].var(ddof=1) / BLOCK_NIGHTS + latest.var(ddof=1) / LATEST_NIGHTS)
    # The best of several blocks is lucky by about one error.
    if loss - error < track.threshold or loss < SIGNIFICANT * error:
        return None
    stop = (best + 1) * BLOCK_NIGHTS
    before, after = map(
        statistics.geometric_mean, (track.values[stop - BLOCK_NIGHTS : stop], track.values[earlier:])
    )
    return Change("creep", stop - 1, earlier + LATEST_NIGHTS // 2, before, after, 100 * (after / before - 1))


def _raise_creep(found: Alert, track: Track, case: CaseHistory) -> None:
    own = case.alerts_along(track)
    ongoing = [alert for alert in own if alert.kind == "creep" and alert.state in ("open", "acknowledged")]
    if ongoing:
        _grow(max(ongoing, key=lambda alert: alert.first_bad.at), found)
    elif not any(
        alert.recovered and alert.recovered.at >= track.points[-LATEST_NIGHTS].run.at for alert in own
    ):
        _raise_once(found, track, case)


def _grow(creep: Alert, found: Alert) -> None:
    if abs(found.diff_pct or 0) > abs(creep.diff_pct or 0):
        creep.levels, creep.diff_pct = found.levels, found.diff_pct


def _raise_once(found: Alert, track: Track, case: CaseHistory) -> None:
    found.recovered = _recovery_of(found, track)
    own = [
        alert for alert in case.alerts_along(track, withdrawn_too=True) if case.may_stand_for(alert, found)
    ]
    own.sort(key=lambda alert: alert.withdrawn)
    known = next((alert for alert in own if _is_same(alert, found, track)), None)
    if known is None:
        case.alerts.append(found)
    elif known.withdrawn:
        reinstate(known, found)
    elif "creep" not in (known.kind, found.kind) and not found.confirmed:
        narrow(known, found)
    if known and known.recovered is None and known.levels:
        if track.in_own_unit(known.levels) is None:
            # It goes on in this track, which is where its recovery will show.
            known.levels, known.recovered = found.levels, found.recovered
        if known.kind == found.kind == "creep":
            _grow(known, found)


def _is_same(known: Alert, found: Alert, track: Track) -> bool:
    """Whether a change just found has this alert already. Both are about the track's series and metric."""
    assert known.levels is not None and found.levels is not None
    if known.id == found.id:
        return True
    if _ended_before(known, found, track) or _ended_before(found, known, track):
        return False
    apart = _nights_apart(known, found, track)
    old, new = track.in_own_unit(known.levels), track.in_own_unit(found.levels)
    if old is None or new is None:
        # Seen once in ratios and once in absolute values, so only the time can tell.
        return apart <= 0
    if known.withdrawn:
        # Else a real drop right after a broken machine's nights would take over their alert and its triage.
        return apart <= 0 and abs(track.loss(old[1], new[1])) < max(track.threshold, track.loss(*old) / 4)
    if known.kind == found.kind == "creep":
        # A long creep is seen again from further down, as its start leaves the lookback.
        return apart <= NEAR or (not known.recovered and track.loss(new[0], old[1]) > track.threshold / 2)
    if apart > NEAR:
        return False
    sizes = [track.loss(*old), track.loss(*new)]
    shared = min(*sizes, track.loss(old[0], new[1]), track.loss(new[0], old[1]))
    if shared <= min(sizes) / 2:
        # One began where the other ended, as on a staircase.
        return False
    one_step = apart <= 1 and "creep" not in (known.kind, found.kind)
    return one_step or track.loss(old[1], new[1]) < track.threshold


def _nights_apart(one: Alert, other: Alert, track: Track) -> int:
    """At most 0 where their ranges overlap, and 1 where one follows the other."""
    starts = [
        track.place(alert.last_good) + (alert.last_good.run in track.indexes)
        if alert.last_good
        else track.place(alert.first_bad)
        for alert in (one, other)
    ]
    return max(starts) - min(track.place(one.first_bad), track.place(other.first_bad))


def _ended_before(earlier: Alert, later: Alert, track: Track) -> bool:
    return earlier.recovered is not None and track.place(earlier.recovered) <= track.place(later.first_bad)


def _notice_recoveries(track: Track, case: CaseHistory) -> None:
    own = case.alerts_along(track)
    for alert in own:
        ended = alert.recovered
        if not (ended and any(other.first_bad.at >= ended.at for other in own)):
            alert.recovered = _recovery_of(alert, track)


def _recovery_of(alert: Alert, track: Track) -> Night | None:
    """The first night of the first good spell that is too long to be noise."""
    levels = track.in_own_unit(alert.levels) if alert.levels else None
    if levels is None:
        return alert.recovered
    start = track.place(alert.first_bad)
    back, needed = _nights_back(alert, track, *levels)
    if alert.recovered:
        index = track.indexes.get(alert.recovered.run)
        if index is None or _holds(back, index):
            return alert.recovered
    for index in range(start, len(back) - needed + 1):
        is_later = track.points[index].run.document.run != alert.first_bad.run
        if is_later and all(back[index : index + needed]) and _holds(back, index):
            return track.points[index].night
    return None


def _nights_back(alert: Alert, track: Track, before: float, after: float) -> tuple[list[bool], int]:
    """Which nights look good, and how many in a row it takes to believe them."""
    noise, loss = max(noise_sd(track.values), 1e-9), track.loss(before, after)
    if alert.kind == "creep":
        # That is all it had lost on its first bad night.
        loss = min(loss, track.threshold)
    allowed = min(max(track.threshold, 2 * noise), loss / 2)
    by_chance = max(statistics.NormalDist().cdf((allowed - loss) / noise), CHANCE)
    needed = math.ceil(math.log(CHANCE) / math.log(min(by_chance, 0.5)))
    losses = [track.loss(before, value) for value in track.values]
    if track.is_of_yardstick:
        # The repository may pin the earlier program, which mends its own side alone.
        then = track.points[max(track.place(alert.first_bad) - 1, 0)].value
        losses = [
            own + min(track.loss(then, point.value), 0)
            for own, point in zip(losses, track.points, strict=True)
        ]
    back = [each < allowed for each in losses]
    return back, min(max(needed, FEWEST_GOOD_NIGHTS), MOST_GOOD_NIGHTS)


def _holds(back: list[bool], first: int) -> bool:
    return 2 * back[first : first + PROBATION_NIGHTS].count(False) < PROBATION_NIGHTS
