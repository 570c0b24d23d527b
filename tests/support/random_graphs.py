"""Seeded small graphs of the ops that the passes rewrite, with inputs for them."""

import contextlib
import functools
import math
import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.fusing import session
from support.random_attention import attention

FLOATS = ["float32", "float64"]
INTEGERS = ["int32", "int64", "int8", "uint8", "int16", "uint16", "uint32", "uint64"]
TYPES = ["float32"] * 10 + ["float64", "int32", "int64", "bool"] * 2 + INTEGERS[2:]
SIZES = [1, 2, 3, 4, 6, 1, 2, 3, 4, 6, 8, 17, 40, 0, 401]
# Around the widths of vectors and panels.
COLUMNS = [16, 64, 7, 24, 33, 65, 96, 136, 1]
MAX_ELEMENTS = 6000
SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    2.5,
    -1.5,
    np.nan,
    np.inf,
    -np.inf,
    1e-40,
    1e-20,
    3e38,
    -3e38,
    100.0,
    -100.0,
    1e7,
]

_UNARY = """Neg Abs Sign Reciprocal Sqrt Floor Ceil Round Exp Log Tanh Erf Sin Cos Tan Asin Acos Atan
    Sinh Cosh Asinh Acosh Atanh IsNaN IsInf Not BitwiseNot Relu LeakyRelu ThresholdedRelu Shrink HardSigmoid
    HardSwish Softsign Sigmoid Softplus Mish Elu Celu Selu Gelu ms.Gelu ms.QuickGelu ms.FastGelu"""
_BINARY = """Add Sub Mul Div Add Sub Mul Mod Pow Max Min Sum Mean Equal Less LessOrEqual Greater
    GreaterOrEqual And Or Xor BitwiseAnd BitwiseOr BitwiseXor BitShift PRelu"""
_TO_BOOL = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf")
_ATTRIBUTES = {
    "LeakyRelu": [{}, {"alpha": 0.2}],
    "Elu": [{}, {"alpha": 2.0}],
    "HardSigmoid": [{}, {"alpha": 0.5, "beta": 0.25}],
    "Shrink": [{}, {"bias": 0.5, "lambd": 1.0}],
    "IsInf": [{}, {"detect_negative": 0}],
    "Gelu": [{}, {"approximate": "tanh"}],
    "ms.QuickGelu": [{}, {"alpha": 1.0}],
    "BitShift": [{"direction": "LEFT"}, {"direction": "RIGHT"}],
    "Mod": [{"fmod": 1}, {"fmod": 0}],
}


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple


@dataclass(frozen=True)
class Sample:
    model: onnx.ModelProto
    feed: dict


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def make_model(nodes, inputs, outputs, constants=(), known=()):
    graph = helper.make_graph(nodes, "random", inputs, outputs, constants, value_info=known)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def make_node(op, inputs, output, **attributes):
    domain = "com.microsoft" if op.startswith("ms.") else ""
    return helper.make_node(op.removeprefix("ms."), inputs, [output], domain=domain, **attributes)


@functools.cache
def runtime_has(op, dtype, arity):
    inputs = [helper.make_tensor_value_info(f"x{index}", onnx_type(dtype), [1]) for index in range(arity)]
    if op == "Where":
        inputs[0] = helper.make_tensor_value_info("x0", onnx_type("bool"), [1])
    output = helper.make_tensor_value_info("y", onnx_type("bool" if op in _TO_BOOL else dtype), None)
    node = make_node(op, [value.name for value in inputs], "y", **_ATTRIBUTES.get(op, [{}])[0])
    with contextlib.suppress(Exception):
        return bool(session(make_model([node], inputs, [output])))
    return False


