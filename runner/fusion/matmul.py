"""Fused matrix products in fp32: made from MatMul or Gemm, they absorb the ops around them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from fusewatch.runner.fusion.accesses import (
    Access,
    MatrixOperand,
    behind_reshapes,
    in_result,
    known_dims,
    matrix_operands,
    through,
    ways_to_read,
)
from fusewatch.runner.fusion.graph import DOMAIN, constant_of, put_fused
from fusewatch.runner.fusion.layouts import (
    Layout,
    dense,
    expanded,
    innermost,
    layout_of,
    sizes_in,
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
from fusewatch.runner.fusion.shape_rules import matrix_axes
from fusewatch.runner.fusion.sizes import (
    ONE,
    ZERO,
    Dims,
    Size,
    are_static,
    common_divisor,
    padded,
    tell,
    total,
)

# The first step of every product: its element before anything is applied.
SUM = Step("sum", ir.DataType.FLOAT, "sums[i]")

FUSED_MATMUL = "FusedProduct"

# Shorter runs leave vectors mostly empty.
MIN_RUN = 8

FLOAT = ir.DataType.FLOAT
_OPS = (("", "MatMul"), ("", "Gemm"), (RUNTIME_DOMAIN, "FusedMatMul"), (RUNTIME_DOMAIN, "FusedGemm"))
# Sizes and strides, one for each axis.
_Axes = list[tuple[Size, Size]]


@dataclass(frozen=True)
class Result:
    step: int
    layout: Layout
    shape: Dims


@dataclass(frozen=True)
class Matmul:
    """A batch of rows × depth by depth × columns. Layouts take the flat index in batch × rows × columns."""

    batch: Size
    rows: Size
    depth: Size
    columns: Size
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
    def layouts(self) -> list[Layout]:
        return [*(each.layout for each in self.operands), *(each.layout for each in self.results)]

    @property
    def has_weights(self) -> bool:
        matrices = self.right.matrices
        sizes = (self.depth, self.columns, *(size for size, stride in matrices.batch if stride != ZERO))
        return constant_of(self.right.value) is not None and are_static(sizes)

    @property
    def run(self) -> Size:
        """How many neighbours in a row are evenly spaced in every operand and result."""
        return common_divisor([self.columns, *(innermost(layout).size for layout in self.layouts)])

    @property
    def plan(self) -> object:
        """All that tells it from another product of the same inputs."""
        places = [(each.layout, each.offset) for each in self.operands]
        sizes = (self.batch, self.rows, self.depth, self.columns)
        return sizes, self.left.matrices, self.right.matrices, places, self.steps, self.results

    def with_values(self, values: Sequence[ir.Value]) -> "Matmul":
        left, right, *others = values
        operands = (replace(each, value=value) for value, each in zip(others, self.operands, strict=True))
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
        row_stride = left.row_stride if self.rows != ONE else own.stride
        count = common_divisor([own.size, shared.size])
        if count == ONE or shared.stride != ZERO or own.stride != self.rows * row_stride:
            return self

        def rest(batch: Layout) -> Layout:
            return layout_of([*batch[:-1], (batch[-1].size.over(count) or ONE, batch[-1].stride * count)])

        return replace(
            self,
            batch=self.batch.over(count) or ONE,
            rows=self.rows * count,
            left=MatrixOperand(self.left.value, replace(left, batch=rest(left.batch), row_stride=row_stride)),
            right=MatrixOperand(self.right.value, replace(right, batch=rest(right.batch))),
        )

    def checked(self) -> "Matmul":
        """Raises unless a kernel can run it."""
        if len(self.steps) > MAX_STEPS or len(self.inputs) > MAX_OPERANDS:
            raise UnsupportedError(f"a kernel holds {MAX_STEPS} steps and {MAX_OPERANDS} inputs at most")
        needed = [
            *(self.batch, self.rows, self.depth, self.columns, self.run),
            *self.left.matrices.sizes,
            *self.right.matrices.sizes,
            *(size for layout in self.layouts for size in (*sizes_in(layout), *_units(layout))),
            *(each.offset for each in self.operands),
            *(size for result in self.results for size in result.shape),
        ]
        require_sizes(self.inputs, needed)
        return self


def _units(layout: Layout) -> list[Size]:
    return strides_of([term.size for term in layout])


def require_sizes(inputs: Sequence[ir.Value], needed: Sequence[Size]) -> None:
    if not tell(tuple(size for value in inputs for size in known_dims(value)), needed):
        raise UnsupportedError("its symbolic sizes could not be worked out when the model runs")


def is_fused_matmul(node: ir.Node) -> bool:
    """Tells whether the node is one fused product, which may still grow."""
    return node.domain == DOMAIN and node.op_type == FUSED_MATMUL and len(node.meta["matmuls"]) == 1


def matmuls_of(node: ir.Node) -> list[Matmul]:
    """Returns the node's products. Its inputs are those of each in turn, and so are its outputs."""
    # Other edits may have given the node equal values in place of those that it was made with.
    values = filter(None, node.inputs)
    return [each.with_values([next(values) for _ in each.inputs]) for each in node.meta["matmuls"]]


