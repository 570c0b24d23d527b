"""Chooses for each product between our kernel and the runtime's, by cached times of both on this CPU."""

import functools
import json
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from fusewatch.db.errors import JobError
from fusewatch.runner.cache import Recipe, open_cached
from fusewatch.runner.fusion.accesses import behind_reshapes, is_layout_op
from fusewatch.runner.fusion.graph import sole_user
from fusewatch.runner.fusion.inference import read
from fusewatch.runner.fusion.kernels.library import Compiler, Source, compile_library
from fusewatch.runner.fusion.kernels.lowering import lower
from fusewatch.runner.fusion.matmul import wrap_matmul
from fusewatch.runner.fusion.passes.products import FuseProducts
from fusewatch.runner.fusion.regions import UnsupportedError, is_pointwise
from fusewatch.runner.fusion.sizes import ONE, Size
from fusewatch.runner.processes.child import Child, ChildError, without_secrets
from fusewatch.runner.processes.folders import scratch_folder

# Each symbolic size is tried at these, and the ratios are averaged.
FREE_SIZES = (1, 16, 128)
# Of the batch, the rows, the depth and the columns. Beyond these the ratio hardly changes.
LARGEST = (4, 256, 1024, 1024)
# Near a tie ours is kept, since it may save more around it than a trial shows.
MARGIN = 1.05
# A small product is repeated in its trial until it has so many multiplications, to hide the cost of a call.
MIN_WORK = 1 << 21
MAX_COPIES = 32
TIMEOUT_S = 300
_RATIO = "times/ratio.json"


@dataclass(frozen=True)
class Trial:
    # Batch, rows, depth and columns. None stands for a symbolic size.
    sizes: tuple[int | None, ...]
    right: Literal["weights", "plain", "transposed"]
    is_left_transposed: bool = False
    # Whether something follows that our kernel would do on the way. An addition stands for it.
    is_followed: bool = False

    def __str__(self) -> str:
        return "×".join("free" if size is None else str(size) for size in self.sizes)

    @property
    def points(self) -> list["Trial"]:
        fixed = (
            tuple(size or min(free, most) for size, most in zip(self.sizes, LARGEST, strict=True))
            for free in FREE_SIZES
        )
        return [replace(self, sizes=sizes) for sizes in dict.fromkeys(fixed)]


class MeasuredChoice:
    """Given the runtime's products, returns those that it runs faster than our kernel would."""

    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler.for_this_cpu()
        self._ratios: dict[Trial, float] = {}
        # The cache spares most users this time, so it is no part of what the passes take.
        self.seconds = 0.0

    def __call__(self, products: Sequence[ir.Node]) -> list[ir.Node]:
        start, trials = time.perf_counter(), {}
        for node in products:
            with suppress(UnsupportedError):
                trials[node] = trial_of(node)
        new = [trial for trial in dict.fromkeys(trials.values()) if trial not in self._ratios]
        # One call of the compiler serves all that the cache lacks.
        measured = functools.cache(lambda: measure(new, self._compiler))
        setting = Source().text(), self._compiler, _runtime_version()
        self._ratios |= {trial: self._cached(trial, setting, measured) for trial in new}
        self.seconds += time.perf_counter() - start
        return [node for node, trial in trials.items() if self._ratios[trial] > MARGIN]

    def _cached(
        self, trial: Trial, setting: tuple[object, ...], measured: Callable[[], dict[Trial, float]]
    ) -> float:
        def fill(folder: Path) -> None:
            (folder / _RATIO).parent.mkdir()
            (folder / _RATIO).write_text(json.dumps(measured()[trial]))

        def ratio_in(folder: Path) -> float:
            try:
                return float((folder / _RATIO).read_text())
            except (OSError, ValueError) as error:
                raise JobError(f"The times in {folder} are damaged.") from error

        identity = repr((trial, *setting))
        recipe = Recipe(
            f"times of the product {trial}", "kernels", identity, fill, ratio_in, category="kernels"
        )
        with open_cached(recipe) as ratio:
            return ratio


