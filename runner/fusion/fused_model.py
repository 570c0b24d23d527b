"""From a graph that the runtime has optimised to a fused model of custom ops, and its library."""

import shutil
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from fusewatch.runner.fusion.graph.edits import DOMAIN
from fusewatch.runner.fusion.graph.inference import RuntimeTypes, read
from fusewatch.runner.fusion.kernels.compiler import build_library, find_compiler
from fusewatch.runner.fusion.kernels.pointwise import add_pointwise
from fusewatch.runner.fusion.kernels.product import add_product
from fusewatch.runner.fusion.kernels.source import Source
from fusewatch.runner.fusion.passes.rewrite import PassReport
from fusewatch.runner.fusion.pipeline import run_passes
from fusewatch.runner.fusion.products.product import PRODUCT
from fusewatch.runner.fusion.regions.building import POINTWISE
from fusewatch.runner.models.ir_models import save_in_one_file, save_with_external_data

# Each adds a node's kernel to the source, and returns the kernel's domain.
_WRITERS: dict[str, Callable[[ir.Node, Source], str]] = {POINTWISE: add_pointwise, PRODUCT: add_product}

# More weights than this go beside the model, where they are quicker to write and the runtime maps them.
MAX_INLINE_BYTES = 16 << 20


def lower(model: ir.Model, source: Source) -> None:
    """From now on the model needs a library that is built from `source`."""
    for node in model.graph:
        if node.domain == DOMAIN:
            node.domain = _WRITERS[node.op_type](node, source)
            node.attributes.clear()
            model.opset_imports[node.domain] = 1


@dataclass(frozen=True)
class FusedModel:
    model: Path
    library: Path
    # Op counts after the runtime's own optimisation, and after the passes.
    ops_before: dict[str, int]
    ops_after: dict[str, int]
    passes: list[PassReport]


def fuse_optimised(
    optimised: Path, types: RuntimeTypes, fused: Path, disabled_passes: Collection[str]
) -> FusedModel:
    compiler = find_compiler()
    model = read(onnx.load(optimised, load_external_data=False), types, optimised.parent)
    before = _count_ops(model)
    reports = run_passes(model, compiler.features, disabled_passes)
    source, library = Source(), fused.with_suffix(".so")
    lower(model, source)
    built = build_library(source.text(), compiler)
    # A process may have an earlier library of this name loaded, and would crash if it changed in place.
    library.unlink(missing_ok=True)
    shutil.copyfile(built, library)
    _save(model, fused)
    return FusedModel(fused, library, before, _count_ops(model), reports)


def _count_ops(model: ir.Model) -> dict[str, int]:
    return dict(Counter(node.op_type for node in model.graph.all_nodes()).most_common())


def _save(model: ir.Model, path: Path) -> None:
    NameFixPass()(model)
    weights = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    if sum(tensor.nbytes for tensor in weights if tensor is not None) > MAX_INLINE_BYTES:
        save_with_external_data(model, path)
    else:
        save_in_one_file(model, path)
