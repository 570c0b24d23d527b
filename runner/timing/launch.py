"""All that it takes to start one side of a case."""

from dataclasses import dataclass
from pathlib import Path

from fusewatch.runner.builds.build import Build
from fusewatch.runner.builds.repository_files import off_limits, whereabouts
from fusewatch.runner.config.variant_schema import VariantSettings
from fusewatch.runner.processes.child import Child
from fusewatch.runner.timing.slices import Slice


@dataclass(frozen=True)
class Launch:
    build: Build
    variant: VariantSettings
    model: Path
    inputs: Path
    batch: int
    cores: list[int]
    timeout: float
    # The steps that derived `model` and are worth telling, such as "transform took 2 s".
    made_by: tuple[str, ...] = ()

    def start(self) -> Child:
        return self.build.start_worker(self.timeout, self.variant.environment, self.variant.is_onnx_runtime)

    def load_backend(self, worker: Child) -> None:
        is_ours = self.variant.is_onnx_runtime
        where = {"off_limits": off_limits(self.build)} if is_ours else whereabouts(self.build)
        worker.call("load_backend", backend=self.variant.backend, **where)

    def compile(self, worker: Child, profile_to: Path | None = None) -> float:
        """Returns the seconds that it took."""
        self._set_up(worker)
        return float(worker.call("compile", model=self.model, profile_to=profile_to))

    def save_graph(self, worker: Child, path: Path) -> None:
        """Writes the graph as ONNX Runtime compiles it."""
        self._set_up(worker)
        worker.call("save_graph", model=self.model, path=path)

    def _set_up(self, worker: Child) -> None:
        self.load_backend(worker)
        options = self.variant.model_dump() if self.variant.is_onnx_runtime else self.variant.backend_options
        worker.call("set_up", options=options, cores=self.cores)

    def rate(self, timed: Slice) -> float:
        """Samples per second."""
        return self.batch * timed.calls_per_second(len(self.cores))
