"""What a reader should know beside a row's figures: how its sides ran, and how they were timed."""

import platform

from fusewatch.db.document.metrics import RATE
from fusewatch.runner.measure.sides import Attempt
from fusewatch.runner.timing.settling import Timing
from fusewatch.runner.worker.providers import CPU

MAX_DIMS_NAMED = MAX_OPS_NAMED = 6


def notes_on(side: Attempt) -> list[str]:
    if side.prepared is None:
        return []
    notes = list(side.prepared.notes)
    settings = side.side.variant.settings
    if side.is_pinned:
        dims = ", ".join(side.prepared.free_dims[:MAX_DIMS_NAMED]) + ", …" * bool(
            side.prepared.free_dims[MAX_DIMS_NAMED:]
        )
        notes.append(f"The {side.name} side's free dimensions are pinned to the timed sizes: {dims}.")
    notes += [
        f"The {side.name} side's {step}."
        for step in (side.derived.steps if side.derived and side.ready else ())
    ]
    if side.ready and side.ready.probe.census is None and settings.is_onnx_runtime:
        notes.append(
            f"The {side.name} side's compiled graph could not be saved, so its op counts are unknown."
        )
    on_x86 = side.side.variant.device is None and platform.machine() == "x86_64"
    if side.prepared.precision == "fp16" and on_x86 and settings.is_onnx_runtime:
        notes.append("On x86 CPUs, fp16 graphs mostly compute in fp32 behind casts.")
    if side.side.case and side.side.case.is_ort and settings.optimization == "off":
        notes.append(
            f"A .ort file has no unfused form: the {side.name} side keeps the fusions of its conversion. "
            "To judge those, compare the file with its .onnx."
        )
    return notes + _on_device(side)


def _on_device(side: Attempt) -> list[str]:
    settings, notes = side.side.variant.settings, []
    if side.ready is None:
        return []
    placement, footprint = side.ready.probe.placement, side.ready.probe.footprint
    if settings.allows_tf32:
        notes.append(
            f"The {side.name} side may multiply in TF32, so its fp32 outputs have the limits of `tf32`."
        )
    if placement == {}:
        notes.append(f"The runtime did not say which provider took the {side.name} side's nodes.")
    elif placement and list(placement) != [settings.provider]:
        order = [name for name in (*settings.by_provider, CPU) if name in placement]
        shares = ", ".join(_share(name, *placement[name]) for name in order)
        notes.append(f"Not all of the {side.name} side's nodes ran on its first provider: {shares}.")
    if not settings.is_on_cpu and footprint.device_mb is None:
        notes.append(f"The {side.name} side's device memory could not be measured.")
    return notes


def _share(provider: str, count: int, ops: dict[str, int]) -> str:
    if provider != CPU:
        return f"{count:,} on {provider.removesuffix('ExecutionProvider')}"
    named = [f"{op} × {times:,}" for op, times in ops.items()]
    listed = ", ".join([*named[:MAX_OPS_NAMED], *["…"] * (len(named) > MAX_OPS_NAMED)])
    return f"{count:,} on the CPU" + f" ({listed})" * bool(listed)


def notes_on_timing(timing: Timing) -> list[str]:
    notes = []
    if not timing.is_together:
        notes.append(
            "The sides do not fit in memory together, so whole processes took turns, which is noisier."
        )
    if timing.is_shortsighted:
        notes.append(
            "A thousand calls do not fit in the budget, so a stall as rare as that was not looked for."
        )
    if calls := timing.pace.warm_up_calls:
        notes.append(
            f"A side changed its speed in its early calls, so the first {calls:,} of each were not timed."
        )
    if timing.tally.change(RATE.name).verdict == "unsure" and any(
        each.disturbance for each in timing.tally.observations[RATE.name]
    ):
        notes.append("Other processes kept taking the cores. Use fewer --threads, or a quieter machine.")
    return notes
