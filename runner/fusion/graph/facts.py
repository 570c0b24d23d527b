"""Questions that the passes ask about values and nodes."""

from typing import Any

import numpy as np
import onnx_ir as ir

from fusewatch.runner.fusion.sizes import ZERO, Dims, Size, are_static, dims

MAX_RANK = 12
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")

# What a small integer tensor holds, in terms of sizes. None stands for an element that is not known.
Contents = tuple[Size | None, ...]


def dims_of(value: ir.Value) -> Dims | None:
    """None where the rank is unknown."""
    if (tensor := constant_of(value)) is not None:
        return dims(*tensor.shape.numpy())
    found: Dims | None = value.meta.get("dims")
    return found


def usable_dims(value: ir.Value) -> Dims | None:
    """None also for a tensor that is always empty, or of a rank beyond the kernels'."""
    found = dims_of(value)
    return None if found is None or ZERO in found or len(found) > MAX_RANK else found


def fixed_shape(value: ir.Value) -> tuple[int, ...] | None:
    found = usable_dims(value)
    return None if found is None or not are_static(found) else tuple(size.factor for size in found)


def constant_of(value: ir.Value) -> ir.TensorProtocol | None:
    """An initializer that is also an input is only a default."""
    return None if value.is_graph_input() else value.const_value


def numbers_of(value: ir.Value) -> ir.TensorProtocol | None:
    """A constant that the passes may fold."""
    return None if value.dtype == ir.DataType.STRING else constant_of(value)


def contents_of(value: ir.Value | None) -> Contents | None:
    if value is None:
        return None
    tensor = constant_of(value)
    if tensor is not None and tensor.dtype.is_integer() and tensor.size <= MAX_RANK:
        return dims(*tensor.numpy().ravel().tolist())
    found: Contents | None = value.meta.get("contents")
    return found


def integers_of(value: ir.Value | None) -> list[int] | None:
    contents = contents_of(value)
    if contents is None or not all(size and size.is_static for size in contents):
        return None
    return [size.factor for size in contents if size]


def scalar_of(value: ir.Value) -> np.generic | None:
    """The one number that the value holds throughout, if it is known."""
    if "scalar" not in value.meta:
        value.meta["scalar"] = _find_scalar(value)
    found: np.generic | None = value.meta["scalar"]
    return found


def _find_scalar(value: ir.Value) -> Any:
    node, shape = value.producer(), dims_of(value)
    if node is not None and shape is not None and are_static(shape):
        if is_op(node, "Expand") and constant_of(first_input(node)) is not None:
            return scalar_of(first_input(node))
        if is_op(node, "ConstantOfShape"):
            fill = node.attributes.get_tensor("value")
            return np.float32(0) if fill is None else fill.numpy().flat[0]
    tensor = numbers_of(value)
    if tensor is None or not tensor.size:
        return None
    array = tensor.numpy().ravel()
    # By bits, since NaN differs from itself and the two zeros do not.
    bits = array.view(f"u{array.itemsize}")
    return array[0] if bits[0] == bits[-1] and (bits == bits[0]).all() else None


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.domain == "" and node.op_type in op_types


def is_reshape(node: ir.Node | None) -> bool:
    return is_op(node, *_RESHAPES)


def first_input(node: ir.Node) -> ir.Value:
    value = node.inputs[0]
    assert value is not None
    return value


def inputs_within(node: ir.Node) -> list[ir.Value]:
    """Its own, and all that its subgraphs read."""
    graphs = [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]
    nodes = [node, *(inner for graph in graphs for inner in graph.all_nodes())]
    return [value for each in nodes for value in each.inputs if value is not None]


def permutation_of(transpose: ir.Node, rank: int) -> tuple[int, ...]:
    return tuple(transpose.attributes.get_ints("perm", ()) or reversed(range(rank)))


def is_needed(value: ir.Value) -> bool:
    return value.is_graph_output() or bool(value.uses())


def sole_user(value: ir.Value) -> ir.Node | None:
    """The one node of the same graph that needs the value, if nothing else does."""
    users = value.consumers()
    if len(users) != 1 or value.is_graph_output() or users[0].graph is not value.graph:
        return None
    return users[0]
