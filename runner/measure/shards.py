"""Splits a plan over several jobs, and finds the run that a job belongs to."""

import itertools
import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import PurePath

from fusewatch.db.document import Machine, Run
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.machine import platform_of
from fusewatch.db.errors import InputError
from fusewatch.runner.measure.plan import Plan, PlannedRow, Side

MAX_SHARDS = 1_000
# Under a day, so that the next night starts afresh even if nothing was committed.
JOINS_WITHIN = timedelta(hours=20)
# The same in every job of one pipeline, retried jobs included.
_PIPELINE_VARIABLES = ("FUSEWATCH_PIPELINE", "GITHUB_RUN_ID", "CI_PIPELINE_ID", "BUILDKITE_BUILD_ID")

# The rows of one case, by their place in the whole table.
CaseRows = dict[int, PlannedRow]


@dataclass(frozen=True)
class ShardSpec:
    """The K and N of `--shard K/N`."""

    index: int = 1
    count: int = 1

    def cases_of(self, plan: Plan) -> list[CaseRows]:
        """Returns this shard's cases. Dealing like cards spreads neighbours, which are alike in size."""
        groups = itertools.groupby(enumerate(plan.rows), key=lambda entry: entry[1].case.key)
        return [dict(rows) for _, rows in groups][self.index - 1 :: self.count]


def parse_shard(text: str | None) -> ShardSpec:
    if text is None:
        return ShardSpec()
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
        raise InputError(
            f"--shard is K/N, such as 2/4, with K from 1 to N and N up to {MAX_SHARDS}, not {text!r}."
        )
    return ShardSpec(int(found[1]), int(found[2]))


def identify(
    plan: Plan, shard: ShardSpec, commit: str | None, earlier: Sequence[Run], machine: Machine
) -> tuple[str, str]:
    """Returns the ids of the plan and of the run, which is an earlier one if that awaits this shard."""
    now, split = datetime.now(UTC), shard.count > 1
    pipeline = next(filter(None, map(os.environ.get, _PIPELINE_VARIABLES)), None) if split else None
    sides = [_essentials(side) for row in plan.rows for side in (row.old, row.new)]
    platform = platform_of(machine)
    plan_id = fingerprint(plan.id, sides, plan.config.threshold, commit, shard.count, pipeline, platform)
    alike = [run for run in earlier if run.plan_id == plan_id]
    if alike and (split or plan.resumes) and _awaits(alike[0], shard.index, bool(pipeline), now):
        return plan_id, alike[0].run
    if not split:
        return plan_id, f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    # Shards that start together, or store in databases of their own, must arrive at one name unaided.
    stem = plan_id[:12] if pipeline else f"{now:%Y%m%d}-{plan_id[:8]}"
    passes = [int(found[1]) for run in alike if (found := re.fullmatch(rf"{stem}-(\d+)", run.run))]
    return plan_id, f"{stem}-{1 + max(passes, default=0)}"


def _essentials(side: Side) -> object:
    """Returns what tells two comparisons apart, less the folders, which differ from job to job."""
    case = side.case and (
        side.case.source.name,
        side.case.settings.model_dump(mode="json", exclude={"source", "inputs", "outputs"}),
    )
    build = side.build
    name = None if build.name.startswith(("git:", "python:")) else PurePath(build.name).name
    return name, build.runtime, build.commit, side.variant.id, case


def _awaits(run: Run, index: int, same_pipeline: bool, now: datetime) -> bool:
    states = {shard.state for shard in run.shards if shard.index == index}
    if same_pipeline:
        # A job is retried only once it has ended, though one that was killed reads as running for a while.
        return "finished" not in states
    return states <= {"interrupted"} and run.started_at is not None and now - run.started_at < JOINS_WITHIN
