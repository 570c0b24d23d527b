"""Reads a model as the passes need it, with every value's dimensions as sizes.

A saved graph lacks many types, so what the runtime knows of each tensor is recorded first. ONNX's inference
adds what it can. It cannot add or divide symbols, and loses them at most broadcasts, so rules of our own come
first wherever there is one. Of the shapes that a model declares, only its inputs' are trusted, since
exporters leave stale ones elsewhere.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from fusewatch.runner.fusion.graph import Contents
from fusewatch.runner.fusion.shape_rules import infer_contents, infer_dims
from fusewatch.runner.fusion.sizes import ONE, Size
from fusewatch.runner.fusion.symbols import Symbols
from fusewatch.runner.models.graphs import forget_declared_shapes, is_map, is_unknown, unlist_weights
from fusewatch.runner.models.ir_models import to_ir

# By name, the type and shape that a session gives for an output: ["tensor(float)", [1, "sequence", None]].
RuntimeTypes = Mapping[str, Any]


def read(proto: onnx.ModelProto, types: RuntimeTypes | None = None, folder: Path = Path()) -> ir.Model:
    """Changes `proto`. `folder` holds its external data."""
    declared = {
        value.name: ir.serde.deserialize_type_proto_for_shape(value.type)
        for value in proto.graph.output
        if not is_map(value)
    }
    unlist_weights(proto)
    forget_declared_shapes(proto)
    _record_types(proto.graph, types or {})
    model = to_ir(onnx.shape_inference.infer_shapes(proto, data_prop=True), folder)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    _infer_dims(model.graph)
    for output in model.graph.outputs:
        if output.producer() is not None:
            output.shape = declared.get(output.name or "")
    return model


def _record_types(graph: onnx.GraphProto, types: RuntimeTypes) -> None:
    given = {value.name for value in (*graph.input, *graph.initializer)}
    recorded = {value.name: value for value in (*graph.value_info, *graph.output)}
    spectra = {node.output[0] for node in graph.node if node.op_type == "STFT" and not node.domain}
    for name, (kind, inferred) in types.items():
        # Inference gives up on a signal of symbolic length, and all that follows would have no rank.
        shape = inferred or ([None, None, None, 2] if name in spectra else [])
        tensor = re.fullmatch(r"tensor\((\w+)\)", kind)
        if not tensor or name in given or tensor[1].upper() not in onnx.TensorProto.DataType.keys():  # noqa: SIM118
            continue
        # A session gives an empty shape both for a scalar and for an unknown rank.
        if shape or name not in recorded:
            value = recorded.get(name) or graph.value_info.add()
            element = onnx.TensorProto.DataType.Value(tensor[1].upper())
            value.CopyFrom(onnx.helper.make_tensor_value_info(name, element, shape or None))


def _infer_dims(graph: ir.Graph) -> None:
    values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
    symbols = Symbols(
        [name for value in values for size in _recorded(value) or () if size for name in size.symbols]
    )
    # What the rules make of each symbol that is recorded, so that they carry on after an op that has none.
    meanings: dict[Size, Size] = {}

    # Recorded sizes that the rules have contradicted, at each value or before it.
    doubts: dict[ir.Value | None, frozenset[Size]] = {}

    def settle(value: ir.Value, ours: Contents | None, doubted: frozenset[Size] = frozenset()) -> None:
        recorded, doubts[value] = _recorded(value), doubted
        if ours is None and recorded is None:
            value.meta["dims"] = None
            return
        if ours is None or recorded is None or len(ours) != len(recorded):
            unknown = (None,) * len(recorded or () if ours is None else ours)
            ours, recorded = (unknown, recorded or ()) if ours is None else (ours, unknown)
        sizes = []
        for size, name in zip(ours, recorded, strict=True):
            meaning = name and meanings.get(name, name)
            sizes.append(size or (None if name in doubted else meaning) or symbols.fresh())
            if size and size != meaning and (name == ONE or name in meanings):
                assert name is not None
                doubted |= {name}
            if name is not None and not name.is_static:
                meanings.setdefault(name, sizes[-1])
        doubts[value] = doubted
        value.meta["dims"] = tuple(sizes)

    for value in graph.inputs:
        settle(value, None)
    for node in graph:
        doubted = frozenset[Size]().union(*(doubts.get(value, ()) for value in node.inputs))
        for number, value in enumerate(node.outputs):
            settle(value, infer_dims(node, number, symbols), doubted)
        node.outputs[0].meta["contents"] = infer_contents(node, symbols)


def _recorded(value: ir.Value) -> Contents | None:
    if value.shape is None or not isinstance(value.type, ir.TensorType):
        return None
    spelled = (dim if isinstance(dim, int) else dim.value for dim in value.shape)
    return tuple(
        None if is_unknown(dim) else Size(dim) if isinstance(dim, int) else Size(1, (str(dim),))
        for dim in spelled
    )
