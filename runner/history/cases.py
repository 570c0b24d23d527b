"""One case's recent history and its alerts, as an update reads and changes them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from fusewatch.db.document.alert import INSTALLED, Alert, Levels, Night
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.metrics import RATE, Metric
from fusewatch.db.queries.history import Series, Span, metrics_in
from fusewatch.runner.history.frame import GONE_NIGHTS, History, Point, points_of
from fusewatch.runner.history.tracks import Track, tracks_of

ID_LENGTH = 12
# Of a series that has no new point, enough to know how it was last seen.
LOOKBACK_WHEN_IDLE = GONE_NIGHTS
# So that years of history never have to fit in memory.
CASES_PER_FRAME = 10


class CaseHistory:
    """Every variant on every kind of machine: all points from `since`, and some earlier ones."""

    def __init__(self, history: History, name: str, since: datetime, alerts: list[Alert]) -> None:
        self.history, self.since, self.alerts = history, since, alerts
        # The series with a row from `since` on, even an excluded one, which were read with the lookback.
        self.touched: set[Series] = set()
        # The ids of the alerts that are withdrawn unless this update finds them again.
        self.doubted: set[str] = set()
        self._series = {each.fingerprint: history.continuation(each) for each in history.cases[name]}
        # With their rates, in order of time.
        self.points: list[Point] = []
        self.metrics: list[Metric] = []
        self.tracks: defaultdict[tuple[Series, str], list[Track]] = defaultdict(list)

    @property
    def with_news(self) -> list[Series]:
        """The series to judge, which are all that were touched if an alert is in doubt."""
        found = {point.series for point in self.points if point.run.at >= self.since}
        return sorted(found | (self.touched if self.doubted else set()), key=lambda each: each.id)

    def doubt(self, alert: Alert) -> None:
        if not alert.withdrawn:
            alert.withdrawn = True
            self.doubted.add(alert.id)

    def may_stand_for(self, known: Alert, found: Alert) -> bool:
        """An alert that an earlier update withdrew comes back only for the very night that raised it."""
        is_its_night = known.id == found.id or known.first_bad.run == found.first_bad.run
        return not known.withdrawn or known.id in self.doubted or is_its_night

    def series_of(self, alert: Alert) -> Series:
        return self._series[alert.series]

    def stored_as(self, series: Series) -> list[Series]:
        """The series as it is stored, under each name that its case has had."""
        return [each for each in self.history.cases[series.case] if self.history.continuation(each) is series]

    def alerts_along(self, track: Track, withdrawn_too: bool = False) -> list[Alert]:
        return self.alerts_on(track.series, track.metric, withdrawn_too, track.is_of_yardstick)

    def alerts_on(
        self, series: Series, metric: Metric, withdrawn_too: bool = False, of_yardstick: bool = False
    ) -> list[Alert]:
        return [
            alert
            for alert in self.alerts
            if alert.levels and alert.levels.metric == metric.name and self.series_of(alert) is series
            if (withdrawn_too or not alert.withdrawn) and (alert.kind == INSTALLED) == of_yardstick
        ]


def case_histories(
    history: History, alerts: Sequence[Alert], since: datetime, lookback: int
) -> Iterator[CaseHistory]:
    """A series with a new point is read from `lookback` points before `since`."""
    case_of = {series.fingerprint: name for name, own in history.cases.items() for series in own}
    alerts_of = defaultdict(list)
    for alert in alerts:
        alerts_of[case_of[alert.series]].append(alert)
    with_news = {
        history.continuation(history.reader.series[id_]) for id_ in history.reader.measured_since(since)
    }
    names = list(history.cases)
    for start in range(0, len(names), CASES_PER_FRAME):
        cases = {
            name: CaseHistory(history, name, since, alerts_of[name])
            for name in names[start : start + CASES_PER_FRAME]
        }
        spans = []
        for series in (series for name in cases for series in history.cases[name]):
            if (current := history.continuation(series)) in with_news:
                cases[current.case].touched.add(current)
                spans += [Span(series, until=since, last=lookback), Span(series, since=since)]
            else:
                spans.append(Span(series, until=since, last=LOOKBACK_WHEN_IDLE))
        frame = history.frame(spans=spans, metrics=None)
        for case in cases.values():
            case.metrics = metrics_in(frame)
        for metric in metrics_in(frame):
            if metric is not RATE and frame[f"{metric.name}_new"].isna().all():
                continue
            points = points_of(frame, metric)
            for point in points if metric is RATE else ():
                cases[point.series.case].points.append(point)
            for track in tracks_of(history, points, metric):
                cases[track.series.case].tracks[track.series, metric.name].append(track)
        yield from cases.values()


def new_alert(
    kind: str, about: Point, last_good: Night | None, first_bad: Night, levels: Levels | None = None
) -> Alert:
    """An open alert, in a group of its own."""
    series = about.series
    key = fingerprint(kind, levels and levels.metric, series.fingerprint, first_bad.run)
    return Alert(
        id=key[:ID_LENGTH],
        group=fingerprint("group", key)[:ID_LENGTH],
        kind=kind,
        case=series.case,
        batch=series.batch,
        variant=series.variant,
        zoo=about.run.document.zoo,
        filter=about.run.document.filter,
        cpu=series.cpu,
        series=series.fingerprint,
        row=about.row,
        last_good=last_good,
        first_bad=first_bad,
        levels=levels,
        diff_pct=100 * (levels.after / levels.before - 1) if levels else None,
        raised_at=datetime.now(UTC),
    )


def reinstate(withdrawn: Alert, found: Alert) -> None:
    """Gives an alert that holds after all the range and size that were found, and keeps its id and triage."""
    withdrawn.withdrawn = False
    for name in ("last_good", "first_bad", "row", "recovered", "levels", "diff_pct", "confirmed"):
        setattr(withdrawn, name, getattr(found, name))


def narrow(known: Alert, found: Alert) -> None:
    """Takes over the range of `found` where nights have turned up inside the known one."""
    if not (known.last_good and found.last_good):
        return
    if known.last_good.at <= found.last_good.at and found.first_bad.at <= known.first_bad.at:
        known.last_good, known.first_bad = found.last_good, found.first_bad
