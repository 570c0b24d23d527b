"""An alert. It names its series and runs by keys that are the same in every database."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import AwareDatetime, Field, PositiveFloat, computed_field, model_validator

from fusewatch.db.document import upgrades
from fusewatch.db.document.base import Items, Record

# What a night either has or has not. The other kinds of alert are about a metric.
CONDITIONS = ("tolerance", "outputs", "error", "missing")
# The kind of a step in the yardstick's own values, which came with a change in the code that both sides run.
INSTALLED = "installed"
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
    # The fingerprint of the build that the two are ratios to, or in an alert of the kind `installed` the
    # values of. Without one they are absolute.
    yardstick: str | None = None
    before: PositiveFloat
    after: PositiveFloat


class Decision(Record):
    """One act of triage. What is None was left as it stood, and an empty note or link removes the last."""

    at: AwareDatetime
    triage: Triage | None = None
    note: str | None = None
    link: str | None = None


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
    # The names of the installed files that changed with the step.
    installed: Items[str] = Field(default_factory=list)
    raised_at: AwareDatetime
    # When an update last changed the keys above. Of two copies of an alert, the later one's stand.
    revised_at: AwareDatetime | None = None
    announced_at: AwareDatetime | None = None
    # Oldest first. It is only added to, so two copies of an alert merge. The next four keys follow from it.
    log: Items[Decision] = Field(default_factory=list)
    triage: Triage = "open"
    note: str | None = None
    link: str | None = None
    triaged_at: AwareDatetime | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.zoo and "filter" not in self.model_fields_set:
            self.zoo, self.filter = upgrades.zoo_and_filter(self.zoo)
        if not self.log and (self.triaged_at or self.note or self.link or self.triage != "open"):
            at = self.triaged_at or self.raised_at
            self.log = [Decision(at=at, triage=self.triage, note=self.note, link=self.link)]
        return self

    def take(self, decisions: Iterable[Decision]) -> None:
        """Adds the decisions that its log lacks. The result does not depend on the order of arrival."""
        distinct = {(each.at, each.model_dump_json(exclude={"at"})): each for each in (*self.log, *decisions)}
        self.log = [distinct[key] for key in sorted(distinct)]
        for each in self.log:
            if each.triage:
                self.triage, self.triaged_at = each.triage, each.at
            self.note = self.note if each.note is None else each.note or None
            self.link = self.link if each.link is None else each.link or None

    def would_become(self, triage: Triage) -> bool:
        """Whether that triage would change its state, as acknowledging one that is over would not."""
        is_over = self.withdrawn or self.recovered or self.expired
        return triage != self.state and (triage == "dismissed" or not is_over)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def state(self) -> AlertState:
        if self.triage == "dismissed":
            return self.triage
        if self.withdrawn:
            return "withdrawn"
        return "recovered" if self.recovered else "expired" if self.expired else self.triage
