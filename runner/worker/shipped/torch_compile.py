"""PyTorch as a back end: eager, or torch.compile with Inductor. Its model is a recipe in JSON."""

from __future__ import annotations

import difflib
import functools
import hashlib
import json
import os
import sys
import sysconfig
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from ..channel import CannotStartError
from ..tensors import Tensors, load_tensors, save_tensors
from . import torch_kernels
from .torch_loading import Model, as_array, leaves, output_arrays

MAX_CAUSES, MAX_CAUSE_CHARS = 3, 160
_PRECISIONS = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32", torch.float64: "fp64"}
_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_OFF_SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")


class Torch:
    def __init__(self, options: dict[str, Any], threads: int) -> None:
        self._options, self._threads = options, threads
        self._device = torch.device(options["device"])
        self._compiles = options["compile"]
        self._code: list[str] = []
        self._is_profiled = False
        if self._device.type == "cuda":
            if (self._device.index or 0) >= torch.cuda.device_count():
                raise LookupError(f"torch {torch.__version__} finds no device {self._device}")
            torch.cuda.set_device(self._device.index or 0)
            # Convolutions have it on by default.
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = options["tf32"]
            self.synchronize = functools.partial(torch.cuda.synchronize, self._device)
        for name in _OFF_SWITCHES:
            if self._compiles and os.environ.get(name) == "1":
                raise ValueError(f"{name} is set, so torch.compile would run the model eagerly")
        torch.set_num_threads(threads)
        self._inductor_options = _inductor_options(options["mode"], options["options"])

    def version(self) -> str:
        return f"torch {torch.__version__}"

    def device(self) -> str | None:
        return torch.cuda.get_device_name(self._device) if self._device.type == "cuda" else None

    def examine(self, model: str, inputs: list[str]) -> dict[str, Any]:
        """Describes the model, and saves to each of `inputs` its example inputs for another seed."""
        recipe, before = json.loads(Path(model).read_text()), set(sys.modules)
        made = self._make(recipe)
        weights, checksum, example = made.weights, made.checksum(), made.inputs
        save_tensors(inputs[0], example)
        arguments, keywords = made.arguments(example, self._device)
        state = _random_state(self._device)
        with torch_kernels.Dispatched() as seen:
            output_arrays(made.module(*arguments, **keywords))
        types = seen.types | {each.dtype for _, each in leaves(arguments, "input") if torch.is_tensor(each)}
        facts = {
            "runtime": self.version(),
            "weights": checksum,
            "code": _digest_of_own_code(set(sys.modules) - before) if "file" in recipe else "",
            "size_mb": sum(each.numel() * each.element_size() for each in weights) / 1e6,
            "coarse_weights": sum(each.numel() for each in weights if each.element_size() < 4),
            "precision": next((name for kind, name in _PRECISIONS.items() if kind in types), "fp32"),
            "draws_at_random": state != _random_state(self._device),
        }
        del made, weights
        for offset, path in enumerate(inputs[1:], 1):
            save_tensors(path, Model(recipe, recipe["seed"] + offset).inputs)
        return facts

    def load(self, model: str) -> None:
        """Makes the module and its inputs, which is no part of the compile time."""
        recipe = json.loads(Path(model).read_text())
        self._model = self._make(recipe)
        self._timed = self.upload(load_tensors(recipe["inputs"]))

    def enable_profiling(self) -> None:
        self._is_profiled = True

    def compile(self, model: str) -> None:
        """Makes the first call, since torch compiles nothing before. An eager module's state keeps step."""
        self._call = self._model.module
        if not self._compiles:
            self.run(self._timed)
            return
        from torch._inductor import async_compile, config
        from torch._inductor.graph import GraphLowering

        _forbid_falling_back()
        config.compile_threads = self._threads
        # It hears of the code that comes from the cache too.
        GraphLowering.save_output_code = self._code.append
        self._call = torch.compile(
            self._call,
            fullgraph=self._options["fullgraph"],
            dynamic=self._options["dynamic"],
            options=self._inductor_options,
        )
        self.run(self._timed)
        GraphLowering.save_output_code = None
        async_compile.shutdown_compile_workers()
        if not self._code:
            causes = _causes(_graph_breaks()) or "Dynamo is switched off, or the model computes nothing"
            raise RuntimeError(f"torch.compile compiled no graph, so the model would run eagerly: {causes}")

    def upload(self, inputs: Tensors) -> tuple[tuple[Any, ...], dict[str, Any]]:
        arguments, keywords = self._model.arguments(inputs, self._device)
        given = leaves(keywords or arguments, "input")
        self._versions = [(name, each, each._version) for name, each in given if torch.is_tensor(each)]
        return arguments, keywords

    def run(self, inputs: tuple[tuple[Any, ...], dict[str, Any]]) -> Any:
        try:
            return self._call(*inputs[0], **inputs[1])
        except Exception as error:
            if type(error).__name__ != "FailOnRecompileLimitHit":
                raise
            causes = _causes(_recompilations())
            raise RuntimeError(
                f"Dynamo reached its recompile_limit, and would go on eagerly: {causes}"
            ) from error

    def download(self, outputs: Any) -> Tensors:
        """An input that the call wrote to, as to a cache, is an output too."""
        written = {
            f"{name} (in place)": as_array(each) for name, each, at in self._versions if each._version != at
        }
        return {**output_arrays(outputs), **written}

    def op_counts(self) -> dict[str, int] | None:
        if self._compiles:
            return torch_kernels.kernels_called(self._code)
        with torch_kernels.Dispatched() as seen:
            self.run(self._timed)
        return dict(seen.counts)

    def op_times_ms(self) -> dict[str, float]:
        # A GPU's kernels run while the host goes on, so the host's times would mislead.
        if not self._is_profiled or self._device.type != "cpu":
            return {}
        return torch_kernels.kernel_times_ms(functools.partial(self.run, self._timed), self._compiles)

    def remarks(self) -> list[str]:
        """Tells where Dynamo left the graph, and why it compiled again, in the calls so far."""
        if not self._compiles:
            return []
        return [
            f"{(count := sum(causes.values())):,} {what}{'s' * (count > 1)}: {_causes(causes)}"
            for what, causes in (("graph break", _graph_breaks()), ("recompilation", _recompilations()))
            if causes
        ]

    def _make(self, recipe: dict[str, Any]) -> Model:
        caches = {name: os.environ[name] for name in _CACHES if name in os.environ}
        made = Model(recipe, recipe["seed"])
        # The model's file may name a cache of its own, which both sides would share.
        os.environ.update(caches)
        if "weights" in recipe and made.checksum() != recipe["weights"]:
            raise CannotStartError(
                "the model has other weights in each process. Draw them with the global generators of "
                "torch, NumPy or random, which are seeded"
            )
        if nudge := recipe.get("nudge"):
            made.nudge(**nudge)
        if made.is_module:
            made.owner.to(self._device)
        torch.set_grad_enabled(False)
        torch.set_num_threads(self._threads)
        if not self._compiles and "torch._dynamo" in sys.modules:
            # Parts of the model may be compiled by its own code.
            torch.compiler.set_stance("force_eager")
        return made


