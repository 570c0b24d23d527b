"""Makes a PyTorch model from its recipe, with the same weights in every process, and names its tensors."""

from __future__ import annotations

import copy
import dataclasses
import importlib
import inspect
import json
import random
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..backend import load
from ..tensors import Tensors

# Smaller tensors are exponents, thresholds and the like, which no compiler may round.
LEAST_WEIGHT = 9
_IN_NUMPY = (torch.float16, torch.float32, torch.float64)


class Model:
    """A module in evaluation mode, and the example inputs whose structure all its calls have."""

    def __init__(self, recipe: dict[str, Any], seed: int) -> None:
        threads = torch.get_num_threads()
        # Some ways to draw weights, such as the orthogonal one, round by the number of threads.
        torch.set_num_threads(1)
        seed_all(seed)
        try:
            made = _from_file(recipe) if "file" in recipe else _LIBRARIES[recipe["library"]](recipe)
        finally:
            torch.set_num_threads(threads)
        self.module, self.example = made
        # What is called may be one of its methods, such as `forward` or `encode`.
        self.owner = getattr(self.module, "__self__", self.module)
        self.is_module = isinstance(self.owner, torch.nn.Module)
        if self.is_module:
            self.owner.eval()

    @property
    def weights(self) -> list[Any]:
        return [*self.owner.parameters(), *self.owner.buffers()] if self.is_module else []

    def checksum(self) -> str:
        total = 0
        for weight in self.weights:
            # A subclass, such as a quantised tensor, has no bytes of its own.
            if type(weight.data) is torch.Tensor:
                total = zlib.crc32(
                    np.ascontiguousarray(as_array(weight)).reshape(-1).view(np.uint8).data, total
                )
        return f"{total:08x}"

    def nudge(self, rounding: float, boost: float, seed: int) -> None:
        """Moves each weight by `boost` roundings, which are at least as coarse as `rounding`."""
        seed_all(seed + 1)
        for weight in self.weights:
            values = weight.data
            if values.is_floating_point() and values.numel() >= LEAST_WEIGHT and values.frac().any():
                step = max(boost, 1) * max(torch.finfo(values.dtype).eps, rounding)
                # No value can move by less than its last digit, so a smaller nudge moves fewer of them.
                signs = torch.randn(values.shape).sign() * (torch.rand(values.shape) < boost**2)
                moved = (values * (1 + step * signs.to(values.device))).to(values.dtype)
                values.copy_(torch.where(moved.isfinite(), moved, values))

    def arguments(self, inputs: Tensors, device: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns a call's arguments: the example, with these values in tensors of its types and strides."""
        made: dict[int, Any] = {}

        def tensor_for(name: str, example: Any) -> Any:
            # One tensor may be passed twice, and attention takes another path if it is.
            if id(example) not in made:
                values = torch.from_numpy(inputs[name])
                values = torch.view_as_complex(values) if example.is_complex() else values
                made[id(example)] = torch.empty_like(example, device=device).copy_(values)
            return made[id(example)]

        filled = _replaced(self.example, "input", tensor_for)
        if isinstance(filled, Mapping):
            return (), dict(filled)
        return tuple(filled) if isinstance(filled, (tuple, list)) else (filled,), {}

    @property
    def inputs(self) -> Tensors:
        return {
            name: as_array(value) for name, value in leaves(self.example, "input") if torch.is_tensor(value)
        }


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def as_array(tensor: Any) -> np.ndarray[Any, Any]:
    """Widens the floats that NumPy lacks, such as bf16, which loses nothing."""
    tensor = tensor.detach().cpu()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    is_foreign = tensor.is_floating_point() and tensor.dtype not in _IN_NUMPY
    return np.asarray((tensor.float() if is_foreign else tensor).numpy(force=True))


def output_arrays(outputs: Any) -> Tensors:
    arrays = {}
    for name, value in leaves(outputs, "output"):
        if torch.is_tensor(value):
            arrays[name] = as_array(value).copy()
        elif isinstance(value, (bool, int, float, str, np.ndarray, np.generic)):
            arrays[name] = np.array(value)
        elif value is not None:
            raise TypeError(
                f"{name} is a {type(value).__name__}, which cannot be compared. Return tensors and numbers, "
                "alone or in tuples, lists, dicts and dataclasses"
            )
    return arrays


def leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yields what a nested value holds, under names such as logits, output[0] and output[1].boxes."""
    if (parts := _parts(value, name)) is None:
        yield name, value
    for _, inner_name, inner in parts or ():
        yield from leaves(inner, inner_name)


def _parts(value: Any, name: str) -> list[tuple[Any, str, Any]] | None:
    """Returns the key, name and value of each part of a container, and None for anything else."""
    prefix = "" if name in ("input", "output") else f"{name}."
    if isinstance(value, Mapping):
        return [(key, f"{prefix}{key}", inner) for key, inner in value.items()]
    if isinstance(value, (tuple, list)):
        return [(index, f"{name}[{index}]", inner) for index, inner in enumerate(value)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        keys = [field.name for field in dataclasses.fields(value)]
    elif type(value).__module__ == "transformers.cache_utils":
        keys = [
            key for key, inner in vars(value).items() if torch.is_tensor(inner) or isinstance(inner, list)
        ]
        keys += [key for key in vars(value) if key.endswith("attention_cache")]
    else:
        return None
    return [(key, f"{prefix}{key}", getattr(value, key)) for key in keys]


def _replaced(value: Any, name: str, replace: Callable[[str, Any], Any]) -> Any:
    if torch.is_tensor(value):
        return replace(name, value)
    if (parts := _parts(value, name)) is None:
        return value
    new = {key: _replaced(inner, inner_name, replace) for key, inner_name, inner in parts}
    if isinstance(value, Mapping):
        return new
    if isinstance(value, (tuple, list)):
        return getattr(value, "_make", type(value))(new.values())
    value = copy.copy(value)
    for key, inner in new.items():
        object.__setattr__(value, key, inner)
    return value


def _from_file(recipe: dict[str, Any]) -> tuple[Any, Any]:
    name = recipe["function"]
    function = load(f"{recipe['file']}:{name}", {})
    try:
        inspect.signature(function).bind(**recipe["sizes"])
    except TypeError as error:
        raise TypeError(
            f"{name} is called with `batch` and `dims` as keywords, if they are set: {error}"
        ) from None
    # Importing the file draws numbers too, but only the first time.
    seed_all(torch.initial_seed())
    made = function(**recipe["sizes"])
    if not (isinstance(made, (tuple, list)) and len(made) == 2 and callable(made[0])):
        raise TypeError(f"{name} should return a module and its example inputs, not a {type(made).__name__}")
    return made[0], made[1]


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise LookupError(f"the build has no {error.name}. Name one with it: 'pip:torch {name}'") from None


def _from_transformers(recipe: dict[str, Any]) -> tuple[Any, Any]:
    transformers, folder = _library("transformers"), recipe["folder"]
    names = json.loads(Path(folder, "config.json").read_text()).get("architectures") or ["AutoModel"]
    kind = getattr(transformers, names[0], transformers.AutoModel)
    # Without remote code, which is a stranger's.
    model = kind.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    config, main = model.config, model.main_input_name
    batch, sequence = recipe["sizes"]["batch"], recipe["sizes"].get("sequence")
    # The releases of transformers draw other amounts while they load.
    seed_all(torch.initial_seed())

    def tokens(length: int) -> Any:
        return torch.randint(min(1000, config.vocab_size // 2), config.vocab_size, (batch, length))

    if main == "input_ids" and sequence:
        inputs = {main: tokens(sequence), "attention_mask": torch.ones(batch, sequence, dtype=torch.long)}
    elif main == "pixel_values":
        size = getattr(config, "image_size", 224)
        sides = size if isinstance(size, (list, tuple)) else (size, size)
        inputs = {main: torch.randn(batch, getattr(config, "num_channels", 3), *sides).to(model.dtype)}
    elif main == "input_values":
        inputs = {main: torch.randn(batch, 16_000).to(model.dtype)}
    elif main == "input_features" and hasattr(config, "max_source_positions"):
        shape = (batch, config.num_mel_bins, 2 * config.max_source_positions)
        inputs = {main: torch.randn(shape).to(model.dtype)}
    else:
        raise LookupError(f"its input {main} cannot be made up. Write a function for torch:FILE.py:FUNCTION")
    if config.is_encoder_decoder and sequence:
        inputs["decoder_input_ids"] = tokens(sequence)
    if "use_cache" in inspect.signature(model.forward).parameters:
        inputs["use_cache"] = False
    return model, inputs


def _from_timm(recipe: dict[str, Any]) -> tuple[Any, Any]:
    timm, folder = _library("timm"), recipe["folder"]
    weights = {"pretrained": True, "pretrained_cfg_overlay": {"file": f"{folder}/model.safetensors"}}
    model = timm.create_model(recipe["name"], **(weights if folder else {}))
    seed_all(torch.initial_seed())
    return model, torch.randn(recipe["sizes"]["batch"], *model.pretrained_cfg["input_size"])


_LIBRARIES = {"hf": _from_transformers, "timm": _from_timm}
