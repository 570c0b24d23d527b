"""ONNX Runtime, as the worker drives it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnxruntime

from . import onnx_runtime_internals as internals
from .tensors import Tensors, unflattened
from .terms import FELL_BACK

LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
# What the runtime calls the memory of each provider's device.
DEVICE_TYPES = {
    "CUDAExecutionProvider": "cuda",
    "TensorrtExecutionProvider": "cuda",
    "NvTensorRTRTXExecutionProvider": "cuda",
    "MIGraphXExecutionProvider": "gpu",
    "ROCMExecutionProvider": "gpu",
    "CANNExecutionProvider": "cann",
}


def runtime_version() -> str:
    return f"onnxruntime {onnxruntime.__version__}"


def published_release() -> str | None:
    """The requirement that installs this runtime again, if it came from a package index."""
    # Imported here, as every worker would wait for it.
    from importlib import metadata

    for package in metadata.distributions(path=[str(Path(onnxruntime.__file__).parents[1])]):
        is_runtime = any(file.parts == ("onnxruntime", "__init__.py") for file in package.files or ())
        if is_runtime and "+" not in package.version and package.read_text("direct_url.json") is None:
            return f"{package.metadata['Name']}=={package.version}"
    return None


def rule_names() -> list[str]:
    return internals.possible_rule_names(Path(onnxruntime.__file__).parent)


def save_while_loading(options: Any, path: str) -> None:
    options.optimized_model_filepath = path
    # Weights go beside the graph, which then stays under protobuf's 2 GB and is quick to read.
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    options.add_session_config_entry("session.disable_prepacking", "1")


def only_load(options: Any) -> None:
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")


def output_types(session: Any) -> dict[str, Any]:
    """Each output's type and shape, as the runtime infers them."""
    return {output.name: [output.type, output.shape] for output in session.get_outputs()}


class OnnxRuntime:
    """A back end whose options are the variant's own keys."""

    def __init__(self, options: dict[str, Any], threads: int) -> None:
        provider, available = options["provider"], onnxruntime.get_available_providers()
        if provider not in available:
            raise LookupError(f"{runtime_version()} has no {provider}, only {', '.join(available)}")
        self._variant, self._threads = options, threads
        self._profile_to: str | None = None
        self._binding: Any = None

    def version(self) -> str:
        return runtime_version()

    def profile_to(self, prefix: str) -> None:
        self._profile_to = prefix

    def compile(self, model: str) -> None:
        self._model, options = model, self._options()
        if self._profile_to:
            options.enable_profiling, options.profile_file_prefix = True, self._profile_to
        self._session = self._open(options)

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
        """Write the graph as compiled. Saving costs time, so it gets a session of its own."""
        self._session = self._binding = None
        self._model, options = model, self._options()
        save_while_loading(options, path)
        self._open(options)

    def output_types(self, model: str) -> dict[str, Any]:
        self._model, options = model, self._options()
        only_load(options)
        return output_types(self._open(options))

    def op_times_ms(self) -> dict[str, float]:
        return internals.op_times_ms(Path(self._session.end_profiling()))

    def transformers(self, model: str) -> dict[str, bool]:
        self._model, options = model, self._options()
        options.log_severity_level = 0
        return internals.logged_transformers(lambda: self._open(options))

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
        device = 0 if device_type == "cpu" else int(self._variant["provider_options"].get("device_id", 0))
        for output in self._session.get_outputs():
            binding.bind_output(output.name, device_type, device)
        binding.synchronize_inputs()
        return binding

    def _options(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.inter_op_num_threads = 1
        level = LEVELS[self._variant["optimization"]]
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        for key, value in self._variant["session"].items():
            options.add_session_config_entry(key, value)
        for library in self._variant["custom_op_libraries"]:
            options.register_custom_ops_library(library)
        return options

    def _open(self, options: Any) -> Any:
        provider = self._variant["provider"]
        session = onnxruntime.InferenceSession(
            self._model,
            options,
            providers=[(provider, self._variant["provider_options"])],
            disabled_optimizers=set(self._variant["disabled_optimizers"]),
            enable_fallback=0,
        )
        session.disable_fallback()
        # A provider that fails to start silently becomes the CPU.
        if provider not in session.get_providers():
            raise LookupError(f"{provider} {FELL_BACK}")
        return session
