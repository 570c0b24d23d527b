"""Merges an elementwise op or region into its user, when it has only that one."""

import onnx_ir as ir

from fusewatch.runner.fusion.graph import sole_user
from fusewatch.runner.fusion.passes.rewrite import Rewrite
from fusewatch.runner.fusion.regions import UnsupportedError, is_pointwise, merge, put_region, region_of


class FusePointwise(Rewrite):
    name = "pointwise"
    # By the time that a value is looked at, its users have merged, and the arms of a diamond are one user.
    backwards = True

    def rewrite(self, node: ir.Node) -> str | None:
        result = node.outputs[0]
        if not is_pointwise(node) or not any(map(is_pointwise, result.consumers())):
            return None
        user = sole_user(result)
        if user is None:
            raise UnsupportedError("its result is needed in more than one place")
        put_region(merge(region_of(node), region_of(user), result), user.outputs[0])
        return "merged into its user"
