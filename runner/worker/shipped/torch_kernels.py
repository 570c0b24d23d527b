"""Counts and times the kernels of a PyTorch model: an eager one's ops, and what Inductor's code calls."""

from __future__ import annotations

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

PROFILE_S, MIN_CALLS, MAX_CALLS = 0.3, 3, 40
_WITHOUT_A_KERNEL = ("_unsafe_view", "empty", "empty_like", "empty_strided", "new_empty")

# A generated kernel is named after the ops in it, and then numbered.
_GENERATED = r"((?:cpp|triton)_\w+)_\d+"
_OF_A_LIBRARY = r"extern_kernels\.(\w+)|(?:torch\.ops\.\w+|aten)\.(\w+)[\w.]*"
_CALL = re.compile(rf"^ +(?:\w+ = )?(?:{_GENERATED}(?:\.run)?|{_OF_A_LIBRARY})\(", re.MULTILINE)


class Dispatched(TorchDispatchMode):  # type: ignore[misc]
    """Hears the ops of eager calls, and the types of their results. A view runs no kernel."""

    # Else it would refuse ops such as torch.cond.
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()
        self.types: set[Any] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        name = op.__name__.partition(".")[0]
        if not (getattr(op, "is_view", False) or name in _WITHOUT_A_KERNEL):
            self.counts[name] += 1
        results = result if isinstance(result, (tuple, list)) else [result]
        self.types.update(each.dtype for each in results if torch.is_tensor(each))
        return result


def kernels_called(modules: list[str]) -> dict[str, int] | None:
    """Reads the Python that Inductor wrote. Gives None where that only calls a wrapper in C++."""
    if any("CppWrapperCodeCache" in code for code in modules):
        return None
    return dict(Counter("".join(names) for code in modules for names in _CALL.findall(code)))


def kernel_times_ms(call: Callable[[], Any], is_compiled: bool) -> dict[str, float]:
    """Profiles some calls, and returns each kernel's own time in one."""
    if is_compiled:
        _announce_generated_kernels()
    calls = 0
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        deadline = time.perf_counter() + PROFILE_S
        while calls < MIN_CALLS or (calls < MAX_CALLS and time.perf_counter() < deadline):
            call()
            calls += 1
    seen = defaultdict(list)
    for event in profile.events():
        if "::" in event.name:
            seen[event.name.rpartition("::")[2]].append(event.self_cpu_time_total / 1e3)
    # The median call, since another process or the profiler's start may hold up any one.
    return {name: float(np.median([*map(sum, np.array_split(each, calls))])) for name, each in seen.items()}


def _announce_generated_kernels() -> None:
    """Wraps them for the profiler. Inductor's own switch for that would compile other code."""
    from torch._inductor.codecache import PyCodeCache

    def announced(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            with torch.profiler.record_function(f"inductor::{name}"):
                return kernel(*arguments)

        return run

    for module in set(PyCodeCache.modules):
        for name, kernel in list(vars(module).items()):
            if (found := re.fullmatch(_GENERATED, name)) and callable(kernel):
                setattr(module, name, announced(found[1], kernel))
