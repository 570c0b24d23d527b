"""What the parent may ask of a worker."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import meters, nvidia
from .backend import Backend, command_as_function, load, move_to
from .channel import PRELOAD_VARIABLE
from .shipped import BACKENDS, ONNX_RUNTIME, TORCH, TORCH_BACKEND, TRANSFORMS
from .tensors import Tensors, flattened, load_tensors, save_tensors
from .watching import Watcher, WorkingTree

# The arguments by which the parent passes files of its own.
_MODELS = ("model", "source", "target", "path")
_TENSORS = ("inputs", "outputs", "expected")


class Worker:
    def __init__(self) -> None:
        self._watcher, self._started_at = Watcher(), time.time()
        self._home: Path | None = None
        self._off_limits: WorkingTree | None = None
        self._gpu_meter: nvidia.MemoryMeter | None = None
        if os.environ.pop(PRELOAD_VARIABLE, None):
            # The call that needs it reports what is wrong.
            with contextlib.suppress(Exception):
                _onnx_runtime()

    @contextlib.contextmanager
    def around(self, command: str, arguments: dict[str, Any]) -> Iterator[None]:
        for name in (*_MODELS, *_TENSORS):
            if isinstance(path := arguments.get(name), str):
                self._watcher.leave_out(path, is_model=name in _MODELS)
        try:
            with self._gpu_meter.counting() if self._gpu_meter else contextlib.nullcontext():
                yield
        finally:
            # Also after a failure, which that code may have caused. Between timed slices there is no time.
            if self._off_limits and command != "time":
                with self._watcher.paused() as files:
                    self._off_limits.refuse_any_of(files)

    def watch_files(self) -> None:
        """Makes `files_used` cover data files and child processes. Not for a worker whose calls are timed."""
        self._watcher.start()

    def files_used(self) -> dict[str, str]:
        """Hashes each file of the code under test. Two sides' digests are equal if they ran the same code."""
        # Imported here, as OpenSSL would add to every worker's time and memory.
        from .digests import digests

        with self._watcher.paused() as files:
            return digests(files, self._home, self._started_at)

    def runtime(self, optional: bool = False) -> str:
        """Returns ONNX Runtime's version. Without one, that is empty if `optional` or torch is there."""
        if not _has_onnx_runtime() and (optional or self.has_torch()):
            return ""
        return str(_onnx_runtime().runtime_version())

    def has_torch(self) -> bool:
        return importlib.util.find_spec("torch") is not None

    def release(self) -> str | None:
        return _onnx_runtime().published_release() if _has_onnx_runtime() else None

    def load_transform(
        self, transform: str | list[str], home: str, off_limits: dict[str, Any] | None
    ) -> None:
        self.watch_files()
        self._settle(home, off_limits)
        if isinstance(transform, list):
            self._transform = command_as_function(transform)
        else:
            self._transform = load(transform, TRANSFORMS)

    def transform(self, source: str, target: str) -> tuple[str | None, float]:
        """Returns the tool's name and version, if it gives them, and the seconds that it took."""
        tool, seconds = meters.time_once(lambda: self._transform(source, target))
        return tool if isinstance(tool, str) and tool != target else None, seconds

    def load_backend(
        self, backend: str, home: str | None = None, off_limits: dict[str, Any] | None = None
    ) -> None:
        self._settle(home, off_limits)
        self._is_onnx_runtime, self._is_torch = backend == ONNX_RUNTIME, backend == TORCH
        if self._is_torch and not self.has_torch():
            raise LookupError(
                "the build has no torch. Activate an environment with it, or name one: pip:torch. "
                "If a commit has a `setup`, that must install it"
            )
        self._kind = load(backend, BACKENDS | TORCH_BACKEND)

    def describe(self, options: dict[str, Any]) -> tuple[str, str | None, bool]:
        backend = Backend(self._kind, options, threads=1)
        return backend.version(), backend.device(), backend.needs_static_shapes()

    def gpu_uuid(self, number: int) -> str | None:
        return nvidia.gpu_uuid(number)

    def watch_gpu(self, gpu: str) -> None:
        """Counts from now on what this process takes of the GPU's memory, if the driver tells."""
        with contextlib.suppress(OSError):
            self._gpu_meter = self._gpu_meter or nvidia.MemoryMeter(gpu)

    def set_up(self, options: dict[str, Any], cores: list[int]) -> None:
        _pin_to(cores)
        self._backend, self._making_s = meters.time_once(lambda: Backend(self._kind, options, len(cores)))
        if self._is_onnx_runtime:
            self._backend.own.start()
        self._runtime_libraries = meters.loaded_libraries()

    def compile(self, model: str, profile_to: str | None) -> float:
        """Returns the seconds that it took, with those of making the back end."""
        if profile_to and self._is_onnx_runtime:
            self._backend.own.profile_to(profile_to)
        elif profile_to:
            self._backend.enable_profiling()
        if self._is_torch:
            self._backend.own.load(model)
            return self._making_s + meters.time_with_children(lambda: self._backend.compile(model))
        return self._making_s + meters.time_once(lambda: self._backend.compile(model))[1]

    def run(self, inputs: str, outputs: str) -> None:
        save_tensors(outputs, self._backend.outputs(load_tensors(inputs)))

    def run_repeatedly(self, inputs: str, expected: str, outputs: str, seconds: float, calls: int) -> None:
        """Saves the outputs that lie furthest from `expected`."""
        feed = load_tensors(inputs)

        def call() -> Tensors:
            return flattened(self._backend.outputs({name: tensor.copy() for name, tensor in feed.items()}))

        save_tensors(outputs, meters.furthest_call(call, load_tensors(expected), seconds, calls))

    def first_call(self, inputs: str) -> float:
        """Returns the seconds that it took, with those of uploading the inputs."""
        feed = load_tensors(inputs)

        def bind_and_call() -> None:
            self._call = self._backend.bind(feed)
            self._call()

        self._first_s = meters.time_once(bind_and_call)[1]
        return self._first_s

    def warm_up(self) -> tuple[float, float]:
        return meters.warm_up(self._call, self._first_s)

    def time(self, **length: Any) -> dict[str, Any]:
        return meters.time_slice(self._call, **length)

    def counts_waits(self) -> bool:
        return meters.counts_waits()

    def repeat(self, calls: int) -> float:
        """Returns the seconds of the slowest call."""
        return float(max(meters.time_slice(self._call, 0, calls)["calls_s"]))

    def op_times_ms(self) -> dict[str, float]:
        return self._backend.op_times_ms()

    def node_times(self) -> list[Any]:
        """Returns the nodes of the profile that `op_times_ms` has read. Only ONNX Runtime has them."""
        return list(self._backend.own.node_times) if self._is_onnx_runtime else []

    def op_counts(self) -> dict[str, int] | None:
        return self._backend.op_counts()

    def examine(self, model: str, examples: list[str]) -> dict[str, Any]:
        return dict(self._backend.own.examine(model, examples))

    def remarks(self) -> list[str]:
        return list(self._backend.own.remarks())

    def transformers(self, model: str, variant: dict[str, Any]) -> dict[str, bool]:
        return dict(_onnx_runtime().OnnxRuntime(variant, threads=1).transformers(model))

    def placement(self, model: str) -> dict[str, Any]:
        return dict(self._backend.own.placement(model))

    def ignored_settings(self, variant: dict[str, Any]) -> list[Any]:
        return list(importlib.import_module(".onnx_runtime_audit", __package__).Audit(variant).faults())

    def rule_names(self) -> list[str]:
        return list(_onnx_runtime().rule_names())

    def save_graph(self, model: str, path: str) -> float:
        """Returns the seconds that it took."""
        return meters.time_once(lambda: self._backend.own.save_graph(model, path))[1]

    def save_for_passes(self, model: str, path: str) -> float:
        """Returns the seconds that it took."""
        return meters.time_once(lambda: self._backend.own.save_for_passes(model, path))[1]

    def output_types(self, model: str) -> dict[str, Any]:
        return dict(self._backend.own.output_types(model))

    def peak_memory_mb(self) -> float:
        return meters.peak_memory_mb(self._runtime_libraries)

    def device_memory_mb(self) -> tuple[float | None, float | None]:
        """Returns the most that was held of the device's memory, and what was free before, where known."""
        if self._gpu_meter:
            return self._gpu_meter.peak_mb, self._gpu_meter.free_mb
        return self._backend.device_memory_mb(), None

    def _settle(self, home: str | None, off_limits: dict[str, Any] | None) -> None:
        if home:
            self._home = move_to(home)
        if off_limits:
            self._off_limits = WorkingTree(**off_limits)


def _has_onnx_runtime() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


def _onnx_runtime() -> Any:
    """Imports ONNX Runtime late, so that another back end's worker does not pay for its memory."""
    return importlib.import_module(".onnx_runtime", __package__)


def _pin_to(cores: list[int]) -> None:
    """Pins every thread to the cores, since importing a back end may have started some already."""
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)
