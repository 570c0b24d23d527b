"""CSE that keeps each value's dimensions, in whose terms the regions that read it are written."""

import onnx_ir as ir
from onnx_ir.passes.common import CommonSubexpressionEliminationPass

from fusewatch.runner.fusion.graph import dims_of

_DIMS = "fusewatch_dims"
# onnx-ir cannot hash these.
_TYPES = (ir.AttributeType.TYPE_PROTO, ir.AttributeType.TYPE_PROTOS)


class ShareEqualNodes(CommonSubexpressionEliminationPass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        """Runs the CSE, which compares attributes, with each node's dimensions as one more."""
        typed = [
            (node, each) for node in model.graph for each in node.attributes.values() if each.type in _TYPES
        ]
        for node, attribute in typed:
            node.attributes.add(ir.AttrString(attribute.name, repr(attribute.value)))
        for node in model.graph:
            node.attributes.add(ir.AttrString(_DIMS, repr([*map(dims_of, node.outputs)])))
        outcome = super().call(model)
        for node in model.graph:
            node.attributes.pop(_DIMS, None)
        for node, attribute in typed:
            node.attributes.add(attribute)
        return outcome
