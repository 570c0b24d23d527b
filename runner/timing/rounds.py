"""Rounds until a row is settled. In each, a fresh process for each side is timed in turns."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fusewatch.db.document import Speed
from fusewatch.db.document.metrics import METRICS, MetricChange
from fusewatch.runner.builds.build import Build, off_limits, whereabouts
from fusewatch.runner.config.schema import VariantSettings
from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.processes.machine import free_memory_mb
from fusewatch.runner.timing.statistics import (
    Estimate,
    Observation,
    Pair,
    Slice,
    estimate,
    observe_rates,
    usable_pairs,
)
from fusewatch.runner.timing.stopping import ROUNDS_FOR_A_SUSPECT, Rule

SideName = Literal["old", "new"]

# Short rounds, and so more of them, because most of the error stays with a pair of processes.
ROUND_S = 0.6
# Long beside the hand-over, short beside a neighbour's bursts.
SLICE_S = 0.008
WARM_UP_S = 0.02
# Each slice starts with untimed calls, unless a call is so long that cold caches do not matter.
REWARM_S = 0.001
LONG_CALL_S = 0.02
# A round that others disturb goes on until it has these pairs, or has lasted this long.
WANTED_PAIRS = 8
LONGEST_ROUND_S = 2.4

MEMORY_HEADROOM = 1.15

PROFILE_S = 0.3
MIN_CALLS = 4
MAX_CALLS = 40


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


class SideError(Exception):
    """A side failed while it was being timed."""

    def __init__(self, side: SideName, error: ChildError) -> None:
        self.side, self.error = side, error


@dataclass
class SideRound:
    # By the name of the metric.
    costs: dict[str, float] = field(default_factory=dict)
    slices: list[Slice] = field(default_factory=list)
    # Of one more call after the timed ones, where they were asked for.
    outputs: Path | None = None


@dataclass(frozen=True)
class Round:
    old: SideRound
    new: SideRound
    timing_s: float

    @property
    def pairs(self) -> list[Pair]:
        return list(map(Pair, self.old.slices, self.new.slices))


def round_in_turns(old: Launch, new: Launch, index: int, outputs_to: Path | None = None) -> Round:
    with old.start() as old_worker, new.start() as new_worker:
        sides = _Timed("old", old, old_worker), _Timed("new", new, new_worker)
        order = sides if index % 2 == 0 else sides[::-1]
        # They import at once, but compile alone, so that the compile time is worth recording.
        for side in order:
            side.wait_until_started()
        for side in order:
            side.load()
        start = time.perf_counter()
        pairs: list[Pair] = []
        while not _is_long_enough(pairs, time.perf_counter() - start, len(old.cores)):
            # ABBA: neither side always goes first, and a steady drift cancels.
            for side in (*order, *order[::-1]):
                side.time_slice()
            pairs += map(Pair, sides[0].round.slices[-2:], sides[1].round.slices[-2:])
        timing_s = time.perf_counter() - start
        return Round(sides[0].finish(outputs_to), sides[1].finish(outputs_to), timing_s)


def round_apart(old: Launch, new: Launch, index: int, outputs_to: Path | None = None) -> Round:
    """For sides that do not fit in memory together."""
    order: list[tuple[SideName, Launch]] = [("old", old), ("new", new)]
    sides = {
        name: round_alone(name, launch, outputs_to) for name, launch in (order[::-1] if index % 2 else order)
    }
    timing_s = sum(sum(each.calls_s) for side in sides.values() for each in side.slices)
    return Round(sides["old"], sides["new"], timing_s)


def round_alone(name: SideName, launch: Launch, outputs_to: Path | None = None) -> SideRound:
    with launch.start() as worker:
        side = _Timed(name, launch, worker)
        side.load()
        deadline = time.perf_counter() + ROUND_S / 2
        while len(side.round.slices) < 2 or time.perf_counter() < deadline:
            side.time_slice()
        return side.finish(outputs_to)


def _is_long_enough(pairs: list[Pair], seconds: float, threads: int) -> bool:
    if seconds >= LONGEST_ROUND_S:
        return True
    return seconds >= ROUND_S and len(usable_pairs(pairs, threads)) >= WANTED_PAIRS


class _Timed:
    def __init__(self, name: SideName, launch: Launch, worker: Child) -> None:
        self._name, self._launch, self._worker = name, launch, worker
        self.round = SideRound()

    def wait_until_started(self) -> None:
        with self._turn():
            self._launch.load_backend(self._worker)

    def load(self) -> None:
        with self._turn():
            self.round.costs["compile_time"] = self._launch.compile(self._worker)
            call_s = self._worker.call("warm_up", inputs=self._launch.inputs, seconds=WARM_UP_S)
        self._rewarm_s = REWARM_S if call_s < LONG_CALL_S else 0

    def time_slice(self) -> None:
        with self._turn():
            reply = self._worker.call("time", seconds=SLICE_S, rewarm_s=self._rewarm_s)
        self.round.slices.append(Slice(**reply))

    def finish(self, outputs_to: Path | None) -> SideRound:
        with self._turn():
            self.round.costs["peak_memory"] = self._worker.call("peak_memory_mb")
            if outputs_to:
                self.round.outputs = outputs_to / f"{self._name}.npz"
                self._worker.call("run", inputs=self._launch.inputs, outputs=self.round.outputs)
        return self.round

    @contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            yield
        except ChildError as error:
            raise SideError(self._name, error) from error
        self._worker.pause()


@dataclass(frozen=True)
class Timing:
    rounds: list[Round]
    # In samples per second: one for each round, and all of them together.
    observations: list[Observation]
    rate: Estimate
    speed: Speed
    costs: dict[str, MetricChange]


def fit_together(*peaks_mb: float) -> bool:
    return MEMORY_HEADROOM * sum(peaks_mb) < free_memory_mb()


def settle(
    old: Launch,
    new: Launch,
    rule: Rule,
    together: bool,
    tell: Callable[[str], None],
    outputs_to: Path | None = None,
) -> Timing:
    """Raises SideError. `together` says whether both sides fit in memory at once.

    `outputs_to` is a folder for each side's outputs at the end of the first round.
    """
    play = round_in_turns if together else round_apart
    rounds: list[Round] = []
    observations: list[Observation] = []
    while True:
        tell(f"round {len(rounds) + 1}")
        rounds.append(play(old, new, len(rounds), None if rounds else outputs_to))
        observations.append(observe_rates(rounds[-1].pairs, len(old.cores)).scaled(old.batch, new.batch))
        rate, spent_s = estimate(observations), sum(each.timing_s for each in rounds)
        if rule.wants_another_round(rate, spent_s):
            continue
        costs = {
            name: rule.change(
                METRICS[name], [(each.old.costs[name], each.new.costs[name]) for each in rounds]
            )
            for name in rule.cost_thresholds
        }
        suspected = any(_is_suspected(name, change) for name, change in costs.items())
        if not suspected or len(rounds) >= ROUNDS_FOR_A_SUSPECT or spent_s >= rule.budget_s:
            return Timing(rounds, observations, rate, rule.verdict(rate), costs)


def _is_suspected(name: str, change: MetricChange) -> bool:
    """Whether the metric looks changed, and that is not yet significant."""
    looks_changed = METRICS[name].matters(change.old or 0, change.new or 0, change.threshold_pct or 0)
    return looks_changed and change.verdict == "unsure"


def profile_in_turns(launches: list[Launch], folder: Path) -> list[dict[str, float]]:
    """Milliseconds per call for each launch. They take turns, so that the machine's drift hits all alike."""
    with ExitStack() as stack:
        workers = [stack.enter_context(launch.start()) for launch in launches]
        for index, (launch, worker) in enumerate(zip(launches, workers, strict=True)):
            launch.compile(worker, profile_to=folder / f"profile-{index}")
            worker.call("warm_up", inputs=launch.inputs, seconds=0)
            worker.pause()
        deadline = time.perf_counter() + PROFILE_S
        for calls in range(0, MAX_CALLS, 2):
            if calls >= MIN_CALLS and time.perf_counter() > deadline:
                break
            for worker in workers:
                worker.call("repeat", calls=2)
                worker.pause()
        return [worker.call("op_times_ms") for worker in workers]
