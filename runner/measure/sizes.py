"""The rows that only a model's inputs can tell: one for each size of --dim, and a decoder's two phases."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from fusewatch.db.errors import InputError
from fusewatch.runner.config.suggest import suggest
from fusewatch.runner.measure.plan import Dims, PlannedRow, Side
from fusewatch.runner.prepare.client import Preparer
from fusewatch.runner.prepare.prepared import Outline
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.zoo.cases import Case, at_sizes
from fusewatch.runner.zoo.hub import DownloadError
from fusewatch.runner.zoo.sources import FileSource, HubSource


def sized_rows(rows: Sequence[PlannedRow], dims: Dims, preparer: Preparer) -> list[PlannedRow]:
    """A size applies to every model that has the dimension. Rows that are sized already stay as they are."""
    if all(row.is_sized for row in rows):
        return list(rows)
    sized: dict[str, PlannedRow] = {}
    free: set[str] = set()
    all_read = True
    for _, group in itertools.groupby(rows, key=lambda row: row.case.key):
        of_case = list(group)
        model = of_case[0].old.case or of_case[0].new.case or of_case[0].case
        outline = _outline(model, preparer) if dims else Outline()
        all_read &= outline is not None
        free.update(outline.free_dims if outline else ())
        for case in _at_flagged_sizes(of_case[0].case, dims, outline or Outline()):
            is_decoder = _has_phases(_like(model, case), preparer)
            for each in (case.in_phase("prefill"), case.in_phase("decode")) if is_decoder else (case,):
                for row in of_case:
                    old, new = (_side_like(side, each) for side in (row.old, row.new))
                    resized = dataclasses.replace(row, case=each, old=old, new=new, is_sized=True)
                    # A flag makes one case of those that differed only in its dimension.
                    if sized.setdefault(resized.id, resized).case.model_name != each.model_name:
                        raise InputError(f"Two cases are named {each.name!r}. Rename one of the models.")
    for dim in dims.keys() - free if all_read else ():
        raise InputError(
            f"--dim names {dim!r}, which is no free dimension here. {suggest(dim, sorted(free))}"
        )
    return list(sized.values())


def _at_flagged_sizes(case: Case, dims: Dims, outline: Outline) -> list[Case]:
    batches = [size for dim in outline.batch_dims for size in dims.get(dim, ())]
    if 0 in batches:
        raise InputError("--dim cannot make a batch of 0.")
    cases = [_at_batch(case, size, outline) for size in dict.fromkeys(batches)] or [case]
    others: Mapping[str, Sequence[int]] = {
        dim: sizes
        for dim, sizes in dims.items()
        if dim in outline.free_dims and dim not in outline.batch_dims
    }
    return at_sizes(cases, others) if others else cases


def _at_batch(case: Case, size: int, outline: Outline) -> Case:
    sized = case.with_sizes({dim: size for dim in outline.batch_dims if dim in case.settings.dims}, ())
    return dataclasses.replace(sized, batch=size)


def _has_phases(case: Case, preparer: Preparer) -> bool:
    # Our own models have no decoder that takes both a prompt and a cache.
    outline = _outline(case, preparer) if isinstance(case.source, FileSource | HubSource) else None
    return outline is not None and outline.has_phases


def _outline(case: Case, preparer: Preparer) -> Outline | None:
    """None for a model that cannot be read, whose row will say why."""
    try:
        with scratch_folder() as folder:
            return preparer.outline(case, folder)
    except (ChildError, DownloadError):
        return None


def _side_like(side: Side, sized: Case) -> Side:
    return dataclasses.replace(side, case=side.case and _like(side.case, sized))


def _like(own: Case, sized: Case) -> Case:
    """The sized case with a side's own files."""
    settings = own.settings.model_copy(update={"dims": sized.settings.dims})
    return dataclasses.replace(sized, source=own.source, settings=settings)
