"""The inputs beyond the timed ones on which a case's outputs are checked: other values, padding and sizes."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fusewatch.db.document.comparison import TIMED
from fusewatch.db.errors import InputError
from fusewatch.runner.prepare.dimensions import Dimensions
from fusewatch.runner.prepare.inputs import (
    Feed,
    Feeder,
    Items,
    Spread,
    is_length,
    is_mask,
    is_switch,
    padding_value,
    varied,
)
from fusewatch.runner.prepare.prepared import Check
from fusewatch.runner.prepare.roles import LandmarkFinder, at_landmarks
from fusewatch.runner.worker.tensors import (
    MAX_TENSOR_BYTES,
    digest_of_tensors,
    flattened,
    load_tensors,
    save_tensors,
)

LARGE_VALUES, SMALL_VALUES, POSITIVE_VALUES = "large values", "small values", "positive values"
LANDMARKS, NEW_LANDMARKS = "values that the graph tests for", "values that the new graph tests for"
# Rows for a tree model's branches: in one call if the batch is free, and else in up to so many calls.
LANDMARK_ROWS = 1024
LANDMARK_CALLS = 64
# Beyond these, the remaining free dimensions change together.
MAX_DIMS_APART = 8
# Given tensors smaller than this are settings, such as a noise level, more often than data.
LEAST_DATA = 16
_SPREADS: dict[str, Spread] = {
    "other values": "usual",
    LARGE_VALUES: "large",
    SMALL_VALUES: "small",
    POSITIVE_VALUES: "positive",
}


@dataclass(frozen=True)
class _Draft:
    name: str
    kind: Literal["timed", "values", "padding", "size"]
    items: Items
    group: str | None = None
    repadded: Items | None = None
    is_exact: bool = False
    is_new: bool = False


def write_checks(feeder: Feeder, feed: Feed, folder: Path, shared: Sequence[Check] | None) -> list[Check]:
    """Writes each check's inputs. Those that both sides have come from `shared`, the other side's checks."""
    timed = _Draft(TIMED, "timed", feed.items)
    drafter = _Drafter(feeder, feed)
    drafts = itertools.chain([timed], drafter.drafts() if shared is None else drafter.following(shared[1:]))
    checks: list[Check] = []
    room = 2 * MAX_TENSOR_BYTES
    for draft in drafts:
        # Two groups may come to the same sizes.
        if namesake := next((each for each in checks if each.name == draft.name), None):
            checks.append(namesake.model_copy(update={"group": draft.group}))
            continue
        tensors = flattened(feeder.packed(draft.items))
        digest, size = digest_of_tensors(tensors), sum(tensor.nbytes for tensor in tensors.values())
        is_own = shared is None or draft.is_new
        if size > min(room, MAX_TENSOR_BYTES) or (is_own and digest in {each.digest for each in checks}):
            continue
        room -= size
        inputs = folder / f"inputs-{len(checks)}.npz"
        save_tensors(inputs, tensors)
        if repadded := draft.repadded and folder / f"repadded-{len(checks)}.npz":
            save_tensors(repadded, feeder.packed(draft.repadded))
        checks.append(
            Check(
                name=draft.name,
                kind=draft.kind,
                inputs=inputs,
                digest=digest,
                group=draft.group or draft.name,
                repadded=repadded or None,
                is_exact=draft.is_exact,
                is_new=draft.is_new,
            )
        )
    return checks


class _Drafter:
    def __init__(self, feeder: Feeder, feed: Feed) -> None:
        self._feeder, self._feed, self._timed = feeder, feed, feed.dimensions
        self._seeds = itertools.count(1)
        finder = LandmarkFinder(feeder.graph)
        self._found = {name: finder.of(name) for name in feed.items}

    def drafts(self) -> Iterator[_Draft]:
        yield from self._other_values()
        yield from self._paddings()
        if self._feeder.settings.dynamic:
            yield from self._sizes()
        yield from self._landmarks(LANDMARKS)
        yield from self._ends_of_tables()

    def following(self, shared: Sequence[Check]) -> Iterator[_Draft]:
        """Yields the other side's checks, and then those for the values that this side's graph tests for."""
        for check in shared:
            repadded = self._taken(check.repadded) if check.repadded else None
            draft = _Draft(
                check.name, check.kind, self._taken(check.inputs), check.group, repadded, check.is_exact
            )
            # Their values may not fit this side's types.
            with suppress(InputError):
                self._feeder.packed(draft.items)
                yield draft
        for draft in self._landmarks(NEW_LANDMARKS):
            yield dataclasses.replace(draft, is_new=True)

    def _taken(self, inputs: Path) -> Items:
        """Loads the other side's inputs. One that it lacks keeps the default that it must have assumed."""
        feeder, feed, timed = self._feeder, self._feed, self._timed
        theirs = {
            name: items
            for name, items in feeder.items_in(load_tensors(inputs)).items()
            if name in feed.shared
        }
        pairs = (
            pair for name in theirs for pair in zip(timed.named[name], theirs[name][0].shape, strict=True)
        )
        sizes = timed.sizes
        dimensions = timed.resized(
            {dim: size for dim, size in pairs if isinstance(dim, str) and size != sizes[dim]}
        )
        for name in feed.items.keys() - theirs.keys():
            if name in feeder.given or dimensions.shapes[name] == timed.shapes[name]:
                theirs[name] = [self._wrapped(name, item, dimensions) for item in feed.items[name]]
            else:
                theirs[name] = [feeder.made_up(name, dimensions, self._random()) for _ in feed.items[name]]
        return theirs

    def _other_values(self) -> Iterator[_Draft]:
        has_numbers = any(self._has_a_spread(name) for name in self._feed.items)
        for name, spread in _SPREADS.items():
            if spread == "usual" or has_numbers:
                yield _Draft(name, "values", self._drawn(self._timed, spread))

    def _has_a_spread(self, name: str) -> bool:
        feeder = self._feeder
        if name in feeder.given or name in feeder.settings.ranges or is_mask(name) or is_length(name):
            return False
        return feeder.dtypes[name].kind in "fi" and not feeder.role(name, self._timed).is_index

    def _ends_of_tables(self) -> Iterator[_Draft]:
        """An index that is off by one shows there, and in a large table a draw hardly ever gets there."""
        feeder, ends = self._feeder, {}
        for name, items in self._feed.items.items():
            rows, dtype = feeder.role(name, self._timed).table_rows, feeder.dtypes[name]
            is_free = name not in feeder.given and name not in feeder.settings.ranges and not is_switch(name)
            if rows and is_free and dtype.kind in "iu" and not is_mask(name) and not is_length(name):
                last = min(rows, 2 ** (8 * dtype.itemsize - (dtype.kind == "i"))) - 1
                ends[name] = [
                    np.where(np.arange(each.size).reshape(each.shape) % 3 == 2, 0, last) for each in items
                ]
        if ends:
            yield _Draft("the ends of tables", "values", self._feed.items | ends)

    def _paddings(self) -> Iterator[_Draft]:
        if not (padded := [name for name in self._feed.items if self._takes_padding(name)]):
            return
        items = self._drawn(self._timed)
        yield _Draft("padding on the right", "padding", self._padded(items, padded, "right"))
        if masks := [name for name in padded if not is_length(name)]:
            left = self._padded(items, masks, "left")
            length = max(items[name][0].shape[_mask_axis(items[name][0])] for name in masks)
            yield _Draft("padding on the left", "padding", left, repadded=self._repadded(left, masks, length))
        if len(masks) > 1 or any(np.squeeze(items[name][0][0]).ndim > 1 for name in masks):
            scattered = {
                name: [_scattered(name, items[name][0].shape, self._random())] * len(items[name])
                for name in masks
            }
            yield _Draft("scattered masks", "padding", items | scattered)

    def _takes_padding(self, name: str) -> bool:
        """Tells whether the input is a mask, whatever its name, or the lengths of padded sequences."""
        tensor, role = self._feed.items[name][0], self._feeder.role(name, self._timed)
        if not tensor.size or tensor.dtype.kind == "U" or role.shapes_op:
            return False
        if is_length(name):
            return tensor.dtype.kind in "iu" and self._timed.length > 1
        if not tensor.ndim or tensor.shape[_mask_axis(tensor)] < 2:
            return False
        if is_mask(name):
            return bool(np.isin(tensor, (0, 1)).all())
        made_up = name not in self._feeder.given and name not in self._feeder.settings.ranges
        return made_up and tensor.dtype.kind in "iu" and tensor.ndim > 1 and not role.is_index

    def _padded(self, items: Items, names: Sequence[str], side: Literal["left", "right", "rows"]) -> Items:
        """Pads the named inputs. On the right each row has its own length. "rows" spares the first row."""
        items = dict(items)
        for name in names:
            tensor = items[name][0]
            axis = 0 if is_length(name) else _mask_axis(tensor)
            length = int(tensor.max()) if is_length(name) else tensor.shape[axis]
            rows = np.arange(len(tensor) if tensor.ndim > (not is_length(name)) else 1)
            pads = np.minimum(_padding(length) * (1 + rows % 2 * (side != "left")), length - 1)
            pads = pads * (rows > 0) if side == "rows" else pads
            pads = pads.reshape(-1, *[1] * (tensor.ndim - 1)) if tensor.ndim else pads[0]
            if is_length(name):
                padded = np.maximum(tensor - pads, 1)
            else:
                places = np.arange(length).reshape(-1, *[1] * (tensor.ndim - 1 - axis))
                is_padding = places < pads if side == "left" else places >= length - pads
                padded = np.where(is_padding, padding_value(name), 1 - padding_value(name))
            items[name] = [np.broadcast_to(padded, tensor.shape)] * len(items[name])
        return items

    def _repadded(self, items: Items, masks: Sequence[str], length: int) -> Items:
        others = self._drawn(self._timed, "large")
        repadded = dict(items)
        for name in items.keys() - masks:
            tensor, other = items[name][0], others[name][0]
            axes = [axis for axis, size in enumerate(tensor.shape) if size == length]
            # A decoder's mask also covers its cache, which comes first.
            skipped = 0 if axes or not re.search("ids|embeds", name) or tensor.ndim < 2 else self._timed.past
            for axis in [max(axes[:1] + [axis for axis in axes if axis == 1])] if axes else [1][:skipped]:
                places = (*[slice(None)] * axis, slice(max(_padding(length) - skipped, 0)))
                changed = np.array(tensor)
                # Rolled too, since a given tensor may have been drawn again with the same values there.
                rolled = np.roll(tensor, 1, axis)[places]
                changed[places] = np.where(other[places] != tensor[places], other[places], rolled)
                repadded[name] = [changed] * len(items[name])
        return repadded

    def _sizes(self) -> Iterator[_Draft]:
        sizes, sets = self._timed.sizes, self._timed.independent()
        if len(sets) > MAX_DIMS_APART:
            sets[MAX_DIMS_APART - 1 :] = [[dim for dims in sets[MAX_DIMS_APART - 1 :] for dim in dims]]
        batch = sorted(self._timed.batch_dims)
        others = [dim for dims in sets for dim in dims if dim not in batch]
        for dims in sets:
            # Exporters may give two names to what must be equal.
            twins = [dim for dim in others if sizes[dim] == sizes[dims[0]] and dim not in dims]
            for changing in (dims, dims + twins) if twins and dims != batch else (dims,):
                choices = [_other_sizes(sizes[dim], dim in batch) for dim in changing]
                for chosen in zip(*choices, strict=True):
                    yield from self._resized(dict(zip(changing, chosen, strict=True)), dims[0])
        yield from self._resized({dim: 1 for dim in batch if sizes[dim] > 1}, "a batch of one")
        # One element of the user's own sentence or recording is no input that they would feed.
        given = {dim for name in self._feeder.given for dim in self._timed.named[name]}
        yield from self._resized(
            {dim: 1 for dim in others if sizes[dim] > 4 and dim not in given}, "sizes of one"
        )
        for small in (7, 32, 64):
            yield from self._resized({dim: small for dim in others if sizes[dim] > small}, "small sizes")

    def _resized(self, changes: dict[str, int], group: str) -> Iterator[_Draft]:
        dimensions = self._timed.resized(changes)
        if not changes or self._feeder.bytes_at(dimensions) > MAX_TENSOR_BYTES:
            return
        items = self._drawn(dimensions)
        if not self._timed.batch_dims.isdisjoint(changes):
            masks = [
                name for name in items if self._takes_padding(name) and (is_mask(name) or is_length(name))
            ]
            items = self._padded(items, masks, "rows")
        named = [f"{dim} = {size}" for dim, size in changes.items()]
        name = ", ".join(named[:3]) + (f" and {len(named) - 3} more" if len(named) > 3 else "")
        yield _Draft(name, "size", items, group)

    def _landmarks(self, title: str) -> Iterator[_Draft]:
        feeder, timed = self._feeder, self._timed
        names = [
            name
            for name, found in self._found.items()
            if found.by_column and not (name in feeder.settings.values or is_mask(name) or is_length(name))
            if not feeder.role(name, timed).shapes_op
        ]
        calls = 1 if names else 0
        if any(self._found[name].in_a_tree for name in names):
            many = timed.resized(dict.fromkeys(timed.batch_dims, LANDMARK_ROWS))
            if (
                feeder.settings.dynamic
                and timed.batch_dims
                and feeder.bytes_at(many) <= MAX_TENSOR_BYTES >> 6
            ):
                yield _Draft(
                    f"{title}, in {LANDMARK_ROWS:,} rows", "size", self._at(names, many), is_exact=True
                )
            # These also serve a side that is pinned.
            calls = min(LANDMARK_CALLS, -(-LANDMARK_ROWS // timed.batch))
        for number in range(calls):
            name = f"{title}, set {number + 1}" if calls > 1 else title
            yield _Draft(name, "values", self._at(names, timed), is_exact=True)

    def _at(self, names: Sequence[str], dimensions: Dimensions) -> Items:
        feeder, items = self._feeder, self._drawn(dimensions)
        for name in names:
            about = feeder.dtypes[name], self._found[name], feeder.role(name, dimensions)
            bounds = feeder.settings.ranges.get(name)
            items[name] = [at_landmarks(item, *about, bounds, self._random()) for item in items[name]]
        return items

    def _drawn(self, dimensions: Dimensions, spread: Spread = "usual") -> Items:
        return {
            name: [self._draw(name, item, dimensions, spread) for item in items]
            for name, items in self._feed.items.items()
        }

    def _draw(self, name: str, timed: NDArray[Any], dimensions: Dimensions, spread: Spread) -> NDArray[Any]:
        feeder, random = self._feeder, self._random()
        role, dtype, is_chosen = (
            feeder.role(name, dimensions),
            feeder.dtypes[name],
            name in feeder.settings.values,
        )
        if name not in feeder.given:
            drawn = feeder.made_up(name, dimensions, random)
            if name in feeder.settings.ranges:
                return drawn
            if (
                (reach := self._found[name].reach)
                and spread == "large"
                and dtype.kind == "i"
                and not is_switch(name)
            ):
                return random.integers(min(reach, 2 ** (8 * dtype.itemsize - 1)), size=drawn.shape)
            return varied(name, drawn, dtype, role, spread, random)
        drawn = self._wrapped(name, timed, dimensions)
        if is_switch(name):
            return drawn if is_chosen else varied(name, drawn, dtype, role, spread, random)
        is_data = role.is_index or (not is_chosen and dtype.kind in "fu")
        is_repeated = drawn.size > timed.size > 1
        if is_data and not is_mask(name) and (timed.size >= LEAST_DATA or is_repeated):
            # Shuffled, the user's values stay within their own range.
            return random.permutation(drawn.ravel()).reshape(drawn.shape)
        return drawn

    def _wrapped(self, name: str, tensor: NDArray[Any], dimensions: Dimensions) -> NDArray[Any]:
        """Cuts or repeats the tensor along the dimensions that have another size."""
        for axis, (size, before) in enumerate(
            zip(dimensions.shapes[name], self._timed.shapes[name], strict=True)
        ):
            if size != before and tensor.size:
                tensor = np.take(tensor, np.arange(size), axis, mode="wrap")
        return tensor

    def _random(self) -> np.random.Generator:
        return np.random.default_rng([self._feeder.settings.seed, 0, next(self._seeds)])


def _padding(length: int) -> int:
    return max(length // 4, 1)


def _other_sizes(size: int, is_batch: bool) -> list[int]:
    """Lists the sizes to check a dimension at, larger first, since a table cut to size serves the smaller.

    An odd size ends a vector loop with a tail, and networks that halve their images need a multiple of 32.
    """
    if is_batch:
        return [each for each in (3, 2, 4) if each != size][:2]
    return [size + 5 - size % 2, size + 32, max(size * 3 // 5, 1) | 1, max(size // 2, 1)]


def _mask_axis(mask: NDArray[Any]) -> int:
    """Returns the axis along which a mask is padded: its last that is longer than 1, the batch apart."""
    return max((axis for axis in range(1, mask.ndim) if mask.shape[axis] > 1), default=mask.ndim - 1)


def _scattered(name: str, shape: tuple[int, ...], random: np.random.Generator) -> NDArray[Any]:
    """Draws a mask that differs from every other, and by row. Each row keeps its first place and its own."""
    is_on = random.random(shape) < 0.7
    np.moveaxis(is_on, _mask_axis(is_on), 0)[0] = True
    if len(shape) > 2 and shape[-1] == shape[-2]:
        is_on |= np.eye(shape[-1], dtype=bool)
    return np.where(is_on, 1 - padding_value(name), padding_value(name))
