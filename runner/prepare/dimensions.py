"""Gives every free dimension of a model's inputs a size. Pure functions."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from fusewatch.db.document import Phase
from fusewatch.db.errors import InputError
from fusewatch.runner.models.graphs import Declared, fits

SEQUENCE_LENGTH = 128
PAST_LENGTH = 16
DECODE_PAST_LENGTH = 128
IMAGE_SIDE = 224
AUDIO_SAMPLES = 16_000

# For each input, the sizes and the names of its dimensions. An unnamed one is called INPUT[AXIS].
Named = dict[str, list[int | str]]

_BATCH = re.compile(r"batch|^bs?$", re.IGNORECASE)
_LENGTH = re.compile(r"seq|len|time|token|frame|sample|phoneme|^t$", re.IGNORECASE)
_TOTAL = re.compile(r"\+|total_(seq|len)", re.IGNORECASE)
_TOKENS = re.compile("ids|embeds")
# Besides ours: tf2onnx, torch and Paddle number the dimensions that nobody named.
_NAMELESS = re.compile(r".*\]|unk__\d+|s\d+|.*_dynamic_axes_\d+|.*DynamicDimension\.\d+")


@dataclass(frozen=True)
class Dimensions:
    batch: int
    shapes: dict[str, list[int]]
    # The sizes that we chose, the batch size apart.
    filled: dict[str, int]
    # What an input that states the length of a sequence should hold.
    length: int
    named: Named
    batch_dims: frozenset[str]

    @property
    def sizes(self) -> dict[str, int]:
        """The size of every free dimension."""
        pairs = (
            pair for name in self.named for pair in zip(self.named[name], self.shapes[name], strict=True)
        )
        return {dim: size for dim, size in pairs if isinstance(dim, str)}

    @property
    def past(self) -> int:
        """The tokens in a decoder's cache."""
        return self.sizes.get(_past_dim(self.named) or "", 0)

    def independent(self) -> list[list[str]]:
        """Returns the free dimensions that can be given another size, in sets that must change together.

        The batch comes first. A total, such as the length of a decoder's mask, follows its terms.
        """
        sizes, sets = self.sizes, defaultdict(list)
        past = _past_dim(self.named)
        for dim in sizes.keys() - _total_dims(self.named, past) - self.batch_dims:
            sets[sizes[dim] if _NAMELESS.fullmatch(dim) else dim].append(dim)
        return [*filter(None, [sorted(self.batch_dims)]), *sorted(map(sorted, sets.values()))]

    def resized(self, changes: Mapping[str, int]) -> "Dimensions":
        past = _past_dim(self.named)
        sizes = self.sizes | dict(changes)
        totals = {dim: _total_length(dim, self.named, past, sizes) for dim in _total_dims(self.named, past)}
        changed = dict(changes) | (totals if changes.keys() - self.batch_dims else {})
        shapes = {
            name: [changed.get(str(dim), size) for dim, size in zip(shape, self.shapes[name], strict=True)]
            for name, shape in self.named.items()
        }
        length = _sequence_length(self.named, self.batch_dims, sizes | changed)
        return dataclasses.replace(self, shapes=shapes, length=length)


