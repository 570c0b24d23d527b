"""One round: a fresh process for each side compiles, warms up, and is timed in turns with the other."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fusewatch.db.document.metrics import COMPILE_TIME, DEVICE_MEMORY, FIRST_CALL, PEAK_MEMORY
from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.timing.calls import SideRound, Slice, is_quiet
from fusewatch.runner.timing.launch import Launch, SideError, SideName
from fusewatch.runner.timing.pace import Pace

# Short rounds, and so more of them, because part of the error stays with a pair of processes.
ROUND_S = 0.4
# Sides that take seconds to start get few rounds, and each of those should tell more.
SLOW_START_ROUND_S = 2.0
# Starting them uses the budget at this rate. Else it would bound nothing, or allow no round beyond the least.
SHARE_OF_SLOW_START = 0.25
# Long beside the hand-over, and as short as that allows: the machine's speed changes within milliseconds.
SLICE_S = 0.003
# After the other side's turn, a slice starts with calls that win the caches back, unless they are long.
REWARM_S, REWARM_AFTER_PAUSE_S, LONG_CALL_S = 0.003, 0.0002, 0.02
# Calls this long share their core, where they can, so that the turns are the scheduler's short ones.
# Shorter ones do too, once they are known to lose little to cold caches.
SHARED_CALL_S, SHORTEST_SHARED_CALL_S = 0.05, 0.007
# A round that others disturb goes on until it has these pairs, or has lasted this long.
WANTED_PAIRS = 8
LONGEST_ROUND_S = 2.4
# How many times as long a favoured side's turns are.
FAVOUR = 8
# A side that has gained this much ends a long round, before the machine's memory does.
MOST_GAIN_MB = 500
# A later call of the warm-up that takes this many usual ones does work that was put off from the first.
DEFERRED_WORK = 10


@dataclass(frozen=True)
class Length:
    """How far a round goes beyond what its pace asks, to see what a short one would miss."""

    seconds: float = 0
    # It makes the first of these counts of calls that fits within `within_s`.
    calls: Sequence[int] = ()
    within_s: float = 0
    # The old side gets short turns, which only show the machine's speed, and need not make as many calls.
    favours_new: bool = False


@dataclass(frozen=True)
class Round:
    sides: list[SideRound]
    timing_s: float


def play_round(
    launches: dict[SideName, Launch],
    pace: Pace,
    index: int = 0,
    length: Length = Length(),
    outputs_to: Path | None = None,
) -> Round:
    """Times two sides in turns, or one alone. Raises SideError.

    `outputs_to` is a folder for each side's outputs of one more call, as NAME.npz.
    """
    has_caches, began = any(each.cache for each in launches.values()), time.perf_counter()
    with ExitStack() as stack:
        sides = [_Side(name, each, stack.enter_context(each.start())) for name, each in launches.items()]
        order = sides[::-1] if index % 2 else sides
        # No side compiles while the other is still importing.
        for side in order:
            side.load_backend()
        for side in order:
            side.set_up()
        shares = len(sides) == 2 and all(side.can_share_its_core() for side in sides)
        _load(order, shares)
        start = time.perf_counter()
        for side in order:
            side.add_deferred_work(side.repeat(pace.warm_up_calls))
            side.repeat(pace.offset(index, side.call_s))
        turns = _Turns(order, pace, shares, random.Random(index))
        turns.take(replace(length, seconds=max(length.seconds, SLOW_START_ROUND_S * has_caches)))
        timing_s = time.perf_counter() - start + SHARE_OF_SLOW_START * (start - began) * has_caches
        return Round([side.finish(outputs_to) for side in sides], timing_s)


def _load(sides: Sequence["_Side"], at_once: bool) -> None:
    for group in [sides] if at_once else [[side] for side in sides]:
        compiled = _ask(
            group, "compile", [{"model": side.launch.model, "profile_to": None} for side in group]
        )
        called = _ask(group, "first_call", [{"inputs": side.launch.inputs} for side in group])
        warm = _ask(group, "warm_up", [{} for _ in group])
        for side, compile_s, first_s, (call_s, slowest_s) in zip(group, compiled, called, warm, strict=True):
            side.call_s, costs = call_s, side.round.costs
            if side.launch.variant.torch:
                # It compiles in its first call, here from a warm cache. A cold compile is timed apart.
                costs[FIRST_CALL.name] = 1e3 * compile_s
                side.add_deferred_work(first_s)
            elif side.launch.cache:
                # Its engines are loaded at either step.
                costs[FIRST_CALL.name] = 1e3 * (compile_s + first_s)
            else:
                costs |= {COMPILE_TIME.name: compile_s, FIRST_CALL.name: 1e3 * first_s}
            side.add_deferred_work(slowest_s)


def _ask(sides: Sequence["_Side"], command: str, arguments: Sequence[dict[str, Any]]) -> list[Any]:
    """Has the sides carry out a command at the same time, and then stops them."""
    for side, each in zip(sides, arguments, strict=True):
        side.worker.timeout = len(sides) * side.launch.timeout
        side.worker.send(command, **each)
    replies = []
    for side in sides:
        with side.turn():
            replies.append(side.worker.receive(command))
    return replies


class _Turns:
    def __init__(self, sides: Sequence["_Side"], pace: Pace, may_share: bool, chance: random.Random) -> None:
        self._sides, self._pace, self._chance = sides, pace, chance
        self._quickest_s = min(side.call_s for side in sides)
        self._slowest_s = max(side.call_s for side in sides)
        self._shares = may_share and self._quickest_s >= (
            SHARED_CALL_S if pace.rewarms else SHORTEST_SHARED_CALL_S
        )
        self._last: _Side | None = None
        self._favoured: _Side | None = None

    def take(self, length: Length) -> None:
        # A quick side fills its turn with calls while a slow one makes one.
        per_call_s = sum(max(side.call_s, min(self._slowest_s, SLICE_S)) for side in self._sides)
        further = next((calls for calls in length.calls if calls * per_call_s <= length.within_s), 0)
        self._favoured = next(
            (each for each in self._sides if length.favours_new and each.name == "new"), None
        )
        counted = [self._favoured] if self._favoured else self._sides
        wanted = {side: max(self._pace.calls_of(side.call_s), further) for side in counted}
        shares, start, quiet = self._shares and not self._favoured, time.perf_counter(), 0
        while True:
            for turn in (self._sides, self._sides[::-1]):
                # ABBA: neither side always goes first, and a steady drift cancels.
                quiet += is_quiet(*(self._at_once() if shares else [self._slice(side) for side in turn]))
            seconds = time.perf_counter() - start
            has_pairs = shares or quiet >= WANTED_PAIRS or seconds >= LONGEST_ROUND_S
            is_long = seconds >= max(ROUND_S, length.seconds) and all(
                side.calls >= wanted[side] for side in wanted
            )
            if (has_pairs and is_long) or any(side.gained_mb > MOST_GAIN_MB for side in self._sides):
                return

    def _slice(self, side: "_Side") -> Slice:
        length: dict[str, Any] = {
            "seconds": FAVOUR * max(SLICE_S, self._slowest_s) if side is self._favoured else SLICE_S
        }
        is_cold = self._last is not side
        if (
            is_cold
            and self._pace.rewarms
            and self._quickest_s < LONG_CALL_S
            and side.call_s < 2 * LONG_CALL_S
        ):
            # By chance, lest every fourth call, say, always be a cold one.
            calls = self._chance.randint(1, 2) + (self._quickest_s < LONG_CALL_S / 4)
            length |= {"rewarm_s": REWARM_S, "rewarm_calls": calls}
        elif self._quickest_s < SLICE_S / 10 and side.call_s < SLICE_S:
            length |= {"rewarm_s": REWARM_AFTER_PAUSE_S}
        self._last = side
        return side.add(_ask([side], "time", [length])[0])

    def _at_once(self) -> list[Slice]:
        lengths = [{"seconds": 0, "calls": round(self._slowest_s / side.call_s)} for side in self._sides]
        replies = _ask(self._sides, "time", lengths)
        return [side.add(reply) for side, reply in zip(self._sides, replies, strict=True)]


class _Side:
    def __init__(self, name: SideName, launch: Launch, worker: Child) -> None:
        self.name, self.launch, self.worker = name, launch, worker
        self.round = SideRound(launch.batch)
        self.call_s, self.calls = 0.0, 0

    def load_backend(self) -> None:
        with self.turn():
            self.launch.load_backend(self.worker)

    def set_up(self) -> None:
        with self.turn():
            self.launch.set_up(self.worker)

    def can_share_its_core(self) -> bool:
        return self.launch.can_share_its_core and bool(_ask([self], "counts_waits", [{}])[0])

    def repeat(self, calls: int) -> float:
        """Returns the seconds of the slowest call."""
        # In parts, since the timeout is for about one call.
        step = max(1, int(1 / self.call_s))
        parts = (min(step, calls - done) for done in range(0, calls, step))
        return max((float(_ask([self], "repeat", [{"calls": part}])[0]) for part in parts), default=0)

    def add_deferred_work(self, call_s: float) -> None:
        if call_s > DEFERRED_WORK * self.call_s:
            self.round.costs[FIRST_CALL.name] += 1e3 * call_s

    @property
    def gained_mb(self) -> float:
        return self.round.slices[-1].memory_mb - self.round.slices[0].memory_mb

    def add(self, reply: dict[str, Any]) -> Slice:
        self.round.slices.append(timed := Slice(**reply))
        self.calls += timed.count
        return timed

    def finish(self, outputs_to: Path | None) -> SideRound:
        with self.turn():
            self.round.costs[PEAK_MEMORY.name] = self.worker.call("peak_memory_mb")
            if (device_mb := self.worker.call("device_memory_mb")[0]) is not None:
                self.round.costs[DEVICE_MEMORY.name] = device_mb
            if outputs_to:
                self.worker.call("run", inputs=self.launch.inputs, outputs=outputs_to / f"{self.name}.npz")
        return self.round

    @contextmanager
    def turn(self) -> Iterator[None]:
        try:
            yield
        except ChildError as error:
            raise SideError(self.name, error) from error
        self.worker.pause()
