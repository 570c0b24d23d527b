"""Folds constants and nothing else, so that `unfused` is not slowed by work that no compiler would leave."""

import math
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript.optimizer import fold_constants

from fusewatch.runner.models.files import read_model
from fusewatch.runner.models.graphs import is_unknown
from fusewatch.runner.models.ir_models import save_in_one_file, save_with_external_data, to_ir

# Folding these would turn a quantised model into a float one.
KEPT_OPS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
# A fold may add this many elements to the model, beyond those of the inputs that it replaces.
MAX_NEW_ELEMENTS = 64 << 20


def fold_file(source: Path, folded: Path) -> None:
    model = to_ir(read_model(source), source.parent)
    _forget_recorded_shapes(model)
    weights = [value.const_value for value in model.graph.initializers.values()]
    external = any(isinstance(tensor, ir.ExternalTensor) for tensor in weights)
    fold_constants(
        model, onnx_shape_inference=True, output_size_limit=MAX_NEW_ELEMENTS, should_fold=_should_fold
    )
    RemoveUnusedNodesPass()(model)
    # Weights are stored as the source's are: the runtime maps external ones, and copies the others.
    (save_with_external_data if external else save_in_one_file)(model, folded)


def _should_fold(node: ir.Node) -> bool:
    inputs = [value.const_value for value in node.inputs if value and value.const_value is not None]
    # The folder cannot save the strings that it computes.
    if node.op_type in KEPT_OPS or any(each.dtype == ir.DataType.STRING for each in node.outputs):
        return False
    # It would compute a result that is too large first, and only then drop it.
    sizes = [math.prod(each.shape.numpy()) for each in node.outputs if each.shape and each.shape.is_static()]
    return sum(sizes) <= MAX_NEW_ELEMENTS + sum(tensor.size for tensor in inputs)


def _forget_recorded_shapes(model: ir.Model) -> None:
    """Drops the recorded shapes, which the folder would believe.

    They may say -1, or date from before the batch size was freed. They stay only where the folder
    cannot infer its own: on inputs, and after control flow and the runtime's own ops.
    """
    for graph in model.graphs():
        kept = list(graph.inputs)
        for node in graph:
            if node.domain or node.op_type in ("If", "Loop", "Scan"):
                kept += node.outputs
            else:
                for value in node.outputs:
                    value.shape = None
        for value in kept:
            if value.shape is not None:
                dims = (dim if isinstance(dim, int) else dim.value for dim in value.shape)
                value.shape = ir.Shape([None if is_unknown(dim) else dim for dim in dims])
