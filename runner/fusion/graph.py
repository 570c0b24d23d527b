"""Questions that the passes ask about a graph, and edits that keep its order, names and dimensions."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from fusewatch.runner.fusion.sizes import ZERO, Dims, Size, are_static, dims

MAX_RANK = 12
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")

# What a small integer tensor holds, in terms of sizes. None stands for an element that is not known.
Contents = tuple[Size | None, ...]

DOMAIN = "fusewatch"
_numbers = itertools.count()


def dims_of(value: ir.Value) -> Dims | None:
    """Returns the value's dimensions, or None where the rank is unknown."""
    if (tensor := constant_of(value)) is not None:
        return dims(*tensor.shape.numpy())
    found: Dims | None = value.meta.get("dims")
    return found


def usable_dims(value: ir.Value) -> Dims | None:
    """Returns the value's dimensions, or None if it is always empty or its rank is unknown or too high."""
    found = dims_of(value)
    return None if found is None or ZERO in found or len(found) > MAX_RANK else found


def constant_of(value: ir.Value) -> ir.TensorProtocol | None:
    """Returns the value's constant. An initializer that is also an input is only a default, and has none."""
    return None if value.is_graph_input() else value.const_value


def numbers_of(value: ir.Value) -> ir.TensorProtocol | None:
    """Returns the value's constant, if the passes may fold it."""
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
    """Returns the one number that the value holds throughout, if it is known."""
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


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """Returns the value's producer, if it is one of these ops."""
    node = value.producer() if value is not None else None
    return node if is_op(node, *op_types) else None


def is_reshape(node: ir.Node | None) -> bool:
    return is_op(node, *_RESHAPES)


def first_input(node: ir.Node) -> ir.Value:
    value = node.inputs[0]
    assert value is not None
    return value


def inputs_within(node: ir.Node) -> list[ir.Value]:
    """Lists the node's inputs, and all that its subgraphs read."""
    graphs = [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]
    nodes = [node, *(inner for graph in graphs for inner in graph.all_nodes())]
    return [value for each in nodes for value in each.inputs if value is not None]


def permutation_of(transpose: ir.Node, rank: int) -> tuple[int, ...]:
    return tuple(transpose.attributes.get_ints("perm", ()) or reversed(range(rank)))


def part_of(value: ir.Value) -> tuple[ir.Value, int, int] | None:
    """Returns the source, the axis and the start of a fixed stretch that Split or Slice cuts out."""
    node, own = value.producer(), usable_dims(value)
    if node is None or own is None or not is_op(node, "Split", "Slice"):
        return None
    whole = usable_dims(first_input(node))
    if whole is None or len(whole) != len(own):
        return None
    if node.op_type == "Split":
        axis = node.attributes.get_int("axis", 0) % len(whole)
        parts = [dims_of(each) for each in node.outputs[: node.outputs.index(value) + 1]]
        sizes = [part[axis] for part in parts if part is not None]
        if len(sizes) < len(parts) or not are_static(sizes):
            return None
        start = sum(size.factor for size in sizes[:-1])
    else:
        cuts = cuts_of(node, len(whole))
        if cuts is None or len(cuts) != 1:
            return None
        ((axis, (first, _)),) = cuts.items()
        if first is None or not are_static((first, whole[axis], own[axis])):
            return None
        start = slice(first.factor, None).indices(whole[axis].factor)[0]
    is_alike = own[:axis] + own[axis + 1 :] == whole[:axis] + whole[axis + 1 :]
    return (first_input(node), axis, start) if is_alike else None


def cuts_of(node: ir.Node, rank: int) -> dict[int, tuple[Size | None, Size | None]] | None:
    """Returns a Slice's start and end for each axis that it cuts. None if it skips or reverses elements."""
    _, starts, ends, axes, steps = [*node.inputs, None, None, None, None][:5]
    first, last = contents_of(starts), contents_of(ends)
    if first is None or last is None or (steps is not None and integers_of(steps) != [1] * len(first)):
        return None
    named = range(len(first)) if axes is None else integers_of(axes)
    if named is None or not rank or not len(named) == len(first) == len(last):
        return None
    return {axis % rank: (start, end) for axis, start, end in zip(named, first, last, strict=True)}


def is_needed(value: ir.Value) -> bool:
    return value.is_graph_output() or bool(value.uses())


def sole_user(value: ir.Value) -> ir.Node | None:
    """Returns the one node of the same graph that needs the value, if nothing else does."""
    users = value.consumers()
    if len(users) != 1 or value.is_graph_output() or users[0].graph is not value.graph:
        return None
    return users[0]


