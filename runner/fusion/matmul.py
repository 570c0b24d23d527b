"""Fused matrix products of fixed size in fp32: made from MatMul or Gemm, they absorb the ops around them.

docs/fusion-figures.md has the measurements behind each limit.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from fusewatch.runner.fusion.graph import (
    DOMAIN,
    constant_of,
    first_input,
    fixed_shape,
    is_op,
    is_reshape,
    permutation_of,
    put_fused,
    usable_dims,
)
from fusewatch.runner.fusion.layouts import (
    Layout,
    by_axis,
    chained,
    dense,
    expanded,
    gathered,
    innermost,
    layout_of,
    scattered,
    strides_of,
)
from fusewatch.runner.fusion.ops import OPS, RUNTIME_DOMAIN
from fusewatch.runner.fusion.regions import (
    MAX_OPERANDS,
    MAX_STEPS,
    BodyBuilder,
    Region,
    Step,
    UnsupportedError,
)
from fusewatch.runner.fusion.sizes import Dims, are_static, dims, total

# The first step of every product: its element before anything is applied.
SUM = Step("sum", ir.DataType.FLOAT, "sums[i]")

FUSED_MATMUL = "FusedProduct"

MIN_COLUMNS = 32
MIN_DEPTH = 16
# The portable kernel is slower than the runtime's, so it pays only where memory is the limit.
MAX_PORTABLE_DEPTH = 32

# Keeps the pass linear.
MAX_CHAIN = 16
# Shorter runs leave vectors mostly empty.
MIN_RUN = 8

FLOAT = ir.DataType.FLOAT
_OPS = (("", "MatMul"), ("", "Gemm"), (RUNTIME_DOMAIN, "FusedMatMul"), (RUNTIME_DOMAIN, "FusedGemm"))
# Sizes and strides, one for each axis.
_Axes = list[tuple[int, int]]


@dataclass(frozen=True)
class Access:
    value: ir.Value
    layout: Layout


@dataclass(frozen=True)
class Matrices:
    """A factor, as a kernel walks it."""

    batch: Layout
    row_stride: int
    column_stride: int


@dataclass(frozen=True)
class MatrixOperand:
    value: ir.Value
    matrices: Matrices


@dataclass(frozen=True)
class Result:
    step: int
    layout: Layout
    shape: Dims


@dataclass(frozen=True)
class Matmul:
    """A batch of rows × depth by depth × columns. Layouts take the flat index in batch × rows × columns."""

    batch: int
    rows: int
    depth: int
    columns: int
    left: MatrixOperand
    right: MatrixOperand
    # What the steps load.
    operands: tuple[Access, ...]
    steps: tuple[Step, ...]
    results: tuple[Result, ...]

    @property
    def inputs(self) -> list[ir.Value]:
        return [self.left.value, self.right.value, *(operand.value for operand in self.operands)]

    @property
    def has_weights(self) -> bool:
        return constant_of(self.right.value) is not None

    @property
    def run(self) -> int:
        """How many neighbours in a row are evenly spaced in every operand and result."""
        layouts = [*(each.layout for each in self.operands), *(each.layout for each in self.results)]
        return math.gcd(self.columns, *(innermost(layout).size for layout in layouts))

    def with_values(self, values: Sequence[ir.Value]) -> "Matmul":
        left, right, *others = values
        operands = (Access(value, each.layout) for value, each in zip(others, self.operands, strict=True))
        return replace(
            self,
            left=replace(self.left, value=left),
            right=replace(self.right, value=right),
            operands=tuple(operands),
        )

    def with_most_rows(self) -> "Matmul":
        """Stacks the products of a batch that share their right factor, and whose rows follow each other."""
        left, right = self.left.matrices, self.right.matrices
        own, shared = innermost(left.batch), innermost(right.batch)
        row_stride = left.row_stride if self.rows > 1 else own.stride
        count = math.gcd(own.size, shared.size)
        if count == 1 or shared.stride or own.stride != self.rows * row_stride:
            return self

        def rest(batch: Layout) -> Layout:
            return layout_of([*batch[:-1], (batch[-1].size // count, batch[-1].stride * count)])

        return replace(
            self,
            batch=self.batch // count,
            rows=self.rows * count,
            left=MatrixOperand(self.left.value, Matrices(rest(left.batch), row_stride, left.column_stride)),
            right=MatrixOperand(self.right.value, replace(right, batch=rest(right.batch))),
        )


def as_matrices(layout: Layout, batch: int, rows: int, columns: int) -> Matrices | None:
    """Reads a layout as matrices, if rows and columns have one stride each, and one of the two is 1."""
    axes = by_axis(layout, (batch, rows, columns))
    if axes is None or len(axes[1]) > 1 or len(axes[2]) > 1:
        return None
    strides = innermost(axes[1]).stride, innermost(axes[2]).stride
    return Matrices(axes[0], *strides) if 1 in strides else None


def is_fused_matmul(node: ir.Node) -> bool:
    return node.domain == DOMAIN and node.op_type == FUSED_MATMUL


def matmul_of(node: ir.Node) -> Matmul:
    matmul: Matmul = node.meta["matmul"]
    # Other edits may have given the node equal values in place of those that it was made with.
    return matmul.with_values([*filter(None, node.inputs)])


def put_matmul(matmul: Matmul, old: Sequence[ir.Value]) -> ir.Node:
    """Computes the values in `old`, one for each result, by the product from now on."""
    sizes = (matmul.batch, matmul.rows, matmul.depth, matmul.columns)
    layouts = (matmul.left.matrices, matmul.right.matrices, [each.layout for each in matmul.operands])
    shapes = [result.shape for result in matmul.results]
    node = put_fused(FUSED_MATMUL, (sizes, layouts, matmul.steps, matmul.results), matmul.inputs, old, shapes)
    node.meta["matmul"] = matmul
    return node


def why_leave(matmul: Matmul, features: Collection[str]) -> str | None:
    if matmul.columns < MIN_COLUMNS or matmul.depth < MIN_DEPTH:
        return f"the runtime is faster below {MIN_COLUMNS} columns or a depth of {MIN_DEPTH}"
    if matmul.rows == 1 and not matmul.has_weights:
        return "the runtime is faster for one row, since it need not pack the right factor"
    if "avx2" not in features and matmul.depth > MAX_PORTABLE_DEPTH:
        return f"without AVX2 the runtime is faster beyond a depth of {MAX_PORTABLE_DEPTH}"
    return None


def _ways_to_read(access: Access) -> list[Access]:
    """Lists the accesses that read the same elements through layout ops, furthest first, `access` last."""
    return [*_upwards(access)][::-1]


def _traced_operand(access: Access) -> Access:
    """Returns the access furthest up the layout ops that still loads as vectors."""
    for way in _ways_to_read(access):
        size, stride = innermost(way.layout)
        if way.layout == access.layout or (stride <= 1 and size >= MIN_RUN):
            break
    return way


def behind_reshapes(value: ir.Value) -> ir.Value:
    for _ in range(MAX_CHAIN):
        if (node := value.producer()) is None or not is_reshape(node):
            break
        value = first_input(node)
    return value


def _upwards(access: Access) -> Iterator[Access]:
    for _ in range(MAX_CHAIN):
        yield access
        node = access.value.producer()
        if node is None or (layout := _in_source(node, access.layout)) is None:
            return
        access = Access(first_input(node), layout)


def _in_source(node: ir.Node, layout: Layout) -> Layout | None:
    if not (is_reshape(node) or is_op(node, "Transpose", "Expand")):
        return None
    source, result = fixed_shape(first_input(node)), fixed_shape(node.outputs[0])
    if source is None or result is None:
        return None
    if is_reshape(node):
        return layout
    if node.op_type == "Expand":
        return chained(layout, expanded(source, result))
    return chained(layout, gathered(source, permutation_of(node, len(source))))


def is_runtime_matmul(node: ir.Node) -> bool:
    return (node.domain, node.op_type) in _OPS


def wrap_matmul(node: ir.Node) -> Matmul:
    attributes: dict[str, Any] = {key: attribute.value for key, attribute in node.attributes.items()}
    a, b, *addend = filter(None, node.inputs)
    if a.dtype != FLOAT:
        raise UnsupportedError("products have a kernel in fp32 only")
    left, right = _axes(a, "A", attributes), _axes(b, "B", attributes)
    (rows, _), (depth, _), (columns, _) = left[-2], left[-1], right[-1]
    if depth != right[-2][0]:
        raise UnsupportedError("its factors do not fit each other")
    stacks = np.broadcast_shapes(*([size for size, _ in axes[:-2]] for axes in (left, right)))
    # A factor of rank 1 adds no axis to the result.
    shape = (*stacks, *[rows] * (len(_shape(a)) > 1), *[columns] * (len(_shape(b)) > 1))

    body = BodyBuilder()
    step = _scaled(body.add(SUM), attributes.get("alpha", 1), body)
    operands: tuple[Access, ...] = ()
    # The runtime does not read what it would multiply by zero.
    if addend and attributes.get("beta", 1):
        operands = (_traced_operand(Access(addend[0], expanded(_shape(addend[0]), shape))),)
        step = body.apply("Add", (step, _scaled(body.load(0, FLOAT), attributes.get("beta", 1), body)), FLOAT)
    if "activation" in attributes:
        step = _activated(step, attributes, body)
    result = Result(step, dense(math.prod(shape)), dims(*shape))
    factors = _matrix_operand(a, left, stacks), _matrix_operand(b, right, stacks)
    matmul = Matmul(math.prod(stacks), rows, depth, columns, *factors, operands, tuple(body.steps), (result,))
    return matmul.with_most_rows()


def _shape(value: ir.Value) -> tuple[int, ...]:
    if (shape := fixed_shape(value)) is None:
        raise UnsupportedError("a size is symbolic, unknown or zero")
    return shape


def _axes(value: ir.Value, side: str, attributes: dict[str, Any]) -> _Axes:
    shape = _shape(value)
    axes = list(zip(shape, strides_of(shape), strict=True))
    if len(axes) == 1:
        return [(1, 0), *axes] if side == "A" else [*axes, (1, 0)]
    if attributes.get(f"transBatch{side}"):
        axes = [*axes[1:-1], axes[0], axes[-1]]
    return [*axes[:-2], axes[-1], axes[-2]] if attributes.get(f"trans{side}") else axes


def _matrix_operand(value: ir.Value, axes: _Axes, stacks: tuple[int, ...]) -> MatrixOperand:
    own = [(1, 0)] * (len(stacks) + 2 - len(axes)) + axes[:-2]
    batch = [(count, stride * (size > 1)) for count, (size, stride) in zip(stacks, own, strict=True)]
    for access in _ways_to_read(Access(value, layout_of([*batch, *axes[-2:]]))):
        if matrices := as_matrices(access.layout, math.prod(stacks), axes[-2][0], axes[-1][0]):
            return MatrixOperand(access.value, matrices)
    raise AssertionError("A tensor's own last axis has stride 1.")


def _scaled(step: int, factor: float, body: BodyBuilder) -> int:
    return step if factor == 1 else body.apply("Mul", (step, body.literal(factor, FLOAT)), FLOAT)


def _activated(step: int, attributes: dict[str, Any], body: BodyBuilder) -> int:
    if (name := attributes["activation"]) not in OPS:
        raise UnsupportedError("there is no kernel for its activation")
    own = {key: attributes.get(f"activation_{key}", value) for key, value in OPS[name].attributes.items()}
    return body.apply(name, (step,), FLOAT, own)


def absorb_layout(matmul: Matmul, node: ir.Node) -> Matmul:
    """Grows the matmul by the reshape or transpose that follows it."""
    last, source, shape = matmul.results[-1], fixed_shape(first_input(node)), usable_dims(node.outputs[0])
    if source is None or shape is None or not are_static(shape):
        raise UnsupportedError(f"the {node.op_type} after it has a size that is not known")
    layout = last.layout
    if not is_reshape(node):
        layout = _through(layout, scattered(source, permutation_of(node, len(source))))
    return _checked(replace(matmul, results=(*matmul.results, Result(last.step, layout, shape))), matmul)


def absorb_region(matmul: Matmul, region: Region, link: ir.Value) -> Matmul:
    """Grows the matmul by a region that reads `link`, its last result, perhaps through reshapes."""
    last = matmul.results[-1]
    if not are_static(region.loops) or total(region.loops) != total(last.shape):
        raise UnsupportedError("its user broadcasts it")
    if region.works_by_row:
        raise UnsupportedError("its user works on whole rows")
    if not all(are_static(operand.view) for operand in region.operands):
        raise UnsupportedError("another input of its user has a symbolic size")
    body = BodyBuilder()
    for step in matmul.steps:
        body.add(step)
    operands = {access: number for number, access in enumerate(matmul.operands)}

    def load(value: ir.Value, view: Dims) -> int:
        if behind_reshapes(value) is link:
            return last.step
        layout = _through(last.layout, expanded(*([size.factor for size in s] for s in (view, region.loops))))
        access = _traced_operand(Access(value, layout))
        assert value.dtype is not None
        return body.load(operands.setdefault(access, len(operands)), value.dtype)

    loads = [load(operand.value, operand.view) for operand in region.operands]
    result = Result(body.include(region.steps, loads)[region.result], last.layout, region.shape)
    grown = replace(matmul, operands=(*operands,), steps=(*body.steps,), results=(*matmul.results, result))
    return _checked(grown, matmul)


def _through(first: Layout, then: Layout) -> Layout:
    if (both := chained(first, then)) is None:
        raise UnsupportedError("its result and its user have no common dimensions")
    return both


def _checked(grown: Matmul, before: Matmul) -> Matmul:
    if len(grown.steps) > MAX_STEPS or len(grown.inputs) > MAX_OPERANDS:
        raise UnsupportedError(f"a kernel holds {MAX_STEPS} steps and {MAX_OPERANDS} inputs at most")
    if grown.run < min(MIN_RUN, before.run):
        raise UnsupportedError(f"its user would cut its rows into runs of {grown.run}")
    return grown
