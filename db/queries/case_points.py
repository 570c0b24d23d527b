"""Reads a window of one case's results, for showing rather than judging."""

from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, null, select

from fusewatch.db.document.alert import Alert
from fusewatch.db.queries.alerts import read_alerts
from fusewatch.db.queries.history import FIGURES, ROW_LINKS, HistoryReader, Point, Series
from fusewatch.db.schema import alerts, comparisons, runs

_c = comparisons.c


class CaseReader(HistoryReader):
    def time_of(self, run: str) -> datetime | None:
        time: datetime | None = self._connection.scalar(select(runs.c.dated_at).where(runs.c.run == run))
        return time

    def alerts_on(self, series: list[Series], since: datetime, until: datetime) -> list[Alert]:
        """Those that began in the window, and earlier ones that have not ended."""
        shown = (alerts.c.dated_at >= since) | alerts.c.state.in_(("open", "acknowledged"))
        own = alerts.c.series_id.in_([each.id for each in series])
        return read_alerts(self._connection, own, shown, alerts.c.dated_at <= until)

    def variant_points(self, of: Series, count: int) -> list[Point]:
        """Its latest results in runs of `fusewatch run`, on either side, as absolute figures."""
        found = {}
        for side in ("old", "new"):
            series_id = _c[f"series_{side}_id"]
            query = select(series_id, *ROW_LINKS, *(_figure(name, side) for name in FIGURES))
            latest = query.where(series_id == of.id, _c.kind == "run").order_by(_c.dated_at.desc())
            for point in self._points(latest.limit(count)):
                # The row's verdicts are about its new side.
                found[point.run] = point if side == "new" else point._replace(accuracy="skipped")
        return sorted(found.values(), key=lambda point: point.run.at)


def _figure(name: str, side: str) -> ColumnElement[Any]:
    """For a point that has this side of a row as its new side, and no old one."""
    if name.endswith("_new"):
        return _c[name.replace("_new", f"_{side}")]
    is_known = name in ("speed", "accuracy", "threshold_pct") or (name, side) == ("tolerance_used", "new")
    return _c[name] if is_known else null()
