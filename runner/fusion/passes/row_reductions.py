"""Makes regions of LayerNorm and RMSNorm, whether the runtime has fused them or left them in pieces."""

import onnx_ir as ir

from fusewatch.runner.fusion.graph import add_node, is_needed, is_op, new_value, replace, sole_user
from fusewatch.runner.fusion.ops import RUNTIME_DOMAIN
from fusewatch.runner.fusion.passes.rewrite import Rewrite
from fusewatch.runner.fusion.regions import (
    UnsupportedError,
    is_pointwise,
    merge_reduction,
    normalisation,
    put_region,
    region_of,
)

# Whether each subtracts the mean.
_NORMS = {"LayerNormalization": True, "SimplifiedLayerNormalization": False, "RMSNormalization": False}
_SKIP_NORMS = {"SkipLayerNormalization": True, "SkipSimplifiedLayerNormalization": False}


class FuseRowReductions(Rewrite):
    name = "row_reductions"
    backwards = True

    def rewrite(self, node: ir.Node) -> str | None:
        if is_op(node, *_NORMS):
            _refuse_statistics(node)
            axis, epsilon = node.attributes.get_int("axis", -1), node.attributes.get_float("epsilon", 1e-5)
            region = normalisation([*filter(None, node.inputs)], axis, epsilon, _NORMS[node.op_type])
            put_region(region, node.outputs[0])
            return "is a region"
        if node.domain == RUNTIME_DOMAIN and node.op_type in _SKIP_NORMS:
            _refuse_statistics(node)
            _split_skip_norm(node, _SKIP_NORMS[node.op_type])
            return "is a sum and a region"
        user = sole_user(node.outputs[0])
        if is_op(node, "ReduceMean", "ReduceSum") and user is not None and is_pointwise(user):
            put_region(merge_reduction(node, region_of(user)), user.outputs[0])
            return "merged into its user"
        return None


def _refuse_statistics(node: ir.Node) -> None:
    if any(map(is_needed, node.outputs[1:3])):
        raise UnsupportedError("its mean or spread is needed too")


def _split_skip_norm(node: ir.Node, centred: bool) -> None:
    x, skip, scale = node.inputs[:3]
    assert x is not None and scale is not None
    optional = dict(zip(("shift", "bias") if centred else ("bias",), node.inputs[3:], strict=False))
    shift, bias = optional.get("shift"), optional.get("bias")
    weights = [scale, *filter(None, [shift])]
    region = normalisation([x, *weights], -1, node.attributes.get_float("epsilon", 1e-12), centred)
    for addend in filter(None, (bias, skip)):
        x = add_node(node, "Add", [x, addend], new_value(x.dtype, region.shape))
    sums = [*filter(is_needed, node.outputs[3:])]
    put_region(region.with_values([x, *weights]), node.outputs[0])
    for value in sums:
        replace(value, x)
