"""Edits that keep a graph in order, its outputs named, and its values' dimensions known."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from fusewatch.runner.fusion.graph.facts import dims_of, is_needed, numbers_of
from fusewatch.runner.fusion.sizes import Dims, are_static

DOMAIN = "fusewatch"
_numbers = itertools.count()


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
    """The node takes the name of the one that it stands before, so that reports name something familiar."""
    assert before.graph is not None
    node = ir.node(op_type, inputs, attributes, domain=domain, outputs=[result], name=before.name)
    before.graph.insert_before(before, node)
    return result


def put_fused(
    op_type: str, plan: object, inputs: Sequence[ir.Value], old: Sequence[ir.Value], shapes: Sequence[Dims]
) -> ir.Node:
    """A node of our own computes the values in `old` from now on. It stands where the last one's node did."""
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
    """A constant second input for Reshape, in which 0 copies a size and -1 takes what is left."""
    target = [
        size.factor if size.is_static else 0 if source[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(wanted)
    ]
    # Beside a copied size, which may be 0 when the model runs, -1 would be ambiguous.
    return None if -1 in target and target.count(-1) + target.count(0) > 1 else target


def add_reshape(before: ir.Node, value: ir.Value, wanted: Dims) -> ir.Value:
    """`reshape_target` must have an answer."""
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
    """Those that edits have left unused. They go all at once, as each removal walks the graph's outputs."""
    nodes: set[ir.Node] = graph.meta.setdefault("detached", set())
    return nodes


def _detach_with_sources(last: ir.Node, detached: set[ir.Node]) -> None:
    """At once, so that the rest of the pass counts a value's users rightly."""
    pending = [last]
    while pending:
        node = pending.pop()
        if any(map(is_needed, node.outputs)):
            continue
        pending += (source for value in node.inputs if value is not None and (source := value.producer()))
        for position in range(len(node.inputs)):
            node.replace_input_with(position, None)
        detached.add(node)
