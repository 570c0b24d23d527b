"""Calls a model repeatedly, to time it or to catch a fault that shows now and then, and reads its memory."""

from __future__ import annotations

import contextlib
import math
import os
import re
import resource
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from .tensors import Tensors

T = TypeVar("T")

# In smaps: a mapping of a shared library, its resident size, and how much of that the process wrote.
_LIBRARY = re.compile(
    rb" (/[^\n]*\.so[.\d]*)\n.*?^Rss: +(\d+).*?^Anonymous: +(\d+)", re.DOTALL | re.MULTILINE
)
_INSTALLED = tuple(os.fsencode(f"{each}/") for each in ("/usr", "/lib", "/lib64", "/opt", sys.prefix))

# Calls that differ at all may differ by far once in a while, so they go on for this many times as long.
LONGER_IF_VARIED = 10
# A call that is off by this share of its values is far beyond any limit, and no later one need be seen.
FAR_OFF = 0.2
# Another process that gets the core keeps it for longer than this. Reading the kernel's counters after
# each shorter call would cool the caches.
LAP_S = 0.001
# A warm-up goes on while each spell of calls is quicker than all before it by this share.
WARM_UP_SPELL_S, STILL_WARMING, LONGEST_WARM_UP_S = 0.01, 0.05, 1.0


def counts_waits() -> bool:
    """Says whether the kernel reports how long a thread waited for a core."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/schedstat").read_bytes().split()[0]) > 0
    return False


_COUNTS_WAITS = counts_waits()


class Stopwatch:
    """Tells the time that our own work took from the time that other processes or the host had our core."""

    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._counters = _counters()
        self._sleeps, self._cpu = _sleeps(), time.process_time()

    def stop(self, cores: int) -> Stopwatch:
        own_cpu_s = time.process_time() - self._cpu
        has_slept = _sleeps() > self._sleeps or not _COUNTS_WAITS
        waited_s, all_waited_s, children_s = (
            max(now - then, 0.0) for now, then in zip(_counters(), self._counters)
        )
        wall_s, self.cpu_s = time.perf_counter() - self._began, own_cpu_s + children_s

        def without(waits_s: float) -> float:
            # The CPU time keeps us from also forgiving threads of our own that fight over a core.
            return min(wall_s, max(wall_s - waits_s, self.cpu_s / cores))

        # A thread that never slept was held up for all the rest, if only by a hypervisor.
        self.own_s = without(waited_s if has_slept or cores > 1 else wall_s)
        # Whether the call waited for those other threads is unknown, so their waits cannot be subtracted.
        self.doubtful_s = all_waited_s if cores > 1 else max(self.own_s - without(all_waited_s), 0.0)
        return self


def _counters() -> tuple[float, float, float]:
    """Returns the seconds that this thread and all threads waited for a core, and the children's CPU time."""
    waited_ns = all_waited_ns = children_ns = 0
    ours, this = os.getpid(), threading.get_native_id()
    for process, thread in _threads(ours):
        if len(fields := _read(f"/proc/{process}/task/{thread}/schedstat").split()) > 1:
            waited_ns += int(fields[1]) * (thread == this)
            all_waited_ns += int(fields[1])
            children_ns += int(fields[0]) * (process != ours)
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return waited_ns / 1e9, all_waited_ns / 1e9, children_ns / 1e9 + ended.ru_utime + ended.ru_stime


def _threads(process: int) -> Iterator[tuple[int, int]]:
    """Yields the threads of a process and of all below it, since a back end may have a server."""
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{process}/task"):  # noqa: PTH208
            yield process, int(thread)
            for child in _read(f"/proc/{process}/task/{thread}/children").split():
                yield from _threads(int(child))


def _processes() -> set[int]:
    return {process for process, _ in _threads(os.getpid())}


def _read(path: str) -> bytes:
    """Gives nothing for a process that has ended. It avoids pathlib, which takes longer than the kernel."""
    with contextlib.suppress(OSError), open(path, "rb", 0) as file:  # noqa: PTH123
        return file.read()
    return b""


def _sleeps() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def time_once(work: Callable[[], T]) -> tuple[T, float]:
    """Returns what the work gives, and the seconds that it took apart from waiting for a core."""
    cores = len(os.sched_getaffinity(0))
    stopwatch = Stopwatch()
    return work(), stopwatch.stop(cores).own_s


def time_with_children(work: Callable[[], object]) -> float:
    """Times work that is mostly done by processes that end, whose waits for a core nobody records.

    On one core, it cannot have needed more than its CPU time and the time that the core stood idle.
    """
    cores = os.sched_getaffinity(0)
    stopwatch, idle_s = Stopwatch(), _idle_s(min(cores))
    work()
    own_s = stopwatch.stop(len(cores)).own_s
    if len(cores) > 1 or idle_s is None:
        return own_s
    return min(own_s, stopwatch.cpu_s + (_idle_s(min(cores)) or idle_s) - idle_s)


def _idle_s(core: int) -> float | None:
    """With the time that it waited for a disk."""
    found = re.search(rb"^cpu%d \d+ \d+ \d+ (\d+) (\d+)" % core, _read("/proc/stat"), re.MULTILINE)
    return (int(found[1]) + int(found[2])) / os.sysconf("SC_CLK_TCK") if found else None


