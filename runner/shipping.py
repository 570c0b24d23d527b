"""Fuses a model, tries the very files against the model as given, and only then writes them."""

import dataclasses
import re
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from fusewatch.db.document import Run
from fusewatch.db.document.comparison import is_failure
from fusewatch.db.errors import InputError
from fusewatch.runner import fusion
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.schema import Config, find_variant
from fusewatch.runner.fusion.pipeline import require_folder
from fusewatch.runner.measure.execution import Executor
from fusewatch.runner.measure.plan import Plan, PlannedRow, Side
from fusewatch.runner.measure.planners import sized_rows
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.prepare.prepared import Outline
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.zoo.cases import Case, FileSource, require_onnx

# For each size. It is enough for a gain's first digits, and `fusewatch compare` gives the rest.
BUDGET_S = 2
LARGER_BATCH = 4


class Shipment(NamedTuple):
    # None if it was wrong or could not be checked, and so was not written.
    fused: fusion.FusedModel | None
    # The fused model against the model as given, at each size.
    trial: Run


def ship(
    case: Case,
    config: Config,
    folder: Path,
    pinned: Mapping[str, int],
    disabled_passes: Collection[str],
    executor: Executor,
    unchecked: bool = False,
) -> Shipment:
    """With `unchecked`, it also writes a model whose outputs could not be checked."""
    preparer = executor.preparer
    require_onnx([case], "fuse")
    require_folder(folder)
    with scratch_folder() as scratch:
        try:
            path = preparer.fetch(case, scratch)
        except ChildError as error:
            raise InputError(f"{case.name} cannot be read: {error}") from error
        name, draft = re.sub(r"[/\\]", "-", case.model_name), scratch / "fusewatch-draft"
        fused = fusion.fuse(path, draft, name=name, dims=pinned, disabled_passes=disabled_passes)
        # The file is converted already.
        given = dataclasses.replace(case, source=FileSource(path))
        given = dataclasses.replace(given, settings=given.settings.model_copy(update={"convert": None}))
        trial = _try(
            _at_several_sizes(given, pinned, preparer, scratch), fused.model, pinned, config, executor
        )
        if is_wrong(trial) or not (unchecked or is_checked(trial)):
            return Shipment(None, trial)
        folder.mkdir(parents=True, exist_ok=True)
        for file in draft.iterdir():
            # A process that has an earlier library loaded would crash if that changed in place.
            (folder / file.name).unlink(missing_ok=True)
            shutil.move(file, folder / file.name)
    model, library = (folder / each.name for each in (fused.model, fused.library))
    return Shipment(dataclasses.replace(fused, model=model, library=library), trial)


def is_wrong(trial: Run) -> bool:
    # A size of our own choosing may be one that the model does not take.
    return any(is_failure(row.speed, row.accuracy) for row in trial.rows if not row.old.failure)


def is_checked(trial: Run) -> bool:
    return any(row.outputs and row.doubt != "unchecked" for row in trial.rows if not row.old.failure)


def _at_several_sizes(case: Case, pinned: Mapping[str, int], preparer: Preparer, scratch: Path) -> list[Case]:
    """Gives the case's usual sizes, a larger batch, and a quarter and twice of its first other free size."""
    try:
        outline = preparer.outline(case, scratch)
    except ChildError:
        # Its row will say why it cannot be fed.
        outline = Outline()
    batch = next((pinned[dim] for dim in outline.batch_dims if dim in pinned), None)
    others = {dim: size for dim, size in pinned.items() if dim not in outline.batch_dims}
    case = dataclasses.replace(case.with_sizes(others, ()), batch=batch or case.batch)
    cases = [case]
    if outline.batch_dims and batch is None and case.batch != LARGER_BATCH:
        cases.append(dataclasses.replace(case, batch=LARGER_BATCH))
    free = [dim for dim in outline.sizes if dim not in (*pinned, *outline.batch_dims)]
    # A decoder has a row for each phase instead.
    for dim in () if outline.has_phases else free[:1]:
        usual = outline.sizes[dim]
        cases += [case.with_sizes({dim: size}, [dim]) for size in (usual // 4, 2 * usual) if size]
    return cases


def _try(cases: list[Case], fused: Path, pinned: Collection[str], config: Config, executor: Executor) -> Run:
    config = config.model_copy(update={"budget": BUDGET_S, "gate": ["rate"], "threads": config.threads[:1]})
    variant = find_variant("fused", config)
    with open_build("current", config) as build:
        sides = [Side(build, variant, case) for case in cases]
        planned = [
            PlannedRow(case, side, side, "models", "") for case, side in zip(cases, sides, strict=True)
        ]
        rows = [
            dataclasses.replace(row, new=Side(build, variant, _of_fused(row.case, fused, pinned)))
            for row in sized_rows(planned, {}, executor.preparer)
        ]
        return executor.execute(Plan("compare", rows, config, checks_settings=False))


def _of_fused(case: Case, fused: Path, pinned: Collection[str]) -> Case:
    dims = {dim: size for dim, size in case.settings.dims.items() if dim not in pinned}
    # It takes no other size for what is pinned, so the checks must try none.
    settings = case.settings.model_copy(
        update={"dims": dims, "dynamic": case.settings.dynamic and not pinned}
    )
    return dataclasses.replace(case, source=FileSource(fused), settings=settings)
