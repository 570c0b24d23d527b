"""Follows an input through the graph, to learn which values it may take."""

from collections import defaultdict
from dataclasses import dataclass, field

import onnx

from fusewatch.runner.prepare.graphs import all_nodes, subgraphs

# These pass on the values of their first input, however they rearrange them.
CARRIERS = {
    "Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose",
    "Slice", "Split", "Expand", "Tile", "Gather",
}  # fmt: skip
# The positions at which an op reads a shape, an axis or a count, for which no random value will do.
_STRUCTURAL = {
    "Reshape": (1,), "Expand": (1,), "Tile": (1,), "ConstantOfShape": (0,), "TopK": (1,), "Pad": (1, 3),
    "Resize": (3,), "Slice": (1, 2, 3, 4), "Split": (1,), "Squeeze": (1,), "Unsqueeze": (1,),
    "OneHot": (1,), "CumSum": (1,), "ReduceSum": (1,), "ReduceMean": (1,), "ReduceMax": (1,),
    "Range": (0, 1, 2), "Loop": (0,),
}  # fmt: skip
# For each op, the position of the table that the indices at a position select from.
_LOOKUPS = {
    "Gather": {1: 0},
    "GatherElements": {1: 0},
    "GatherND": {1: 0},
    "ScatterElements": {1: 0},
    "ScatterND": {1: 0},
    "GatherBlockQuantized": {1: 0},
    "EmbedLayerNormalization": {0: 2, 1: 4, 8: 3},
    "QEmbedLayerNormalization": {0: 2, 1: 4},
}
_ENCODERS = ("OneHotEncoder", "DictVectorizer")


@dataclass
class Role:
    is_index: bool = False
    # The rows of the smallest table that it indexes, where that is known.
    table_rows: int | None = None
    # An op that reads it as a shape, axis or count.
    shapes_op: str | None = None
    # The words or numbers that an encoder knows.
    categories: list[str | int] = field(default_factory=list)


class Roles:
    def __init__(self, graph: onnx.GraphProto, input_shapes: dict[str, list[int]]) -> None:
        self._shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer} | input_shapes
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        for node in all_nodes(graph):
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))
            for subgraph in subgraphs(node):
                self._shapes |= {tensor.name: list(tensor.dims) for tensor in subgraph.initializer}
            if node.op_type == "Constant" and node.attribute:
                self._shapes[node.output[0]] = list(node.attribute[0].t.dims)
            elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in self._shapes:
                self._shapes[node.output[0]] = self._shapes[node.input[0]]

    def of(self, input_name: str) -> Role:
        role, pending, seen = Role(), [input_name], {input_name}
        while pending:
            for node, position in self._readers[pending.pop()]:
                if position in _LOOKUPS.get(node.op_type, ()):
                    rows = (role.table_rows, self._table_rows(node, position))
                    role.is_index, role.table_rows = True, min(filter(None, rows), default=None)
                elif position in _STRUCTURAL.get(node.op_type, ()):
                    role.shapes_op = node.op_type
                elif node.op_type in _ENCODERS:
                    role.categories = role.categories or _categories(node)
                elif node.op_type in ("Concat", "Where") or (node.op_type in CARRIERS and position == 0):
                    pending += set(node.output) - seen
                    seen.update(node.output)
        return role

    def _table_rows(self, node: onnx.NodeProto, position: int) -> int | None:
        shape = self._shapes.get(node.input[_LOOKUPS[node.op_type][position]])
        axis = next((each.i for each in node.attribute if each.name in ("axis", "gather_axis")), 0)
        if not shape:
            return None
        return min(shape) if node.op_type.endswith("ND") else shape[axis]


def _categories(encoder: onnx.NodeProto) -> list[str | int]:
    words = [word.decode() for attribute in encoder.attribute for word in attribute.strings]
    return [*words, *(number for attribute in encoder.attribute for number in attribute.ints)]
