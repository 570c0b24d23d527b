"""An alert. It names its series and runs by keys that are the same in every database."""

from typing import Literal, Self

from pydantic import AwareDatetime, Field, PositiveFloat, computed_field, model_validator

from fusewatch.db.document import upgrades
from fusewatch.db.document.base import Record

# What a night either has or has not. The other kinds of alert are `creep` and the names of metrics.
CONDITIONS = ("tolerance", "outputs", "error", "missing")
Triage = Literal["open", "acknowledged", "dismissed"]
AlertState = Literal["open", "acknowledged", "dismissed", "recovered", "expired", "withdrawn"]


class Night(Record):
    """A run of history, and what it measured."""

    run: str
    at: AwareDatetime
    commit: str | None = None
    runtime: str | None = None


class Levels(Record):
    """What a metric was, and what it became."""

    metric: str = Field(alias="figure")
    # The fingerprint of the build that the two are ratios to. Without one they are absolute.
    yardstick: str | None = None
    before: PositiveFloat
    after: PositiveFloat


class Alert(Record):
    id: str
    # Equal for alerts from one commit range.
    group: str
    kind: str
    case: str
    batch: int | None = None
    variant: str
    zoo: str | None = None
    filter: str | None = None
    cpu: str | None = None
    # The fingerprints of the series and of the row's id.
    series: str
    row: str
    last_good: Night | None = None
    first_bad: Night
    recovered: Night | None = None
    # The case is measured elsewhere now, and no longer in the series or on the machines that showed it.
    expired: bool = False
    # What it rested on no longer holds, as when a run was excluded.
    withdrawn: bool = False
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

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.zoo and "filter" not in self.model_fields_set:
            self.zoo, self.filter = upgrades.zoo_and_filter(self.zoo)
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def state(self) -> AlertState:
        if self.triage == "dismissed":
            return self.triage
        if self.withdrawn:
            return "withdrawn"
        return "recovered" if self.recovered else "expired" if self.expired else self.triage
