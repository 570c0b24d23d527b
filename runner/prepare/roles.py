"""Follows an input through the graph, to learn which values it may take."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx.numpy_helper

from fusewatch.runner.prepare.graphs import all_nodes, subgraphs

# These pass on the values of their first input, however they rearrange them.
_CARRIERS = {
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
_MAPPERS = ("LabelEncoder", "CategoryMapper")
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Clip", "Min", "Max")
# These hand on a table's columns, for the most part unchanged.
_COLUMN_CARRIERS = ("ArrayFeatureExtractor", "FeatureVectorizer", "Imputer")
# These leave each column where it was.
_IN_PLACE = ("Cast", "Identity", "Imputer")
MAX_COMPARED_VALUES = 64


@dataclass
class Role:
    is_index: bool = False
    # The rows of the smallest table that it indexes, where that is known.
    table_rows: int | None = None
    # An op that reads it as a shape, axis or count.
    shapes_op: str | None = None
    # The words or numbers that an encoder knows.
    categories: list[str | int] = field(default_factory=list)
    # The values at which the graph branches: by column, and under None where the column is unknown.
    landmarks: dict[int | None, list[str | float]] = field(default_factory=lambda: defaultdict(list))
    in_a_tree: bool = False


class Roles:
    def __init__(self, graph: onnx.GraphProto, input_shapes: dict[str, list[int]]) -> None:
        self._shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer} | input_shapes
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        for node in all_nodes(graph):
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))
            for subgraph in subgraphs(node):
                self._shapes |= {tensor.name: list(tensor.dims) for tensor in subgraph.initializer}
            if node.op_type == "Constant" and node.attribute:
                self._shapes[node.output[0]] = list(node.attribute[0].t.dims)
                self._constants[node.output[0]] = _constant(node.attribute[0])
            elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in self._shapes:
                self._shapes[node.output[0]] = self._shapes[node.input[0]]

    def of(self, input_name: str) -> Role:
        role, pending, seen = Role(), [input_name], {input_name}
        in_place = {input_name}
        while pending:
            for node, position in self._readers[name := pending.pop()]:
                for column, value in self._landmarks(node):
                    role.landmarks[column if name in in_place else None].append(value)
                role.in_a_tree |= node.op_type.startswith("TreeEnsemble")
                if node.op_type in _IN_PLACE and name in in_place:
                    in_place.update(node.output)
                if position in _LOOKUPS.get(node.op_type, ()):
                    rows = (role.table_rows, self._table_rows(node, position))
                    role.is_index, role.table_rows = True, min(filter(None, rows), default=None)
                elif position in _STRUCTURAL.get(node.op_type, ()):
                    role.shapes_op = node.op_type
                elif node.op_type in _ENCODERS:
                    role.categories = role.categories or _categories(node)
                elif node.op_type in ("Concat", "Where", *_COLUMN_CARRIERS) or (
                    node.op_type in _CARRIERS and position == 0
                ):
                    pending += set(node.output) - seen
                    seen.update(node.output)
        return role

    def _landmarks(self, node: onnx.NodeProto) -> Iterable[tuple[int | None, str | float]]:
        if node.op_type.startswith("TreeEnsemble"):
            return _splits(node)
        if node.op_type in (*_ENCODERS, *_MAPPERS):
            keys = (each for each in node.attribute if each.name.startswith(("keys_", "cats_")))
            return [(None, value) for each in keys for value in _values(each)]
        if node.op_type in _COMPARISONS:
            constants = (self._constants[name] for name in node.input if name in self._constants)
            return [(None, value) for each in constants for value in _few_values(each)]
        return ()

    def _table_rows(self, node: onnx.NodeProto, position: int) -> int | None:
        shape = self._shapes.get(node.input[_LOOKUPS[node.op_type][position]])
        axis = next((each.i for each in node.attribute if each.name in ("axis", "gather_axis")), 0)
        if not shape:
            return None
        return min(shape) if node.op_type.endswith("ND") else shape[axis]


def _categories(encoder: onnx.NodeProto) -> list[str | int]:
    words = [word.decode() for attribute in encoder.attribute for word in attribute.strings]
    return [*words, *(number for attribute in encoder.attribute for number in attribute.ints)]


def _splits(trees: onnx.NodeProto) -> list[tuple[int | None, str | float]]:
    """The column and the threshold or category of every branch."""
    fields = {each.name.removesuffix("_as_tensor"): _values(each) for each in trees.attribute}
    columns = fields.get("nodes_featureids", [])
    thresholds = fields.get("nodes_values") or fields.get("nodes_splits", [])
    branches = zip(columns, thresholds, fields.get("nodes_modes", []), strict=False)
    members = [(None, value) for value in fields.get("membership_values", []) if not math.isnan(value)]
    return [*((column, value) for column, value, mode in branches if mode != "LEAF"), *members]


def _values(attribute: onnx.AttributeProto) -> list[Any]:
    if attribute.type == onnx.AttributeProto.TENSOR:
        return _listed(attribute.t)
    return [
        *(word.decode(errors="replace") for word in attribute.strings),
        *attribute.ints,
        *attribute.floats,
    ]


def _few_values(tensor: onnx.TensorProto) -> list[Any]:
    return _listed(tensor) if math.prod(tensor.dims) <= MAX_COMPARED_VALUES else []


def _listed(tensor: onnx.TensorProto) -> list[Any]:
    if not tensor.data_type or tensor.data_location == onnx.TensorProto.EXTERNAL:
        return []
    return list(onnx.numpy_helper.to_array(tensor).ravel().tolist())


def _constant(attribute: onnx.AttributeProto) -> onnx.TensorProto:
    if attribute.name in ("value_int", "value_ints", "value_float", "value_floats"):
        return onnx.numpy_helper.from_array(np.array(onnx.helper.get_attribute_value(attribute)))
    return attribute.t
