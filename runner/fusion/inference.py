"""Reads a model as the passes need it, with every value's dimensions as sizes.

A saved graph lacks many types, so what the runtime knows of each tensor is recorded first. ONNX's inference
adds what it can. It cannot divide symbols, nor tell which broadcasts are certain, so the ops that the passes
rewrite are worked out again here.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from fusewatch.runner.fusion.graph import (
    Contents,
    contents_of,
    dims_of,
    first_input,
    integers_of,
    is_op,
    is_reshape,
    permutation_of,
)
from fusewatch.runner.fusion.ops import is_elementwise
from fusewatch.runner.fusion.sizes import ONE, ZERO, Size, broadcast, total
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


def _infer_contents(node: ir.Node) -> Contents | None:
    result = node.outputs[0]
    shape = dims_of(result)
    if node.domain or not node.inputs or shape is None or result.dtype != ir.DataType.INT64:
        return None
    if node.op_type == "Shape":
        whole = dims_of(first_input(node))
        return whole and whole[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]
    source, source_shape = contents_of(node.inputs[0]), dims_of(first_input(node))
    if is_reshape(node) or is_op(node, "Identity", "Cast"):
        return source
    if len(shape) > 1 or source_shape is None or len(source_shape) > 1:
        return None
    if node.op_type == "Concat":
        return _joined(node)
    if source is None:
        return None
    if node.op_type == "Gather" and (indices := integers_of(node.inputs[1])) is not None:
        inside = all(-len(source) <= index < len(source) for index in indices)
        return tuple(source[index] for index in indices) if inside else None
    if node.op_type == "Slice":
        return _sliced(node, source)
    if node.op_type in ("Mul", "Div") and (other := contents_of(node.inputs[1])) and len(other) == 1:
        return tuple(_scaled(size, other[0], node.op_type) for size in source)
    return None


def _joined(concat: ir.Node) -> Contents | None:
    joined: list[Size | None] = []
    for value in filter(None, concat.inputs):
        part = contents_of(value)
        if part is None and dims_of(value) != (Size(1),):
            return None
        joined += (None,) if part is None else part
    return tuple(joined)


def _sliced(node: ir.Node, source: Contents) -> Contents | None:
    bounds = [integers_of(value) for value in node.inputs[1:3]]
    steps = node.inputs[4] if len(node.inputs) > 4 else None
    if len(bounds) < 2 or not bounds[0] or not bounds[1] or (steps is not None and integers_of(steps) != [1]):
        return None
    return source[bounds[0][0] : bounds[1][0]]


def _scaled(size: Size | None, by: Size | None, op_type: str) -> Size | None:
    # Larger numbers are no sizes, and would wrap in int64.
    if size is None or by is None or not (0 < size.factor < 2**31 and 0 < by.factor < 2**31):
        return None
    return size * by if op_type == "Mul" else size.over(by)


def _infer_dims(graph: ir.Graph) -> None:
    fresh = (Size(1, (f"?{number}",)) for number in itertools.count())
    for value in graph.inputs:
        _settle(value, _recorded(value), fresh)
    for node in graph:
        for value in node.outputs:
            _settle(value, _inferred(node) if value is node.outputs[0] else _recorded(value), fresh)
        node.outputs[0].meta["contents"] = _infer_contents(node)


def _settle(value: ir.Value, found: Contents | None, fresh: Iterator[Size]) -> None:
    value.meta["dims"] = None if found is None else tuple(size or next(fresh) for size in found)


def _recorded(value: ir.Value) -> Contents | None:
    if value.shape is None or not isinstance(value.type, ir.TensorType):
        return None
    spelled = (dim if isinstance(dim, int) else dim.value for dim in value.shape)
    return tuple(
        None if is_unknown(dim) else Size(dim) if isinstance(dim, int) else Size(1, (str(dim),))
        for dim in spelled
    )


def _inferred(node: ir.Node) -> Contents | None:
    recorded = _recorded(node.outputs[0])
    if is_elementwise(node):
        shapes = [dims_of(value) for value in node.inputs if value is not None]
        return recorded if None in shapes else broadcast([shape for shape in shapes if shape is not None])
    ours = _moved(node) if is_reshape(node) or is_op(node, "Transpose", "Identity") else None
    if ours is None or recorded is None or len(ours) != len(recorded):
        return recorded if ours is None else ours
    return tuple(size or fallback for size, fallback in zip(ours, recorded, strict=True))


def _moved(node: ir.Node) -> Contents | None:
    source = dims_of(first_input(node))
    if node.op_type == "Reshape":
        return _reshaped(node, source)
    if source is None or node.op_type == "Identity":
        return source
    if node.op_type == "Transpose":
        return tuple(source[axis] for axis in permutation_of(node, len(source)))
    if node.op_type == "Flatten":
        axis = node.attributes.get_int("axis", 1)
        return total(source[:axis]), total(source[axis:])
    axes = integers_of(node.inputs[1]) if len(node.inputs) > 1 else node.attributes.get_ints("axes")
    if not axes:
        return None
    if node.op_type == "Squeeze":
        dropped = {axis % len(source) for axis in axes}
        return tuple(size for axis, size in enumerate(source) if axis not in dropped)
    rank, rest = len(source) + len(axes), iter(source)
    added = {axis % rank for axis in axes}
    return tuple(ONE if axis in added else next(rest) for axis in range(rank))


def _reshaped(node: ir.Node, source: tuple[Size, ...] | None) -> Contents | None:
    # Until opset 5 it was an attribute.
    target = contents_of(node.inputs[1]) if len(node.inputs) > 1 else None
    if target is None:
        return None
    copies = not node.attributes.get_int("allowzero", 0)
    sizes: list[Size | None] = []
    for axis, size in enumerate(target):
        if size == ZERO and copies:
            sizes.append(source[axis] if source and axis < len(source) else None)
        else:
            sizes.append(None if size is None or size.factor < 0 else size)
    if source is not None and sizes.count(None) == 1:
        sizes[sizes.index(None)] = total(source).over(total(filter(None, sizes)))
    return tuple(sizes)
