"""A run: its rows, and where and when they were measured."""

import re
from typing import Literal, Self

from pydantic import AwareDatetime, Field, computed_field, field_validator, model_validator

from fusewatch.db.document import upgrades
from fusewatch.db.document.base import Items, Record
from fusewatch.db.document.comparison import Comparison, Verdict, run_verdict
from fusewatch.db.document.machine import Machine
from fusewatch.db.document.metrics import RATE, Metric

RunKind = Literal[
    "run",
    "compare",
    "explain",
    "bisect",
    "pr",
    # Tonight's build against the yardstick. A row without an old rate is an absolute one.
    "nightly",
    # A new yardstick against the one before it.
    "yardstick",
    # Tonight's build against the last good one, for the rows that dropped.
    "confirm",
    # Imported: absolute rates that belong to history, and a bot's table that does not.
    "import",
    "table",
]
# The runs whose rows stand in a series, and those that a nightly job stores.
HISTORY_KINDS = ("nightly", "import")
NIGHTLY_KINDS = ("nightly", "yardstick", "confirm")
RunState = Literal["running", "finished", "interrupted"]

# In printable ASCII, and without a login, which could pass for the host.
_WEB_ADDRESS = re.compile(r"(?=[!-~]{1,2000}\Z)https?://[\w.:\[\]-]+(/.*)?")


class Shard(Record):
    """The part of a run that one process measured. A run that was not split has one."""

    index: int = 1
    state: RunState
    planned_rows: int
    machine: Machine = Machine()


class PullRequest(Record):
    number: int | None = None
    base: str | None = None
    head: str | None = None
    # Its page on the forge.
    url: str | None = None

    @field_validator("url")
    @classmethod
    def _only_a_web_address(cls, url: str | None) -> str | None:
        """Drops any other, since a job that anyone may start writes it and pages link to it."""
        return url if url and _WEB_ADDRESS.fullmatch(url) else None


class Commit(Record):
    commit: str
    title: str


class Pin(Record):
    """How to have a build again: its name, and the commit that the repository's models come from."""

    build: str
    runtime: str | None = None
    commit: str | None = None


class Run(Record):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    run: str
    # Every shard is there and finished.
    complete: bool
    # The sides were timed in turns, rather than in separate runs.
    paired: bool
    machine: Machine = Machine()
    threads: int | None = None
    kind: RunKind = "run"
    state: RunState = "finished"
    started_at: AwareDatetime | None = None
    finished_at: AwareDatetime | None = None
    zoo: str | None = None
    # Of a nightly: the pattern of `-k`, which left the zoo's other cases out.
    filter: str | None = None
    # The commit under test: the new side's, else that of the folder where the run was started.
    commit: str | None = None
    commit_title: str | None = None
    commit_url: str | None = None
    # Of a nightly: the latest of the commits since the night before, newest first, and how many those were.
    commits: Items[Commit] = Field(default_factory=list)
    commit_count: int | None = None
    pull_request: PullRequest | None = None
    # Of a nightly: what it is measured against, and its own build, if that can be rebuilt.
    yardstick: Pin | None = None
    rebuild: Pin | None = None
    # Of a confirmation: the id of the nightly, and the metrics that had looked worse in it.
    confirms: str | None = None
    confirms_metrics: Items[str] = Field(default_factory=lambda: [RATE.name])
    compile_time_threshold_pct: float = 25
    peak_memory_threshold_pct: float = 10
    # Equal for runs that set out to measure the same, which is how shards and second attempts find theirs.
    plan_id: str | None = None
    shard_count: int = 1
    shards: Items[Shard] = []
    notes: Items[str] = []
    rows: Items[Comparison] = []

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.zoo and "filter" not in self.model_fields_set and self.kind in NIGHTLY_KINDS:
            self.zoo, self.filter = upgrades.zoo_and_filter(self.zoo)
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        return run_verdict((row.standing for row in self.rows), self.complete)

    @property
    def is_own_yardstick(self) -> bool:
        """Whether a night was measured against its own build, as the first one is."""
        return self.yardstick is not None and self.yardstick == self.rebuild

    def threshold_of(self, metric: Metric) -> float:
        """For a row that does not have its own."""
        return float(getattr(self, f"{metric.name}_threshold_pct", metric.threshold_pct))

    def rows_with_machines(self) -> list[tuple[Comparison, Machine]]:
        """What measured each: its own machine, else its shard's, else the run's."""
        of_shard = {shard.index: shard.machine for shard in self.shards if shard.machine != Machine()}
        return [(row, row.machine or of_shard.get(row.shard, self.machine)) for row in self.rows]
