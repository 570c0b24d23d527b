"""The values of an input at which a graph branches: thresholds, categories and special tokens."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from fusewatch.runner.prepare.graphs import all_nodes
from fusewatch.runner.prepare.roles import CARRIERS, Role

_MAPPERS = ("OneHotEncoder", "DictVectorizer", "LabelEncoder", "CategoryMapper")
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Clip", "Min", "Max")
# These hand on their input's values: the first leave each column where it was.
_IN_PLACE = ("Cast", "Identity", "Imputer")
_REARRANGING = (*CARRIERS, "Concat", "Where", "ArrayFeatureExtractor", "FeatureVectorizer")
# Larger constants are weights.
MAX_COMPARED_VALUES, MAX_COLUMNS = 64, 1 << 16

# A column, or None where it is unknown, and a value.
_Landmark = tuple[int | None, str | float]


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
        """The values of the input that become this one."""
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
        if node.op_type in _REARRANGING and (node.op_type not in CARRIERS or node.input[0] == name):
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
    """The landmarks and their neighbours, as far as the input may hold them."""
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
