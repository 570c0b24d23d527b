"""What a run is going to measure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fusewatch.db.document import Between, RunKind
from fusewatch.db.document.base import fingerprint
from fusewatch.runner.builds.build import Build
from fusewatch.runner.config.schema import Config
from fusewatch.runner.config.variants import Variant
from fusewatch.runner.zoo.cases import Case

# The sizes that --dim gives each dimension.
Dims = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Side:
    build: Build
    variant: Variant
    # None where the case exists on the other side only.
    case: Case | None


@dataclass(frozen=True)
class PlannedRow:
    # The case that names the row, and whose threshold and tolerance judge it.
    case: Case
    old: Side
    new: Side
    between: Between
    reproduce: str
    # Sides that ran the very same code and model have measured nothing.
    must_differ: bool = False
    # Where each side has its own reference, another model's other outputs are `changed`.
    reports_changed_outputs: bool = False
    # The plan's sizes and a decoder's phases have been applied.
    is_sized: bool = False

    @property
    def id(self) -> str:
        return fingerprint(self.case.name, self.case.batch, self.old.variant.name, self.new.variant.name)


@dataclass(frozen=True)
class Plan:
    kind: RunKind
    rows: list[PlannedRow]
    config: Config
    zoo: str | None = None
    notes: tuple[str, ...] = ()
    accepts_slowdowns: bool = False
    # Further fields of the run's document.
    about: Mapping[str, Any] = field(default_factory=dict)
    dims: Dims = field(default_factory=dict)

    @property
    def id(self) -> str:
        """Equal on every machine that sets out to measure the same."""
        builds = {
            (side.build.runtime, side.build.commit or "") for row in self.rows for side in (row.old, row.new)
        }
        return fingerprint(
            self.kind, self.zoo, [row.id for row in self.rows], sorted(builds), self.config.threads
        )


def pinned_name(build: Build) -> str:
    """A name that still means this build after a branch has moved."""
    return f"git:{build.commit[:12]}" if build.name.startswith("git:") and build.commit else build.name
