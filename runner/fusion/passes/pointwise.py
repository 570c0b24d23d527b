"""Merges an elementwise op or region into its user, when it has only that one."""

import onnx_ir as ir

from fusewatch.runner.fusion.graph import sole_user
from fusewatch.runner.fusion.passes.rewrite import Rewrite
from fusewatch.runner.fusion.regions import (
    FLOAT,
    UnsupportedError,
    is_pointwise,
    merge,
    put_region,
    region_of,
)

# The runtime goes over the tensor several times for these. They stand alone between int8 products.
_FASTER_ALONE = ("Gelu", "BiasGelu")


class FusePointwise(Rewrite):
    name = "pointwise"
    # By the time that a value is looked at, its users have merged, and the arms of a diamond are one user.
    backwards = True

    def rewrite(self, node: ir.Node) -> str | None:
        result = node.outputs[0]
        if not is_pointwise(node):
            return None
        if not any(map(is_pointwise, result.consumers())):
            if node.op_type not in _FASTER_ALONE or result.dtype != FLOAT:
                return None
            put_region(region_of(node), result)
            return "is a region"
        user = sole_user(result)
        if user is None:
            raise UnsupportedError("its result is needed in more than one place")
        put_region(merge(region_of(node), region_of(user), result), user.outputs[0])
        return "merged into its user"