def put_matmuls(matmuls: Sequence[Matmul], old: Sequence[ir.Value]) -> ir.Node:
    """Computes the values in `old`, one for each result, by the products from now on."""
    inputs = [value for each in matmuls for value in each.inputs]
    shapes = [result.shape for each in matmuls for result in each.results]
    node = put_fused(FUSED_MATMUL, [each.plan for each in matmuls], inputs, old, shapes)
    node.meta["matmuls"] = tuple(matmuls)
    return node


def is_runtime_matmul(node: ir.Node | None) -> bool:
    return node is not None and (node.domain, node.op_type) in _OPS


@dataclass(frozen=True)
class Factors:
    """The two factors of one of the runtime's products, with flat indices in batch × rows × columns."""

    stacks: Dims
    rows: Size
    depth: Size
    columns: Size
    left: Access
    right: Access


def factors_of(node: ir.Node) -> Factors:
    a, b, *_ = filter(None, node.inputs)
    if a.dtype != FLOAT:
        raise UnsupportedError("products have a kernel in fp32 only")
    left, right = _axes(node, a, "A"), _axes(node, b, "B")
    rank = max(len(left), len(right))
    batches = [padded(tuple(size for size, _ in axes), rank)[:-2] for axes in (left, right)]
    if any(ONE not in pair and pair[0] != pair[1] for pair in zip(*batches, strict=True)):
        raise UnsupportedError("a factor may be broadcast when the model runs")
    stacks = tuple(other if own == ONE else own for own, other in zip(*batches, strict=True))

    def access(value: ir.Value, axes: _Axes) -> Access:
        own = [(ONE, ZERO)] * (rank - len(axes)) + axes[:-2]
        batch = [
            (count, ZERO if size == ONE else stride)
            for count, (size, stride) in zip(stacks, own, strict=True)
        ]
        return Access(value, layout_of([*batch, *axes[-2:]]))

    return Factors(stacks, left[-2][0], right[-2][0], right[-1][0], access(a, left), access(b, right))


def _axes(node: ir.Node, value: ir.Value, side: str) -> _Axes:
    shape = known_dims(value)
    if len(shape) < 2:
        vector = [(total(shape), ONE)]
        return [(ONE, ZERO), *vector] if side == "A" else [*vector, (ONE, ZERO)]
    strides = strides_of(shape)
    return [(shape[axis], strides[axis]) for axis in matrix_axes(node, side, len(shape))]


def depth_of(node: ir.Node) -> Size:
    """Returns the depth as the left factor has it."""
    return _axes(node, next(filter(None, node.inputs)), "A")[-1][0]


def furthest_operand(access: Access, shape: tuple[Size, Size, Size]) -> MatrixOperand:
    if found := next(matrix_operands(access, shape), None):
        return found
    raise UnsupportedError("neither the rows nor the columns of a factor are neighbours")