class Builder:
    def __init__(self, seed):
        self.chance, self.random = random.Random(seed), np.random.default_rng(seed)
        self.special_share = self.pick([0, 0.1, 0.4])
        self.symbolic = self.pick([None, None, "alike", "mixed"])
        # The sizes that are free wherever an input has them, if they are `alike`.
        self.free = {size for size in (*SIZES, *COLUMNS) if size != 1 and self.pick([False, True])}
        self.nodes, self.inputs, self.constants, self.known, self.feed = [], [], [], [], {}
        # `shown` are outputs even if they have users.
        self.tensors, self.shown, self.names = [], [], (f"v{number}" for number in range(10**6))

    def pick(self, choices):
        return self.chance.choice(choices)

    def permutation(self, rank):
        return self.chance.sample(range(rank), rank)

    def data(self, dtype, shape):
        if dtype == "bool":
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype in FLOATS:
            plain, special = 3 * self.random.standard_normal(shape), SPECIAL
        else:
            plain, special = (
                self.random.integers(-9, 10, shape),
                [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1],
            )
        chosen = self.random.choice(np.array(special, dtype), shape)
        return np.where(
            self.random.random(shape) < self.special_share, chosen, np.asarray(plain).astype(dtype)
        )

    def constant(self, array):
        tensor = Tensor(next(self.names), array.dtype.name, array.shape)
        self.constants.append(numpy_helper.from_array(array, tensor.name))
        return tensor

    def integers(self, numbers):
        return self.constant(np.array(numbers, np.int64))

    def declared(self, size):
        """A size is fixed, shares its symbol with all of that size, or has a symbol to itself."""
        if self.symbolic == "mixed":
            return self.pick([size, f"n{size}", next(self.names)])
        return f"n{size}" if self.symbolic and size in self.free else size

    def input(self, dtype, shape, declared=None):
        tensor = Tensor(next(self.names), dtype, tuple(shape))
        declared = declared or [*map(self.declared, shape)]
        self.inputs.append(helper.make_tensor_value_info(tensor.name, onnx_type(dtype), declared))
        self.feed[tensor.name] = self.data(dtype, tensor.shape)
        return tensor

    def node(self, op, inputs, dtype, shape, keep=True, **attributes):
        tensor = Tensor(next(self.names), dtype, tuple(shape))
        self.nodes.append(
            make_node(op, [each.name if each else "" for each in inputs], tensor.name, **attributes)
        )
        self.known.append(helper.make_tensor_value_info(tensor.name, onnx_type(dtype), None))
        if keep:
            self.tensors.append(tensor)
        return tensor

    def split(self, tensor, count, axis):
        shape = [*tensor.shape]
        shape[axis] //= count
        parts = [self.node("Split", [tensor], tensor.dtype, shape, keep=False) for _ in range(count)]
        del self.nodes[-count:]
        names = [each.name for each in parts]
        self.nodes.append(helper.make_node("Split", [tensor.name], names, axis=axis, num_outputs=count))
        return parts

    def cut(self, tensor, start, end, axis):
        shape = [*tensor.shape]
        shape[axis] = len(range(shape[axis])[start:end])
        bounds = [self.integers([each]) for each in (start, end, axis)]
        return self.node("Slice", [tensor, *bounds], tensor.dtype, shape, keep=False)

    def recent(self):
        return self.tensors[-min(self.pick([1, 1, 1, 1, 2, 3, 5]), len(self.tensors))]

    def partner(self, tensor, dtype=None, may_grow=True):
        """Something that broadcasts with it: a shared value, an input, a constant, or a reshape of one."""
        dtype, kind = (
            dtype or tensor.dtype,
            self.pick(["shared", "input", "constant", "scalar", "splat", "reshaped"]),
        )
        fitting = [
            each for each in self.tensors if each.dtype == dtype and _fit(each.shape, tensor.shape, may_grow)
        ]
        if kind == "shared" and fitting:
            return self.pick(fitting[::-1])
        kept = tensor.shape[self.pick([0, *range(len(tensor.shape) + 1)]) :]
        grown = 3 if may_grow and math.prod(tensor.shape) < 50 else 1
        shape = tuple(self.pick([size, size, 1 if size != 1 else grown]) for size in kept)
        if kind in ("scalar", "splat"):
            return self.constant(np.full(shape if kind == "splat" else (), self.data(dtype, ())))
        if kind == "reshaped" and 0 not in shape:
            return self.reshape_to(self.input(dtype, self.regrouped(shape)), shape)
        return self.constant(self.data(dtype, shape)) if kind == "constant" else self.input(dtype, shape)

    def regrouped(self, shape):
        left, sizes = math.prod(shape), []
        if shape and self.pick([False, True]):
            at = self.pick(range(len(shape)))
            return (*shape[:at], math.prod(shape[at : at + 2]), *shape[at + 2 :])
        for _ in range(self.pick([1, 2, 3, 0])):
            sizes.append(self.pick([size for size in (2, 3, 4, 6, 8, 17, 1) if left % size == 0]))
            left //= sizes[-1]
        return (*sizes, left)[:: self.pick([1, -1])]

    def reshape_to(self, tensor, shape):
        target = [
            0 if tensor.shape[axis : axis + 1] == (size,) and self.pick([0, 1]) else size
            for axis, size in enumerate(shape)
        ]
        if shape and self.pick([False, True]):
            target[self.pick(range(len(shape)))] = -1
        if len(shape) > 1 and tensor.shape[:1] == shape[:1] and target[0] != -1 and self.pick([False, True]):
            whole = self.node("Shape", [tensor], "int64", [len(tensor.shape)], keep=False)
            first = self.node("Gather", [whole, self.integers([0])], "int64", [1], keep=False)
            computed = self.node(
                "Concat", [first, self.integers(target[1:])], "int64", [len(shape)], keep=False, axis=0
            )
            return self.node("Reshape", [tensor, computed], tensor.dtype, shape)
        return self.node("Reshape", [tensor, self.integers(target)], tensor.dtype, shape)

    def elementwise(self, op, inputs, dtype, **attributes):
        shape = np.broadcast_shapes(*(each.shape for each in inputs if each))
        return self.node(op, inputs, "bool" if op in _TO_BOOL else dtype, shape, **attributes)


