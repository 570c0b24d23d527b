"""How to start a side's worker and have it compile its model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fusewatch.runner.builds.build import Build, off_limits, whereabouts
from fusewatch.runner.config.schema import VariantSettings
from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.processes.machine import free_memory_mb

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

    def start(self) -> Child:
        variables = self.variant.environment | (_caches_in(self.cache) if self.cache else {})
        return self.build.start_worker(self.timeout, variables, self.variant.is_onnx_runtime)

    def load_backend(self, worker: Child) -> None:
        is_ours = self.variant.is_onnx_runtime
        where = {"off_limits": off_limits(self.build)} if is_ours else whereabouts(self.build)
        worker.call("load_backend", backend=self.variant.backend, **where)

    def set_up(self, worker: Child) -> None:
        self.load_backend(worker)
        worker.call("set_up", options=self.variant.options, cores=self.cores)

    def compile(self, worker: Child, profile_to: Path | None = None) -> float:
        """Returns the seconds that it took."""
        self.set_up(worker)
        return float(worker.call("compile", model=self.model, profile_to=profile_to))

    def save_graph(self, worker: Child, path: Path) -> float:
        """Writes the graph as ONNX Runtime compiles it. Returns the seconds that it took."""
        self.set_up(worker)
        return float(worker.call("save_graph", model=self.model, path=path))

    @property
    def can_share_its_core(self) -> bool:
        """Whether its work is known to be one thread's computing, which stands still when preempted."""
        return self.variant.is_onnx_runtime and self.variant.is_on_cpu and len(self.cores) == 1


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


def fit_together(*peaks_mb: float) -> bool:
    return MEMORY_HEADROOM * sum(peaks_mb) < free_memory_mb()
