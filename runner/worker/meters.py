"""Calls a model repeatedly, to time it or to catch a fault that shows now and then, and reads peak memory."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .tensors import Tensors

# In smaps: a mapping of a shared library, its resident size, and how much of that the process wrote.
_LIBRARY = re.compile(rb"\.so[.\d]*\n.*?^Rss: +(\d+).*?^Anonymous: +(\d+)", re.DOTALL | re.MULTILINE)

# Calls that differ at all may differ by far once in a while, so they go on for this many times as long.
LONGER_IF_VARIED = 10


def time_slice(call: Callable[[], Any], seconds: float, rewarm_s: float) -> dict[str, Any]:
    clock = time.perf_counter
    # The other side has just had the caches.
    warm_at = clock() + rewarm_s
    while clock() < warm_at:
        call()
    waited_before, cpu_before = _waited_for_a_core(), time.process_time()
    stamps = [clock()]
    deadline = stamps[0] + seconds
    while True:
        call()
        stamps.append(clock())
        if stamps[-1] >= deadline:
            break
    cpu, waited = time.process_time() - cpu_before, _waited_for_a_core() - waited_before
    calls = [end - start for start, end in zip(stamps, stamps[1:])]
    return {"calls_s": calls, "cpu_s": cpu, "waited_s": max(waited, 0.0)}


def _waited_for_a_core() -> float:
    """Returns the seconds that our threads were runnable but not running, or 0 if the kernel does not say."""
    nanoseconds = 0
    with contextlib.suppress(OSError):
        for thread in Path("/proc/self/task").iterdir():
            nanoseconds += int((thread / "schedstat").read_bytes().split()[1])
    return nanoseconds / 1e9


def peak_memory_mb() -> float:
    """Returns the peak resident memory, without the code of libraries.

    How much of that code Linux maps depends on how the page cache holds the file. Two installs of one
    release of ONNX Runtime can differ by 10 MB in it.
    """
    mappings = _LIBRARY.findall(Path("/proc/self/smaps").read_bytes())
    code_kib = sum(int(resident) - int(written) for resident, written in mappings)
    # Not ru_maxrss, which starts at the peak of the parent that forked us.
    peak_kib = int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0])
    return (peak_kib - code_kib) * 1024 / 1e6


def furthest_call(call: Callable[[], Tensors], expected: Tensors, seconds: float, calls: int) -> Tensors:
    """Returns the outputs that lie furthest from `expected`.

    It stops after `calls` calls or `seconds`, whichever comes first, but not before the second call.
    """
    start, factor = time.perf_counter(), 1
    furthest: Tensors = {}
    distances: list[float] = []
    while len(distances) < 2 or (
        len(distances) < factor * calls and time.perf_counter() - start < factor * seconds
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
