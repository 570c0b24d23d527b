"""Reads a .ort file: a graph as ONNX Runtime optimised it, in flatbuffers.

What comes out tells how to feed and judge the model. It is no ONNX model to run, since each node of the file
is bound to a kernel of its own version.
"""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, GraphProto, TensorProto, TypeProto

from fusewatch.db.errors import InputError

# The runtime reads this as it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from onnxruntime.capi import _pybind_state as runtime
from onnxruntime.tools.ort_format_model.ort_flatbuffers_py import fbs

# The schema's generated readers check nothing, and raise whatever a wrong offset leads to.
_OF_DAMAGE = (struct.error, AttributeError, IndexError, KeyError, TypeError, ValueError)


def read_ort(path: Path, content: bytes) -> onnx.ModelProto:
    if not fbs.InferenceSession.InferenceSession.InferenceSessionBufferHasIdentifier(content.ljust(8)[:8], 0):
        raise InputError(f"{path.name} is not in ONNX Runtime's format. An ONNX model ends in .onnx.")
    damaged = f"{path.name} is damaged or cut short. Convert it again."
    if _fails_verification(path):
        raise InputError(damaged)
    try:
        return onnx.ModelProto(graph=_graph(_main_graph(content)))
    except _OF_DAMAGE as error:
        raise InputError(damaged) from error


def weights_in(content: bytearray) -> Iterator[tuple[str, int, NDArray[Any]]]:
    """Yields the name, the type and the bytes of each weight, as a view through which they can be changed."""
    graphs = [_main_graph(content)]
    while graphs:
        graph = graphs.pop()
        for tensor in _items(graph, "Initializers"):
            if tensor.RawDataLength():
                yield _text(tensor.Name()), tensor.DataType(), tensor.RawDataAsNumpy()
        attributes = (each for node in _items(graph, "Nodes") for each in _items(node, "Attributes"))
        graphs += filter(None, (each.G() for each in attributes))


def _fails_verification(path: Path) -> bool:
    """Has the runtime check the file's offsets and nesting. Other faults are each side's to find."""
    try:
        runtime.InferenceSession(runtime.SessionOptions(), str(path), True, False)
    except Exception as error:  # The runtime's errors share no other base.
        return "verification failed" in str(error)
    return False


def _main_graph(content: bytes | bytearray) -> Any:
    return fbs.InferenceSession.InferenceSession.GetRootAs(content, 0).Model().Graph()


def _graph(graph: Any) -> GraphProto:
    types = {_text(value.Name()): value.Type() for value in _items(graph, "NodeArgs")}

    def values(field: str) -> list[onnx.ValueInfoProto]:
        return [onnx.ValueInfoProto(name=name, type=_type(types[name])) for name in _texts(graph, field)]

    return GraphProto(
        input=values("Inputs"),
        output=values("Outputs"),
        initializer=map(_tensor, _items(graph, "Initializers")),
        node=map(_node, _items(graph, "Nodes")),
    )


def _node(node: Any) -> onnx.NodeProto:
    return onnx.NodeProto(
        name=_text(node.Name()),
        domain=_text(node.Domain()),
        op_type=_text(node.OpType()),
        input=_texts(node, "Inputs"),
        output=_texts(node, "Outputs"),
        attribute=map(_attribute, _items(node, "Attributes")),
    )


def _attribute(attribute: Any) -> AttributeProto:
    tensor, graph = attribute.T(), attribute.G()
    return AttributeProto(
        name=_text(attribute.Name()),
        type=attribute.Type(),
        f=attribute.F(),
        i=attribute.I(),
        s=attribute.S(),
        t=tensor and _tensor(tensor),
        g=graph and _graph(graph),
        floats=_items(attribute, "Floats"),
        ints=_items(attribute, "Ints"),
        strings=_items(attribute, "Strings"),
    )


def _tensor(tensor: Any) -> TensorProto:
    return TensorProto(
        name=_text(tensor.Name()),
        dims=_items(tensor, "Dims"),
        data_type=tensor.DataType(),
        raw_data=tensor.RawDataAsNumpy().tobytes() if tensor.RawDataLength() else None,
        string_data=_items(tensor, "StringData"),
    )


def _type(info: Any) -> TypeProto:
    kinds = fbs.TypeInfoValue.TypeInfoValue
    if info is None:
        return TypeProto()
    if info.ValueType() == kinds.sequence_type:
        item = _as(fbs.SequenceType.SequenceType, info).ElemType()
        return TypeProto(sequence_type=TypeProto.Sequence(elem_type=_type(item)))
    if info.ValueType() == kinds.map_type:
        pairs = _as(fbs.MapType.MapType, info)
        return TypeProto(
            map_type=TypeProto.Map(key_type=pairs.KeyType(), value_type=_type(pairs.ValueType()))
        )
    tensor = _as(fbs.TensorTypeAndShape.TensorTypeAndShape, info)
    shape = tensor.Shape()
    dims = None if shape is None else [_dimension(dim.Value()) for dim in _items(shape, "Dim")]
    return onnx.helper.make_tensor_type_proto(tensor.ElemType(), dims)


def _dimension(value: Any) -> int | str | None:
    kinds = fbs.DimensionValueType.DimensionValueType
    if value is None or value.DimType() == kinds.UNKNOWN:
        return None
    return int(value.DimValue()) if value.DimType() == kinds.VALUE else _text(value.DimParam())


def _as(kind: type, info: Any) -> Any:
    """Returns the member of the union that a type holds."""
    member, table = kind(), info.Value()
    member.Init(table.Bytes, table.Pos)
    return member


def _items(table: Any, field: str) -> list[Any]:
    return [*map(getattr(table, field), range(getattr(table, f"{field}Length")()))]


def _texts(table: Any, field: str) -> list[str]:
    return [*map(_text, _items(table, field))]


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode()
