"""Makes one op of the products of one tensor with weights, such as those of queries, keys and values."""

from collections import defaultdict

import onnx_ir as ir

from fusewatch.runner.fusion.graph import constant_of, first_input
from fusewatch.runner.fusion.matmul import is_fused_matmul, matmuls_of, put_matmuls
from fusewatch.runner.fusion.passes.rewrite import Rewrite

# As in kernels/c/product.h.
MAX_JOINED = 3


class JoinProducts(Rewrite):
    name = "joined_products"

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        by_left_factor = defaultdict(list)
        for node in model.graph:
            if is_fused_matmul(node) and None not in map(constant_of, filter(None, node.inputs[1:])):
                by_left_factor[first_input(node)].append(node)
        self._groups = {
            nodes[first]: nodes[first : first + MAX_JOINED]
            for nodes in by_left_factor.values()
            for first in range(0, len(nodes) - 1, MAX_JOINED)
        }
        return super().call(model)

    def rewrite(self, node: ir.Node) -> str | None:
        if node not in self._groups:
            return None
        # The new op stands where the last of these did, so that is the earliest.
        group = self._groups[node][::-1]
        put_matmuls(
            [matmuls_of(each)[0] for each in group], [value for each in group for value in each.outputs]
        )
        return f"runs in one op with {len(group) - 1} more of the same left factor"
