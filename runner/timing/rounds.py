"""One round: a fresh process for each side, timed in turns on the same cores."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.timing.launch import Launch
from fusewatch.runner.timing.slices import Pair, Slice, usable_pairs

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


class SideError(Exception):
    """A side failed while it was being timed."""

    def __init__(self, side: SideName, error: ChildError) -> None:
        self.side, self.error = side, error


@dataclass
class SideRound:
    compile_s: float = 0
    peak_memory_mb: float = 0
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
            self.round.compile_s = self._launch.compile(self._worker)
            call_s = self._worker.call("warm_up", inputs=self._launch.inputs, seconds=WARM_UP_S)
        self._rewarm_s = REWARM_S if call_s < LONG_CALL_S else 0

    def time_slice(self) -> None:
        with self._turn():
            reply = self._worker.call("time", seconds=SLICE_S, rewarm_s=self._rewarm_s)
        self.round.slices.append(Slice(**reply))

    def finish(self, outputs_to: Path | None) -> SideRound:
        with self._turn():
            self.round.peak_memory_mb = self._worker.call("peak_memory_mb")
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
