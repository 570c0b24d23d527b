"""What the user asked for, and what a run is going to measure for it."""

import dataclasses
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fusewatch.db.document import Between, Comparison, RunKind
from fusewatch.db.document.base import fingerprint
from fusewatch.db.errors import InputError
from fusewatch.runner.builds.build import Build
from fusewatch.runner.builds.git import repository_root
from fusewatch.runner.config.loading import validate_config
from fusewatch.runner.config.schema import Config, find_variant, metric_name
from fusewatch.runner.config.variants import Variant
from fusewatch.runner.zoo.cases import Case, CommandSource, relocated, require_files
from fusewatch.runner.zoo.selection import Selection

if TYPE_CHECKING:
    from fusewatch.runner.measure.workspace import Workspace
    from fusewatch.runner.timing.settling import Timing

# The sizes that --dim gives each dimension.
Dims = Mapping[str, Sequence[int]]

_FLAG = re.compile(r"\s*(.+?)\s*=\s*(\d{1,12}(?:\s*,\s*\d{1,12})*)\s*")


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
    # What selects the case again, in any command that measures.
    arguments: tuple[str, ...] = ()
    # Sides that ran the very same code and model have measured nothing.
    must_differ: bool = False
    # Sides that are the same bytes are not timed. A user's own code needs the second for that.
    skips_identical: bool = False
    changes_only_prose: bool = False
    # The change leaves the model's source as the base has it, so a failed download is never its fault.
    keeps_source: bool = False
    # Where each side has its own reference, another model's other outputs are `changed`.
    reports_changed_outputs: bool = False
    # The old side is a build of an earlier night, against which history is kept.
    is_against_yardstick: bool = False
    # The plan's sizes, its threads and a decoder's phases have been applied.
    is_sized: bool = False
    # Of a benchmark: the ids of the rows that are wanted, if not all are.
    only: frozenset[str] = frozenset()

    @property
    def id(self) -> str:
        return fingerprint(self.case.name, self.case.batch, self.old.variant.name, self.new.variant.name)

    @property
    def is_benchmark(self) -> bool:
        return isinstance(self.case.source, CommandSource)


def narrowed_to(rows: Sequence[PlannedRow], wanted: Sequence[Comparison]) -> list[PlannedRow]:
    """Returns the planned rows that measure these again, and nothing else."""
    ids, narrowed = {row.id for row in wanted}, []
    for planned in rows:
        key = planned.case.name, planned.new.variant.name
        if planned.id in ids:
            narrowed.append(planned)
        elif own := frozenset(row.id for row in wanted if (row.benchmark, row.new.variant) == key):
            narrowed.append(dataclasses.replace(planned, only=own))
    return narrowed


# Its last argument hears each step.
MeasureRow = Callable[[PlannedRow, "Workspace", "Timing", Callable[[str], None]], Comparison]


@dataclass(frozen=True)
class Plan:
    # Only a label for the stored run. What a kind does differently is set by the other fields.
    kind: RunKind
    rows: list[PlannedRow]
    config: Config
    zoo: str | None = None
    notes: tuple[str, ...] = ()
    accepts_slowdowns: bool = False
    # Further fields of the run's document.
    about: Mapping[str, Any] = field(default_factory=dict)
    dims: Dims = field(default_factory=dict)
    # Takes the place of `row.measure_row`. It must pickle, since another machine may call it.
    measure_row: MeasureRow | None = None
    # Has the last word on each row. It must pickle too.
    finish_row: Callable[[Comparison], None] | None = None
    # Whether to take up an interrupted run of the same plan, as a shard always does.
    resumes: bool = False
    # Whether to refuse a variant's settings that none of the plan's builds would obey.
    checks_settings: bool = True

    @property
    def id(self) -> str:
        """A fingerprint that is equal on every machine that sets out to measure the same."""
        builds = {
            (side.build.runtime, side.build.commit or "") for row in self.rows for side in (row.old, row.new)
        }
        return fingerprint(
            self.kind, self.zoo, [row.id for row in self.rows], sorted(builds), self.config.threads
        )


def pinned_name(build: Build) -> str:
    """Returns a name that still means this build after a branch has moved."""
    return f"git:{build.commit[:12]}" if build.name.startswith("git:") and build.commit else build.name