def _fit(shape, other, may_grow):
    with contextlib.suppress(ValueError):
        both = np.broadcast_shapes(shape, other)
        return both == other or (may_grow and math.prod(both) <= MAX_ELEMENTS)
    return False


def unary(build, x):
    if ops := [
        op for op in _UNARY.split() if runtime_has(op, x.dtype, 1) and (op != "Shrink" or x.dtype in FLOATS)
    ]:
        # The runtime's FastGelu takes no scalar.
        op = build.pick([op for op in ops if x.shape or op != "ms.FastGelu"])
        build.elementwise(op, [x], x.dtype, **build.pick(_ATTRIBUTES.get(op, [{}])))


def binary(build, x):
    op = build.pick([op for op in _BINARY.split() if runtime_has(op, x.dtype, 2)])
    attributes = {"fmod": 1} if op == "Mod" and x.dtype in FLOATS else build.pick(_ATTRIBUTES.get(op, [{}]))
    if op == "Pow" and x.dtype in INTEGERS:
        # Where a power overflows, the runtime wraps for some shapes and casts from a double for others.
        bounds = [build.constant(np.array(bound, x.dtype)) for bound in (-1000, 1000)]
        x = build.elementwise("Clip", [x, *bounds], x.dtype)
    if op == "Pow" and (x.dtype in INTEGERS or build.pick([True, False])):
        inputs = [x, build.constant(np.array(build.pick([2, 3]), x.dtype))]
    elif op in ("Div", "Mod", "BitShift") and x.dtype in INTEGERS:
        # The runtime traps on what ONNX leaves undefined. Those cases have tests of their own.
        choices = [1, 2, 3, 7] + ([-2, -3] if x.dtype.startswith("int") and op != "BitShift" else [])
        inputs = [x, build.constant(build.random.choice(np.array(choices, x.dtype), x.shape[-1:]))]
    elif op == "PRelu":
        inputs = [x, build.partner(x, may_grow=False)]
    else:
        inputs = [x, build.partner(x)][:: build.pick([1, -1])]
        if op in ("Max", "Min", "Sum", "Mean") and build.pick([False, True]):
            inputs.append(build.partner(x, may_grow=False))
    build.elementwise(op, inputs, x.dtype, **attributes)


def where(build, x):
    if runtime_has("Where", x.dtype, 3):
        others = [build.partner(x, dtype, may_grow=False) for dtype in ("bool", x.dtype)]
        build.elementwise("Where", [others[0], *[x, others[1]][:: build.pick([1, -1])]], x.dtype)