def resolve_dimensions(
    declared: Mapping[str, Declared | None],
    given: Mapping[str, Sequence[int | str]],
    dims: Mapping[str, int],
    batch: int | None,
    phase: Phase | None = None,
) -> Dimensions:
    """Sizes every dimension. `given` are whole shapes from the user, where "batch" may stand for a size."""
    named = {name: _named(name, shape, given.get(name)) for name, shape in declared.items()}
    sizes, marked = dict(dims), set()
    for name, shape in given.items():
        for dim, size in zip(named[name], shape, strict=True):
            if size == "batch":
                marked.add(str(dim))
            elif isinstance(dim, str):
                if dims.get(dim, size) != size:
                    raise InputError(
                        f"Input {name!r} has {size} for {dim}, which `dims` sets to {dims[dim]}."
                    )
                sizes.setdefault(dim, int(size))
    batch_dims = marked | _batch_dims(named, marked)
    batch = _settle_batch(batch, batch_dims, sizes, named)
    sizes = dict.fromkeys(batch_dims, batch) | sizes
    of_phase = _phase_sizes(named, sizes, phase)
    filled = {dim: size for dim, size in of_phase.items() if size != sizes.get(dim)}
    filled |= _fill(named, sizes | filled)
    sizes |= filled
    # A given size stands: exporters reuse a name for dimensions that need not be equal.
    shapes = {
        name: [
            size if isinstance(size, int) else _size(dim, sizes)
            for dim, size in zip(shape, given.get(name, shape), strict=True)
        ]
        for name, shape in named.items()
    }
    length = _sequence_length(named, batch_dims, sizes)
    return Dimensions(batch, shapes, filled, length, named, frozenset(batch_dims))


def has_phases(dimensions: Dimensions) -> bool:
    """Recognises a decoder with a cache that takes a prompt or one token, where the user has not chosen."""
    past, tokens = _past_dim(dimensions.named), _token_dim(dimensions.named)
    if past is None or tokens is None or dimensions.sizes[tokens] == 1:
        return False
    totals = _total_dims(dimensions.named, past)
    return totals <= dimensions.filled.keys() and not dimensions.filled.keys().isdisjoint((past, tokens))


def _phase_sizes(named: Named, known: Mapping[str, int], phase: Phase | None) -> dict[str, int]:
    """Returns a phase's sizes. One that the user gave is the prompt's, or the cache's while decoding."""
    past, tokens = _past_dim(named), _token_dim(named)
    if phase is None or past is None or tokens is None:
        return {}
    if phase == "prefill":
        return {past: 0}
    return {tokens: 1, past: known.get(past) or known.get(tokens, DECODE_PAST_LENGTH)}


def _token_dim(named: Named) -> str | None:
    """Returns the dimension that counts a decoder's new tokens."""
    dims = (shape[1] for name, shape in named.items() if len(shape) > 1 and _TOKENS.search(name))
    return dim if isinstance(dim := next(dims, None), str) else None


def _sequence_length(named: Named, batch_dims: Set[str], sizes: Mapping[str, int]) -> int:
    lengths = [dim for shape in named.values() if len(shape) > 1 for dim in shape if dim not in batch_dims]
    # A fixed batch of 1 is no length.
    lengths = [dim for dim in lengths if dim != 1] or lengths
    return _size(min(lengths, key=lambda dim: isinstance(dim, int), default=SEQUENCE_LENGTH), sizes)


def _size(dim: int | str, sizes: Mapping[str, int]) -> int:
    return dim if isinstance(dim, int) else sizes[dim]


def _named(name: str, declared: Declared | None, given: Sequence[int | str] | None) -> list[int | str]:
    if given is not None and not fits(given, declared):
        raise InputError(f"Input {name!r} is given the shape {list(given)}, but the model wants {declared}.")
    if declared is None:
        if given is None:
            raise InputError(f'Input {name!r} has no declared shape. Set `shapes = {{ "{name}" = [...] }}`.')
        declared = [None] * len(given)
    return [f"{name}[{axis}]" if dim is None else dim for axis, dim in enumerate(declared)]


def _batch_dims(named: Named, marked: set[str]) -> set[str]:
    free = {dim for shape in named.values() for dim in shape if isinstance(dim, str)}
    by_name = marked | {dim for dim in free if _BATCH.search(dim) and not dim.endswith("]")}
    by_name = by_name or free & {"N", "n"}
    others = [shape for shape in named.values() if shape and by_name.isdisjoint(shape)]
    leading = {shape[0] for shape in others if isinstance(shape[0], str)}
    return by_name | {
        dim for dim in leading if _NAMELESS.fullmatch(dim) or not (by_name or _LENGTH.search(dim))
    }


