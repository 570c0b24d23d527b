"""Removes what does nothing, so that the other passes need not look through it."""

import onnx_ir as ir

from fusewatch.runner.fusion.graph import (
    add_reshape,
    first_input,
    is_op,
    is_reshape,
    numbers_of,
    replace,
    reshape_target,
    usable_dims,
)
from fusewatch.runner.fusion.passes.rewrite import Rewrite
from fusewatch.runner.fusion.sizes import total


class Canonicalise(Rewrite):
    name = "canonicalise"

    def rewrite(self, node: ir.Node) -> str | None:
        if not (is_reshape(node) or is_op(node, "Identity", "Cast", "Expand")):
            return None
        source, result = first_input(node), node.outputs[0]
        before, after = usable_dims(source), usable_dims(result)
        if before is None or after is None or source.dtype is None or source.dtype != result.dtype:
            return None
        if before == after:
            if result.is_graph_output() and (source.producer() is None or source.is_graph_output()):
                return None
            replace(result, source)
            return "does nothing"
        if not is_reshape(node):
            return None
        if numbers_of(source) is not None and total(before) == total(after):
            replace(result, add_reshape(node, source, after))
            return "folded into its constant"
        if (earlier := source.producer()) is not None and is_reshape(earlier):
            origin = usable_dims(first_input(earlier))
            if origin is not None and reshape_target(origin, after) is not None:
                replace(result, add_reshape(node, first_input(earlier), after))
                return "joined with the reshape before it"
        return None
