"""The way from a model to a fused one: the runtime's optimisation, the passes, and the kernels' library."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common
from onnx_ir.passes.common import NameFixPass

from fusewatch.db.errors import InputError
from fusewatch.runner.config.fields import suggest
from fusewatch.runner.config.variants import VariantSettings
from fusewatch.runner.fusion.choice import MeasuredChoice
from fusewatch.runner.fusion.inference import RuntimeTypes, read
from fusewatch.runner.fusion.kernels.equal_sizes import add_size_check, equal_axes
from fusewatch.runner.fusion.kernels.library import (
    Compiler,
    Source,
    build_library,
    compile_library,
    compile_seconds,
    find_compiler,
)
from fusewatch.runner.fusion.kernels.lowering import lower
from fusewatch.runner.fusion.passes.attention import FuseAttention
from fusewatch.runner.fusion.passes.canonicalise import Canonicalise
from fusewatch.runner.fusion.passes.equal_nodes import ShareEqualNodes
from fusewatch.runner.fusion.passes.joined_products import JoinProducts
from fusewatch.runner.fusion.passes.layout_chains import ComposeLayoutChains
from fusewatch.runner.fusion.passes.pointwise import FusePointwise
from fusewatch.runner.fusion.passes.products import Chooser, FuseProducts
from fusewatch.runner.fusion.passes.push_reshapes import PushReshapesDown
from fusewatch.runner.fusion.passes.rewrite import PassReport, Rewrite
from fusewatch.runner.fusion.passes.row_reductions import FuseRowReductions
from fusewatch.runner.fusion.passes.shape_queries import ResolveShapeQueries
from fusewatch.runner.fusion.passes.through_reshapes import FuseThroughReshapes
from fusewatch.runner.fusion.passes.unit_dims import FoldUnitDims
from fusewatch.runner.models.files import expose_tensors, read_model, stage
from fusewatch.runner.models.ir_models import save_in_one_file, save_with_external_data
from fusewatch.runner.processes.folders import scratch_folder
from fusewatch.runner.worker.onnx_runtime_internals import plain_cause
from fusewatch.runner.worker.shipped import LAID_OUT

PASSES: list[type[Rewrite]] = [
    FoldUnitDims,
    ComposeLayoutChains,
    FuseAttention,
    PushReshapesDown,
    FusePointwise,
    FuseThroughReshapes,
    FuseRowReductions,
    FuseProducts,
    JoinProducts,
]
# After each pass that changed something, and followed by CSE and DCE.
TIDYING: list[type[Rewrite]] = [Canonicalise, ResolveShapeQueries]
MAX_ROUNDS = 8
# Before it, ops broadcast by other rules.
OLDEST_OPSET = 7
# Equal constants must be one value before CSE can see that their users are equal. Weights are not compared.
MAX_SHARED_CONSTANT = 64

# More weights than this go beside the model, where they are quicker to write and the runtime maps them.
MAX_INLINE_BYTES = 16 << 20


@dataclass(frozen=True)
class FusedModel:
    model: Path
    library: Path
    # Op counts after the runtime's own optimisation, and after the passes.
    ops_before: dict[str, int]
    ops_after: dict[str, int]
    passes: list[PassReport]
    # What the passes and the C compiler took, whether or not the kernels were in the cache.
    seconds: float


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
    compiler = find_compiler(for_any_cpu=True)
    proto = read_model(path)
    free = {dim.dim_param for value in proto.graph.input for dim in value.type.tensor_type.shape.dim} - {""}
    for symbol in pinned.keys() - free:
        raise InputError(f"No input has a dimension named {symbol!r}. {suggest(symbol, free)}")
    with scratch_folder() as scratch:
        source = stage(path, proto, scratch)
        if pinned:
            source = _write_pinned(proto, pinned, scratch / "fusewatch-pinned.onnx")
        del proto
        optimised = scratch / "fusewatch-optimised" / "model.onnx"
        types = _optimise(source, optimised)
        Path(folder).mkdir(parents=True, exist_ok=True)
        fused = Path(folder, f"{name or path.stem}.fused.onnx")
        return fuse_optimised(optimised, types, fused, disabled_passes, compiler=compiler)


def require_folder(folder: Path) -> None:
    if file := next(filter(Path.is_file, (folder, *folder.parents)), None):
        raise InputError(f"Cannot write into {folder}: {file} is a file.")


def _check_call(model: Path, folder: Path, name: str | None, dims: Mapping[str, int]) -> None:
    if not model.is_file():
        raise InputError(f"There is no file {model}.")
    require_folder(folder)
    if name and "/" in name:
        raise InputError(f"The name {name!r} holds a slash. Folders belong in `folder`.")
    for symbol, size in dims.items():
        if not isinstance(size, Integral) or not 0 <= int(size) < 2**63:
            raise InputError(f"The size of {symbol!r} must be a whole number from 0 up, not {size!r}.")


def _write_pinned(model: onnx.ModelProto, dims: Mapping[str, int], path: Path) -> Path:
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in dims:
                dim.dim_value = int(dims[dim.dim_param])
    path.write_bytes(model.SerializeToString())
    return path


def _optimise(source: Path, optimised: Path) -> RuntimeTypes:
    """Does in this process what a run has its worker do."""
    # The runtime reads this as it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from fusewatch.runner.worker.onnx_runtime import OnnxRuntime

    runtime, exposed = (
        OnnxRuntime(VariantSettings().model_dump(), threads=1),
        optimised.with_name("exposed.onnx"),
    )
    try:
        runtime.save_for_passes(str(source), str(optimised))
        expose_tensors(optimised, exposed)
        return runtime.output_types(str(exposed))
    except (OSError, MemoryError):
        raise
    except Exception as error:  # The runtime's errors share no other base.
        if "bad_alloc" in str(error):
            raise MemoryError from error
        raise InputError(f"ONNX Runtime cannot load the model: {plain_cause(error)}") from error


def fuse_optimised(
    optimised: Path,
    types: RuntimeTypes,
    fused: Path,
    disabled_passes: Collection[str],
    cached: bool = True,
    compiler: Compiler | None = None,
) -> FusedModel:
    compiler, start = compiler or find_compiler(), time.perf_counter()
    model = read(onnx.load(optimised, load_external_data=False), types, optimised.parent)
    before, choice, assumed = _count_ops(model), MeasuredChoice(compiler), equal_axes(model.graph)
    with _leaving_to_the_runtime(model, optimised.parent / LAID_OUT / optimised.name):
        reports = run_passes(model, choice, disabled_passes)
    source, library = Source(), fused.with_suffix(".so")
    lower(model, source)
    if assumed and any(report.changes for report in reports):
        add_size_check(model, assumed, source)
    passes_s = time.perf_counter() - start - choice.seconds
    text = source.text()
    built = build_library(text, compiler) if cached else compile_library(text, compiler, optimised.parent)
    # A process may have an earlier library of this name loaded, and would crash if it changed in place.
    library.unlink(missing_ok=True)
    shutil.copyfile(built, library)
    _save(model, fused)
    return FusedModel(fused, library, before, _count_ops(model), reports, passes_s + compile_seconds(built))


@contextmanager
def _leaving_to_the_runtime(model: ir.Model, laid_out: Path) -> Iterator[None]:
    """Hides from the passes the ops that the runtime joins to a convolution, or runs in its layout.

    A kernel of ours among them would have the runtime lay its tensors out plainly, and back again.
    """
    domains = {}
    if laid_out.exists():
        graph = onnx.load(laid_out, load_external_data=False).graph
        untouched = {(node.op_type, *node.output) for node in graph.node}
        domains = {
            node: node.domain
            for node in model.graph
            if (node.op_type, *(value.name for value in node.outputs)) not in untouched
        }
    for node, domain in domains.items():
        node.domain = f"{domain}.hidden"
    yield
    for node, domain in domains.items():
        node.domain = domain


def require_passes(names: Collection[str]) -> None:
    if isinstance(names, str):
        raise InputError(f"`disabled_passes` is a list of names, not the text {names!r}.")
    known = [each.name for each in (*PASSES, *TIDYING)]
    for name in sorted(set(names) - set(known)):
        raise InputError(f"There is no pass {name!r}. {suggest(name, known)}")


def run_passes(model: ir.Model, chooser: Chooser, disabled: Collection[str] = ()) -> list[PassReport]:
    """Runs the passes until none changes anything."""
    require_passes(disabled)
    passes, tidying = (
        [
            FuseProducts(chooser) if each is FuseProducts else each()
            for each in group
            if each.name not in disabled
        ]
        for group in (PASSES, TIDYING)
    )
    reports = [each.report for each in (*passes, *tidying)]
    if (opset := model.opset_imports.get("", OLDEST_OPSET)) < OLDEST_OPSET:
        for report in reports:
            report.decline("the graph", f"its opset is {opset}, and the passes need {OLDEST_OPSET} or later")
        return reports
    _tidy(model, tidying)
    for _ in range(MAX_ROUNDS):
        changed = False
        for each in passes:
            if each(model).modified:
                _tidy(model, tidying)
                changed = True
        if not changed:
            break
    return reports


def _tidy(model: ir.Model, tidying: list[Rewrite]) -> None:
    # Not ir.passes.Sequential, whose error does not say what went wrong.
    for each in tidying:
        each(model)
    common.DeduplicateInitializersPass(size_limit=MAX_SHARED_CONSTANT)(model)
    ShareEqualNodes()(model)
    common.RemoveUnusedNodesPass()(model)


def _count_ops(model: ir.Model) -> dict[str, int]:
    return dict(Counter(node.op_type for node in model.graph.all_nodes()).most_common())


def _save(model: ir.Model, path: Path) -> None:
    NameFixPass()(model)
    # The runtime imports every domain that it knows, and earlier releases refuse the later versions.
    common.RemoveUnusedOpsetsPass()(model)
    weights = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    if sum(tensor.nbytes for tensor in weights if tensor is not None) > MAX_INLINE_BYTES:
        save_with_external_data(model, path)
    else:
        save_in_one_file(model, path)