def clip(build, x):
    if runtime_has("Clip", x.dtype, 3):
        bounds = [
            build.pick([build.constant(np.array(bound, x.dtype)), None]) for bound in (build.pick([0, 4]), 2)
        ]
        build.elementwise("Clip", [x, *bounds], x.dtype)


def bias_gelu(build, x):
    if x.dtype == "float32" and x.shape and 0 not in x.shape:
        bias = build.constant(build.data(x.dtype, x.shape[-1:]))
        build.elementwise(build.pick(["ms.BiasGelu", "ms.FastGelu"]), [x, bias], x.dtype)


def cast(build, x):
    dtype = build.pick(TYPES[::-1])
    if x.dtype in FLOATS and dtype in INTEGERS[2:]:
        # ONNX leaves a float beyond an integer's range undefined. For signed 32 and 64 bits we follow x86.
        x = build.node("Cast", [x], "int32", x.shape, to=onnx_type("int32"))
    build.node("Cast", [x], dtype, x.shape, to=onnx_type(dtype))


def reshape(build, x):
    op, rank = build.pick(["Reshape", "Reshape", "Reshape", "Unsqueeze", "Squeeze", "Flatten"]), len(x.shape)
    axis = build.pick(range(rank + 1))
    if op == "Reshape" and 0 not in x.shape:
        build.reshape_to(x, build.regrouped(x.shape))
    elif op == "Flatten":
        build.node(op, [x], x.dtype, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])], axis=axis)
    elif op == "Squeeze" and 1 in x.shape:
        axis = x.shape.index(1)
        build.node(op, [x, build.integers([axis - rank])], x.dtype, x.shape[:axis] + x.shape[axis + 1 :])
    elif rank < 5:
        build.node("Unsqueeze", [x, build.integers([axis])], x.dtype, (*x.shape[:axis], 1, *x.shape[axis:]))


def transposes(build, x):
    for _ in range(build.pick([1, 2, 3]) if x.shape else 0):
        perm = build.permutation(len(x.shape))
        x = build.node("Transpose", [x], x.dtype, [x.shape[axis] for axis in perm], perm=perm)
        if 0 not in x.shape and build.pick([False, True]):
            x = build.reshape_to(x, build.regrouped(x.shape))


def whole(build, x):
    """Small whole numbers in fp32, and NaN."""
    if x.dtype != "float32":
        x = build.node("Cast", [x], "float32", x.shape, to=onnx_type("float32"))
    bounds = [build.constant(np.float32(bound)[...]) for bound in (-4, 4)]
    return build.elementwise("Round", [build.elementwise("Clip", [x, *bounds], "float32")], "float32")


def factor(build, shape):
    """Whole numbers, as a constant or an input, which may reach that shape by a layout op or a cut."""
    kind = build.pick(["constant", "input"] * 2 + ["transposed", "expanded", "cut"])
    perm = build.permutation(len(shape))
    if kind == "transposed":
        source = factor(build, [shape[axis] for axis in np.argsort(perm)])
        return build.node("Transpose", [source], "float32", shape, keep=False, perm=perm)
    if kind == "expanded":
        source = factor(build, [1 if axis == perm[0] else size for axis, size in enumerate(shape)])
        return build.node("Expand", [source, build.integers(shape)], "float32", shape, keep=False)
    if kind == "cut":
        axis, size = perm[0], shape[perm[0]]
        source = factor(build, [2 * size if each == axis else own for each, own in enumerate(shape)])
        start = build.pick([0, 1, size])
        return build.pick([build.cut(source, start, start + size, axis), *build.split(source, 2, axis)])
    numbers = build.random.integers(-4, 5, shape).astype("float32")
    if kind == "constant":
        return build.constant(numbers)
    tensor = build.input("float32", shape)
    build.feed[tensor.name] = numbers
    return tensor


