"""What a variant and a build mean for a PyTorch model."""

import dataclasses

from fusewatch.db.document.comparison import UNFUSED
from fusewatch.runner.builds.build import Build
from fusewatch.runner.config.variants import TorchSettings, Variant, VariantSettings
from fusewatch.runner.measure.plan import PlannedRow, Side
from fusewatch.runner.worker.shipped import TORCH
from fusewatch.runner.zoo.cases import Case


def as_run(row: PlannedRow) -> PlannedRow:
    """Gives the sides of a PyTorch model the back end that runs it. Any other row stays as it is."""
    if not row.case.is_torch:
        return row
    old, new = (
        Side(torch_build(each.build), torch_variant(each.variant), each.case) for each in (row.old, row.new)
    )
    return dataclasses.replace(row, old=old, new=new)


def variants_as_run(variants: list[Variant], cases: list[Case]) -> list[Variant]:
    """Returns the variants in each form that some of the cases need."""
    for_onnx = [each for each in variants if not each.settings.torch]
    return [
        *(for_onnx if not all(case.is_torch for case in cases) else []),
        *(map(torch_variant, variants) if any(case.is_torch for case in cases) else []),
    ]


def torch_build(build: Build) -> Build:
    return dataclasses.replace(build, python=build.torch_python, runtime="") if build.torch_python else build


def torch_variant(variant: Variant) -> Variant:
    settings = variant.settings
    torch = settings.torch or TorchSettings(compile=variant.name != UNFUSED)
    return Variant(variant.name, _on_torch(torch, settings.environment))


def eager(settings: VariantSettings) -> VariantSettings:
    """Returns the reference's settings: the same device, and only the variables that find things."""
    assert settings.torch is not None
    needed = {
        name: value
        for name, value in settings.environment.items()
        if name.endswith(("PATH", "_VISIBLE_DEVICES"))
    }
    return _on_torch(TorchSettings(compile=False, device=settings.torch.device), needed)


def _on_torch(torch: TorchSettings, environment: dict[str, str]) -> VariantSettings:
    # No configuration may name this back end, which takes no ONNX file.
    return VariantSettings.model_construct(backend=TORCH, torch=torch, environment=environment)
