"""Judges fused graphs by the unoptimised runtime.

Results must be equal, NaN for NaN. What follows an approximated function may differ, but by no more than
twice as far as the runtime's own result moves when that function's values move within MAX_ULPS and
MAX_SHIFT. So a comparison or a rounding after one may flip only at its edge. The sign of a zero counts as
approximated after the ops in ZERO_SIGN_OPEN, where the runtime's own choice varies with an element's place in
the tensor. Products and sums get small whole numbers, so they are exact in any order.
"""

import copy
from collections import Counter

import numpy as np
import onnx
from onnx import helper

from fusewatch.runner.fusion.pipeline import run_passes
from support.fusing import always_ours, compiled, session, typed

APPROXIMATED = """Exp Log Tanh Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Pow Sigmoid
    Softplus Mish Elu Celu Selu Gelu BiasGelu FastGelu QuickGelu HardSigmoid HardSwish Softsign
    Softmax ReduceMean LayerNormalization SimplifiedLayerNormalization"""
ZERO_SIGN_OPEN = """Relu LeakyRelu PRelu ThresholdedRelu Max Min Clip Where Sign Sum Mean Neg
    MatMul Gemm FusedMatMul ReduceSum"""
MAX_ULPS = 16
# In units of the type's epsilon: 1e-6 in fp32.
MAX_SHIFT = 8
SHAKES = 300


def mismatches(samples, compiler=None):
    """The text of each graph that fails, and how many changes each pass made in all."""
    models = [typed(sample.model) for sample in samples]
    changes = Counter()
    for model in models:
        changes.update({report.name: len(report.changes) for report in run_passes(model, always_ours)})
    protos, library = compiled(models, compiler)
    failed = []
    for sample, proto in zip(samples, protos, strict=True):
        try:
            expected = session(sample.model).run(None, sample.feed)
            # With each tensor in a block of its own, a sanitizer sees a kernel leave it.
            fault = _fault(session(proto, library, arena=False).run(None, sample.feed), expected, sample)
        except Exception as error:
            fault = str(error)
        if fault:
            failed.append(f"{fault}\n{onnx.printer.to_text(sample.model)}")
    return failed, changes


def _fault(outputs, expected, sample):
    if (forms := [(each.shape, each.dtype) for each in outputs]) != [
        (each.shape, each.dtype) for each in expected
    ]:
        return f"the outputs are {forms}"
    errors = [_distance(ours, theirs) for ours, theirs in zip(outputs, expected, strict=True)]
    allowed = [np.zeros(each.shape) for each in expected]
    shakes = _shaken(sample)
    while wrong := [index for index, error in enumerate(errors) if (error > allowed[index]).any()]:
        if (shaken := next(shakes, None)) is None:
            index = wrong[0]
            at = errors[index] > allowed[index]
            name = sample.model.graph.output[index].name
            return f"{name} has {outputs[index][at][:4]} for {expected[index][at][:4]}"
        with np.errstate(over="ignore"):
            allowed = [
                np.maximum(limit, 2 * _distance(*pair))
                for limit, *pair in zip(allowed, shaken, expected, strict=True)
            ]
    return None


def _distance(ours, theirs):
    """Infinite where just one is NaN, and at least 1 between integers that differ."""
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.nan_to_num(np.abs(ours.astype(float) - theirs.astype(float)), nan=np.inf, posinf=np.inf)
    same = (ours == theirs) | ((ours != ours) & (theirs != theirs))
    return np.where(same, 0, gap if ours.dtype.kind == "f" else np.maximum(gap, 1))


def _shaken(sample):
    """The runtime's outputs, again and again, with each approximated result scaled and shifted a little."""
    model = copy.deepcopy(sample.model)
    graph, shaken = model.graph, {}
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    del graph.node[:]
    for node in sample.model.graph.node:
        graph.node.append(node)
        name = node.output[0]
        dtype = helper.tensor_dtype_to_np_dtype(types[name])
        if dtype.kind == "f" and node.op_type in f"{APPROXIMATED} {ZERO_SIGN_OPEN}".split():
            graph.node[-1].output[0] = f"{name}.plain"
            graph.node.extend(_shaker(name, types[name]))
            graph.input.extend(
                helper.make_tensor_value_info(f"{name}.{key}", types[name], [])
                for key in ("scale", "shift", "floor")
            )
            shaken[name] = dtype, node.op_type in APPROXIMATED.split()
    runtime, random = session(model), np.random.default_rng(0)
    for _ in range(SHAKES if shaken else 0):
        feed = dict(sample.feed)
        for name, (dtype, approximated) in shaken.items():
            limits = np.finfo(dtype)
            ulps = random.choice([0, 0.5, 1, 1.5, 2, 3, 4, MAX_ULPS]) * random.choice([-1, 1]) * approximated
            shifts = [
                0,
                limits.smallest_subnormal,
                *[limits.eps * each for each in (0.5, 1, MAX_SHIFT) if approximated],
            ]
            feed[f"{name}.scale"] = np.array(1 + ulps * limits.eps, dtype)
            shift = random.choice(shifts) * random.choice([-1, 1])
            feed[f"{name}.shift"] = np.array(shift, dtype)
            feed[f"{name}.floor"] = np.array(0 if shift else MAX_SHIFT * limits.eps * approximated, dtype)
        yield runtime.run(None, feed)


def _shaker(name, element_type):
    """What is below the floor becomes zero: a shift could do that too, but would seldom hit it exactly."""
    steps = [
        ("Abs", ["plain"], "size", {}),
        ("GreaterOrEqual", ["size", "floor"], "stays", {}),
        ("Cast", ["stays"], "one_or_zero", {"to": element_type}),
        ("Mul", ["plain", "one_or_zero"], "floored", {}),
        ("Mul", ["floored", "scale"], "scaled", {}),
    ]
    for op, inputs, output, attributes in steps:
        yield helper.make_node(op, [f"{name}.{each}" for each in inputs], [f"{name}.{output}"], **attributes)
    yield helper.make_node("Add", [f"{name}.scaled", f"{name}.shift"], [name])
