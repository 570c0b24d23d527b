"""Which runtime a side measures, and on which device."""

import contextlib
from dataclasses import dataclass

from fusewatch.db.document.comparison import NO_BUILD
from fusewatch.runner.builds.build import START_TIMEOUT_S
from fusewatch.runner.builds.repository_files import located, whereabouts
from fusewatch.runner.measure.plan import PlannedRow, Side
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.timing.machine import describe_gpu

MAX_NAME_CHARS = 200


@dataclass(frozen=True)
class Runtime:
    # With its version. None for a back end that does not load.
    name: str | None
    # None for the CPU.
    device: str | None = None
    needs_static_shapes: bool = False


class Runtimes:
    """Asks each back end once."""

    def __init__(self) -> None:
        self._known: dict[str, Runtime] = {}

    def of(self, side: Side) -> Runtime:
        key = repr((side.build, side.variant))
        if key not in self._known:
            self._known[key] = _ask(side)
        return self._known[key]

    def device_of(self, row: PlannedRow) -> str | None:
        devices = {self.of(side).device for side in (row.old, row.new)}
        return " and ".join(sorted(filter(None, devices))) or None


def _ask(side: Side) -> Runtime:
    build, settings = side.build, side.variant.settings
    if build.name == NO_BUILD:
        return Runtime(None)
    if settings.is_onnx_runtime:
        number = side.variant.device
        device = None if number is None else describe_gpu(settings.provider, number)
        return Runtime(build.runtime or None, device)
    with (
        contextlib.suppress(ChildError),
        build.start_worker(START_TIMEOUT_S, settings.environment, preload=False) as worker,
    ):
        worker.call("load_backend", backend=located(settings, build).backend, **whereabouts(build))
        name, device, static = worker.call("describe", options=settings.backend_options)
        return Runtime(name[:MAX_NAME_CHARS], device and device[:MAX_NAME_CHARS], static)
    return Runtime(None)
