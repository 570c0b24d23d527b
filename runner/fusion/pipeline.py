"""The passes, in order, repeated until none has anything left to do."""

from collections.abc import Collection

import onnx_ir as ir
from onnx_ir.passes import common

from fusewatch.db.errors import InputError
from fusewatch.runner.config.fields import suggest
from fusewatch.runner.fusion.passes.canonicalise import Canonicalise
from fusewatch.runner.fusion.passes.equal_nodes import ShareEqualNodes
from fusewatch.runner.fusion.passes.layout_chains import ComposeLayoutChains
from fusewatch.runner.fusion.passes.pointwise import FusePointwise
from fusewatch.runner.fusion.passes.products import FuseProducts
from fusewatch.runner.fusion.passes.push_reshapes import PushReshapesDown
from fusewatch.runner.fusion.passes.rewrite import PassReport, Rewrite
from fusewatch.runner.fusion.passes.row_reductions import FuseRowReductions
from fusewatch.runner.fusion.passes.shape_queries import ResolveShapeQueries
from fusewatch.runner.fusion.passes.through_reshapes import FuseThroughReshapes
from fusewatch.runner.fusion.passes.unit_dims import FoldUnitDims

PASSES: list[type[Rewrite]] = [
    FoldUnitDims,
    ComposeLayoutChains,
    PushReshapesDown,
    FusePointwise,
    FuseThroughReshapes,
    FuseRowReductions,
    FuseProducts,
]
# After each pass that changed something, and followed by CSE and DCE.
TIDYING: list[type[Rewrite]] = [Canonicalise, ResolveShapeQueries]
MAX_ROUNDS = 8
# Before it, ops broadcast by other rules.
OLDEST_OPSET = 7
# Equal constants must be one value before CSE can see that their users are equal. Weights are not compared.
MAX_SHARED_CONSTANT = 64


def require_passes(names: Collection[str]) -> None:
    if isinstance(names, str):
        raise InputError(f"`disabled_passes` is a list of names, not the text {names!r}.")
    known = [each.name for each in (*PASSES, *TIDYING)]
    for name in sorted(set(names) - set(known)):
        raise InputError(f"There is no pass {name!r}. {suggest(name, known)}")


def run_passes(
    model: ir.Model, features: Collection[str], disabled: Collection[str] = ()
) -> list[PassReport]:
    """`features` are the instruction sets that the kernels will use."""
    require_passes(disabled)
    passes, tidying = (
        [each(features) for each in group if each.name not in disabled] for group in (PASSES, TIDYING)
    )
    reports = [each.report for each in (*passes, *tidying)]
    if (opset := model.opset_imports.get("", OLDEST_OPSET)) < OLDEST_OPSET:
        for report in reports:
            report.decline("the graph", f"its opset is {opset}, and the passes need {OLDEST_OPSET} or later")
        return reports
    _tidy(model, tidying)
    for _ in range(MAX_ROUNDS):
        changed = False
        for each in passes:
            if each(model).modified:
                _tidy(model, tidying)
                changed = True
        if not changed:
            break
    return reports


def _tidy(model: ir.Model, tidying: list[Rewrite]) -> None:
    # Not ir.passes.Sequential, whose error does not say what went wrong.
    for each in tidying:
        each(model)
    common.DeduplicateInitializersPass(size_limit=MAX_SHARED_CONSTANT)(model)
    ShareEqualNodes()(model)
    common.RemoveUnusedNodesPass()(model)
