"""An alert. It names its series and runs by keys that are the same in every database."""

from typing import Literal

from pydantic import AwareDatetime, PositiveFloat, computed_field

from fusewatch.db.document.base import Record

Figure = Literal["rate", "fusion_gain", "compile_time", "peak_memory"]
AlertKind = Literal[
    "rate", "fusion_gain", "compile_time", "peak_memory", "creep", "tolerance", "outputs", "error", "missing"
]
Triage = Literal["open", "acknowledged", "dismissed"]
AlertState = Literal["open", "acknowledged", "dismissed", "recovered"]


class Night(Record):
    """A run of history, and what it measured."""

    run: str
    at: AwareDatetime
    commit: str | None = None
    runtime: str | None = None


class Levels(Record):
    """What a figure was, and what it became."""

    figure: Figure
    # The fingerprint of the build that the two are ratios to. Without one they are absolute.
    yardstick: str | None = None
    before: PositiveFloat
    after: PositiveFloat


class Alert(Record):
    id: str
    # Equal for alerts from one commit range.
    group: str
    kind: AlertKind
    case: str
    batch: int | None = None
    variant: str
    zoo: str | None = None
    cpu: str | None = None
    # The fingerprints of the series and of the row's id.
    series: str
    row: str
    last_good: Night | None = None
    first_bad: Night
    recovered: Night | None = None
    levels: Levels | None = None
    diff_pct: float | None = None
    # By a second measurement, against the last good build.
    confirmed: bool = False
    raised_at: AwareDatetime
    announced_at: AwareDatetime | None = None
    triage: Triage = "open"
    note: str | None = None
    link: str | None = None
    triaged_at: AwareDatetime | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def state(self) -> AlertState:
        return "recovered" if self.recovered and self.triage != "dismissed" else self.triage
