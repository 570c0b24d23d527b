"""Turns the fused nodes into custom ops, each with its kernel."""

from collections.abc import Callable

import onnx_ir as ir

from fusewatch.runner.fusion.attention import FUSED_ATTENTION
from fusewatch.runner.fusion.graph import DOMAIN
from fusewatch.runner.fusion.kernels.attention import add_attention
from fusewatch.runner.fusion.kernels.library import Source
from fusewatch.runner.fusion.kernels.matmul import add_matmul
from fusewatch.runner.fusion.kernels.pointwise import add_pointwise
from fusewatch.runner.fusion.matmul import FUSED_MATMUL
from fusewatch.runner.fusion.regions import POINTWISE

# Each adds a node's kernel to the source, and returns the kernel's domain.
_WRITERS: dict[str, Callable[[ir.Node, Source], str]] = {
    POINTWISE: add_pointwise,
    FUSED_MATMUL: add_matmul,
    FUSED_ATTENTION: add_attention,
}


def lower(model: ir.Model, source: Source) -> None:
    for node in model.graph:
        if node.domain == DOMAIN:
            node.domain = _WRITERS[node.op_type](node, source)
            node.attributes.clear()
            model.opset_imports[node.domain] = 1
