"""ONNX Runtime, as the worker drives it."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime

from . import onnx_runtime_internals as internals
from . import onnx_runtime_plugins as plugins
from .channel import CannotStartError
from .providers import (
    AMD_PROVIDERS,
    CPU,
    CUDA,
    NVIDIA_PROVIDERS,
    SWITCHES,
    TENSORRT,
    options_by_provider,
    provider_options,
)
from .shipped import LAID_OUT
from .tensors import Tensors, unflattened

LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
# A graph without these words has nothing to lay out, and is spared a second loading.
_LAID_OUT_OPS = re.compile(rb"Conv|Pool")

# y = Relu(x), on one float, at opset 13. A build need not have the onnx package that could write it.
TRIVIAL_MODEL = (
    b'\x08\x07:3\n\x0c\n\x01x\x12\x01y"\x04Relu\x12\x01g'
    b"Z\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01"
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01B\x02\x10\r"
)
# What the runtime calls the memory of each provider's device.
DEVICE_TYPES = {
    **dict.fromkeys(NVIDIA_PROVIDERS, "cuda"),
    **dict.fromkeys(AMD_PROVIDERS, "gpu"),
    "CANNExecutionProvider": "cann",
}


def attributes() -> list[str]:
    return [name for name, member in vars(onnxruntime.SessionOptions).items() if isinstance(member, property)]


def _session_options(variant: dict[str, Any], threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    level = LEVELS[variant["optimization"]]
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    for key, text in variant["session"].items():
        apply_setting(options, key, text)
    options.intra_op_num_threads = threads
    # With one, the runtime goes back to the sequential mode.
    is_parallel = options.execution_mode == onnxruntime.ExecutionMode.ORT_PARALLEL
    options.inter_op_num_threads = max(2, threads) if is_parallel else 1
    for library in variant["custom_op_libraries"]:
        options.register_custom_ops_library(library)
    return options


def apply_setting(options: Any, key: str, text: str) -> None:
    """Sets the attribute of that name, or else the configuration entry."""
    if key in attributes():
        setattr(options, key, _parsed(key, text, type(getattr(options, key))))
    else:
        options.add_session_config_entry(key, text)


def _parsed(key: str, text: str, kind: Any) -> Any:
    if kind is str:
        return text
    if kind is int:
        choices, wanted = {text: int(text)} if re.fullmatch(r"-?\d{1,9}", text) else {}, "a whole number"
    elif kind is bool:
        choices, wanted = dict(SWITCHES), "true or false"
    else:
        members = kind.__members__
        choices, wanted = {str(int(member)): member for member in members.values()}, " or ".join(members)
        for name, member in members.items():
            spellings = (name, name.removeprefix("ORT_"), f"{kind.__name__}.{name}")
            choices.update({spelling.lower(): member for spelling in spellings})
    if text.lower() not in choices:
        raise CannotStartError(f"the session's {key} should be {wanted}, not {text!r}")
    return choices[text.lower()]


def runtime_version() -> str:
    return f"onnxruntime {onnxruntime.__version__}"


def published_release() -> str | None:
    """Returns the requirement that installs this runtime again, if it came from a package index."""
    # Imported here, as every worker would wait for it.
    from importlib import metadata

    for package in metadata.distributions(path=[str(Path(onnxruntime.__file__).parents[1])]):
        is_runtime = any(file.parts == ("onnxruntime", "__init__.py") for file in package.files or ())
        if is_runtime and "+" not in package.version and package.read_text("direct_url.json") is None:
            return f"{package.metadata['Name']}=={package.version}"
    return None


def rule_names() -> list[str]:
    return internals.possible_rule_names(Path(onnxruntime.__file__).parent)


def _save_while_loading(options: Any, path: str) -> None:
    options.optimized_model_filepath = path
    # Weights go beside the graph, which then stays under protobuf's 2 GB and is quick to read.
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    options.add_session_config_entry("session.disable_prepacking", "1")


def output_types(session: Any) -> dict[str, Any]:
    """Returns each output's type and shape, as the runtime infers them."""
    return {output.name: [output.type, output.shape] for output in session.get_outputs()}


