"""Which variants suit which kinds of model."""

from fusewatch.db.document.comparison import UNFUSED
from fusewatch.runner.config.variants import BUILT_IN, Variant
from fusewatch.runner.measure.plan import PlannedRow
from fusewatch.runner.zoo.cases import Case

# The keys of a variant that rewrite the model's file, or hand it to another compiler.
_NEED_AN_ONNX_FILE = {"transform", "own_passes", "convert", "backend"}


def misfit(row: PlannedRow) -> str | None:
    """Says why the row cannot be measured, if a variant is for another kind of model."""
    if row.is_benchmark:
        return None
    sides = row.old, row.new
    if len({side.case.is_torch for side in sides if side.case}) > 1:
        return "An ONNX model cannot be compared with a PyTorch model, whose inputs have other names."
    return next(filter(None, (_misfit(side.variant, side.case or row.case) for side in sides)), None)


def _misfit(variant: Variant, case: Case) -> str | None:
    keys = variant.settings.onnx_keys
    if variant.settings.torch and not case.is_torch:
        return f"The variant {variant.name} has a `torch` table, and {case.name} is an ONNX model."
    if case.is_torch and variant.name != UNFUSED and keys:
        sets = "" if variant.name in BUILT_IN else f", as it sets `{keys[0]}`"
        return f"The variant {variant.name} is for ONNX{sets}, and {case.name} is a PyTorch model."
    if case.is_ort and (unfit := _NEED_AN_ONNX_FILE.intersection(keys)):
        return (
            f"The variant {variant.name} needs an ONNX file, as it sets `{min(unfit)}`, and {case.name} is a "
            ".ort file. Name the .onnx file that it was made from."
        )
    return None
