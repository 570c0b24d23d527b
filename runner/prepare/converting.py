"""Makes the fp16 and int8 forms of a model with ONNX Runtime's own converters."""

import shutil
from pathlib import Path
from typing import Any

from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from fusewatch.db.errors import InputError
from fusewatch.runner.config.fields import Conversion
from fusewatch.runner.models.files import external_locations, read_model, stage
from fusewatch.runner.models.ir_models import save_in_one_file, save_with_external_data, to_ir
from fusewatch.runner.prepare.census import precision_of
from fusewatch.runner.processes.folders import scratch_folder

# Without VNNI, x86 adds pairs of uint8 × int8 products in 16 bits, which saturate unless the weights keep
# to 7 bits.
REDUCE_RANGE = True
# Before it, DequantizeLinear takes one scale for a whole tensor.
PER_CHANNEL_OPSET = 13


def convert_file(model: Path, converted: Path, conversion: Conversion, inputs: dict[str, Any]) -> None:
    """Converts a model, whose inputs and outputs keep their types. `inputs` calibrate int8-static."""
    proto = read_model(model)
    if (precision := precision_of(proto.graph)) != "fp32":
        raise InputError(f"`convert` takes an fp32 model, and {model.name} is {precision}.")
    external = bool(external_locations(proto))
    with scratch_folder() as folder:
        # The converters write files beside the model, whose folder is not ours.
        source = stage(model, proto, folder)
        if source.parent != folder:
            source = shutil.copyfile(source, folder / "fusewatch-source.onnx")
        if conversion == "fp16":
            _halve(source, converted, external)
        elif conversion == "int8":
            quantization.quantize_dynamic(
                source,
                converted,
                # One scale for a whole matrix loses the columns that have no outlier.
                per_channel=True,
                reduce_range=REDUCE_RANGE,
                use_external_data_format=external,
            )
        else:
            opset = max(each.version for each in proto.opset_import if each.domain in ("", "ai.onnx"))
            _quantise_statically(source, converted, external, inputs, opset >= PER_CHANNEL_OPSET)
    if precision_of(read_model(converted).graph) == "fp32":
        raise InputError(f"ONNX Runtime finds nothing in {model.name} to convert to {conversion}.")


def _halve(source: Path, converted: Path, external: bool) -> None:
    model = to_ir(convert_float_to_float16(str(source), keep_io_types=True), source.parent)
    # The converter puts its casts last.
    model.graph.sort()
    (save_with_external_data if external else save_in_one_file)(model, converted)


def _quantise_statically(
    source: Path, converted: Path, external: bool, inputs: dict[str, Any], per_channel: bool
) -> None:
    # This merges BatchNormalization into Conv. Left between them, it would keep the model in floats.
    merged = source.with_name("fusewatch-merged.onnx")
    quantization.quant_pre_process(
        source, merged, skip_symbolic_shape=True, save_as_external_data=external, all_tensors_to_one_file=True
    )
    quantization.quantize_static(
        merged,
        converted,
        _Calibration(inputs),
        activation_type=quantization.QuantType.QUInt8,
        per_channel=per_channel,
        reduce_range=REDUCE_RANGE,
        use_external_data_format=external,
    )


class _Calibration:
    """What the quantiser asks of a reader of calibration data."""

    def __init__(self, inputs: dict[str, Any]) -> None:
        self._feeds = iter([inputs])

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)
