"""One side of a row on its way from a plan to a result."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fusewatch.db.document import Result
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.comparison import FailedStep
from fusewatch.db.document.metrics import COMPILE_TIME, MODEL_SIZE, RATE, TRANSFORM_TIME
from fusewatch.runner.builds.git import repository_root
from fusewatch.runner.measure.derivation import Derived
from fusewatch.runner.measure.plan import Side
from fusewatch.runner.measure.probing import Probe
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.prepare.prepared import Census, Prepared
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.processes.folders import cache_root
from fusewatch.runner.timing.calls import SideRound
from fusewatch.runner.timing.launch import Launch, SideName
from fusewatch.runner.worker.onnx_runtime_internals import plain_cause
from fusewatch.runner.zoo.cases import FileSource, TorchFile
from fusewatch.runner.zoo.fetching import DownloadError

MAX_STORED_SAMPLES = 100
# What a side was doing, by the command that failed.
_STEPS: dict[str, FailedStep] = {
    "transform": "transforming",
    "pin": "transforming",
    "compile": "compiling",
    "placement": "compiling",
    "save_graph": "compiling",
    "save_for_passes": "compiling",
    "output_types": "fusing",
    "fuse": "fusing",
}
# The runtime names the domain before the op. ONNX's own is empty.
_UNKNOWN_CUSTOM_OP = re.compile(r"[\w.]:\S+\(-?\d+\) is not a registered function/op")
_STARTING = ("load_transform", "load_backend", "set_up")


@dataclass(frozen=True)
class Ready:
    """A side that compiles and runs."""

    launch: Launch
    probe: Probe


@dataclass
class Attempt:
    name: SideName
    side: Side
    runtime: str | None = None
    prepared: Prepared | None = None
    is_pinned: bool = False
    launch: Launch | None = None
    derived: Derived | None = None
    ready: Ready | None = None
    failure: ChildError | None = None
    download_error: DownloadError | None = None
    rounds: list[SideRound] = field(default_factory=list)
    # Those of them that the tail latency rests on.
    tail_rounds: list[SideRound] = field(default_factory=list)
    # In samples per second.
    round_rates: list[float] = field(default_factory=list)
    # Of one more call after the first round's.
    outputs_after_timing: Path | None = None
    # From its profile, with times that add up to the timed call.
    node_times: list[Any] = field(default_factory=list)

    def fail(self, error: ChildError) -> None:
        self.ready, self.failure = None, error

    @property
    def model(self) -> Prepared:
        """The prepared model of a side that is known to have one."""
        assert self.prepared is not None
        return self.prepared

    @property
    def census(self) -> Census | None:
        return self.ready.probe.census if self.ready else None

    @property
    def cannot_start(self) -> bool:
        """Whether the build lacks what the variant names, so that no model at all would run."""
        failure = self.failure
        return failure is not None and (failure.command in _STARTING or failure.kind == "cannot_start")

    @property
    def failed_step(self) -> FailedStep | None:
        if self.failure is None:
            return None
        if self.cannot_start:
            return "starting"
        return "preparing" if self.prepared is None else _STEPS.get(self.failure.command, "running")

    @property
    def costs(self) -> dict[str, float]:
        """The median over the rounds of each metric other than the rate, and those that need no round."""
        if self.failure or self.launch is None:
            return {}
        values = [each.values() for each in self.rounds]
        names = set.intersection(*map(set, values)) - {RATE.name} if values else ()
        found = {name: float(np.median([each[name] for each in values])) for name in names}
        if self.ready and (self.launch.variant.torch or self.launch.cache):
            found[COMPILE_TIME.name] = self.ready.probe.compile_s
        found[MODEL_SIZE.name] = (self.derived or self.model).size_mb
        return found | ({TRANSFORM_TIME.name: self.derived.seconds} if self.derived else {})

    @property
    def cause(self) -> str | None:
        if self.failure is None:
            return None
        if self.failed_step == "preparing":
            return f"cannot be read or fed: {self.failure}"
        step = "transforming the model" if self.failed_step == "transforming" else self.failed_step
        hint = " (raise the model's `timeout` if it needs longer)" if self.failure.kind == "timeout" else ""
        if _UNKNOWN_CUSTOM_OP.search(str(self.failure)):
            hint = " (if it is a custom op, name its library in the variant's `custom_op_libraries`)"
        return f"failed while {step}: {plain_cause(self.failure)}{hint}"

    def result(self) -> Result:
        build, variant, census = self.side.build, self.side.variant, self.census
        free_dims = self.prepared.free_dims if self.prepared else []
        result = Result(
            build=build.name,
            runtime=self.runtime,
            commit=build.commit,
            variant=variant.name,
            # A graph with free dimensions compiles differently, so its rates start a series of their own.
            variant_id=fingerprint(variant.id, "dynamic") if free_dims and not self.is_pinned else variant.id,
            free_dims=[] if self.is_pinned else free_dims,
            pinned_dims=free_dims if self.is_pinned else [],
            model_digest=self.prepared.digest if self.prepared else None,
            model_id=id_by_path(self.side) or (f"sha256:{self.prepared.digest}" if self.prepared else None),
            graph_id=(census.graph_id or None) if census else None,
            failure=self.cause,
            failed_step=self.failed_step,
            log=self.failure.log or None if self.failure else None,
        )
        if self.rounds:
            calls_ms = 1e3 * np.concatenate([each.quiet.warm_s for each in self.rounds])
            kept = np.linspace(0, len(calls_ms) - 1, min(len(calls_ms), MAX_STORED_SAMPLES), dtype=int)
            # Round by round, as the tail is. Else the machine's drift could put the median above it.
            own = [np.percentile(each.quiet.warm_s, [50, 95]) for each in self.tail_rounds or self.rounds]
            result.p50_ms, result.p95_ms = map(float, 1e3 * np.exp(np.log(own).mean(axis=0)))
            result.samples_ms = [float(f"{sample:.5g}") for sample in calls_ms[kept]]
            result.round_rates = self.round_rates
        return result


def id_by_path(side: Side) -> str | None:
    """Returns the id of a model in the repository: its path, so that a commit can be blamed for a change."""
    if side.case is not None and isinstance(source := side.case.source, FileSource):
        path = source.path.parent.resolve() / source.path.name
        cache = cache_root() / "builds"
        for root in filter(None, (side.build.checkout, repository_root())):
            # The cache may lie in the repository, and its files are not the repository's.
            if path.is_relative_to(root) and path.is_relative_to(cache) == root.is_relative_to(cache):
                function = f":{source.function}" if isinstance(source, TorchFile) else ""
                return f"path:{path.relative_to(root)}{function}"
    return None


def attempt(name: SideName, side: Side, workspace: Workspace, other_side: Prepared | None = None) -> Attempt:
    """Prepares the side and derives its model. What goes wrong is kept in the attempt."""
    outcome = Attempt(name, side, workspace.runtimes.of(side).name)
    if side.case is None:
        return outcome
    try:
        outcome.prepared = workspace.prepare_side(side, other_side)
        outcome.is_pinned = workspace.pins(side, outcome.prepared)
        outcome.launch = workspace.launch(side, outcome.prepared)
        outcome.derived = workspace.derivation.of(outcome.launch)
    except ChildError as error:
        outcome.fail(error)
    except DownloadError as error:
        outcome.download_error = error
        outcome.fail(ChildError("error", "fetch", str(error), ""))
    return outcome
