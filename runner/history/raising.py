"""Makes a new alert."""

from datetime import UTC, datetime

from fusewatch.db.document.alert import Alert, Levels, Night
from fusewatch.db.document.base import fingerprint
from fusewatch.db.queries.history import Point

ID_LENGTH = 12


def new_alert(
    kind: str, about: Point, last_good: Night | None, first_bad: Night, levels: Levels | None = None
) -> Alert:
    """It starts in a group of its own."""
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
        cpu=series.cpu,
        series=series.fingerprint,
        row=about.row,
        last_good=last_good,
        first_bad=first_bad,
        levels=levels,
        diff_pct=100 * (levels.after / levels.before - 1) if levels else None,
        raised_at=datetime.now(UTC),
    )
