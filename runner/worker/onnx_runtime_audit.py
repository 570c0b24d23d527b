"""Finds the session settings and optimizer names of a variant that this ONNX Runtime would ignore."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnxruntime

from . import onnx_runtime_internals as internals
from .channel import CannotStartError
from .onnx_runtime import TRIVIAL_MODEL, OnnxRuntime, apply_setting, attributes
from .providers import CPU, TENSORRT

# Why a setting has no effect, and the names to suggest in its place.
Fault = tuple[str, list[str]]

DISABLING_KEY = "optimization.disable_specified_optimizers"
_THREADS = "is Fusewatch's to set. Use `threads` or --threads"
_PROFILES = "is Fusewatch's to set, which profiles outside the timed sessions"
_NOT_THE_VARIANTS = {
    "graph_optimization_level": "is Fusewatch's to set. Use the variant's `optimization`",
    "intra_op_num_threads": _THREADS,
    "inter_op_num_threads": _THREADS,
    "use_per_session_threads": _THREADS,
    "enable_profiling": _PROFILES,
    "profile_file_prefix": _PROFILES,
    "optimized_model_filepath": "is Fusewatch's to set, which saves the graph outside the timed sessions",
    "memory.enable_memory_arena_shrinkage": "is a key of RunOptions, which a session ignores",
}
_READ_BY_OPTIMIZERS = re.compile(r"optimization\..*|session\.(\w*qdq\w*|graph_optimizations_loop_level)")
_GELU_APPROXIMATION = "optimization.enable_gelu_approximation"
_SWITCH = re.compile(r"[._](enable|disable|allow|use|set|force|strict)_|_enable$|allowed$|quantprecision$")
_WORDS_FOR_SWITCHES = ("true", "false", "on", "off", "yes", "no")
# It runs before all levels, and once more among those that can be disabled.
_RUNS_TWICE = "EnsureUniqueDQForNodeUnit"


class Audit:
    def __init__(self, variant: dict[str, Any]) -> None:
        self._variant, self._package = variant, Path(onnxruntime.__file__).parent
        # A library of custom ops may read keys of its own.
        own = [path for path in map(Path, variant["custom_op_libraries"]) if path.is_file()]
        self._libraries = [*sorted(self._package.glob("capi/*.so*"), reverse=True), *own]

    def faults(self) -> Iterator[tuple[str, str, Fault]]:
        """Yields each fault with the variant's key and the name under it."""
        for key, text in self._variant["session"].items():
            if fault := self._of_setting(key, text):
                yield "session", key, fault
        by_key = self._variant["session"].get(DISABLING_KEY, "").split(";")
        for name in [*self._variant["disabled_optimizers"], *filter(None, by_key)]:
            if fault := self._of_optimizer(name):
                yield "disabled_optimizers", name, fault

    def _of_setting(self, key: str, text: str) -> Fault | None:
        bare = key.removeprefix("session.")
        if bare in _NOT_THE_VARIANTS:
            return _NOT_THE_VARIANTS[bare], []
        if key in attributes():
            try:
                apply_setting(onnxruntime.SessionOptions(), key, text)
            except CannotStartError as error:
                return f"is refused: {error}", []
            return None
        if bare in attributes():
            return f"is ignored. The attribute is `{bare}`, with no prefix", []
        if provider := _provider_in(key):
            own = {CPU, self._variant["provider"], *self._variant["providers"]}
            is_own = provider in own or (TENSORRT in own and provider.startswith("CUDA"))
            if not is_own:
                return f"is for {provider}, which this variant does not use", []
            if provider != CPU:
                # Providers put their keys together from pieces.
                return None
        if not self._is_key(key):
            return "is unknown", [*attributes(), *self._keys]
        return self._of_known_key(key, text)

    def _is_key(self, key: str) -> bool:
        # The runtime's own all have a dot, and it holds every common word as text.
        searched = [path for path in self._libraries if "." in key or self._package not in path.parents]
        if any(internals.holds_text(library, key) for library in searched):
            return True
        # Blocks leave a key's end open, so they would also vouch for a slip there.
        is_slip = key not in self._keys and difflib.get_close_matches(key, self._keys, cutoff=0.92)
        return not is_slip and any(internals.holds_blocks_of(library, key) for library in searched)

    def _of_known_key(self, key: str, text: str) -> Fault | None:
        level = self._variant["optimization"]
        if text.lower() in _WORDS_FOR_SWITCHES and _SWITCH.search(key):
            return f"takes 1 or 0, and ignores {text!r}. Write true or false without quotes", []
        if key == DISABLING_KEY and self._variant["disabled_optimizers"]:
            return "is ignored beside `disabled_optimizers`. List all the names there", []
        if (level == "off" and _READ_BY_OPTIMIZERS.fullmatch(key)) or (level, key) == (
            "basic",
            _GELU_APPROXIMATION,
        ):
            return f'has no effect with `optimization = "{level}"`', []
        return None

    def _of_optimizer(self, name: str) -> Fault | None:
        if name in self._always_run and name != _RUNS_TWICE:
            return "cannot be disabled", []
        is_logged = name in self._all_run
        if not is_logged and not internals.may_name_optimizer(name, self._libraries, self._all_run):
            return "is unknown", self._optimizers
        if self._variant["optimization"] == "off" or (is_logged and name not in self._run):
            return "does not run in this variant anyway, with its `optimization` and `session`", []
        return None

    @functools.cached_property
    def _keys(self) -> list[str]:
        return internals.possible_session_keys(self._package)

    @functools.cached_property
    def _optimizers(self) -> list[str]:
        names = dict.fromkeys([*self._all_run, *internals.possible_rule_names(self._package)])
        return [name for name in names if name not in self._always_run]

    @functools.cached_property
    def _run(self) -> list[str]:
        return self._transformers(self._variant["optimization"], self._variant["session"])

    @functools.cached_property
    def _all_run(self) -> list[str]:
        return [*self._transformers("all", {_GELU_APPROXIMATION: "1"}), *self._run]

    @functools.cached_property
    def _always_run(self) -> list[str]:
        return self._transformers("off", {})

    def _transformers(self, level: str, session: dict[str, str]) -> list[str]:
        """Lists the transformers that run. They are alike for any model, but for a few that providers add."""
        choosing = {
            key: text
            for key, text in session.items()
            if key.startswith(("optimization.", "session.")) and key != DISABLING_KEY
        }
        plain: dict[str, Any] = {
            "provider": CPU,
            "providers": [],
            "provider_options": {},
            "provider_plugin": None,
            "disabled_optimizers": [],
            "custom_op_libraries": [],
        }
        runtime = OnnxRuntime({**plain, "optimization": level, "session": choosing}, threads=1)
        # A key that needs the variant's provider or model may stop the load before any has run.
        return list(runtime.transformers(TRIVIAL_MODEL)) or (
            self._transformers(level, {}) if choosing else []
        )


def _provider_in(key: str) -> str | None:
    """Returns the provider that a key such as ep.cuda.NAME or ep.cudaexecutionprovider.NAME is for."""
    found = re.match(r"ep\.(\w+?)(executionprovider)?\.", key)
    wanted = found and f"{found[1]}executionprovider"
    return next((name for name in onnxruntime.get_all_providers() if name.lower() == wanted), None)
