"""What the client asks of an agent."""

from dataclasses import dataclass
from pathlib import Path

from fusewatch.db.errors import InputError
from fusewatch.runner.builds.build import Build, files_named_by
from fusewatch.runner.cluster.builds import PortableBuild, make_portable
from fusewatch.runner.cluster.parcels import Packer, Parcel
from fusewatch.runner.measure.plan import Plan
from fusewatch.runner.measure.shards import CaseRows


@dataclass(frozen=True)
class PlanOrder:
    """An agent's first order: open these builds."""

    plan: Plan
    builds: list[PortableBuild]


@dataclass(frozen=True)
class CaseOrder:
    """Measure these rows of the plan, which are those of one case."""

    positions: list[int]
    # By the client's path.
    parcels: dict[Path, Parcel]


def order_plan(plan: Plan, packer: Packer) -> PlanOrder:
    _refuse_unsent_files(plan)
    builds: list[Build] = []
    for row in plan.rows:
        for side in (row.old, row.new):
            if side.case and side.build not in builds:
                builds.append(side.build)
    return PlanOrder(plan, [make_portable(build, plan.config, packer) for build in builds])


def order_case(rows: CaseRows, packer: Packer) -> CaseOrder:
    cases = [side.case for row in rows.values() for side in (row.old, row.new) if side.case]
    return CaseOrder(list(rows), packer.pack_cases(cases))


def _refuse_unsent_files(plan: Plan) -> None:
    sides = (side for row in plan.rows for side in (row.old, row.new) if side.case)
    for variant in {side.variant.name: side.variant for side in sides if not side.build.built_in}.values():
        if files := files_named_by(variant.settings):
            raise InputError(
                f"variant.{variant.name} cannot run on a cluster, whose workers lack {files[0]}. "
                "Name a module that the build installs, or a commit that has a set-up command."
            )
