"""Follows an input through the graph, to learn which values it may take and at which the graph branches."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from fusewatch.runner.models.graphs import all_nodes, subgraphs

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

_MAPPERS = (*_ENCODERS, "LabelEncoder", "CategoryMapper")
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Clip", "Min", "Max")
# These hand on their input's values: the first leave each column where it was.
_IN_PLACE = ("Cast", "Identity", "Imputer")
_REARRANGING = (*_CARRIERS, "Concat", "Where", "ArrayFeatureExtractor", "FeatureVectorizer")
# Larger constants are weights.
MAX_COMPARED_VALUES, MAX_COLUMNS = 64, 1 << 16

# A column, or None where it is unknown, and a value.
_Landmark = tuple[int | None, str | float]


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
                elif node.op_type in ("Concat", "Where") or (node.op_type in _CARRIERS and position == 0):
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


@dataclass
class Landmarks:
    by_column: dict[int | None, list[str | float]] = field(default_factory=lambda: defaultdict(list))
    in_a_tree: bool = False
    # The whole numbers from 0 that stay inside a table which they index only after some arithmetic.
    reach: int | None = None


@dataclass(frozen=True)
class _Trail:
    """A tensor as the input times `scale`, plus `offset`. Each is one number, or one for each column."""

    scale: NDArray[np.float64]
    offset: NDArray[np.float64]
    keeps_columns: bool

    def undone(self, column: int | None, value: str | float) -> Iterable[_Landmark]:
        """Returns the values of the input that become this one."""
        column = column if self.keeps_columns else None
        if isinstance(value, str):
            return [(column, value)]
        with np.errstate(all="ignore"):
            values = ((value - self.offset) / self.scale).tolist()
        if len(values) == 1 or column is None:
            return [
                (index if len(values) > 1 and self.keeps_columns else column, each)
                for index, each in enumerate(values)
            ]
        return [(column, each) for each in values[column : column + 1]]


class LandmarkFinder:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in all_nodes(graph):
            for name in dict.fromkeys(node.input):
                self._readers[name].append(node)
            if node.op_type == "Constant" and node.attribute:
                self._constants[node.output[0]] = _constant(node.attribute[0])

    def of(self, input_name: str) -> Landmarks:
        found, pending = Landmarks(), [input_name]
        trails = {input_name: _Trail(np.ones(1), np.zeros(1), keeps_columns=True)}
        while pending:
            trail = trails[name := pending.pop()]
            for node in self._readers[name]:
                for column, value in (each for pair in self._tested(node) for each in trail.undone(*pair)):
                    found.by_column[column].append(value)
                found.in_a_tree |= node.op_type.startswith("TreeEnsemble")
                if node.op_type == "Gather" and node.input[1] == name and node.input[0] in self._constants:
                    rows = (self._constants[node.input[0]].dims or [0])[0]
                    reach = min(value for _, value in trail.undone(None, rows))
                    if 1 < float(reach) < (found.reach or math.inf):
                        found.reach = int(reach)
                if onward := self._onward(node, name, trail):
                    pending += [output for output in node.output if output not in trails]
                    trails = dict.fromkeys(node.output, onward) | trails
        return found

    def _tested(self, node: onnx.NodeProto) -> Iterable[_Landmark]:
        if node.op_type.startswith("TreeEnsemble"):
            return _splits(node)
        if node.op_type in _MAPPERS:
            keys = (each for each in node.attribute if each.name.startswith(("keys_", "cats_")))
            return [(None, value) for each in keys for value in _values(each)]
        if node.op_type in _COMPARISONS:
            return [
                (None, value) for name in node.input for value in self._constant(name, MAX_COMPARED_VALUES)
            ]
        is_tested_for_zero = node.op_type == "Cast" and _values(node.attribute[0]) == [onnx.TensorProto.BOOL]
        return [(None, 0)] if is_tested_for_zero or node.op_type in ("NonZero", "Sign") else []

    def _onward(self, node: onnx.NodeProto, name: str, trail: _Trail) -> _Trail | None:
        if node.op_type in _IN_PLACE:
            return trail
        if node.op_type in _REARRANGING and (node.op_type not in _CARRIERS or node.input[0] == name):
            return _Trail(trail.scale, trail.offset, keeps_columns=False)
        scale, offset = np.ones(1), np.zeros(1)
        if node.op_type == "Scaler":
            fields = {each.name: np.array(each.floats) for each in node.attribute if each.floats}
            scale = fields.get("scale", scale)
            offset = -fields.get("offset", offset)
            offset = offset * scale if len({len(offset), len(scale)} - {1}) < 2 else offset[:0]
        elif node.op_type in ("Add", "Mul") or (node.op_type in ("Sub", "Div") and node.input[0] == name):
            other = np.array([each for key in node.input for each in self._constant(key, MAX_COLUMNS)], float)
            with np.errstate(all="ignore"):
                steps = {
                    "Add": (scale, other),
                    "Sub": (scale, -other),
                    "Mul": (other, offset),
                    "Div": (1 / other, offset),
                }
            scale, offset = steps[node.op_type]
        else:
            return None
        lengths = {len(each) for each in (scale, offset, trail.scale, trail.offset)} - {1}
        if 0 in lengths or len(lengths) > 1:
            return None
        with np.errstate(all="ignore"):
            return _Trail(trail.scale * scale, trail.offset * scale + offset, trail.keeps_columns)

    def _constant(self, name: str, most: int) -> list[Any]:
        tensor = self._constants.get(name)
        return _listed(tensor) if tensor is not None and math.prod(tensor.dims) <= most else []


def at_landmarks(
    usual: NDArray[Any],
    dtype: np.dtype[Any],
    landmarks: Landmarks,
    role: Role,
    bounds: tuple[float, float] | None,
    random: np.random.Generator,
) -> NDArray[Any]:
    """Puts most of a tree's input, and half of any other, at or beside a value that is tested for."""
    columns = np.array(usual, object if dtype.kind == "U" else float).reshape(-1, *usual.shape[-1:] or (1,))
    by_column = {
        column: _suitable(values, dtype, role, bounds) for column, values in landmarks.by_column.items()
    }
    places = [
        (columns[:, column], by_column.get(column) or by_column.get(None))
        for column in range(columns.shape[1])
    ]
    for place, values in places if by_column.keys() - {None} else [(columns, by_column.get(None))]:
        if values:
            chosen = random.random(place.shape) < (0.9 if landmarks.in_a_tree or place.size < 4 else 0.5)
            # Every value once before any comes twice.
            place[chosen] = random.permutation(np.resize(random.permutation(values), int(chosen.sum())))
    return columns.reshape(usual.shape).astype(dtype)


