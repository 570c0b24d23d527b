"""Finds out which runtime and which device a side uses, and which lock keeps other runs off that."""

import contextlib
from dataclasses import dataclass, replace

from fusewatch.db.document.comparison import NO_BUILD
from fusewatch.runner.builds.build import START_TIMEOUT_S, located, whereabouts
from fusewatch.runner.measure.plan import PlannedRow, Side
from fusewatch.runner.measure.torch_sides import as_run
from fusewatch.runner.processes.child import Child, ChildError
from fusewatch.runner.processes.machine import ANY_DEVICE, describe_gpu
from fusewatch.runner.worker.providers import AMD_PROVIDERS
from fusewatch.runner.worker.shipped import ONNX_RUNTIME, TORCH

MAX_NAME_CHARS = 200


@dataclass(frozen=True)
class Runtime:
    # With its version. None for a back end that does not load.
    name: str | None
    # None for the CPU.
    device: str | None = None
    needs_static_shapes: bool = False
    # The device's UUID, where it is NVIDIA's.
    gpu: str | None = None


class Runtimes:
    """Asks each back end only once."""

    def __init__(self) -> None:
        self._known: dict[str, Runtime] = {}

    def of(self, side: Side) -> Runtime:
        key = repr((side.build, side.variant))
        if key not in self._known:
            self._known[key] = _ask(side)
        return self._known[key]

    def device_of(self, row: PlannedRow) -> str | None:
        devices = {self.of(side).device for side in _maybe_on_devices(row)}
        return " and ".join(sorted(filter(None, devices))) or None

    def locks_of(self, row: PlannedRow) -> list[str]:
        """Names the devices to lock. Where a side's is not known for sure, that is all of them."""
        locks = []
        for side in _maybe_on_devices(row):
            runtime, is_amd = self.of(side), side.variant.settings.provider in AMD_PROVIDERS
            if runtime.device:
                locks.append(runtime.gpu or (side.variant.device if is_amd else None) or ANY_DEVICE)
        return locks


def _maybe_on_devices(row: PlannedRow) -> list[Side]:
    """Leaves out what its variant shows to be on the CPU. Asking torch takes as long as importing it."""
    row = as_run(row)
    return [
        side
        for side in (row.old, row.new)
        if side.variant.device or side.variant.settings.backend not in (ONNX_RUNTIME, TORCH)
    ]


def _ask(side: Side) -> Runtime:
    build, settings = side.build, side.variant.settings
    if build.name == NO_BUILD:
        return Runtime(None)
    gpu = _gpu_of(side)
    if not settings.is_onnx_runtime:
        return replace(_described(side), gpu=gpu)
    if (number := side.variant.device) is None:
        return Runtime(build.runtime or None)
    of_plugin = _described(side).device if settings.provider_plugin and not gpu else None
    return Runtime(build.runtime or None, of_plugin or describe_gpu(settings.provider, number, gpu), gpu=gpu)


def _described(side: Side) -> Runtime:
    build, settings = side.build, side.variant.settings
    with contextlib.suppress(ChildError), _start(side) as worker:
        worker.call("load_backend", backend=located(settings, build).backend, **whereabouts(build))
        name, device, static = worker.call("describe", options=settings.options)
        return Runtime(name[:MAX_NAME_CHARS], device and device[:MAX_NAME_CHARS], static)
    return Runtime(None)


def _gpu_of(side: Side) -> str | None:
    """Asks CUDA under the side's own variables, which hide and reorder the devices."""
    number = side.variant.settings.cuda_number
    if number and number.isdecimal():
        with contextlib.suppress(ChildError), _start(side) as worker:
            uuid: str | None = worker.call("gpu_uuid", number=int(number))
            return uuid
    return None


def _start(side: Side) -> Child:
    return side.build.start_worker(START_TIMEOUT_S, side.variant.settings.environment, preload=False)
