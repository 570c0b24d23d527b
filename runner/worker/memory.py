"""This process's peak memory."""

import re
import resource
import sys
from pathlib import Path

# In smaps: a mapping of a shared library, its resident size, and how much of that the process wrote.
_LIBRARY = re.compile(rb"\.so[.\d]*\n.*?^Rss: +(\d+).*?^Anonymous: +(\d+)", re.DOTALL | re.MULTILINE)


def peak_memory_mb() -> float:
    """Without the code of libraries: how much of it Linux maps depends on how the page cache holds the file.

    Two installs of one release of ONNX Runtime can differ by 10 MB in that.
    """
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    mappings = _LIBRARY.findall(Path("/proc/self/smaps").read_bytes())
    code_kib = sum(int(resident) - int(written) for resident, written in mappings)
    # Here ru_maxrss starts at the peak of the parent that forked us.
    peak_kib = int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0])
    return (peak_kib - code_kib) * 1024 / 1e6
