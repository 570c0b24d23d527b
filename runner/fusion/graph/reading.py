"""A model as the passes need it."""

from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from fusewatch.runner.fusion.graph.inference import infer_dims
from fusewatch.runner.fusion.graph.runtime_types import RuntimeTypes, record_types
from fusewatch.runner.prepare.declared import is_map
from fusewatch.runner.prepare.graphs import forget_declared_shapes, unlist_weights
from fusewatch.runner.prepare.ir_models import to_ir


def read(proto: onnx.ModelProto, types: RuntimeTypes | None = None, folder: Path = Path()) -> ir.Model:
    """Changes `proto`. `folder` holds its external data."""
    declared = {
        value.name: ir.serde.deserialize_type_proto_for_shape(value.type)
        for value in proto.graph.output
        if not is_map(value)
    }
    unlist_weights(proto)
    forget_declared_shapes(proto)
    record_types(proto.graph, types or {})
    model = to_ir(onnx.shape_inference.infer_shapes(proto, data_prop=True), folder)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    infer_dims(model.graph)
    for output in model.graph.outputs:
        if output.producer() is not None:
            output.shape = declared.get(output.name or "")
    return model
