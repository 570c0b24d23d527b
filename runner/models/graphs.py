"""What a graph declares about its inputs and outputs, walking it, and small edits to it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from fusewatch.db.errors import InputError

# A size, the name of a free dimension, or None for one without a name.
Declared = list[int | str | None]


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def is_sequence(value: onnx.ValueInfoProto) -> bool:
    return bool(_present(value).HasField("sequence_type"))


def is_map(value: onnx.ValueInfoProto) -> bool:
    """Tells whether the value is a map, or a sequence of maps."""
    return bool(_item(value).HasField("map_type"))


def _present(value: onnx.ValueInfoProto) -> onnx.TypeProto:
    return value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type


def _item(value: onnx.ValueInfoProto) -> onnx.TypeProto:
    return _present(value).sequence_type.elem_type if is_sequence(value) else _present(value)


def tensor_type(value: onnx.ValueInfoProto) -> onnx.TypeProto.Tensor:
    """Returns the value's tensor type, or that of the tensors that it holds. Empty where it has none."""
    return (_item(value).map_type.value_type if is_map(value) else _item(value)).tensor_type


def dtype_of(value: onnx.ValueInfoProto) -> np.dtype[Any] | None:
    element = tensor_type(value).elem_type
    if element == onnx.TensorProto.STRING:
        return np.dtype(str)
    return onnx.helper.tensor_dtype_to_np_dtype(element) if element else None


def key_dtype(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    return np.dtype(str if _item(value).map_type.key_type == onnx.TensorProto.STRING else np.int64)


def require_usable_types(graph: onnx.GraphProto) -> None:
    """Refuses inputs and outputs that cannot pass to and from the runtime as NumPy arrays."""
    for value in fed_inputs(graph):
        if (dtype := dtype_of(value)) is None or (is_map(value) and is_sequence(value)):
            raise InputError(
                f"Input {value.name!r} cannot be fed: its type is not that of a tensor, a map or a sequence "
                "of tensors."
            )
        if dtype.type.__module__ != "numpy":
            raise InputError(
                f"Input {value.name!r} is {dtype}, which NumPy lacks. Put a Cast in front of it."
            )
    for value in graph.output:
        # The runtime hands this one over as bytes.
        as_bytes = tensor_type(value).elem_type == onnx.TensorProto.FLOAT8E4M3FN
        if (dtype := dtype_of(value)) is not None and dtype.type.__module__ != "numpy" and not as_bytes:
            raise InputError(f"Output {value.name!r} is {dtype}, which NumPy lacks. Put a Cast after it.")


def declared_shape(value: onnx.ValueInfoProto) -> Declared | None:
    """Returns the value's shape, or for a sequence that of its items. A map holds scalars."""
    tensor = tensor_type(value)
    if is_map(value):
        return []
    if not tensor.HasField("shape"):
        return None
    dims = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in tensor.shape.dim]
    return [None if is_unknown(dim) else dim for dim in dims]


def is_unknown(dim: int | str | None) -> bool:
    """Recognises the exporters' ways to say "any size". Two such dimensions need not be equal."""
    return dim < 0 if isinstance(dim, int) else dim in (None, "", "?", "-1", "None")


def fits(shape: Sequence[int | str], declared: Declared | None) -> bool:
    return declared is None or (
        len(shape) == len(declared)
        and all(size == dim for size, dim in zip(shape, declared, strict=True) if isinstance(dim, int))
    )


def pin(graph: onnx.GraphProto, shapes: Mapping[str, list[int]]) -> None:
    """Writes the sizes into the graph's inputs."""
    for value in graph.input:
        if value.name in shapes and value.type.HasField("tensor_type"):
            element = tensor_type(value).elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shapes[value.name]))


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield attribute.g
        yield from attribute.graphs


def all_nodes(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in body.node:
        yield node
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph)


def all_graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    yield model.graph
    for node in nodes_as_written(model):
        yield from subgraphs(node)


def nodes_as_written(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Yields every node. Those of a function come once, however often it is called."""
    bodies: Iterable[onnx.GraphProto | onnx.FunctionProto] = (model.graph, *model.functions)
    for body in bodies:
        yield from all_nodes(body)


def inlined_graph(model: onnx.ModelProto) -> onnx.GraphProto:
    """Returns the graph with its functions inlined."""
    return (onnx.inliner.inline_local_functions(model) if model.functions else model).graph


def unlist_weights(model: onnx.ModelProto) -> None:
    """Takes the weights off the inputs, where IR versions before 4 list them and so prevent folding."""
    if model.ir_version < 4:
        model.ir_version = 4
        for graph in all_graphs(model):
            inputs = fed_inputs(graph)
            del graph.input[:]
            graph.input.extend(inputs)


def forget_declared_shapes(model: onnx.ModelProto) -> None:
    """Drops the declared shapes of all but the inputs.

    Only those of the inputs are checked when a model runs. The others are often stale, or share a symbol by
    accident, and inference would believe them.
    """
    inputs = {value.name for value in model.graph.input}
    for graph in all_graphs(model):
        for value in (*graph.value_info, *graph.output):
            if value.type.HasField("tensor_type") and value.name not in inputs:
                value.type.tensor_type.ClearField("shape")
        for value in () if graph is model.graph else graph.input:
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
