"""Makes one kernel of attention, with the rotary embeddings, caches and layout ops around it."""

import onnx_ir as ir

from fusewatch.runner.fusion.attention import fuse_attention
from fusewatch.runner.fusion.graph import is_op
from fusewatch.runner.fusion.passes.rewrite import Rewrite
from fusewatch.runner.fusion.regions import UnsupportedError


class FuseAttention(Rewrite):
    name = "attention"
    # A cache is now written where its attention stands, which may be after its other users.
    moves_values = True

    def rewrite(self, node: ir.Node) -> str | None:
        if not is_op(node, "Softmax"):
            return None
        try:
            attention = fuse_attention(node)
        except UnsupportedError as reason:
            node.meta["declined"] = reason
            raise
        if attention is None:
            # Its products have been fused since, and no longer show that it is attention.
            if "declined" in node.meta:
                raise node.meta["declined"]
            return None
        parts = {
            "its masks": bool(attention.masks),
            "a rotary embedding": any(stage.rotation for stage in attention.stages),
            "a cache": any(stage.past is not None for stage in attention.stages),
        }
        return f"its kernel takes {', '.join(['both products', *filter(parts.get, parts)])}"