@dataclass(frozen=True)
class Request:
    selection: Selection = field(default_factory=Selection)
    threshold: float | str | None = None
    budget: float | None = None
    threads: int | str | Sequence[int | str] | None = None
    dims: Dims = field(default_factory=dict)
    # The one metric that `bisect` or `explain` follows.
    metric: str | None = None

    def config(self) -> Config:
        return self.override(self.selection.config())

    def override(self, config: Config) -> Config:
        flags = validate_config(self._flags, "The command line")
        gate = {"gate": [metric_name(self.metric)]} if self.metric else {}
        return config.model_copy(update={key: getattr(flags, key) for key in self._flags} | gate)

    def command(self, *words: str) -> str:
        """Returns a command line with the same flags and configuration. It names no zoo."""
        return self._line(*words, *self.selection.config_arguments)

    def command_for(self, case: Case, name: str, *words: str) -> str:
        """Returns a command line that measures only this case, with the same settings."""
        model, settings = self.selection.arguments(case)
        return self._line(name, *model, *words, *settings)

    def arguments_for(self, case: Case) -> tuple[str, ...]:
        model, settings = self.selection.arguments(case)
        return (*model, *settings, *self._flag_words())

    def arguments_with(self, *words: str) -> tuple[str, ...]:
        return (*words, *self.selection.config_arguments, *self._flag_words())

    def _line(self, *words: str) -> str:
        return shlex.join(["fusewatch", *words, *self._flag_words()])

    def _flag_words(self) -> list[str]:
        words = [
            word for key, value in self._flags.items() for word in (f"--{key}", str(value).removesuffix(".0"))
        ]
        for dim, sizes in self.dims.items():
            words += ["--dim", f"{dim}={','.join(map(str, sizes))}"]
        return words

    @property
    def _flags(self) -> dict[str, float | str]:
        threads = ",".join(map(str, self.threads)) if isinstance(self.threads, list | tuple) else self.threads
        flags: dict[str, Any] = {"threshold": self.threshold, "budget": self.budget, "threads": threads}
        return {key: value for key, value in flags.items() if value is not None}


def parse_dims(flags: Sequence[str] | None) -> Dims:
    dims: dict[str, list[int]] = {}
    for flag in flags or ():
        if not (found := _FLAG.fullmatch(flag)) or re.search(r"=\s*\d+\s*,", found[1]):
            raise InputError(
                f"--dim takes NAME=SIZE[,SIZE...], such as sequence=32,128, once for each name, not {flag!r}."
            )
        dims.setdefault(found[1], []).extend(map(int, found[2].split(",")))
    return dims


def listed_variants(config: Config) -> list[Variant]:
    return [find_variant(name, config) for name in dict.fromkeys(config.variants)]


def variants_for(case: Case, variants: Sequence[Variant]) -> list[Variant]:
    """Of those that would run a benchmark alike, it keeps `fused`, or else the first."""
    if not isinstance(case.source, CommandSource):
        return list(variants)
    kept: list[Variant] = []
    for variant in sorted(variants, key=lambda each: each.name != "fused"):
        if not any(are_alike_to(case.source, variant, other) for other in kept):
            kept.append(variant)
    return [variant for variant in variants if variant in kept]


def are_alike_to(benchmark: CommandSource, one: Variant, other: Variant) -> bool:
    is_told = "{variant}" in benchmark.settings.command.replace("${", "") and one.name != other.name
    return not is_told and one.settings.environment == other.settings.environment


def unlisted_notes(config: Config) -> tuple[str, ...]:
    """Returns a note if variants are defined but `variants` is not, so that no verdict guards them."""
    if "variants" in config.model_fields_set or not config.variant:
        return ()
    names = ", ".join(config.variant)
    return (f"Defined but not measured: {names}. To measure a variant, list it in `variants`.",)


@dataclass(frozen=True)
class CasePair:
    case: Case
    old: Case | None
    new: Case | None


def pair_cases(
    ours: list[Case], old: tuple[Build, list[Case]], new: tuple[Build, list[Case]]
) -> list[CasePair]:
    """Matches our cases with those that each build lists. Our settings feed and judge any that we have."""
    root, our_cases = repository_root(), {case.key: case for case in ours}
    listings = [{case.key: case for case in listed} for _, listed in (old, new)]
    pairs = []
    for key in our_cases | listings[0] | listings[1]:
        case = our_cases.get(key) or listings[0].get(key) or listings[1][key]
        listed_by_neither = not any(key in listing for listing in listings)
        sides: list[Case | None] = []
        for (build, _), listing in zip((old, new), listings, strict=True):
            # Our path first. A commit may keep the model under another.
            sources = [each.source for each in (our_cases.get(key), listing.get(key)) if each]
            found = (
                relocated(dataclasses.replace(case, source=source), root, build.checkout)
                for source in sources
            )
            sides.append(next(filter(None, found), None) if key in listing or listed_by_neither else None)
        if any(sides):
            pairs.append(CasePair(case, *sides))
        elif key in our_cases:
            require_files([case])
    return pairs


def row_between_builds(
    pair: CasePair, variant: Variant, old: Build, new: Build, reproduce: str, arguments: tuple[str, ...] = ()
) -> PlannedRow:
    before, after = pair.old, pair.new
    if before and after and pair.case.settings.reference == "old":
        # Both sides get the old side's data, or a change to it would pass for a change in the model.
        data = {"inputs": before.settings.inputs, "outputs": before.settings.outputs}
        after = dataclasses.replace(after, settings=after.settings.model_copy(update=data))
    return PlannedRow(
        pair.case, Side(old, variant, before), Side(new, variant, after), "builds", reproduce, arguments
    )