def wrap_matmul(node: ir.Node) -> Matmul:
    attributes: dict[str, Any] = {key: attribute.value for key, attribute in node.attributes.items()}
    factors, shape = factors_of(node), known_dims(node.outputs[0])
    batch, rows, depth, columns = total(factors.stacks), factors.rows, factors.depth, factors.columns
    if depth != depth_of(node) or total(shape) != batch * rows * columns:
        raise UnsupportedError("its factors are not known to fit each other")
    body = BodyBuilder()
    step = scaled(body.add(SUM), attributes.get("alpha", 1), body)
    operands: tuple[Access, ...] = ()
    addend = next(filter(None, node.inputs[2:]), None)
    # The runtime does not read what it would multiply by zero.
    if addend is not None and attributes.get("beta", 1):
        operands = (_traced_operand(Access(addend, _broadcast(known_dims(addend), shape))),)
        step = body.apply("Add", (step, scaled(body.load(0, FLOAT), attributes.get("beta", 1), body)), FLOAT)
    if "activation" in attributes:
        step = _activated(step, attributes, body)
    left = furthest_operand(factors.left, (batch, rows, depth))
    right = furthest_operand(factors.right, (batch, depth, columns))
    results = (Result(step, dense(total(shape)), shape),)
    matmul = Matmul(batch, rows, depth, columns, left, right, operands, tuple(body.steps), results)
    return matmul.with_most_rows().checked()


def _broadcast(source: Dims, shape: Dims) -> Layout:
    if (layout := expanded(source, shape)) is None:
        raise UnsupportedError("another input may be broadcast when the model runs")
    return layout


def _is_long(run: Size) -> bool:
    return not run.is_static or run.factor >= MIN_RUN


def _traced_operand(access: Access) -> Access:
    """Returns the access furthest up the layout ops that still loads as vectors."""
    for way in ways_to_read(access):
        size, stride = innermost(way.layout)
        if way.layout == access.layout or (stride in (ZERO, ONE) and _is_long(size)):
            break
    return way


def scaled(step: int, factor: float, body: BodyBuilder) -> int:
    return step if factor == 1 else body.apply("Mul", (step, body.literal(factor, FLOAT)), FLOAT)


def _activated(step: int, attributes: dict[str, Any], body: BodyBuilder) -> int:
    if (name := attributes["activation"]) not in OPS:
        raise UnsupportedError("there is no kernel for its activation")
    own = {key: attributes.get(f"activation_{key}", value) for key, value in OPS[name].attributes.items()}
    return body.apply(name, (step,), FLOAT, own)


def absorb_layout(matmul: Matmul, node: ir.Node) -> Matmul:
    """Grows the matmul by the reshape or transpose that follows it."""
    last = matmul.results[-1]
    result = Result(last.step, in_result(last.layout, node), known_dims(node.outputs[0]))
    return _grown(replace(matmul, results=(*matmul.results, result)), matmul)


def absorb_region(matmul: Matmul, region: Region, link: ir.Value) -> Matmul:
    """Grows the matmul by a region that reads `link`, its last result, perhaps through reshapes."""
    last = matmul.results[-1]
    if total(region.loops) != total(last.shape):
        raise UnsupportedError("its user broadcasts it")
    if region.works_by_row:
        raise UnsupportedError("its user works on whole rows")
    body = BodyBuilder()
    for step in matmul.steps:
        body.add(step)
    operands = {access: number for number, access in enumerate(matmul.operands)}

    def load(value: ir.Value, view: Dims) -> int:
        layout = _broadcast(view, region.loops)
        if behind_reshapes(value) is link:
            return last.step
        access = _traced_operand(Access(value, through(last.layout, layout)))
        assert value.dtype is not None
        return body.load(operands.setdefault(access, len(operands)), value.dtype)

    loads = [load(operand.value, operand.view) for operand in region.operands]
    result = Result(body.include(region.steps, loads)[region.result], last.layout, region.shape)
    grown = replace(matmul, operands=(*operands,), steps=(*body.steps,), results=(*matmul.results, result))
    return _grown(grown, matmul)


def _grown(grown: Matmul, before: Matmul) -> Matmul:
    if grown.run != before.run and not _is_long(grown.run):
        raise UnsupportedError(f"its user would cut its rows into runs of {grown.run}")
    return grown.checked()
