"""Answers questions about shapes, since a value that Shape also reads cannot be fused away."""

import numpy as np
import onnx_ir as ir

from fusewatch.runner.fusion.graph import (
    add_constant,
    add_reshape,
    constant_of,
    dims_of,
    first_input,
    integers_of,
    is_op,
    replace,
    reshape_target,
    usable_dims,
)
from fusewatch.runner.fusion.passes.rewrite import Rewrite
from fusewatch.runner.fusion.regions import MAX_STEPS, is_pointwise
from fusewatch.runner.fusion.sizes import are_static, total


class ResolveShapeQueries(Rewrite):
    name = "shape_queries"

    def rewrite(self, node: ir.Node) -> str | None:
        result = node.outputs[0]
        shape, numbers = dims_of(result), integers_of(result)
        if shape is not None and numbers is not None and are_static(shape) and not is_op(node, "Identity"):
            assert isinstance(node.graph, ir.Graph)
            answer = np.array(numbers, np.int64).reshape([size.factor for size in shape])
            replace(result, add_constant(node.graph, answer))
            return "is a constant"
        if is_op(node, "Reshape") and node.inputs[1] is not None and constant_of(node.inputs[1]) is None:
            return self._fix_target(node)
        return self._ask_earlier(node) if is_op(node, "Shape") else None

    def _fix_target(self, node: ir.Node) -> str | None:
        source, wanted = usable_dims(first_input(node)), usable_dims(node.outputs[0])
        if source is None or wanted is None or total(source) != total(wanted):
            return None
        if reshape_target(source, wanted) is None:
            return None
        replace(node.outputs[0], add_reshape(node, first_input(node), wanted))
        return "needs no computed shape"

    def _ask_earlier(self, query: ir.Node) -> str | None:
        asked = value = first_input(query)
        for _ in range(MAX_STEPS):
            producer = value.producer()
            sources = producer.inputs if producer is not None and is_pointwise(producer) else ()
            alike = [each for each in filter(None, sources) if dims_of(each) == dims_of(asked)]
            if not alike:
                break
            value = alike[0]
        if value is asked or dims_of(asked) is None:
            return None
        query.replace_input_with(0, value)
        return "asks an earlier value of the same shape"
