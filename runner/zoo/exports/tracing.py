"""Turns a call on a PyTorch model into an ONNX file in which nothing is fused yet."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime
import torch  # type: ignore[import-not-found, unused-ignore]
from onnx_ir.passes import common as passes
from onnxscript.optimizer import fold_constants

from fusewatch.runner.prepare.folding import MAX_NEW_ELEMENTS
from fusewatch.runner.prepare.ir_models import save_with_external_data

# It has LayerNormalization, and leaves Gelu and attention for the compiler to find.
OPSET = 18
MAX_ERROR = 1e-3

# An input's example, and the names of its free axes.
Example = tuple[torch.Tensor, Mapping[int, str]]


def trace(
    model: torch.nn.Module,
    call: Callable[..., Sequence[torch.Tensor]],
    inputs: Mapping[str, Example],
    outputs: Sequence[str],
    path: Path,
) -> None:
    """`call` takes the inputs in order."""
    # A class of our own, since the exporter takes only modules, and finds the weights in their children.
    members = {"forward": lambda self, tensors: tuple(call(*tensors))}
    module = type("Call", (torch.nn.Module,), members)()
    module.model = model
    examples = [tensor for tensor, _ in inputs.values()]
    with torch.no_grad():
        expected = module.eval()(examples)
        program = torch.onnx.export(
            module,
            (examples,),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=([dict(axes) for _, axes in inputs.values()],),
            opset_version=OPSET,
            dynamo=True,
            # Its optimiser fuses Conv with BatchNormalization, which would leave no unfused model.
            optimize=False,
        )
    assert program is not None
    _tidy(program.model)
    save_with_external_data(program.model, path)
    _verify(path, {name: tensor.numpy() for name, (tensor, _) in inputs.items()}, expected)


def _tidy(model: ir.Model) -> None:
    # Folding turns the transposes of weights into weights, which the quantiser insists on.
    fold_constants(
        model, onnx_shape_inference=True, output_size_limit=MAX_NEW_ELEMENTS, should_fold=lambda node: True
    )
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.NameFixPass(),
        # Stack traces hold this machine's paths, and would give each machine's export another hash.
        passes.ClearMetadataAndDocStringPass(),
    )(model)


def _verify(path: Path, inputs: dict[str, Any], expected: Sequence[torch.Tensor]) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    for output, actual, wanted in zip(
        session.get_outputs(), session.run(None, inputs), expected, strict=True
    ):
        error = np.abs(actual - wanted.numpy()).max() / float(wanted.abs().max())
        if not error <= MAX_ERROR:
            raise ValueError(f"{output.name} differs from PyTorch's by {error:.2g} of its largest magnitude")
