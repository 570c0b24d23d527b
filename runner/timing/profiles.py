"""The time of a call by op, from processes of their own, scaled so that it adds up to the timed call."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from fusewatch.db.document.comparison import BETWEEN_OPS
from fusewatch.runner.processes.child import Child
from fusewatch.runner.timing.launch import Launch

PROFILE_S = 0.3
MIN_CALLS = 4
MAX_CALLS = 40
# A profile has few calls, so a smaller share of a call that no op accounts for may be its noise.
LEAST_SHARE_BETWEEN_OPS = 0.05


class Profile(NamedTuple):
    op_times_ms: dict[str, float]
    # Of a call of the same process once the profiler was off.
    call_ms: float
    # Each node's name, op, milliseconds and results' shapes.
    nodes: list[Any]


def profile_in_turns(launches: Sequence[Launch], folder: Path, warm_up_calls: int = 0) -> list[Profile]:
    """The launches take turns, so that the machine's drift hits all alike."""
    with ExitStack() as stack:
        workers = [stack.enter_context(launch.start()) for launch in launches]
        for index, (launch, worker) in enumerate(zip(launches, workers, strict=True)):
            launch.compile(worker, profile_to=folder / f"profile-{index}")
            worker.call("first_call", inputs=launch.inputs)
            if warm_up_calls:
                worker.call("repeat", calls=warm_up_calls)
            worker.pause()
        profiled = _call_in_turns(workers, MIN_CALLS)
        times = [worker.call("op_times_ms") for worker in workers]
        # Beside a call this long, the profiler's own cost is less than the machine's drift.
        is_long = min(profiled) > 1e3 * PROFILE_S / MAX_CALLS
        calls_ms = profiled if is_long else _call_in_turns(workers, MIN_CALLS)
        return [*map(Profile, times, calls_ms, (worker.call("node_times") for worker in workers))]


def _call_in_turns(workers: Sequence[Child], least: int) -> list[float]:
    """Returns the milliseconds of a usual call of each: the median of the quicker half, as for an op."""
    calls_s: list[list[float]] = [[] for _ in workers]
    deadline = time.perf_counter() + PROFILE_S
    while len(calls_s[0]) < least or (len(calls_s[0]) < MAX_CALLS and time.perf_counter() < deadline):
        for worker, own in zip(workers, calls_s, strict=True):
            own += worker.call("time", seconds=0, calls=2)["calls_s"]
            worker.pause()
    return [1e3 * median(sorted(own)[: len(own) // 2]) for own in calls_s]


def adding_up(times: Mapping[str, float], profiled_ms: float, call_ms: float) -> dict[str, float]:
    """Gives each op its share of `call_ms`. The profiler's cost and a neighbour's turns inflate raw times."""
    total = sum(times.values())
    if not times or min(times.values()) < 0:
        return {}
    shares = dict(times)
    if total < (1 - LEAST_SHARE_BETWEEN_OPS) * profiled_ms:
        shares[BETWEEN_OPS], total = profiled_ms - total, profiled_ms
    return {
        op: float(f"{call_ms * shares[op] / total:.5g}") for op in sorted(shares, key=lambda op: -shares[op])
    }
