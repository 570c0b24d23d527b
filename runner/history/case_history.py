"""All that is needed of one case's history: every variant, on every kind of machine."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from fusewatch.db.queries.history import HistoryReader, Point, Series
from fusewatch.db.queries.nights import UNFUSED
from fusewatch.runner.history.tracks import Track, shows_noise, tracks_of

# Of a series that has no new point, enough to know how it was last seen.
LOOKBACK_WHEN_IDLE = 10


class CaseHistory:
    """Holds all points from `since`, and in each series `lookback` earlier ones."""

    def __init__(
        self,
        reader: HistoryReader,
        all_series: Sequence[Series],
        ties: Mapping[int, Sequence[Point]],
        since: datetime,
        lookback: int,
    ) -> None:
        self.since, self._ties, self.whole_row = since, ties, reader.whole_row
        self.points: dict[Series, list[Point]] = {}
        self.with_news: list[Series] = []
        self._confirmations: dict[tuple[str | None, str], Point] = {}
        self._tracks: dict[tuple[int, str], list[Track]] = {}
        for series in all_series:
            later = reader.points_since(series, since)
            earlier = reader.points_before(series, since, lookback if later else LOOKBACK_WHEN_IDLE)
            own = self.points[series] = []
            for point in earlier + later:
                if point.run.document.kind == "confirm":
                    self._confirmations[point.run.document.confirms, point.row] = point
                else:
                    own.append(point)
            if later:
                self.with_news.append(series)

    def confirmation_of(self, point: Point) -> Point | None:
        return self._confirmations.get((point.run.document.run, point.row))

    def tracks(self, series: Series, figure: str) -> list[Track]:
        if (series.id, figure) not in self._tracks:
            points = self.points[series]
            if figure == "rate" and self._confirmations:
                points = [point for point in points if not self._was_noise(point)]
            self._tracks[series.id, figure] = tracks_of(figure, points, self._ties.get(series.id, ()))
        return self._tracks[series.id, figure]

    def on_other_machines(self, series: Series) -> list[Series]:
        own = (series.workload, series.variant, series.variant_id)
        return [
            other
            for other in self.points
            if other != series and (other.workload, other.variant, other.variant_id) == own
        ]

    def unfused_beside(self, series: Series) -> list[Series]:
        own = (series.workload, series.machine_kind)
        return [
            other
            for other in self.points
            if other.variant == UNFUSED != series.variant and (other.workload, other.machine_kind) == own
        ]

    def _was_noise(self, point: Point) -> bool:
        again = self.confirmation_of(point)
        return again is not None and shows_noise(again)
