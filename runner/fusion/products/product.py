"""A matrix product of fixed size in fp32, the steps that end it, and when the runtime does it better.

docs/fusion-figures.md has the measurements behind each limit.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from fusewatch.runner.fusion.graph.edits import DOMAIN, put_fused
from fusewatch.runner.fusion.graph.facts import constant_of
from fusewatch.runner.fusion.layouts import Layout, by_axis, innermost, layout_of
from fusewatch.runner.fusion.regions.region import Step
from fusewatch.runner.fusion.sizes import Dims

# The first step of every product: its element before anything is applied.
SUM = Step("sum", ir.DataType.FLOAT, "sums[i]")

PRODUCT = "FusedProduct"

MIN_COLUMNS = 32
MIN_DEPTH = 16
# The portable kernel is slower than the runtime's, so it pays only where memory is the limit.
MAX_PORTABLE_DEPTH = 32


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
class Factor:
    value: ir.Value
    matrices: Matrices


@dataclass(frozen=True)
class Result:
    step: int
    layout: Layout
    shape: Dims


@dataclass(frozen=True)
class Product:
    """A batch of rows × depth by depth × columns. Layouts take the flat index in batch × rows × columns."""

    batch: int
    rows: int
    depth: int
    columns: int
    left: Factor
    right: Factor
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

    def with_values(self, values: Sequence[ir.Value]) -> "Product":
        left, right, *others = values
        operands = (Access(value, each.layout) for value, each in zip(others, self.operands, strict=True))
        return replace(
            self,
            left=replace(self.left, value=left),
            right=replace(self.right, value=right),
            operands=tuple(operands),
        )

    def with_most_rows(self) -> "Product":
        """Products that share their right factor, and whose rows follow each other, are one."""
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
            left=Factor(self.left.value, Matrices(rest(left.batch), row_stride, left.column_stride)),
            right=Factor(self.right.value, replace(right, batch=rest(right.batch))),
        )


def as_matrices(layout: Layout, batch: int, rows: int, columns: int) -> Matrices | None:
    """None unless rows and columns have one stride each, and one of the two is 1."""
    axes = by_axis(layout, (batch, rows, columns))
    if axes is None or len(axes[1]) > 1 or len(axes[2]) > 1:
        return None
    strides = innermost(axes[1]).stride, innermost(axes[2]).stride
    return Matrices(axes[0], *strides) if 1 in strides else None


def is_product(node: ir.Node) -> bool:
    return node.domain == DOMAIN and node.op_type == PRODUCT


def product_of(node: ir.Node) -> Product:
    product: Product = node.meta["product"]
    # Other edits may have given the node equal values in place of those that it was made with.
    return product.with_values([*filter(None, node.inputs)])


def put_product(product: Product, old: Sequence[ir.Value]) -> ir.Node:
    """Computes the values in `old`, one for each result, by the product from now on."""
    sizes = (product.batch, product.rows, product.depth, product.columns)
    layouts = (product.left.matrices, product.right.matrices, [each.layout for each in product.operands])
    shapes = [result.shape for result in product.results]
    node = put_fused(PRODUCT, (sizes, layouts, product.steps, product.results), product.inputs, old, shapes)
    node.meta["product"] = product
    return node


def why_leave(product: Product, features: Collection[str]) -> str | None:
    if product.columns < MIN_COLUMNS or product.depth < MIN_DEPTH:
        return f"the runtime is faster below {MIN_COLUMNS} columns or a depth of {MIN_DEPTH}"
    if product.rows == 1 and not product.has_weights:
        return "the runtime is faster for one row, since it need not pack the right factor"
    if "avx2" not in features and product.depth > MAX_PORTABLE_DEPTH:
        return f"without AVX2 the runtime is faster beyond a depth of {MAX_PORTABLE_DEPTH}"
    return None
