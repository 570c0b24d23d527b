"""The untimed calls of one side, whose outputs are kept for checking."""

import contextlib
import dataclasses
import shutil
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from fusewatch.db.document.comparison import TIMED
from fusewatch.runner.prepare.prepared import Census, Check
from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.processes.machine import allowed_cores
from fusewatch.runner.timing.launch import Footprint, Launch
from fusewatch.runner.worker.tensors import Tensors, load_tensors

LATER, THREADS, AFTER_TIMING = "a later call", "several threads", "a call after the timing"
# The checks that feed the timed inputs again.
REPEATS = (LATER, AFTER_TIMING, THREADS)
MAX_THREADS = 4
# The most seconds and calls for repeating a call. The long spell is for a side that may race.
SHORT_SPELLS = {LATER: (0.05, 100), THREADS: (0.2, 500)}
LONG_SPELL = (1.0, 1000)
# A reference that takes this long on other inputs than the timed ones is stuck on them.
STUCK_S = 60

Repeats = Literal["none", "short", "long"]


class Probe:
    """The outcome of a side's untimed calls. Its outputs are in a folder that goes when the probe does."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # By the name of the check.
        self.outcomes: dict[str, Path | ChildError] = {}
        self.compile_s, self.footprint = 0.0, Footprint()
        # Each provider's number of nodes, and their ops. None where there is only the CPU's.
        self.placement: dict[str, tuple[int, dict[str, int]]] | None = None
        self.census: Census | None = None
        # Of Dynamo, such as "2 graph breaks: ...".
        self.remarks: list[str] = []
        # The digests of the code that ran, where they were asked for.
        self.files_used: dict[str, str] = {}
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)

    def outputs(self, check: str = TIMED) -> Tensors:
        if isinstance(outcome := self.outcomes[check], ChildError):
            raise outcome
        return load_tensors(outcome)

    def ran(self, check: str) -> bool:
        return isinstance(self.outcomes.get(check), Path)


@dataclasses.dataclass(frozen=True)
class Order:
    """What to ask of a side, beyond one call on its timed inputs."""

    checks: Sequence[Check] = ()
    # For a reference: leave out a check once another of its group has run.
    chooses: bool = False
    repeats: Repeats = "none"
    census: bool = False
    files_used: bool = False


TIMED_ONLY = Order()


class Prober:
    """Makes a side's untimed calls. After a failed one it goes on in a fresh, unharmed process."""

    def __init__(self, launch: Launch, folder: Path, first_worker: Child) -> None:
        self._launch, self._probe = launch, Probe(folder)
        self._workers = contextlib.ExitStack()
        self._worker: Child | None = self._workers.enter_context(first_worker)

    def run(self, order: Order, take_census: Callable[[Child], Census | None]) -> Probe:
        """Compiles the side and calls it. Raises ChildError if that fails, or the timed inputs do."""
        probe, launch, worker = self._probe, self._launch, self._worker
        assert worker is not None
        with self._workers:
            # Watching would slow Dynamo, whose cold compile this is. Preparing has watched the model.
            if not launch.variant.torch:
                worker.call("watch_files")
            probe.compile_s = launch.compile_fully(worker)
            timed = probe.outcomes[TIMED] = probe.folder / "outputs.npz"
            worker.call("run", inputs=launch.inputs, outputs=timed)
            device_mb, free_mb = worker.call("device_memory_mb")
            probe.footprint = Footprint(worker.call("peak_memory_mb"), device_mb, free_mb, launch.gpu)
            with launch.keeping_engines():
                self._carry_out(order, take_census)
        return probe

    def _carry_out(self, order: Order, take_census: Callable[[Child], Census | None]) -> None:
        probe, launch = self._probe, self._launch
        self._run_checks(order)
        if order.repeats != "none":
            self._repeat(LATER, launch, order.repeats)
        if launch.variant.torch and self._worker:
            probe.remarks = self._worker.call("remarks")
        if order.files_used and self._worker:
            probe.files_used = self._worker.call("files_used")
        if order.census and launch.variant.is_onnx_runtime and not launch.variant.is_on_cpu:
            probe.placement = self._compiled().call("placement", model=launch.model)
        # A provider that compiles whole subgraphs cannot save them, and so has no op counts.
        with contextlib.suppress(ChildError):
            probe.census = take_census(self._compiled()) if order.census else None
        if order.repeats != "none" and launch.variant.is_on_cpu:
            self._repeat_with_threads(order.repeats)

    def _run_checks(self, order: Order) -> None:
        done: set[str] = set()
        for check in order.checks:
            if check.name not in self._probe.outcomes and not (order.chooses and check.group in done):
                outcome = self._call(check.name, order.chooses, "run", inputs=check.inputs)
                if outcome and outcome.kind == "timeout" and not order.chooses:
                    return
                if order.chooses and check.repadded and not outcome:
                    self._call(repadded(check.name), True, "run", inputs=check.repadded)
            if self._probe.ran(check.name):
                done.add(check.group)

    def _repeat(self, name: str, launch: Launch, repeats: Repeats) -> None:
        seconds, calls = LONG_SPELL if repeats == "long" else SHORT_SPELLS[name]
        arguments = {"inputs": launch.inputs, "expected": self._probe.outcomes[TIMED]}
        self._call(name, False, "run_repeatedly", seconds=seconds, calls=calls, **arguments)

    def _repeat_with_threads(self, repeats: Repeats) -> None:
        self._launch = with_threads(self._launch)
        try:
            if self._worker and self._launch.variant.is_onnx_runtime:
                self._launch.compile(self._worker)
            else:
                # Another back end may not expect to be made twice in a process.
                self._discard_worker()
                self._compiled()
        except ChildError as error:
            # One that refuses a second thread has none to get wrong.
            if (error.kind, error.command) != ("error", "set_up"):
                self._probe.outcomes[THREADS] = error
        else:
            self._repeat(THREADS, self._launch, repeats)

    def _call(self, name: str, may_be_stuck: bool, command: str, **arguments: object) -> ChildError | None:
        """Gives the probe the call's outcome, and returns that if it is an error."""
        outputs = self._probe.folder / f"outputs-{len(self._probe.outcomes)}.npz"
        try:
            worker = self._compiled()
            worker.timeout = min(self._launch.timeout, STUCK_S) if may_be_stuck else self._launch.timeout
            worker.call(command, outputs=outputs, **arguments)
        except ChildError as error:
            if error.kind == "cannot_start":
                raise
            self._probe.outcomes[name] = error
            # The runtime refuses an input with an exception, and is none the worse for it.
            if error.kind != "error" or not self._launch.variant.is_onnx_runtime:
                self._discard_worker()
            return error
        self._probe.outcomes[name] = outputs
        return None

    def _compiled(self) -> Child:
        if self._worker is None:
            worker = self._workers.enter_context(self._launch.start())
            self._launch.compile(worker)
            self._worker = worker
        return self._worker

    def _discard_worker(self) -> None:
        self._workers.close()
        self._worker = None


def repadded(check: str) -> str:
    """Returns the name under which a probe keeps its outputs for the check with other padding."""
    return f"{check}, repadded"


def with_threads(launch: Launch) -> Launch:
    cores = launch.cores if len(launch.cores) > 1 else allowed_cores()[:MAX_THREADS]
    # Two threads race on one core too.
    return dataclasses.replace(launch, cores=cores if len(cores) > 1 else cores * 2)
