"""A graph's inputs: those that the user gives, and seeded, plausible values for the rest."""

import math
import re
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray

from fusewatch.db.document import Phase
from fusewatch.db.errors import InputError
from fusewatch.runner.config.fields import suggest
from fusewatch.runner.config.schema import Feeding
from fusewatch.runner.models.graphs import (
    declared_shape,
    dtype_of,
    fed_inputs,
    fits,
    is_map,
    is_sequence,
    key_dtype,
)
from fusewatch.runner.prepare.dimensions import Dimensions, resolve_dimensions
from fusewatch.runner.prepare.roles import Role, Roles
from fusewatch.runner.worker.tensors import MAX_TENSOR_BYTES, Tensors, item_names

_WORDS = ("the", "quick", "model", "runs", "on", "every", "core", "today")
_IGNORING_MASK = "padding_mask"
_MASK = r"mask(?!ed)"
_KINDS = r"token_type|segment_?id|^sid$"
_FACTORS = r"^(speed|scales?|temperature)$|_scale$"
# The first pattern that is found in an input's name gives all its elements.
_CONSTANTS = {
    # In torch, true means "ignore this place".
    f"{_IGNORING_MASK}|{_KINDS}|use_cache": 0,
    f"{_MASK}|{_FACTORS}": 1,
    r"^(sr|sampl(e|ing)_rate)$": 16_000,
}
# Enough to pass the bounds of a Clip, and to bring the epsilon of a norm into play.
_SCALES = {"usual": 1, "large": 6, "small": 1 / 64}

Spread = Literal["usual", "large", "small", "positive"]

SEQUENCE_ITEMS = 2
# What a made-up word takes, for the limit on size.
_TEXT_BYTES = 32

# By input, its one tensor or the items of its sequence.
Items = dict[str, list[NDArray[Any]]]


def is_mask(name: str) -> bool:
    return re.search(_MASK, name.lower()) is not None


def padding_value(mask: str) -> int:
    return int(_IGNORING_MASK in mask.lower())


def is_switch(name: str) -> bool:
    """Tells whether the input often stays at one default, such as token types that are all zero."""
    return re.search(f"{_KINDS}|position", name.lower()) is not None


def is_length(name: str) -> bool:
    return re.search(r"len(gth)?s?$", name.lower()) is not None


def _within(
    name: str, low: float, high: float, dtype: np.dtype[Any], shape: list[int], random: np.random.Generator
) -> NDArray[Any]:
    try:
        if dtype.kind != "f":
            return random.integers(math.ceil(low), math.floor(high), shape, dtype, endpoint=True)
        if max(-low, high) > float(np.finfo(dtype).max):
            raise OverflowError
        return random.uniform(low, high, shape)
    except (ValueError, TypeError, OverflowError) as error:
        kind = "text" if dtype.kind == "U" else dtype
        raise InputError(
            f"Input {name!r} is {kind}, which the range [{low:g}, {high:g}] does not suit."
        ) from error


def _plausible(
    name: str, dtype: np.dtype[Any], dimensions: Dimensions, role: Role, random: np.random.Generator
) -> NDArray[Any]:
    shape = dimensions.shapes[name]
    if name == "use_cache_branch":
        return np.broadcast_to(dimensions.past > 0, shape)
    if role.categories and isinstance(role.categories[0], str) == (dtype.kind == "U"):
        return np.asarray(random.choice(role.categories, shape))
    if dtype.kind == "U":
        return np.asarray(random.choice(_WORDS, shape))
    for pattern, constant in _CONSTANTS.items():
        if re.search(pattern, name.lower()):
            return np.broadcast_to(constant, shape)
    if dtype.kind == "b":
        return random.integers(2, size=shape, dtype=bool)
    # Keras takes token ids as floats, and casts them.
    if dtype.kind in "iu" or role.is_index:
        return _whole_numbers(name, dtype, dimensions, role, random)
    return random.standard_normal(shape, dtype=np.float32)


def _map_keys(dtype: np.dtype[Any], role: Role) -> list[str | int]:
    return role.categories or [*(_WORDS if dtype.kind == "U" else range(len(_WORDS)))]