def trial_of(node: ir.Node) -> Trial:
    matmul = wrap_matmul(node)

    def tried(size: Size, most: int) -> int | None:
        return min(size.factor, most) if size.is_static or size.factor >= most else None

    user = sole_user(node.outputs[0])
    reads = {behind_reshapes(value) for value in node.inputs[:2] if value is not None}
    saves_a_copy = not reads >= {behind_reshapes(each.value) for each in (matmul.left, matmul.right)}
    return Trial(
        tuple(map(tried, (matmul.batch, matmul.rows, matmul.depth, matmul.columns), LARGEST)),
        "weights"
        if matmul.has_weights
        else "plain"
        if matmul.right.matrices.column_stride == ONE
        else "transposed",
        matmul.left.matrices.column_stride != ONE,
        len(matmul.steps) > 1
        or saves_a_copy
        or (user is not None and (is_pointwise(user) or is_layout_op(user))),
    )


def measure(trials: Sequence[Trial], compiler: Compiler) -> dict[Trial, float]:
    """Returns the time of our kernel over that of the runtime's."""
    source = Source()
    plain = {point: _plain_model(point) for trial in trials for point in trial.points}
    fused = {point: _fused_model(model, source) for point, model in plain.items()}
    # In its own process, since a runtime that has loaded kernels lists them in every graph that it saves.
    command = [sys.executable, "-P", "-m", "fusewatch.runner.fusion.stopwatch"]
    with scratch_folder() as scratch, Child(command, without_secrets(), TIMEOUT_S) as stopwatch:
        library, ratios = compile_library(source.text(), compiler, scratch), {}
        paths = [scratch / "ours.onnx", scratch / "theirs.onnx"]
        for point in plain:
            copies = min(math.ceil(MIN_WORK / math.prod(filter(None, point.sizes))), MAX_COPIES)
            for model, path in zip((fused[point], plain[point]), paths, strict=True):
                path.write_bytes(_repeated(model, copies).SerializeToString())
            try:
                ours, theirs = stopwatch.call("least_times", models=paths, library=library)
            except ChildError as error:
                raise JobError(f"The product {point} could not be timed: {error}") from error
            ratios[point] = ours / theirs
    return {trial: statistics.geometric_mean(ratios[point] for point in trial.points) for trial in trials}


def _shapes(trial: Trial) -> dict[str, tuple[int, ...]]:
    batch, rows, depth, columns = (size or 1 for size in trial.sizes)
    stack = (batch,) * (batch > 1)
    return {
        "left": (*stack, *((depth, rows) if trial.is_left_transposed else (rows, depth))),
        "right": (*stack, *((columns, depth) if trial.right == "transposed" else (depth, columns))),
        "bias": (columns,),
        "result": (*stack, rows, columns),
    }


def _plain_model(trial: Trial) -> onnx.ModelProto:
    shapes = _shapes(trial)
    flips: dict[str, Any] = {
        "transA": int(trial.is_left_transposed),
        "transB": int(trial.right == "transposed"),
    }
    product = "product" if trial.is_followed else "result"
    nodes = [
        helper.make_node("FusedMatMul", ["left", "right"], [product], domain="com.microsoft", **flips)
        if any(flips.values())
        else helper.make_node("MatMul", ["left", "right"], [product]),
        *[helper.make_node("Add", [product, "bias"], ["result"])] * trial.is_followed,
    ]
    constants = ["right"] * (trial.right == "weights") + ["bias"] * trial.is_followed
    values = {
        name: helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in shapes.items()
    }
    graph = helper.make_graph(
        nodes,
        "trial",
        [values[name] for name in ("left", "right") if name not in constants],
        [values["result"]],
        [numpy_helper.from_array(np.full(shapes[name], 0.5, np.float32), name) for name in constants],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets)


def _fused_model(plain: onnx.ModelProto, source: Source) -> onnx.ModelProto:
    types = {name: ["tensor(float)", []] for node in plain.graph.node for name in node.output}
    model = read(onnx.ModelProto.FromString(plain.SerializeToString()), types)
    FuseProducts(lambda products: ())(model)
    lower(model, source)
    return ir.to_proto(model)


def _repeated(model: onnx.ModelProto, copies: int) -> onnx.ModelProto:
    nodes = [*model.graph.node]
    made = {name for node in nodes for name in node.output}
    # The runtime runs a node whether or not its result is needed.
    for number in range(1, copies):
        for node in nodes:
            copy = model.graph.node.add()
            copy.CopyFrom(node)
            copy.name = ""
            for names in (copy.input, copy.output):
                names[:] = [f"{name}.{number}" if name in made else name for name in names]
    return model


def _runtime_version() -> str:
    # The runtime reads this as it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return str(onnxruntime.__version__)