class OnnxRuntime:
    """A back end whose options are the variant's own keys, and what its launch adds: `tf32` and `engines`."""

    def __init__(self, options: dict[str, Any], threads: int) -> None:
        given = options_by_provider(
            options["providers"] or [options["provider"]], options["provider_options"]
        )
        available = onnxruntime.get_available_providers()
        # A plugin's provider is not listed there.
        for provider in list(given)[bool(options["provider_plugin"]) :]:
            if provider not in available:
                raise LookupError(
                    f"{runtime_version()} has no {provider}, only {', '.join(available)}. "
                    "If it is a plugin, name its `provider_plugin`"
                )
        self._variant, self._threads = options, threads
        self._profile_to: str | None = None
        self._binding: Any = None
        launch = options.get("tf32", False), options.get("engines")
        self._providers = {
            name: provider_options(name, own, onnxruntime.__version__, *launch) for name, own in given.items()
        }

    def start(self) -> None:
        """Refuses a missing library, a lost device or a bad provider option before a model is blamed."""
        for library in self._variant["custom_op_libraries"]:
            if not Path(library).is_file():
                raise LookupError(f"there is no library {library}")
        if self._providers.keys() & {CUDA, TENSORRT} and hasattr(onnxruntime, "preload_dlls"):
            # Otherwise CUDA's libraries are not found where pip put them.
            onnxruntime.preload_dlls()
        if self._providers != {CPU: {}}:
            # Some session settings suit only the real model.
            plain = {**self._variant, "session": {}, "custom_op_libraries": []}
            failing = f"{' or '.join(self._providers)} cannot start"
            self._try_trivial_model(lambda: _session_options(plain, 1), failing)

    def device(self) -> str | None:
        """Names a plugin's device. The runtime tells nothing of the others'."""
        return plugins.name_of(self._plugin_device()) if self._variant["provider_plugin"] else None

    def version(self) -> str:
        return runtime_version()

    def profile_to(self, prefix: str) -> None:
        self._profile_to = prefix

    def compile(self, model: str) -> None:
        try:
            options = self._options()
        except Exception as error:
            raise CannotStartError(str(error)) from error
        if self._profile_to:
            options.enable_profiling, options.profile_file_prefix = True, self._profile_to
        try:
            self._session = self._open(model, options)
        except Exception:
            if self._variant["session"]:
                self._try_trivial_model(self._options, "no model loads with these `session` settings")
            raise

    def upload(self, inputs: Tensors) -> dict[str, Any]:
        feed = unflattened(inputs, {value.name: value.type for value in self._session.get_inputs()})
        self._binding = self._bound(feed) if self._binds() else None
        return feed

    def run(self, feed: dict[str, Any]) -> Any:
        if self._binding is None:
            return self._session.run(None, feed)
        self._session.run_with_iobinding(self._binding)
        return self._binding.synchronize_outputs()

    def download(self, outputs: Any) -> dict[str, Any]:
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, outputs if self._binding is None else self._binding.copy_outputs_to_cpu()))

    def save_graph(self, model: str, path: str) -> None:
        """Writes the graph as compiled. Saving costs time, so it gets a session of its own."""
        self._session = self._binding = None
        options = self._options()
        _save_while_loading(options, path)
        self._open(model, options)

    def save_for_passes(self, model: str, path: str) -> None:
        """Writes the graph as compiled, but without the last level, which lays tensors out for this CPU.

        The runtime does that level when the fused model is loaded. So that the passes keep out of its way,
        what it would make of the graph is written too, under the same name in the folder LAID_OUT.
        """
        self._session = self._binding = None
        level = self._variant["optimization"]
        self._save_at("extended" if level == "all" else level, model, Path(path))
        if level == "all" and _LAID_OUT_OPS.search(Path(path).read_bytes()):
            self._save_at(level, path, Path(path).parent / LAID_OUT / Path(path).name)

    def _save_at(self, level: str, model: str, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        options = _session_options({**self._variant, "optimization": level}, self._threads)
        # It would warn that the saved graph is for this CPU.
        options.log_severity_level = 4
        _save_while_loading(options, str(path))
        self._open(model, options)

    def output_types(self, model: str) -> dict[str, Any]:
        options = self._options()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
        return output_types(self._open(model, options))

    def op_times_ms(self) -> dict[str, float]:
        profile = Path(self._session.end_profiling())
        # It has the host's times, which for a device are those of launching the kernels.
        self.node_times = internals.node_times(profile) if self._variant["provider"] == CPU else []
        return internals.op_times_ms(self.node_times)

    def transformers(self, model: str | bytes) -> dict[str, bool]:
        options = self._options()
        options.log_severity_level = 0
        return internals.logged_transformers(lambda: self._open(model, options))

    def placement(self, model: str) -> dict[str, tuple[int, dict[str, int]]]:
        """Returns each provider's number of nodes, and their ops where the providers share the graph."""
        self._session = self._binding = None
        options = self._options()
        options.log_severity_level = 0
        found = internals.logged_placement(lambda: self._open(model, options))
        if list(found) == [CPU]:
            takers = " and ".join(self._providers)
            raise RuntimeError(f"{takers} took no node of the model, so all of it would run on the CPU")
        return found

    def _binds(self) -> bool:
        if self._variant["io_binding"] is not None:
            return bool(self._variant["io_binding"])
        types = [value.type for value in (*self._session.get_inputs(), *self._session.get_outputs())]
        # Strings, sequences and maps cannot be bound.
        all_numeric = all(kind.startswith("tensor(") and kind != "tensor(string)" for kind in types)
        return all_numeric and self._variant["provider"] in DEVICE_TYPES

    def _bound(self, feed: dict[str, Any]) -> Any:
        binding = self._session.io_binding()
        for name, tensor in feed.items():
            # This copies it, once, to the device of the nodes that read it.
            binding.bind_cpu_input(name, tensor)
        device_type = DEVICE_TYPES.get(self._variant["provider"], "cpu")
        if device_type == "gpu" and not hasattr(onnxruntime.capi._pybind_state.OrtDevice, "gpu"):
            device_type = "cuda"  # Older releases call every GPU so.
        options = self._providers[self._variant["provider"]]
        device = 0 if device_type == "cpu" else int(options.get("device_id", 0))
        for output in self._session.get_outputs():
            binding.bind_output(output.name, device_type, device)
        binding.synchronize_inputs()
        return binding

    def _options(self) -> Any:
        return _session_options(self._variant, self._threads)

    def _try_trivial_model(self, options: Callable[[], Any], failing: str) -> None:
        try:
            self._open(TRIVIAL_MODEL, options())
        except CannotStartError:
            raise
        except Exception as error:
            raise CannotStartError(f"{failing}: {error}") from error

    def _plugin_device(self) -> Any:
        provider = self._variant["provider"]
        return plugins.device_of(self._variant["provider_plugin"], provider, self._providers[provider])

    def _open(self, model: str | bytes, options: Any) -> Any:
        providers = list(self._providers.items())
        if self._variant["provider_plugin"]:
            device = self._plugin_device()
            # Beside a provider that is built in, it can only be named, and the runtime chooses its device.
            if len(providers) == 1:
                own = {key: text for key, text in providers.pop()[1].items() if key != "device_type"}
                options.add_provider_for_devices([device], own)
        session = onnxruntime.InferenceSession(
            model,
            options,
            providers=providers or None,
            disabled_optimizers=set(self._variant["disabled_optimizers"]),
            enable_fallback=0,
        )
        session.disable_fallback()
        # A provider whose library does not load is silently left out.
        for provider in self._providers:
            if provider not in session.get_providers():
                instead = "the CPU" if len(session.get_providers()) == 1 else "the other providers"
                raise CannotStartError(f"{provider} did not start, and the runtime fell back to {instead}")
        return session
