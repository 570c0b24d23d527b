"""How to start a side's worker and have it compile its model."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fusewatch.db.document.base import fingerprint
from fusewatch.runner.builds.build import Build, off_limits, whereabouts
from fusewatch.runner.config.variants import VariantSettings
from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.processes.machine import free_memory_mb
from fusewatch.runner.worker.providers import MIGRAPHX_CACHE_VARIABLE, TF32_VARIABLE

SideName = Literal["old", "new"]

MEMORY_HEADROOM = 1.15


@dataclass(frozen=True)
class Launch:
    build: Build
    variant: VariantSettings
    model: Path
    inputs: Path
    batch: int
    cores: list[int]
    timeout: float
    # For a compiler that is too slow to start from nothing in each round: a folder that no other side uses.
    cache: Path | None = None
    # The UUID of its GPU, where that is NVIDIA's.
    gpu: str | None = None

    def start(self) -> Child:
        variables = self._tf32_variables() | self.variant.environment
        if engines := self.engines:
            engines.mkdir(exist_ok=True)
            variables[MIGRAPHX_CACHE_VARIABLE] = str(engines)
        elif self.cache:
            variables |= _caches_in(self.cache)
        return self.build.start_worker(self.timeout, variables, self.variant.is_onnx_runtime)

    def load_backend(self, worker: Child) -> None:
        is_ours = self.variant.is_onnx_runtime
        where = {"off_limits": off_limits(self.build)} if is_ours else whereabouts(self.build)
        worker.call("load_backend", backend=self.variant.backend, **where)

    def set_up(self, worker: Child) -> None:
        if self.gpu:
            worker.call("watch_gpu", gpu=self.gpu)
        self.load_backend(worker)
        options = self.variant.options
        if self.variant.is_onnx_runtime:
            options = options | {"tf32": self.variant.allows_tf32, "engines": self.engines}
        worker.call("set_up", options=options, cores=self.cores)

    def compile(self, worker: Child, profile_to: Path | None = None) -> float:
        """Returns the seconds that it took."""
        self.set_up(worker)
        return float(worker.call("compile", model=self.model, profile_to=profile_to))

    def compile_fully(self, worker: Child) -> float:
        """Returns the seconds that it took. For free dimensions, an engine is built in the first call."""
        seconds = self.compile(worker)
        return seconds + (worker.call("first_call", inputs=self.inputs) if self.engines else 0)

    @property
    def engines(self) -> Path | None:
        """The folder of its engines. A provider would take those of other weights or settings for its own."""
        if not (self.cache and self.variant.builds_engines):
            return None
        return self.cache / fingerprint(str(self.model), str(self.inputs), self.variant.model_dump())

    @contextmanager
    def keeping_engines(self) -> Iterator[None]:
        """Puts the engines back afterwards. Inputs of another size make TensorRT replace them."""
        if not (engines := self.engines):
            yield
            return
        kept = shutil.copytree(engines, engines.with_suffix(".kept"))
        try:
            yield
        finally:
            shutil.rmtree(engines)
            kept.rename(engines)

    def save_graph(self, worker: Child, path: Path) -> float:
        """Writes the graph as ONNX Runtime compiles it. Returns the seconds that it took."""
        self.set_up(worker)
        return float(worker.call("save_graph", model=self.model, path=path))

    @property
    def can_share_its_core(self) -> bool:
        """Whether its work is known to be one thread's computing, which stands still when preempted."""
        return self.variant.is_onnx_runtime and self.variant.is_on_cpu and len(self.cores) == 1

    def _tf32_variables(self) -> dict[str, str]:
        """Only the variant decides, as only it tells a series from another. NVIDIA defines no value but 0."""
        if not self.variant.allows_tf32:
            return {TF32_VARIABLE: "0"}
        return {TF32_VARIABLE: "1"} if TF32_VARIABLE in {**os.environ, **self.build.environment} else {}


def _caches_in(folder: Path) -> dict[str, str]:
    remote = ("FX_GRAPH", "AUTOGRAD", "AUTOTUNE", "BUNDLED_AUTOTUNE")
    return {
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TRITON_CACHE_DIR": str(folder / "triton"),
        # Inductor keeps its precompiled headers in the temporary folder, wherever its cache is.
        "TMPDIR": str(folder),
        **{f"TORCHINDUCTOR_{name}_REMOTE_CACHE": "0" for name in remote},
    }


class SideError(Exception):
    """A side failed while it was being timed."""

    def __init__(self, side: SideName, error: ChildError) -> None:
        self.side, self.error = side, error


@dataclass(frozen=True)
class Footprint:
    """The memory that a side took when it ran alone."""

    host_mb: float = 0
    device_mb: float | None = None
    # What the device had free before.
    device_free_mb: float | None = None
    gpu: str | None = None


def fit_together(old: Footprint, new: Footprint) -> bool:
    """A side that is stopped keeps its memory, on the host and on the device."""
    if old.gpu == new.gpu and old.device_free_mb is not None and new.device_free_mb is not None:
        needed_mb = MEMORY_HEADROOM * ((old.device_mb or 0) + (new.device_mb or 0))
        if needed_mb >= min(old.device_free_mb, new.device_free_mb):
            return False
    return MEMORY_HEADROOM * (old.host_mb + new.host_mb) < free_memory_mb()