def _suitable(
    landmarks: list[str | float], dtype: np.dtype[Any], role: Role, bounds: tuple[float, float] | None
) -> list[Any]:
    """Returns the landmarks and their neighbours, as far as the input may hold them."""
    if dtype.kind in "Ub":
        return [value for value in landmarks if isinstance(value, str) and dtype.kind == "U"]
    numbers = np.unique([value for value in landmarks if not isinstance(value, str)]).astype(float)
    is_whole = dtype.kind != "f" or role.is_index
    with np.errstate(all="ignore"):
        steps = 1 if is_whole else np.maximum(np.abs(numbers), 1) / 128
        # Twice, so that an exact match is as likely as none.
        values = np.concatenate([numbers, numbers, numbers - steps, numbers + steps])
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    # A Clip's open end and a mask's penalty are no values that anybody feeds.
    low, high = bounds or (max(float(limits.min), -(2**31)), min(float(limits.max), 2**31))
    if role.is_index:
        low, high = max(low, 0), min(high, (role.table_rows or 1) - 1)
    values = np.floor(values) if is_whole else values
    missing = [math.nan] if not is_whole and np.isnan(numbers).any() else []
    return [*values[(low <= values) & (values <= high)], *missing]


def _splits(trees: onnx.NodeProto) -> list[_Landmark]:
    """The column and the threshold or category of every branch, and NaN where one is for missing values."""
    fields = {each.name.removesuffix("_as_tensor"): _values(each) for each in trees.attribute}
    columns = fields.get("nodes_featureids", [])
    thresholds = fields.get("nodes_values") or fields.get("nodes_splits", [])
    branches = zip(columns, thresholds, fields.get("nodes_modes", []), strict=False)
    tracks = zip(columns, fields.get("nodes_missing_value_tracks_true", []), strict=False)
    return [
        *((column, value) for column, value, mode in branches if mode != "LEAF"),
        *((None, value) for value in fields.get("membership_values", []) if not math.isnan(value)),
        *((column, math.nan) for column, is_tracked in tracks if is_tracked),
    ]


def _values(attribute: onnx.AttributeProto) -> list[Any]:
    if attribute.type == onnx.AttributeProto.TENSOR:
        return _listed(attribute.t)
    if attribute.type == onnx.AttributeProto.INT:
        return [attribute.i]
    return [
        *(word.decode(errors="replace") for word in attribute.strings),
        *attribute.ints,
        *attribute.floats,
    ]


def _listed(tensor: onnx.TensorProto) -> list[Any]:
    if not tensor.data_type or tensor.data_location == onnx.TensorProto.EXTERNAL:
        return []
    return list(onnx.numpy_helper.to_array(tensor).ravel().tolist())


def _constant(attribute: onnx.AttributeProto) -> onnx.TensorProto:
    if attribute.name in ("value_int", "value_ints", "value_float", "value_floats"):
        return onnx.numpy_helper.from_array(np.array(onnx.helper.get_attribute_value(attribute)))
    return attribute.t
