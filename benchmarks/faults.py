"""A synthetic back end and transform for calibration.py, whose options switch on one fault each.

Their work is a count of real matrix products, so a busy machine slows them as it would a model.
"""

import mmap
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

_SMALL = np.ones((96, 96), np.float32)
_LARGE = np.ones((256, 256), np.float32)


def work(products: float) -> None:
    for _ in range(round(products)):
        _SMALL @ _SMALL


def _large_work(products: int) -> None:
    """NumPy lets go of the interpreter's lock in a product this large, so threads run side by side."""
    for _ in range(products):
        _LARGE @ _LARGE


def transform(source: str, target: str) -> None:
    work(float(os.environ.get("TRANSFORM", "0")))
    # A field of the model's that a reader passes over: its documentation, of 127 bytes each time.
    Path(target).write_bytes(
        Path(source).read_bytes() + (b"2\x7f" + b" " * 127) * int(os.environ.get("PADDING", "0"))
    )


class Faulty:
    def __init__(self, options: dict[str, Any], threads: int) -> None:
        self._option = lambda name: options.get(name, 0)
        self._calls, self._kept = 0, list[object]()
        self._call, self._period, self._stall, self._leak = map(
            self._option, ("call", "period", "stall", "leak")
        )

    def version(self) -> str:
        return "synthetic"

    def compile(self, model: str) -> None:
        work(self._option("compile"))
        self._kept.append(np.ones(self._option("memory"), np.uint8))
        if size := self._option("mapped"):
            with Path(self._option("weights")).open("rb") as file:
                self._kept.append(weights := mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ))
            np.frombuffer(weights, np.uint8)[:: mmap.PAGESIZE].sum()

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        self._calls += 1
        if self._calls == 1:
            work(self._option("first"))
        work(self._option("tuning") if self._calls <= self._option("tunes_for") else self._call)
        if self._period and self._calls % self._period == 0:
            work(self._stall)
        if self._leak:
            self._kept.append(b"\1" * self._leak)
        if own := self._option("own_thread"):
            other = threading.Thread(target=_large_work, args=[self._option("other_thread")])
            other.start()
            _large_work(own)
            other.join()
        return {"y": inputs["x"]}
