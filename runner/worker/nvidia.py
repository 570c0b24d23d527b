"""Asks NVIDIA's driver which GPU a number stands for, and how much of its memory this process takes."""

from __future__ import annotations

import contextlib
import ctypes
import uuid
from collections.abc import Iterator
from typing import Any


def _call(library: ctypes.CDLL, function: str, *arguments: Any) -> None:
    if status := getattr(library, function)(*arguments):
        raise OSError(f"{function} gave status {status}")


def gpu_uuid(number: int) -> str | None:
    """Returns the GPU that CUDA gives this process for the number. Its order need not be nvidia-smi's."""
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
        _call(cuda, "cuInit", 0)
        _call(cuda, "cuDeviceGet", ctypes.byref(device), number)
        _call(cuda, "cuDeviceGetUuid", raw, device)
    except OSError:
        return None
    return f"GPU-{uuid.UUID(bytes=raw.raw)}"


class _Memory(ctypes.Structure):
    _fields_ = [(name, ctypes.c_ulonglong) for name in ("total", "free", "used")]


class MemoryMeter:
    """Adds up how the GPU's used memory moves during our own commands, while the other side is stopped.

    The driver's figures for each process go by the host's ids, which a container does not know.
    Making one raises OSError where the driver does not tell.
    """

    def __init__(self, gpu: str) -> None:
        self._nvml, self._handle = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
        _call(self._nvml, "nvmlInit_v2")
        _call(self._nvml, "nvmlDeviceGetHandleByUUID", gpu.encode(), ctypes.byref(self._handle))
        # What there was for us, before we took any.
        self.free_mb: float = self._read().free / 1e6
        self.peak_mb = self._held_mb = 0.0

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        before = self._read().used
        try:
            yield
        finally:
            self._held_mb += (self._read().used - before) / 1e6
            self.peak_mb = max(self.peak_mb, self._held_mb)

    def _read(self) -> _Memory:
        memory = _Memory()
        _call(self._nvml, "nvmlDeviceGetMemoryInfo", self._handle, ctypes.byref(memory))
        return memory