def varied(
    name: str,
    usual: NDArray[Any],
    dtype: np.dtype[Any],
    role: Role,
    spread: Spread,
    random: np.random.Generator,
) -> NDArray[Any]:
    """Varies plausible values: switches leave their defaults, and numbers get the given spread."""
    lowered, shape = name.lower(), usual.shape
    if role.categories or role.shapes_op or dtype.kind in "Ub" or is_length(name):
        return usual
    if re.search(_KINDS, lowered):
        return random.integers(role.table_rows or 2, size=shape)
    if re.search(_FACTORS, lowered):
        return usual * random.uniform(0.75, 1.25, shape) if dtype.kind == "f" else usual
    if any(re.search(pattern, lowered) for pattern in _CONSTANTS):
        return usual
    if "position" in lowered and dtype.kind != "f":
        # Each row starts elsewhere, as in a batch that is padded on the left.
        starts = 3 + np.arange(len(usual)).reshape(-1, *[1] * (usual.ndim - 1)) if usual.ndim > 1 else 3
        return np.asarray((usual + starts) % (role.table_rows or np.iinfo(dtype).max))
    if role.is_index:
        return usual if role.table_rows else random.integers(2, size=shape)
    if dtype.kind == "f":
        return np.asarray(
            random.random(shape, np.float32) if spread == "positive" else usual * _SCALES[spread]
        )
    if dtype.itemsize == 1 or spread == "positive":
        return usual
    low, high = {"usual": (0, 10), "large": (-1000 * (dtype.kind == "i"), 1000), "small": (0, 2)}[spread]
    return random.integers(low, high, shape)


def _whole_numbers(
    name: str, dtype: np.dtype[Any], dimensions: Dimensions, role: Role, random: np.random.Generator
) -> NDArray[Any]:
    shape = dimensions.shapes[name]
    if "position" in name.lower() and shape:
        places = dimensions.past + np.arange(shape[-1])
        return np.broadcast_to(places % role.table_rows if role.table_rows else places, shape)
    if is_length(name):
        return np.broadcast_to(dimensions.length, shape)
    if role.table_rows:
        exact = 2 ** np.finfo(dtype).nmant if dtype.kind == "f" else np.iinfo(dtype).max + 1
        return random.integers(min(role.table_rows, exact), size=shape)
    if role.shapes_op:
        raise InputError(
            f"Input {name!r} gives {role.shapes_op} a shape, axis or count, so it cannot be made up. "
            f'Set `values = {{ "{name}" = ... }}` for this model.'
        )
    if role.is_index:
        return np.zeros(shape, dtype)
    if dtype.itemsize == 1:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    # Small, and never zero, in case it is a divisor.
    return random.integers(1, 10, shape, dtype)


@dataclass(frozen=True)
class Feed:
    """The inputs that are timed."""

    items: Items
    dimensions: Dimensions
    # The inputs that hold the other side's tensors.
    shared: frozenset[str]


