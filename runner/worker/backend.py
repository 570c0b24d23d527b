"""The interface of a back end, and what stands in for the methods that one leaves out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from .tensors import Tensors

REQUIRED = ("version", "compile", "run")


class Backend:
    """Drives an instance of the class that a variant names. docs/backends.md describes the methods."""

    def __init__(self, kind: type, options: dict[str, Any], threads: int) -> None:
        if missing := [name for name in REQUIRED if not hasattr(kind, name)]:
            raise TypeError(f"{kind.__name__} is no back end: it lacks {' and '.join(missing)}")
        self.own = kind(options, threads)

    def version(self) -> str:
        return str(self.own.version())

    def device(self) -> str | None:
        device = self._optional("device")
        return str(device) if device else None

    def needs_static_shapes(self) -> bool:
        return bool(self._optional("needs_static_shapes"))

    def enable_profiling(self) -> None:
        self._optional("enable_profiling")

    def compile(self, model: str) -> None:
        self.own.compile(model)
        self._optional("synchronize")

    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        """The call that is timed. The inputs are on the device before it, and the device is idle after it."""
        run = functools.partial(self.own.run, self.own.upload(inputs) if self._has("upload") else inputs)
        if not self._has("synchronize"):
            return run
        synchronize = self.own.synchronize
        synchronize()

        def run_to_the_end() -> Any:
            outputs = run()
            synchronize()
            return outputs

        return run_to_the_end

    def outputs(self, inputs: Tensors) -> Mapping[str, Any]:
        outputs = self.bind(inputs)()
        if self._has("download"):
            outputs = self.own.download(outputs)
        if not isinstance(outputs, Mapping):
            raise TypeError(f"the back end gave a {type(outputs).__name__}, not arrays by output name")
        return outputs

    def op_counts(self) -> dict[str, int] | None:
        counts = self._optional("op_counts")
        return None if counts is None else {str(op): int(count) for op, count in counts.items()}

    def op_times_ms(self) -> dict[str, float]:
        times = {str(op): round(float(ms), 5) for op, ms in (self._optional("op_times_ms") or {}).items()}
        return {op: times[op] for op in sorted(times, key=lambda op: -times[op]) if times[op] < float("inf")}

    def _has(self, method: str) -> bool:
        return callable(getattr(self.own, method, None))

    def _optional(self, method: str) -> Any:
        return getattr(self.own, method)() if self._has(method) else None