def _inductor_options(mode: str, own: dict[str, Any]) -> dict[str, Any]:
    """torch.compile refuses a mode together with options, but a mode is only a set of options."""
    if mode == "default" and not own:
        return {}
    from torch._inductor import list_mode_options, list_options

    known = list_options()
    for name in own:
        if name.replace("-", "_") not in known:
            hint = "".join(f". Did you mean {each!r}?" for each in difflib.get_close_matches(name, known, 1))
            raise LookupError(f"Inductor in torch {torch.__version__} has no option {name!r}{hint}")
    return {**list_mode_options(mode), **own}


def _forbid_falling_back() -> None:
    """Overrules the environment and the model's own code, which may ask Dynamo to give up in silence."""
    from torch._dynamo import config

    if not hasattr(config, "fail_on_recompile_limit_hit"):
        raise CannotStartError(f"torch {torch.__version__} may fall back to eager unseen. Use a later one")
    config.suppress_errors, config.fail_on_recompile_limit_hit = False, True


def _graph_breaks() -> Counter[str]:
    from torch._dynamo.utils import counters

    breaks: Counter[str] = Counter()
    # The second are those after which Dynamo gave up the whole function.
    for kind in ("graph_break", "unimplemented"):
        for text, count in counters[kind].items():
            breaks[_first_line(text)] += count
    return +breaks


def _recompilations() -> Counter[str]:
    from torch._dynamo.utils import guard_failures

    # A failure reads "0/1: what changed". Each recompilation lists one for every earlier compilation.
    failures = [str(text).partition(": ") for texts in guard_failures.values() for text in texts]
    return Counter(_first_line(why) for number, _, why in failures if number.endswith("/0"))


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0].partition("  #")[0].rstrip(". ")[:MAX_CAUSE_CHARS]


def _causes(counts: Counter[str]) -> str:
    named = [cause for cause, _ in counts.most_common(MAX_CAUSES)]
    return "; ".join(named + ["…"] * (len(counts) > MAX_CAUSES))


def _random_state(device: Any) -> bytes:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return b"".join(state.numpy().tobytes() for state in states)


def _digest_of_own_code(modules: set[str]) -> str:
    """Hashes the modules that are neither installed nor Python's or torch's."""
    digest, installed = hashlib.sha256(), (sysconfig.get_path("stdlib"), str(Path(torch.__file__).parent))
    for name in sorted(modules):
        file = str(getattr(sys.modules.get(name), "__dict__", {}).get("__file__"))
        is_own = file.endswith(".py") and "-packages/" not in file and not file.startswith(installed)
        # torch writes a module for each process's remote calls.
        if name.startswith("fusewatch_variant_") or (is_own and not name.startswith("_remote_module")):
            digest.update(Path(file).read_bytes() if Path(file).is_file() else b"")
    return digest.hexdigest()