def time_slice(
    call: Callable[[], Any], seconds: float, calls: int = 1, rewarm_s: float = 0, rewarm_calls: int = 0
) -> dict[str, Any]:
    """Makes at least `calls` calls for at least `seconds`, after those that win the caches back.

    Those are timed too, since a stall may hit any call.
    """
    clock, cores = time.perf_counter, len(os.sched_getaffinity(0))
    times: list[float] = []
    cpu_s = waited_s = 0.0
    is_cold = bool(rewarm_s or rewarm_calls)
    cold_calls = lap = 0
    stopwatch = Stopwatch()
    last = clock()
    until, wanted = (last + rewarm_s, rewarm_calls) if is_cold else (last + seconds, calls)
    while True:
        call()
        now = clock()
        times.append(now - last)
        is_over = now >= until and len(times) >= wanted
        if is_over and is_cold:
            is_over = is_cold = False
            cold_calls, until, wanted = len(times), now + seconds, len(times) + calls
        if is_over or (now - last > LAP_S and cores == 1):
            stopwatch.stop(cores)
            cpu_s, waited_s = cpu_s + stopwatch.cpu_s, waited_s + stopwatch.doubtful_s
            # Threads on several cores stall each other when one loses its core, which no subtraction undoes.
            if cores == 1:
                times[lap:] = without_waits(times[lap:], stopwatch.own_s)
            if is_over:
                break
            lap, stopwatch = len(times), Stopwatch()
            now = clock()
        last = now
    return {
        "calls_s": times[cold_calls:],
        "cold_s": times[:cold_calls],
        "cpu_s": cpu_s,
        "waited_s": waited_s,
        "memory_mb": _private_memory_mb(),
    }


def without_waits(times: list[float], own_s: float) -> list[float]:
    """Shortens calls until they add up to `own_s`. The longest is the one that lost the core."""
    total = sum(times)
    if total <= own_s or own_s <= 0:
        return times
    longest = max(times)
    taken = min(total - own_s, longest - min(times))
    times[times.index(longest)] -= taken
    return [each * own_s / (total - taken) for each in times]


def warm_up(call: Callable[[], Any], first_s: float) -> tuple[float, float]:
    """Calls until the calls get no quicker, or for a second. Returns the least and the most seconds."""
    quickest, slowest, spent_s = first_s, 0.0, first_s
    while True:
        calls_s = time_slice(call, WARM_UP_SPELL_S)["calls_s"]
        is_steady = (1 - STILL_WARMING) * quickest < min(calls_s) < 2 * quickest
        quickest, slowest, spent_s = min(quickest, *calls_s), max(slowest, *calls_s), spent_s + sum(calls_s)
        # The next spell would take as long as this one.
        if is_steady or spent_s + sum(calls_s) > LONGEST_WARM_UP_S:
            return quickest, slowest


def _private_memory_mb() -> float:
    """Returns the resident memory that no file backs."""
    sizes = (_read(f"/proc/{process}/statm").split() for process in _processes())
    return sum(int(each[1]) - int(each[2]) for each in sizes if each) * resource.getpagesize() / 1e6


def loaded_libraries() -> set[bytes]:
    return {path for path, _, _ in _LIBRARY.findall(Path("/proc/self/smaps").read_bytes())}


def peak_memory_mb(runtime: Collection[bytes] = ()) -> float:
    """Returns the peak resident memory, without the code of installed libraries and of those in `runtime`.

    How much of that code Linux maps depends on how the page cache holds the file. Two installs of one
    release of ONNX Runtime can differ by 10 MB in it. Any other library may be a compiled model, and counts.
    """
    peak_kib = 0
    for process in _processes():
        # Not ru_maxrss, which starts at the peak of the parent that forked us.
        peak_kib += sum(map(int, _read(f"/proc/{process}/status").partition(b"VmHWM:")[2].split()[:1]))
        peak_kib -= sum(
            int(resident) - int(written)
            for path, resident, written in _LIBRARY.findall(_read(f"/proc/{process}/smaps"))
            if path in runtime or path.startswith(_INSTALLED)
        )
    return peak_kib * 1024 / 1e6


def furthest_call(call: Callable[[], Tensors], expected: Tensors, seconds: float, calls: int) -> Tensors:
    """Returns the outputs that lie furthest from `expected`.

    It stops after `calls` calls or `seconds`, whichever comes first, but not before the second call.
    """
    start, factor = time.perf_counter(), 1
    furthest: Tensors = {}
    distances: list[float] = []
    while len(distances) < 2 or (
        len(distances) < factor * calls
        and time.perf_counter() - start < factor * seconds
        and max(distances) < FAR_OFF
    ):
        outputs = call()
        distance = _distance(outputs, expected)
        if distance > max(distances, default=-1):
            # A back end may reuse its buffers.
            furthest = {name: tensor.copy() for name, tensor in outputs.items()}
        distances.append(distance)
        factor = factor if distance == distances[0] else LONGER_IF_VARIED
    return furthest


def _distance(outputs: Tensors, expected: Tensors) -> float:
    total = 0.0
    for name, wanted in expected.items():
        got = outputs.get(name)
        if got is None or got.shape != wanted.shape or got.dtype.kind != wanted.dtype.kind:
            return math.inf
        differs = got != wanted
        if wanted.dtype.kind != "f":
            total += float(np.count_nonzero(differs))
        elif (differs := differs & ~(np.isnan(got) & np.isnan(wanted))).any():
            ours, theirs = got[differs].astype(float), wanted[differs].astype(float)
            with np.errstate(all="ignore"):
                scale = np.abs(theirs) + np.abs(theirs).mean() + np.abs(ours)
                total += float(np.nan_to_num(np.abs(ours - theirs) / scale, nan=1).max())
    return total