def new_value(dtype: ir.DataType | None, sizes: Dims) -> ir.Value:
    value = ir.Value(
        name=f"fusewatch_{next(_numbers)}",
        type=None if dtype is None else ir.TensorType(dtype),
        shape=ir.Shape([size.factor if size.is_static else None for size in sizes]),
    )
    value.meta["dims"] = sizes
    return value


def add_constant(graph: ir.Graph, array: np.ndarray) -> ir.Value:
    tensor = ir.tensor(array)
    value = new_value(tensor.dtype, ())
    value.shape, value.const_value = ir.Shape(array.shape), tensor
    graph.register_initializer(value)
    return value


def add_node(
    before: ir.Node,
    op_type: str,
    inputs: Sequence[ir.Value | None],
    result: ir.Value,
    attributes: Mapping[str, Any] | None = None,
    domain: str = "",
) -> ir.Value:
    """Inserts a node before another, whose name it takes, so that reports name something familiar."""
    assert before.graph is not None
    node = ir.node(op_type, inputs, attributes, domain=domain, outputs=[result], name=before.name)
    before.graph.insert_before(before, node)
    return result


def put_fused(
    op_type: str, plan: object, inputs: Sequence[ir.Value], old: Sequence[ir.Value], shapes: Sequence[Dims]
) -> ir.Node:
    """Replaces the values in `old` by those of a fused node, which stands where the last one's node did."""
    before = old[-1].producer()
    assert before is not None and before.graph is not None
    # By this attribute CSE tells such nodes apart.
    attributes = {"identity": hashlib.sha256(repr(plan).encode()).hexdigest()}
    results = [new_value(value.dtype, shape) for value, shape in zip(old, shapes, strict=True)]
    for value, result in zip(old, results, strict=True):
        # So that reports name something familiar.
        result.name = value.name
    node = ir.node(op_type, inputs, attributes, domain=DOMAIN, outputs=results, name=before.name)
    before.graph.insert_before(before, node)
    # The last first: its node may be all that needs the others.
    for value, result in reversed([*zip(old, results, strict=True)]):
        replace(value, result)
    return node


def reshape_target(source: Dims, wanted: Dims) -> list[int] | None:
    """Returns a constant second input for Reshape, in which 0 copies a size and -1 takes what is left."""
    target = [
        size.factor if size.is_static else 0 if source[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(wanted)
    ]
    # Beside a copied size, which may be 0 when the model runs, -1 would be ambiguous.
    return None if -1 in target and target.count(-1) + target.count(0) > 1 else target


def add_reshape(before: ir.Node, value: ir.Value, wanted: Dims) -> ir.Value:
    """Returns the value in the wanted shape, for which `reshape_target` must have an answer."""
    graph, source = before.graph, dims_of(value)
    assert isinstance(graph, ir.Graph) and source is not None
    if source == wanted:
        return value
    target = reshape_target(source, wanted)
    assert target is not None
    if (tensor := numbers_of(value)) is not None and are_static(wanted):
        return add_constant(graph, tensor.numpy().reshape(target))
    shape = add_constant(graph, np.array(target, np.int64))
    return add_node(before, "Reshape", [value, shape], new_value(value.dtype, wanted))


def replace(old: ir.Value, new: ir.Value) -> None:
    """Gives the users of `old` the value `new`, and detaches the nodes that are then left unused."""
    node = old.producer()
    assert node is not None
    keeps_its_name = new.producer() is None or new.is_graph_output()
    # The regions that read `old` are written in terms of its dimensions.
    if dims_of(old) not in (None, dims_of(new)) or (old.is_graph_output() and keeps_its_name):
        new = add_node(node, "Identity", [new], new_value(old.dtype, dims_of(old) or ()))
        new.meta["dims"] = dims_of(old)
    if old.is_graph_output():
        new.name, new.type, new.shape = old.name, old.type, old.shape
    graph = node.graph
    assert isinstance(graph, ir.Graph)
    while old.is_graph_output():
        graph.outputs[graph.outputs.index(old)] = new
    old.replace_all_uses_with(new)
    _detach_with_sources(node, detached_nodes(graph))


def detached_nodes(graph: ir.Graph) -> set[ir.Node]:
    """Returns the nodes that edits left unused. They go at once, as each removal walks the outputs."""
    nodes: set[ir.Node] = graph.meta.setdefault("detached", set())
    return nodes


def _detach_with_sources(last: ir.Node, detached: set[ir.Node]) -> None:
    """Detaches an unused node and its unused sources now, so that the pass counts users rightly."""
    pending = [last]
    while pending:
        node = pending.pop()
        if any(map(is_needed, node.outputs)):
            continue
        pending += (source for value in node.inputs if value is not None and (source := value.producer()))
        for position in range(len(node.inputs)):
            node.replace_input_with(position, None)
        detached.add(node)
