"""One case over a window of nights, as the dashboard shows it."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from fusewatch.db.document.alert import Alert
from fusewatch.db.errors import InputError
from fusewatch.db.queries.case_points import CaseReader
from fusewatch.db.queries.history import HISTORY_KINDS, DatedRun, Point, Series
from fusewatch.runner.history.steps import Change, find_changes
from fusewatch.runner.history.tracks import Track, tracks_of, yardstick_of

if TYPE_CHECKING:
    from fusewatch.db import Database

# Fitting is the costly part of a long window. Older steps still show as alerts.
NIGHTS_FITTED = 365


@dataclass(frozen=True)
class Step:
    last_good: Point
    first_bad: Point
    change: Change


@dataclass(frozen=True)
class Line:
    """One series."""

    series: Series
    points: list[Point]
    rates: list[Track]

    @property
    def ratios(self) -> list[tuple[list[Point], list[float]]]:
        """Each unbroken stretch, as ratios to its last yardstick."""
        return [
            (track.points, [value / track.scales[yardstick] for value in track.values])
            for track in self.rates
            if (yardstick := yardstick_of(track.points[-1]))
        ]

    def steps(self) -> list[Step]:
        found = []
        for track in self.rates:
            points, values = track.points[-NIGHTS_FITTED:], track.values[-NIGHTS_FITTED:]
            changes = find_changes(values, track.threshold_pct)
            found += [Step(points[each.last_good], points[each.first_bad], each) for each in changes]
        return found


@dataclass(frozen=True)
class CaseView:
    batch: int | None
    batches: list[int | None]
    lines: list[Line]
    # In order of time.
    runs: list[DatedRun]
    alerts: list[Alert]
    has_earlier: bool
    has_later: bool


def case_view(
    database: "Database", name: str, batch: int | None, nights: int, around: str | None
) -> CaseView:
    """The latest `nights`, unless that leaves the run `around` in the earlier half: it is then central."""
    with database.reading_case() as reader:
        named = reader.cases().get(name)
        if not named:
            raise InputError(f"No case is named {name!r}.")
        batches = sorted({each.batch for each in named}, key=lambda size: (size is None, size))
        if batch is not None and batch not in batches:
            raise InputError(f"{name} has no results at batch {batch}.")
        batch = batches[0] if batch is None else batch
        # A model that could not be read has a series of its own, with no batch size.
        series = [each for each in named if each.batch in (batch, None)]
        middle = reader.time_of(around) if around else None
        if around and middle is None:
            raise InputError(f"No run has the id {around!r}.")
        points = _history(reader, series, nights, middle)
        if not any(points.values()):
            points = {each: reader.variant_points(each, nights + 1) for each in series}
        found = sorted({point.run for own in points.values() for point in own}, key=lambda run: run.at)
        after = sum(run.at >= middle for run in found) if middle else 0
        end = len(found) - max(0, after - nights // 2)
        runs = found[max(0, end - nights) : end]
        kept, ties = set(runs), reader.ties() if runs else {}
        lines = []
        for each, own in points.items():
            if own := [point for point in own if point.run in kept]:
                lines.append(Line(each, own, tracks_of("rate", own, ties.get(each.id, ()))))
        alerts = reader.alerts_on(series, runs[0].at, runs[-1].at) if runs else []
    sizes = [size for size in batches if size is not None or len(batches) == 1]
    return CaseView(batch, sizes, lines, runs, alerts, end > nights, end < len(found))


def _history(
    reader: CaseReader, series: list[Series], nights: int, middle: datetime | None
) -> dict[Series, list[Point]]:
    """A little more than the window, which shows whether there is more."""
    points = {}
    for each in series:
        own = reader.points_before(each, middle, nights + 1)
        own += reader.points_since(each, middle, nights // 2 + 1) if middle else []
        points[each] = [point for point in own if point.run.document.kind in HISTORY_KINDS]
    return points
