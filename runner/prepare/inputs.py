"""A graph's inputs: those that the user gives, and made-up ones for the rest."""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from fusewatch.db.errors import InputError
from fusewatch.runner.config.schema import Feeding
from fusewatch.runner.config.suggest import suggest
from fusewatch.runner.prepare.declared import (
    declared_shape,
    dtype_of,
    fed_inputs,
    fits,
    is_map,
    is_sequence,
    key_dtype,
)
from fusewatch.runner.prepare.dimensions import resolve_dimensions
from fusewatch.runner.prepare.made_up import map_keys, plausible, within
from fusewatch.runner.prepare.roles import Roles
from fusewatch.runner.worker.tensors import MAX_TENSOR_BYTES, Tensors, item_names

SEQUENCE_ITEMS = 2
# What a made-up word takes, for the limit on size.
_TEXT_BYTES = 32

# By input, its one tensor or the items of its sequence.
_Items = dict[str, list[NDArray[Any]]]


@dataclass(frozen=True)
class Feed:
    tensors: dict[str, Any]
    shapes: dict[str, list[int]]
    batch: int
    generated: list[str]
    notes: list[str]


def make_feed(
    graph: onnx.GraphProto, settings: Feeding, batch: int | None, stored: Tensors, shared: Tensors
) -> Feed:
    """`shared` are the other side's inputs. They are used where they fit, so that both sides get the same."""
    inputs = {value.name: value for value in fed_inputs(graph)}
    declared = {name: declared_shape(value) for name, value in inputs.items()}
    _refuse_unknown_names(settings, declared)
    real = _items_in(stored, inputs)
    _refuse_rival_settings(settings, real.keys())
    dtypes = {name: np.dtype(dtype_of(value)) for name, value in inputs.items()}
    counts = {name: SEQUENCE_ITEMS if is_sequence(value) else 1 for name, value in inputs.items()}
    given = {
        name: items
        for name, items in _items_in(shared, inputs).items()
        if fits(items[0].shape, declared[name])
    }
    for name, whole in settings.values.items():
        if isinstance(whole, list):
            given[name] = [_array(name, whole)] * counts[name]
    given |= real
    given_shapes: dict[str, Sequence[int | str]] = {name: items[0].shape for name, items in given.items()}
    dimensions = resolve_dimensions(declared, {**settings.shapes, **given_shapes}, settings.dims, batch)
    shapes = dimensions.shapes
    sizes = (
        counts[name] * math.prod(shapes[name]) * (dtypes[name].itemsize or _TEXT_BYTES) for name in inputs
    )
    if sum(sizes) > MAX_TENSOR_BYTES:
        raise InputError(f"Inputs of shapes {shapes} pass the limit of {MAX_TENSOR_BYTES >> 30} GiB.")
    roles = Roles(graph, shapes)

    def made_up(name: str, random: np.random.Generator) -> NDArray[Any]:
        if name in settings.values:
            return np.broadcast_to(np.asarray(settings.values[name]), shapes[name])
        if name in settings.ranges:
            return within(name, *settings.ranges[name], dtypes[name], shapes[name], random)
        return plausible(name, dtypes[name], shapes[name], dimensions.length, roles.of(name), random)

    tensors: dict[str, Any] = {}
    for index, (name, value) in enumerate(inputs.items()):
        items = (
            given.get(name) or [made_up(name, np.random.default_rng([settings.seed, index]))] * counts[name]
        )
        items = [_converted(name, item, dtypes[name]) for item in items]
        if is_map(value):
            tensors[name] = dict.fromkeys(map_keys(key_dtype(value), roles.of(name)), items[0].item())
        else:
            tensors[name] = items if is_sequence(value) else items[0]
    filled = ", ".join(f"{dim} = {size}" for dim, size in dimensions.filled.items())
    notes = [f"Free dimensions filled in: {filled}. Set `dims` to change them."] if filled else []
    generated = [name for name in inputs if name not in real and name not in settings.values]
    return Feed(tensors, shapes, dimensions.batch, generated, notes)


def _items_in(tensors: Tensors, inputs: dict[str, onnx.ValueInfoProto]) -> _Items:
    names = {
        name: item_names(name, tensors) if is_sequence(value) else [name] for name, value in inputs.items()
    }
    found = {name: [tensors[each] for each in names[name] if each in tensors] for name in inputs}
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
