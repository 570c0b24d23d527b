"""The whole way from a model to a fused one: the runtime's optimisation, then the passes."""

import os
from collections.abc import Collection, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from fusewatch.db.errors import InputError
from fusewatch.runner.config.fields import suggest
from fusewatch.runner.fusion.fused_model import FusedModel, fuse_optimised
from fusewatch.runner.fusion.graph.inference import RuntimeTypes
from fusewatch.runner.fusion.kernels.compiler import find_compiler
from fusewatch.runner.fusion.pipeline import require_passes
from fusewatch.runner.models.files import expose_tensors, read_model, stage
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.worker.onnx_runtime_internals import plain_cause


def fuse(
    model: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    name: str | None = None,
    dims: Mapping[str, int] | None = None,
    disabled_passes: Collection[str] = (),
) -> FusedModel:
    """Writes NAME.fused.onnx and its library NAME.fused.so into `folder`. NAME is the model's by default.

    `dims` pins symbolic dimensions of the inputs by name. The others stay free.
    """
    path, pinned = Path(model), dims or {}
    # Before the slow part.
    _check_call(path, Path(folder), name, pinned)
    require_passes(disabled_passes)
    find_compiler()
    proto = read_model(path)
    free = {dim.dim_param for value in proto.graph.input for dim in value.type.tensor_type.shape.dim} - {""}
    for symbol in pinned.keys() - free:
        raise InputError(f"No input has a dimension named {symbol!r}. {suggest(symbol, free)}")
    with scratch_folder() as scratch:
        source = stage(path, proto, scratch)
        del proto
        optimised = scratch / "fusewatch-optimised" / "model.onnx"
        types = _optimise(source, optimised, pinned)
        Path(folder).mkdir(parents=True, exist_ok=True)
        return fuse_optimised(
            optimised, types, Path(folder, f"{name or path.stem}.fused.onnx"), disabled_passes
        )


def _check_call(model: Path, folder: Path, name: str | None, dims: Mapping[str, int]) -> None:
    if not model.is_file():
        raise InputError(f"There is no file {model}.")
    if file := next(filter(Path.is_file, (folder, *folder.parents)), None):
        raise InputError(f"Cannot write into {folder}: {file} is a file.")
    if name and "/" in name:
        raise InputError(f"The name {name!r} holds a slash. Folders belong in `folder`.")
    for symbol, size in dims.items():
        if not isinstance(size, Integral) or not 0 <= int(size) < 2**63:
            raise InputError(f"The size of {symbol!r} must be a whole number from 0 up, not {size!r}.")


def _optimise(source: Path, optimised: Path, dims: Mapping[str, int]) -> RuntimeTypes:
    # The runtime reads this as it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    from fusewatch.runner.worker.onnx_runtime import only_load, output_types, save_while_loading

    def load(model: Path, options: Any) -> Any:
        # It would warn that the saved graph is for this CPU, as the kernels are too.
        options.log_severity_level = 4
        try:
            return onnxruntime.InferenceSession(
                model, options, providers=["CPUExecutionProvider"], enable_fallback=0
            )
        except Exception as error:  # The runtime's errors share no other base.
            raise InputError(f"ONNX Runtime cannot load the model: {plain_cause(error)}") from error

    saving, asking = onnxruntime.SessionOptions(), onnxruntime.SessionOptions()
    for symbol, size in dims.items():
        saving.add_free_dimension_override_by_name(symbol, size)
    optimised.parent.mkdir()
    save_while_loading(saving, str(optimised))
    load(source, saving)
    exposed = optimised.with_name("exposed.onnx")
    expose_tensors(optimised, exposed)
    only_load(asking)
    return output_types(load(exposed, asking))
