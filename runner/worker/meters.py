"""Times one slice of calls, with how long other processes kept us off our cores, and reads peak memory."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# In smaps: a mapping of a shared library, its resident size, and how much of that the process wrote.
_LIBRARY = re.compile(rb"\.so[.\d]*\n.*?^Rss: +(\d+).*?^Anonymous: +(\d+)", re.DOTALL | re.MULTILINE)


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
    """Seconds that our threads have spent runnable but not running. Zero where the kernel does not say."""
    nanoseconds = 0
    with contextlib.suppress(OSError):
        for thread in Path("/proc/self/task").iterdir():
            nanoseconds += int((thread / "schedstat").read_bytes().split()[1])
    return nanoseconds / 1e9


def peak_memory_mb() -> float:
    """Without the code of libraries: how much of it Linux maps depends on how the page cache holds the file.

    Two installs of one release of ONNX Runtime can differ by 10 MB in that.
    """
    mappings = _LIBRARY.findall(Path("/proc/self/smaps").read_bytes())
    code_kib = sum(int(resident) - int(written) for resident, written in mappings)
    # Not ru_maxrss, which starts at the peak of the parent that forked us.
    peak_kib = int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0])
    return (peak_kib - code_kib) * 1024 / 1e6