def product(build, x):
    if not x.shape or 0 in x.shape:
        return
    x = whole(build, x)
    if build.pick([False, True]):
        transposes(build, x)
        x = build.tensors[-1]
    op = build.pick(["MatMul", "Gemm" if len(x.shape) == 2 else "MatMul", "ms.FusedMatMul"])
    plain = op == "MatMul" or len(x.shape) < 2
    flips = {} if plain else {name: build.pick([0, 1]) for name in ("transA", "transB")}
    *rows, depth = x.shape[-2:][:: -1 if flips.get("transA") else 1]
    stack, others = x.shape[:-2], math.prod(x.shape) // depth
    columns = build.pick([size for size in COLUMNS if size == 1 or size * others <= MAX_ELEMENTS])
    own = [build.pick([size, 1]) for size in stack[build.pick([len(stack), 0]) :]]
    inputs = [x, factor(build, [*own, *[depth, columns][:: -1 if flips.get("transB") else 1]])]
    shape = (*stack, *rows, columns)
    if op == "Gemm" and build.pick([True, False]):
        inputs.append(factor(build, build.pick([shape, shape[1:], (shape[0], 1)])))
        flips["beta"] = build.pick([1.0, 0.5, 0.0])
    if plain:
        build.node("MatMul", inputs, "float32", shape)
    else:
        build.node(op, inputs, "float32", shape, alpha=build.pick([1.0, 0.25]), **flips)


def projections(build, x):
    """Several products of one tensor with weights."""
    if not x.shape or 0 in x.shape or math.prod(x.shape[:-1]) > 100:
        return
    x = whole(build, x)
    for _ in range(build.pick([2, 3, 4])):
        columns = build.pick(COLUMNS)
        weights, bias = (
            build.constant(build.random.integers(-4, 5, shape).astype("float32"))
            for shape in ((x.shape[-1], columns), (columns,))
        )
        result = build.node("MatMul", [x, weights], "float32", (*x.shape[:-1], columns))
        if build.pick([False, True]):
            build.elementwise("Add", [result, bias], "float32")


def rows(build, x):
    if not x.shape or 0 in x.shape:
        return
    x, count = whole(build, x), min(len(x.shape), build.pick([1, 1, 2]))
    op = build.pick(["ReduceMean", "ReduceSum", "LayerNormalization", "SimplifiedLayerNormalization"])
    if op.endswith("Normalization"):
        scale = build.constant(build.random.uniform(-1, 1, x.shape[-count:]).astype("float32"))
        build.node(op, [x, scale], "float32", x.shape, axis=-count)
        return
    term = build.elementwise("Mul", [x, x], "float32") if build.pick([False, True]) else x
    axes = build.integers(range(-count, 0))
    reduced = build.node(op, [term, axes], "float32", (*x.shape[:-count], *[1] * count))
    if build.pick([False, True]):
        reduced = build.elementwise("Sqrt", [reduced], "float32")
    build.elementwise(build.pick(["Sub", "Div", "Mul"]), [x, reduced], "float32")


MOVES = [binary, unary, reshape, product, binary, unary, binary, where, cast, reshape, clip, transposes]
MOVES += [bias_gelu, rows, product]
ATTENTION_SHARE = 0.1


def _sample(seed):
    build = Builder(seed)
    shape = [build.pick(SIZES) for _ in range(build.pick([2, 3, 1, 4, 2, 3, 0]))]
    while math.prod(shape) > MAX_ELEMENTS:
        shape.pop(0)
    build.tensors.append(build.input(build.pick(TYPES), shape))
    if build.chance.random() < ATTENTION_SHARE:
        attention(build)
    else:
        while len(build.tensors) < 2:
            for _ in range(build.pick([1, 2, 3, 4, 6, 8])):
                build.pick(MOVES)(build, build.recent())
        if build.chance.random() < 0.03:
            projections(build, build.recent())
    used = {name for node in build.nodes for name in node.input}
    shared = build.pick([None, None, *build.tensors[1:3]])
    ends = [each for each in build.tensors[1:] if each.name not in used or each in (shared, *build.shown)]
    outputs = [helper.make_tensor_value_info(each.name, onnx_type(each.dtype), None) for each in ends]
    known = [value for value in build.known if value.name not in {each.name for each in ends}]
    constants = [each for each in build.constants if each.name in used]
    return Sample(make_model(build.nodes, build.inputs, outputs, constants, known), build.feed)


def draw_samples(count, seed):
    """They are checked together afterwards, since one call of the compiler serves them all."""
    return [_sample(seed * 10**6 + number) for number in range(count)]