class Feeder:
    def __init__(self, graph: onnx.GraphProto, settings: Feeding, stored: Tensors) -> None:
        self.graph, self.settings = graph, settings
        self._inputs = {value.name: value for value in fed_inputs(graph)}
        self._declared = {name: declared_shape(value) for name, value in self._inputs.items()}
        self._counts = {
            name: SEQUENCE_ITEMS if is_sequence(value) else 1 for name, value in self._inputs.items()
        }
        self.dtypes = {name: np.dtype(dtype_of(value)) for name, value in self._inputs.items()}
        _refuse_unknown_names(settings, self._declared)
        self._their_names: dict[str, str] = {}
        real = self.items_in(stored)
        _refuse_rival_settings(settings, real.keys())
        # The inputs whose values the user chose, and those of them that come with a shape.
        self.given = real.keys() | settings.values.keys()
        self._whole = real | {
            name: [_array(name, whole)] * self._counts[name]
            for name, whole in settings.values.items()
            if isinstance(whole, list)
        }
        self._roles: dict[str, dict[str, Role]] = {}

    @property
    def generated(self) -> list[str]:
        return [name for name in self._inputs if name not in self.given]

    @property
    def fixes_shapes(self) -> bool:
        return bool(self._whole or self.settings.shapes)

    def dimensions(self, batch: int | None, phase: Phase | None, shared: Items) -> Dimensions:
        given = {name: items[0].shape for name, items in (shared | self._whole).items()}
        # A phase sets its own sizes, alike on both sides.
        shapes: dict[str, Sequence[int | str]] = {} if phase else {**self.settings.shapes, **given}
        return resolve_dimensions(self._declared, shapes, self.settings.dims, batch, phase)

    def timed(self, batch: int | None, phase: Phase | None, theirs: Tensors) -> Feed:
        """Makes the timed inputs. `theirs`, the other side's, are used where they fit."""
        ours_alone = [name for name in self._inputs if name not in self.items_in(theirs)]
        theirs_alone = [
            name for name in theirs if name.partition("[")[0] not in self._inputs and name not in self._inputs
        ]
        if len(ours_alone) == len(theirs_alone):
            # Inputs that were only renamed keep their order and their kind.
            pairs = zip(theirs_alone, ours_alone, strict=True)
            self._their_names = {
                old: new for old, new in pairs if theirs[old].dtype.kind == self.dtypes[new].kind
            }
        shared = {
            name: items
            for name, items in self.items_in(theirs).items()
            if fits(items[0].shape, self._declared[name])
        }
        dimensions = self.dimensions(batch, phase, shared)
        if self.bytes_at(dimensions) > MAX_TENSOR_BYTES:
            raise InputError(
                f"Inputs of shapes {dimensions.shapes} pass the limit of {MAX_TENSOR_BYTES >> 30} GiB."
            )
        shared = {name: own for name, own in shared.items() if list(own[0].shape) == dimensions.shapes[name]}
        items = {
            name: self._whole.get(name)
            or shared.get(name)
            or [self.made_up(name, dimensions, np.random.default_rng([self.settings.seed, index]))]
            * self._counts[name]
            for index, name in enumerate(self._inputs)
        }
        return Feed(items, dimensions, frozenset(shared))

    def made_up(self, name: str, dimensions: Dimensions, random: np.random.Generator) -> NDArray[Any]:
        settings, shape, dtype = self.settings, dimensions.shapes[name], self.dtypes[name]
        if name in settings.values:
            return np.broadcast_to(np.asarray(settings.values[name]), shape)
        if name in settings.ranges:
            return _within(name, *settings.ranges[name], dtype, shape, random)
        return _plausible(name, dtype, dimensions, self.role(name, dimensions), random)

    def packed(self, items: Items) -> dict[str, Any]:
        """Converts the items to the model's types, and puts its sequences and maps together."""
        tensors: dict[str, Any] = {}
        for name, value in self._inputs.items():
            own = [_converted(name, item, self.dtypes[name]) for item in items[name]]
            if is_map(value):
                keys = _map_keys(key_dtype(value), Roles(self.graph, {}).of(name))
                tensors[name] = dict.fromkeys(keys, own[0].item())
            else:
                tensors[name] = own if is_sequence(value) else own[0]
        return tensors

    def role(self, name: str, dimensions: Dimensions) -> Role:
        if (key := repr(dimensions.shapes)) not in self._roles:
            roles = Roles(self.graph, dimensions.shapes)
            self._roles[key] = {each: roles.of(each) for each in self._inputs}
        return self._roles[key][name]

    def bytes_at(self, dimensions: Dimensions) -> int:
        return sum(
            self._counts[name] * math.prod(shape) * (self.dtypes[name].itemsize or _TEXT_BYTES)
            for name, shape in dimensions.shapes.items()
        )

    def items_in(self, tensors: Tensors) -> Items:
        tensors = {self._their_names.get(name, name): tensor for name, tensor in tensors.items()}
        names = {
            name: item_names(name, tensors) if is_sequence(value) else [name]
            for name, value in self._inputs.items()
        }
        found = {name: [tensors[each] for each in names[name] if each in tensors] for name in names}
        return {name: items for name, items in found.items() if items}


def _refuse_unknown_names(settings: Feeding, declared: dict[str, Any]) -> None:
    for key in ("shapes", "ranges", "values"):
        for name in getattr(settings, key).keys() - declared.keys():
            raise InputError(f"`{key}` names {name!r}, which is no input. {suggest(name, declared)}")
    free = [
        dim or f"{name}[{axis}]"
        for name, shape in declared.items()
        for axis, dim in enumerate(shape or ())
        if not isinstance(dim, int)
    ]
    for dim in settings.dims.keys() - free:
        raise InputError(f"`dims` names {dim!r}, which is no free dimension. {suggest(dim, free)}")


def _refuse_rival_settings(settings: Feeding, stored: Set[str]) -> None:
    whole = {name for name, value in settings.values.items() if isinstance(value, list)}
    rivals = [
        ("values", "ranges", settings.values.keys() & settings.ranges.keys()),
        ("values", "inputs", settings.values.keys() & stored),
        ("ranges", "inputs", settings.ranges.keys() & stored),
        ("shapes", "values", settings.shapes.keys() & whole),
        ("shapes", "inputs", settings.shapes.keys() & stored),
    ]
    for one, other, names in rivals:
        if names:
            raise InputError(f"Input {min(names)!r} is set by both `{one}` and `{other}`. Remove one.")


def _array(name: str, value: list[Any]) -> NDArray[Any]:
    try:
        return np.array(value)
    except ValueError as error:
        raise InputError(f"Input {name!r} needs rows of equal length in `values`.") from error


def _converted(name: str, tensor: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if tensor.dtype.kind == "U" and dtype.kind != "U":
        raise InputError(f"Input {name!r} is {dtype}, but is given text.")
    if tensor.dtype.kind not in "biufU":
        raise InputError(f"Input {name!r} is given something that is neither real numbers nor text.")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = tensor.astype(dtype, order="C", copy=False)
    changed = dtype.kind in "iub" and not np.array_equal(converted, tensor)
    if changed or (dtype.kind == "f" and np.any(np.isinf(converted) & np.isfinite(tensor))):
        raise InputError(f"Input {name!r} is {dtype}, which cannot hold the values that it is given.")
    return converted