def _settle_batch(asked: int | None, batch_dims: set[str], sizes: Mapping[str, int], named: Named) -> int:
    if batch_dims:
        fixed = {sizes[dim] for dim in batch_dims if dim in sizes}
        if not fixed or asked in fixed:
            return asked or 1
        cause = 'The given shapes or inputs fix it (in `shapes`, write "batch" for that size)'
    else:
        leading = [shape[0] for shape in named.values() if len(shape) > 1]
        fixed = {dim if isinstance(dim, int) else 1 for dim in leading}
        cause = "The model has no free batch dimension"
    batch = max(fixed.pop(), 1) if len(fixed) == 1 else 1
    if asked not in (None, batch):
        raise InputError(f"`batch` is {asked}, but the inputs have a batch size of {batch}. {cause}.")
    return batch


def _fill(named: Named, known: dict[str, int]) -> dict[str, int]:
    """Sizes for the dimensions that have none yet."""
    past = _past_dim(named)
    totals = _total_dims(named, past)
    sizes = dict(known)
    if past:
        # We switch a merged decoder to the branch that ignores its cache.
        sizes.setdefault(past, 0 if "use_cache_branch" in named else PAST_LENGTH)
    free = [
        (name, axis, dim) for name in named for axis, dim in enumerate(named[name]) if isinstance(dim, str)
    ]
    for name, axis, dim in sorted(free, key=lambda entry: entry[2] in totals):
        if dim in sizes:
            continue
        if dim in totals:
            sizes[dim] = _total_length(dim, named, past, sizes)
        elif past and _is_cache(name):
            sizes[dim] = sizes[past]
        else:
            sizes[dim] = _plausible_size(name, named[name], axis)
    return {dim: sizes[dim] for _, _, dim in free if dim not in known}


def _total_dims(named: Named, past: str | None) -> set[str]:
    totals = {dim for shape in named.values() for dim in shape if isinstance(dim, str) and _TOTAL.search(dim)}
    if past and (mask := named.get("attention_mask")) and isinstance(mask[-1], str):
        totals |= {mask[-1]}.difference(*(named[name] for name in named if name != "attention_mask"))
    return totals


def _is_cache(input_name: str) -> bool:
    return input_name.lower().startswith("past") and "encoder" not in input_name


def _past_dim(named: Named) -> str | None:
    """Returns the dimension that counts a decoder's cached tokens."""
    free = (
        dim
        for name, shape in named.items()
        for axis, dim in enumerate(shape)
        if isinstance(dim, str) and not _TOTAL.search(dim) and not _BATCH.search(dim)
        if "past" in dim.lower() or (_is_cache(name) and axis >= len(shape) - 2)
    )
    return next(free, None)


def _total_length(dim: str, named: Named, past: str | None, sizes: Mapping[str, int]) -> int:
    """Sizes a sum. A decoder's mask covers cached and new tokens, even if named "past_length + 1"."""
    terms = [term.strip() for term in dim.split("+")]
    if not past and all(term.isdigit() or term in sizes for term in terms):
        return sum(int(term) if term.isdigit() else sizes[term] for term in terms)
    tokens = [shape[1] for name, shape in named.items() if len(shape) > 1 and _TOKENS.search(name)]
    new = next(
        (_size(each, sizes) for each in tokens if isinstance(each, int) or each in sizes), SEQUENCE_LENGTH
    )
    return new + (sizes[past] if past else 0)


def _plausible_size(input_name: str, shape: list[int | str], axis: int) -> int:
    dim = "" if _NAMELESS.fullmatch(str(shape[axis])) else str(shape[axis]).lower()
    if "channel" in dim or dim == "c":
        return 3
    if re.search(r"height|width|^[hw]$", dim):
        return IMAGE_SIDE
    if re.search(r"audio|wave|input_values|num_samples", f"{input_name} {dim}".lower()) and len(shape) <= 2:
        return AUDIO_SAMPLES
    if len(shape) == 4 and not _LENGTH.search(dim):
        channels_last = shape[3] in (1, 3, 4)
        return 3 if axis == 1 and not channels_last else IMAGE_SIDE
    return SEQUENCE_LENGTH
