"""What a graph holds: its ops, its structure and its precision."""

import hashlib
import math
from collections import ChainMap, Counter, defaultdict

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

from fusewatch.runner.models.graphs import all_nodes, subgraphs
from fusewatch.runner.prepare.attributes import telling
from fusewatch.runner.prepare.prepared import Census

_FLOATS = {
    TensorProto.FLOAT16: "fp16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.FLOAT: "fp32",
    TensorProto.DOUBLE: "fp64",
}
_COARSE = {
    *(TensorProto.FLOAT16, TensorProto.BFLOAT16),
    *(TensorProto.INT8, TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4),
}
_QUANTISED_OP_MARKS = ("Quantize", "Dequantize", "QLinear", "Integer", "QAttention", "QGemm", "NBits")
_FOUR_BIT_OPS = ("MatMulNBits", "MatMulBnb4", "MatMulFpQ4")
_ROUNDING_OPS = ("Cast", "Identity", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_RANDOM_OPS = ("Random", "Multinomial", "Bernoulli")


def take_census(graph: GraphProto) -> Census:
    ops = Counter(node.op_type for node in all_nodes(graph) if node.op_type != "Constant")
    # Ids of 16 digits counted attributes at their defaults too, and cannot be compared with these.
    graph_id = _structure(graph, ChainMap())[:18]
    return Census(ops=dict(ops.most_common()), graph_id=graph_id, op_ids=_op_ids(graph))


def precision_of(graph: GraphProto) -> str:
    """The coarsest arithmetic in the graph, which decides the tolerance. Rounding a lone constant is none."""
    scalars = {tensor.name for tensor in graph.initializer if math.prod(tensor.dims) <= 1}
    nodes = []
    for node in all_nodes(graph):
        values = [each.t for each in node.attribute if each.type == AttributeProto.TENSOR]
        if node.op_type == "Constant":
            lists = [each for each in node.attribute if len(each.floats) + len(each.ints) > 1]
            is_scalar = not lists and all(math.prod(tensor.dims) <= 1 for tensor in values)
        else:
            is_scalar = node.op_type in _ROUNDING_OPS and scalars.issuperset(filter(None, node.input))
        if is_scalar:
            scalars.update(node.output)
        else:
            nodes.append(node)
    ops = {node.op_type for node in nodes}
    types = {tensor.data_type for tensor in graph.initializer if tensor.name not in scalars}
    types |= {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    types |= {
        each.i for node in nodes for each in node.attribute if node.op_type == "Cast" and each.name == "to"
    }
    if any(map(_has_four_bit_weights, all_nodes(graph))) or types & {TensorProto.INT4, TensorProto.UINT4}:
        return "int4"
    if any(mark in op for op in ops for mark in _QUANTISED_OP_MARKS):
        return "int8"
    return next((name for type_, name in _FLOATS.items() if type_ in types), "fp32")


def draws_at_random(graph: GraphProto) -> bool:
    """Tells whether two calls may give other numbers. A seed fixes only the first."""
    return any(node.op_type.startswith(_RANDOM_OPS) or _drops_out(node) for node in all_nodes(graph))


def fine_outputs(graph: GraphProto) -> list[str]:
    """Returns the outputs that no quantised op and no tensor of half precision leads to."""
    coarse = {tensor.name for tensor in graph.initializer if tensor.data_type in _COARSE}
    coarse |= {value.name for value in graph.input if value.type.tensor_type.elem_type in _COARSE}
    # Converters leave nodes out of order.
    readers: dict[str, list[str]] = defaultdict(list)
    for node in graph.node:
        types = {each.i for each in node.attribute if each.name in ("to", "dtype")}
        types |= {each.t.data_type for each in node.attribute if each.type == AttributeProto.TENSOR}
        if (
            types & _COARSE
            or any(mark in node.op_type for mark in _QUANTISED_OP_MARKS)
            or any(subgraphs(node))
        ):
            coarse.update(node.output)
        for name in filter(None, node.input):
            readers[name] += node.output
    pending = list(coarse)
    while pending:
        reached = set(readers.pop(pending.pop(), ())) - coarse
        coarse |= reached
        pending += reached
    return [value.name for value in graph.output if value.name not in coarse]


def coarse_weights(graph: GraphProto) -> int:
    """Counts the weights that are stored in 16 bits or fewer."""
    return sum(math.prod(tensor.dims) for tensor in graph.initializer if tensor.data_type in _COARSE)


def scatters(graph: GraphProto) -> bool:
    return any(node.op_type.startswith(("Scatter", "Col2Im", "MaxUnpool")) for node in all_nodes(graph))


def _drops_out(node: NodeProto) -> bool:
    """Recognises a seeded Dropout whose third input can put it in training mode."""
    return (
        node.op_type == "Dropout"
        and len(node.input) > 2
        and any(each.name == "seed" for each in node.attribute)
    )


def _has_four_bit_weights(node: NodeProto) -> bool:
    return node.op_type in _FOUR_BIT_OPS and all(
        field.i <= 4 for field in node.attribute if field.name == "bits"
    )


def _structure(graph: GraphProto, outer: ChainMap[str, str]) -> str:
    """Hashes ops, attributes, wiring and shapes. Names, node order and weights' values do not count."""
    values = outer.new_child(
        {value.name: _digest(index, value.type) for index, value in enumerate(graph.input)}
    )
    values |= _weights(graph)
    nodes = []
    for node in graph.node:
        nodes.append(_node_id(node, values))
        values |= {name: _digest(nodes[-1], index) for index, name in enumerate(node.output) if name}
    return _digest(sorted(nodes), [values.get(output.name) for output in graph.output])


def _op_ids(graph: GraphProto) -> dict[str, str]:
    """Hashes the nodes of each op type. An input counts by its op, or by its shape if it is a weight."""
    sources = ChainMap(
        _weights(graph), {name: node.op_type for node in all_nodes(graph) for name in node.output}
    )
    nodes = defaultdict(list)
    for node in all_nodes(graph):
        nodes[node.op_type].append(_node_id(node, sources))
    return {op: _digest(sorted(ids))[:16] for op, ids in nodes.items()}


def _weights(graph: GraphProto) -> dict[str, str]:
    return {tensor.name: _digest(tensor.data_type, list(tensor.dims)) for tensor in graph.initializer}


def _node_id(node: NodeProto, values: ChainMap[str, str]) -> str:
    attributes = [attribute.SerializeToString() for attribute in telling(node)]
    bodies = sorted(_structure(subgraph, values) for subgraph in subgraphs(node))
    return _digest(node.domain, node.op_type, attributes, bodies, [*map(values.get, node.input)])


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
