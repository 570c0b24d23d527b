"""Folds dimensions of size 1 away: an op that only moves or picks from them is a reshape."""

import onnx_ir as ir

from fusewatch.runner.fusion.graph import (
    add_reshape,
    first_input,
    integers_of,
    is_op,
    permutation_of,
    replace,
    reshape_target,
    usable_dims,
)
from fusewatch.runner.fusion.layouts import transposition
from fusewatch.runner.fusion.passes.rewrite import Rewrite
from fusewatch.runner.fusion.regions import UnsupportedError
from fusewatch.runner.fusion.sizes import ONE, Dims, total


class FoldUnitDims(Rewrite):
    name = "unit_dims"

    def rewrite(self, node: ir.Node) -> str | None:
        if not is_op(node, "Transpose", "Gather", "Expand"):
            return None
        before, after = usable_dims(first_input(node)), usable_dims(node.outputs[0])
        if before is None or after is None or total(before) != total(after) or _moves(node, before):
            return None
        if reshape_target(before, after) is None:
            raise UnsupportedError("no constant shape describes its symbolic result")
        replace(node.outputs[0], add_reshape(node, first_input(node), after))
        return "touches only dimensions of size 1, so it is a reshape"


def _moves(node: ir.Node, source: Dims) -> bool:
    if node.op_type == "Transpose":
        return not transposition(source, permutation_of(node, len(source))).moves_nothing
    if node.op_type == "Gather":
        picks_the_one = integers_of(node.inputs[1]) in ([0], [-1])
        return source[node.attributes.get_int("axis", 0)] != ONE or not picks_the_one
    return False
